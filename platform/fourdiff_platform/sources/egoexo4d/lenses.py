"""The two fisheye lenses, as maps from rays to places in their videos.

A place is (0, 0) at the frame's top left corner and (1, 1) at its bottom right, so it holds for a video of any size.
The dataset puts pixel centres at integers. This is the one module that knows.
"""

from dataclasses import dataclass

import numpy as np

ARIA_SENSOR, ARIA_CROP, ARIA_STREAM = 2880, 32, 1408  # the stream is the sensor less its border, halved
ARIA_RADIUS, ARIA_ANGLE = 1415 / (ARIA_SENSOR - 2 * ARIA_CROP), 1.0  # where the lens ends: share of the side; radians

# The Aria video is the sensor's image turned a quarter clockwise.
UPRIGHT_FROM_SENSOR = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])

Places = tuple[np.ndarray, np.ndarray, np.ndarray]  # across, down, and whether the lens sees the ray


@dataclass(frozen=True)
class GoProLens:
    """Kannala-Brandt with four coefficients, as OpenCV's fisheye model."""

    width: int
    height: int
    parameters: tuple[float, ...]  # fx, fy, cx, cy, k1 to k4

    @property
    def focal(self) -> float:
        """At the centre, as a share of the frame's width."""
        return self.parameters[0] / self.width

    def places(self, x: np.ndarray, y: np.ndarray) -> Places:
        """Of the rays (x, y, 1)."""
        fx, fy, cx, cy, *k = self.parameters
        a, b, _ = _radial(x, y, k)
        across, down = (fx * a + cx + 0.5) / self.width, (fy * b + cy + 0.5) / self.height
        return across, down, _in_frame(across, down)


@dataclass(frozen=True)
class AriaLens:
    """FisheyeRadTanThinPrism, with rays in the upright camera's axes."""

    side: int  # of the image that the parameters refer to
    parameters: tuple[float, ...]  # f, cx, cy, k0 to k5, p0, p1, s0 to s3

    @property
    def _crop(self) -> int:
        return ARIA_CROP if self.side == ARIA_SENSOR else 0

    @property
    def focal(self) -> float:
        return self.parameters[0] / (self.side - 2 * self._crop)

    def places(self, x: np.ndarray, y: np.ndarray) -> Places:
        _, cx, cy, *k, p0, p1, s0, s1, s2, s3 = self.parameters
        a, b, angle = _radial(y, -x, k)
        q = a * a + b * b
        u = self.focal * (a + p0 * (2 * a * a + q) + 2 * p1 * a * b + s0 * q + s1 * q * q)
        v = self.focal * (b + p1 * (2 * b * b + q) + 2 * p0 * a * b + s2 * q + s3 * q * q)
        centre_u, centre_v = ((c - self._crop + 0.5) / (self.side - 2 * self._crop) for c in (cx, cy))
        across, down = 1 - (v + centre_v), u + centre_u
        return across, down, (angle <= ARIA_ANGLE) & (u * u + v * v <= ARIA_RADIUS**2) & _in_frame(across, down)


def _radial(x: np.ndarray, y: np.ndarray, k: list[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    r = np.maximum(np.sqrt(x * x + y * y), 1e-9)
    angle = np.arctan(r)
    squared, series = angle * angle, np.zeros_like(angle)
    for coefficient in reversed(k):
        series = (series + coefficient) * squared
    scale = angle * (1 + series) / r
    return x * scale, y * scale, angle


def _in_frame(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    return (across >= 0) & (across <= 1) & (down >= 0) & (down <= 1)
