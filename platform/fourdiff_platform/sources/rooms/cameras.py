"""Pinhole cameras, and the images that they make of what their rays meet. The world has +z up, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fourdiff_platform.store.pairs import encode_depth, encode_image

SAMPLES = 2  # rays along a pixel's side

Vector = Sequence[float] | np.ndarray


class Hits(NamedTuple):
    depth: np.ndarray  # [N], in lengths of the ray: z-depth for rays with z = 1 in the camera
    colour: np.ndarray  # [N, 3]


class View(NamedTuple):
    world_from_camera: np.ndarray
    image: bytes
    depth: bytes | None = None


class Instant(NamedTuple):
    ego: View
    exos: list[View]


@dataclass(frozen=True)
class Sensor:
    width: int
    height: int
    degrees: float

    @property
    def K(self) -> np.ndarray:
        focal = self.width / 2 / np.tan(np.radians(self.degrees / 2))
        return np.array([[focal, 0, self.width / 2], [0, focal, self.height / 2], [0, 0, 1]])

    def rays(self, world_from_camera: np.ndarray) -> np.ndarray:
        u, v = np.meshgrid(*((np.arange(n * SAMPLES) + 0.5) / SAMPLES for n in (self.width, self.height)))
        pixels = np.stack([u.ravel(), v.ravel(), np.ones(u.size)]).astype(np.float32)
        return (world_from_camera[:3, :3] @ np.linalg.inv(self.K)).astype(np.float32) @ pixels

    def image(self, hits: Hits, exposure: float = 1) -> bytes:
        fine = hits.colour.reshape(self.height * SAMPLES, -1, 3)
        colour = cv2.resize(fine, (self.width, self.height), interpolation=cv2.INTER_AREA)
        return encode_image(((exposure * colour).clip(0, 1) * 255).round().astype(np.uint8), lossless=True)

    def depth(self, hits: Hits) -> bytes:
        """At the pixel's centre, where a plane's inverse depth is its samples' mean; on an edge, the nearer side."""
        fine = (1 / hits.depth).reshape(self.height * SAMPLES, -1)
        samples = np.stack([fine[i::SAMPLES, j::SAMPLES] for i in range(SAMPLES) for j in range(SAMPLES)])
        mean, nearest = samples.mean(0), samples.max(0)
        return encode_depth(1 / np.where(nearest > 1.04 * mean, nearest, mean))


def world_from_camera(position: Vector, yaw: float, pitch: float) -> np.ndarray:
    """A level camera, turned right from +y by `yaw` and down by `pitch`, in radians."""
    forward = np.array([np.sin(yaw) * np.cos(pitch), np.cos(yaw) * np.cos(pitch), -np.sin(pitch)])
    right = np.array([np.cos(yaw), -np.sin(yaw), 0])
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(forward, right), forward, np.asarray(position)], axis=1)
    return pose
