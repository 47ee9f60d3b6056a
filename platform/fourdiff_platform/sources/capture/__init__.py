"""Posed images of a still scene, from nerfstudio, instant-ngp or COLMAP."""
