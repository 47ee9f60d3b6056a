"""Photographs of one textured wall, for which OpenCV's homographies give the exact view from anywhere."""

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from fourdiff_core import intrinsics

DISTANCE, SIZE = 3.0, (480, 360)
K = intrinsics(70, SIZE)
_COARSE = np.random.default_rng(0).integers(50, 180, (120, 160, 3), dtype=np.uint8)
_TEXTURE = cv2.resize(_COARSE, (1600, 1200), interpolation=cv2.INTER_CUBIC)  # 100 px to a metre
_CORNER_FROM_CENTRE = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def camera(position=(0, 0, 0), degrees=(0, 0, 0)):
    """camera_from_world. The wall is at z = DISTANCE."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    pose[:3, 3] = -pose[:3, :3] @ position
    return pose


def photograph(pose, K=K, size=SIZE, gain=1.0):
    world_from_texel = np.array([[0.01, 0, -8], [0, 0.01, -6], [0, 0, DISTANCE], [0, 0, 1]])
    homography = np.linalg.inv(_CORNER_FROM_CENTRE) @ K @ pose[:3] @ world_from_texel @ _CORNER_FROM_CENTRE
    pixels = cv2.warpPerspective(_TEXTURE, homography, size)
    return Image.fromarray((pixels * np.asarray(gain)).round().clip(0, 255).astype(np.uint8))


def depth(pose, K=K, size=SIZE):
    u, v = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    world_from_camera = np.linalg.inv(pose)
    ahead = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(K).T @ world_from_camera[2, :3]
    return (DISTANCE - world_from_camera[2, 3]) / ahead
