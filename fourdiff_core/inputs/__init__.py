"""Checking and framing the images and cameras that users give."""
