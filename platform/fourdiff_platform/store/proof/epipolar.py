"""Matched features against the epipolar lines of a pose."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from fourdiff_core.inputs.matching import features, match

PIXELS = 256 * 384  # a larger image is reduced to this area
FEATURES = 1000
TOLERANCE = 1.0  # degrees between a match and its epipolar line
MIN_PARALLAX = np.radians(3)  # under this, a small error in the pose is a large one in triangulated depth


class Matches(NamedTuple):
    """Each as a ray [N, 3] with z = 1, in the axes of its own camera."""

    exo: np.ndarray
    ego: np.ndarray

    @classmethod
    def between(cls, exo: np.ndarray, exo_K: np.ndarray, ego: np.ndarray, ego_K: np.ndarray) -> Self:
        places = np.hstack(match(*(features(_reduced(image), FEATURES) for image in (exo, ego))))
        # What is at one place in both images is a caption or the lens's rim, and no part of the scene.
        places = places[np.abs(places[:, :2] - places[:, 2:]).max(1) > 0.004]
        for side in (slice(0, 2), slice(2, 4)):  # a spot counts once, however many features claim it
            places = places[np.unique((places[:, side] * 200).round(), axis=0, return_index=True)[1]]
        return cls(_rays(places[:, :2], exo, exo_K), _rays(places[:, 2:], ego, ego_K))

    def errors(self, ego_from_exo: np.ndarray) -> np.ndarray:
        """Degrees from each ego ray to the part of its epipolar line that is in front of the exo camera.

        That is an arc, from the epipole to the exo ray's vanishing point. The whole line would also fit a
        translation with the wrong sign.
        """
        seen, far, epipole = _unit(self.ego), _unit(self.exo @ ego_from_exo[:3, :3].T), _unit(ego_from_exo[:3, 3])
        normal = _unit(np.cross(epipole, far))
        beside = (_dot(np.cross(epipole, seen), normal) > 0) & (_dot(np.cross(seen, far), normal) > 0)
        to_ends = np.arccos(np.maximum(_dot(seen, far), seen @ epipole).clip(-1, 1))
        return np.degrees(np.where(beside, np.arcsin(np.abs(_dot(seen, normal)).clip(0, 1)), to_ends))

    def depths(self, ego_from_exo: np.ndarray) -> np.ndarray:
        """Triangulated z in the exo camera, or NaN where the rays are too nearly parallel."""
        seen, turned = _unit(self.ego), self.exo @ ego_from_exo[:3, :3].T
        across = np.cross(seen, turned)
        is_clear = np.linalg.norm(across, axis=1) > np.sin(MIN_PARALLAX) * np.linalg.norm(turned, axis=1)
        depths = -_dot(np.cross(seen, ego_from_exo[:3, 3]), across) / _dot(across, across).clip(1e-12)
        return np.where(is_clear & (depths > 0), depths, np.nan)

    def consensus(self) -> np.ndarray:
        """Which of them fit the one pose that most do, whatever that is."""
        exo, ego = (rays[:, :2].copy() for rays in self)
        _, fitting = cv2.findEssentialMat(exo, ego, np.eye(3), cv2.RANSAC, 0.99, np.radians(TOLERANCE / 3), 200)
        return np.zeros(len(self.exo), bool) if fitting is None else fitting.ravel() > 0


def _reduced(image: np.ndarray) -> np.ndarray:
    scale = (PIXELS / image[..., 0].size) ** 0.5
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if scale < 1 else image


def _rays(places: np.ndarray, image: np.ndarray, K: np.ndarray) -> np.ndarray:
    return np.column_stack([places * image.shape[1::-1], np.ones(len(places))]) @ np.linalg.inv(K).T


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(-1)
