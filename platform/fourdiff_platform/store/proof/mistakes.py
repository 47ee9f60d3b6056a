"""The usual mistakes in `ego_from_exo`, each with the change that undoes it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RIGHT, UNIT, OTHER = "right", "in another unit than the depth", "unknown"
OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])  # turns OpenGL's camera axes into ours, and back


class Mistake(NamedTuple):
    undo: Callable[[np.ndarray], np.ndarray]
    remedy: str


_INVERT = "ego_from_exo must take points from the exo camera's axes to the ego camera's."
_FLIP = "A camera's axes must be x right, y down and z forward: negate the y and z axes of both cameras."
MISTAKES = {
    "inverted": Mistake(np.linalg.inv, f"Invert them: {_INVERT}"),
    "in OpenGL axes": Mistake(lambda pose: OPENGL @ pose @ OPENGL, _FLIP),
    "inverted and in OpenGL axes": Mistake(lambda pose: OPENGL @ np.linalg.inv(pose) @ OPENGL, f"{_INVERT} {_FLIP}"),
}
# How many times too long the poses' lengths may be for the depth: millimetres, centimetres, inches, and so on.
UNITS = tuple(factor**sign for factor in (1000, 100, 1 / 0.0254, 10, 5, 1 / 0.3048) for sign in (1, -1))


def remedy(mistake: str, source: str) -> str:
    if source == "capture" and mistake == UNIT:
        return "Ingest into a new store, with the poses in metres and with --depth-unit as the depth files' unit."
    if source == "capture":
        return (
            "A transforms.json needs camera-to-world matrices with x right, y up and z back, and a COLMAP model "
            "world-to-camera ones with y down and z forward."
        )
    if mistake in MISTAKES:
        return MISTAKES[mistake].remedy
    if mistake == UNIT:
        return "Give the poses in metres, and the depth in 16-bit millimetres or float metres."
    return "No usual mistake explains it. Check the intrinsics, the axes, and that each image has its own pose."


def shortened(pose: np.ndarray, factor: float) -> np.ndarray:
    return np.block([[pose[:3, :3], pose[:3, 3:] / factor], [pose[3:]]])
