"""Where to start in a photograph for which the user names no head. Needs no torch."""

import math
from typing import NamedTuple

import numpy as np

EYES_BELOW_CROWN, PERSON_WIDTH = 0.11, 0.55  # metres
STEP_SHARE, MAX_STEP = 0.2, 0.5  # of the median depth, and in metres
GAZE_DOWN, GAZE_METRES = math.radians(10), 1.5
SURE = 0.5  # the confidence from which a pose head has found somebody
Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the image's width and height


class Wearer(NamedTuple):
    """Each point is [u, v, z]: a pixel of the upright photograph, and its z-depth."""

    head: list[float]
    target: list[float]
    note: str
    confidence: float | None = None  # a pose head's, that there is a wearer; without one, 0 if nobody was found
    ego_from_exo: np.ndarray | None = None  # a pose head's, of which the two points leave out the roll

    @property
    def is_found(self) -> bool:
        return self.confidence is None or self.confidence >= SURE


def at_the_head(box: Box, depth: np.ndarray | None, K: np.ndarray, size: tuple[int, int]) -> Wearer:
    """Of the person in `box`, who looks away from the camera, since that is the side of the scene that it shows."""
    left, top, right, bottom = box
    u, z = (left + right) / 2, PERSON_WIDTH * K[0, 0] / ((right - left) * size[0])
    if depth is not None:
        rows, columns = _span(top, (top + bottom) / 2, len(depth)), _span(left, right, depth.shape[1])
        upper_half = depth[rows, columns]
        z = float(np.percentile(upper_half, 25))  # the rest of the box is background
        head = upper_half[: max(1, round(2 * EYES_BELOW_CROWN * K[1, 1] / z * len(depth) / size[1]))]
        if len(near := np.nonzero(head < 1.15 * z)[1]):
            u = (columns.start + np.median(near) + 0.5) / depth.shape[1]
    v = min(top * size[1] + EYES_BELOW_CROWN * K[1, 1] / z, (top + bottom) / 2 * size[1])
    eye = np.linalg.solve(K, [u * size[0], v, 1]) * z
    ahead = np.array([eye[0], 0, eye[2]]) / np.hypot(eye[0], eye[2])
    x, y, w = K @ (eye + GAZE_METRES * (math.cos(GAZE_DOWN) * ahead + [0, math.sin(GAZE_DOWN), 0]))
    note = "Found a person, and started from their head. The gaze is a guess: it points away from the camera."
    return Wearer(_rounded(u * size[0], v, z), _rounded(x / w, y / w, w), note)


def a_step_forward(depth: np.ndarray | None, size: tuple[int, int], because: str) -> Wearer:
    step = MAX_STEP if depth is None else min(MAX_STEP, STEP_SHARE * float(np.median(depth)))
    middle = size[0] / 2, size[1] / 2
    note = f"{because}, so the view starts {step:.2g} m in front of its camera."
    return Wearer(_rounded(*middle, step), _rounded(*middle, step + GAZE_METRES), note, 0.0)


def at_the_pose(ego_from_exo: np.ndarray, confidence: float, K: np.ndarray, size: tuple[int, int]) -> Wearer:
    """The target is as far along the gaze as stays in the photograph."""
    metres = np.array([0, *GAZE_METRES * 0.8 ** np.arange(12)])
    x, y, z = K @ (np.linalg.inv(ego_from_exo) @ [0 * metres, 0 * metres, metres, 1 + 0 * metres])[:3]
    head, *targets = (_rounded(*point) for point in zip(x / z, y / z, z, strict=True))
    inside = (
        point for point in targets if point[2] > head[2] / 2 and 0 < point[0] < size[0] and 0 < point[1] < size[1]
    )
    note = f"Found the wearer's head and gaze, with a confidence of {confidence:.0%}."
    return Wearer(head, next(inside, targets[-1]), note, confidence, ego_from_exo)


def _span(start: float, stop: float, count: int) -> slice:
    first = min(int(start * count), count - 1)
    return slice(first, max(first + 1, round(stop * count)))


def _rounded(u: float, v: float, z: float) -> list[float]:
    return [round(float(u), 1), round(float(v), 1), max(round(float(z), 3), 1e-3)]
