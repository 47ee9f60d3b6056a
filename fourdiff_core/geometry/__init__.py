"""Cameras, splatting and rotary attention, as plain functions on tensors. Imports torch alone."""
