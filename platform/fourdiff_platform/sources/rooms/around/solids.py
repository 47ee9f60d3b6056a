"""Painted boxes, ellipsoids and cylinders, in any orientation."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.around.paints import Paint
from fourdiff_platform.sources.rooms.cameras import Vector

Shape = Literal["box", "ball", "cylinder"]


class Solid(NamedTuple):
    """A unit shape, which spans -1 to 1 on each axis, stretched and put in place. A cylinder's axis is z."""

    shape: Shape
    world_from_unit: np.ndarray  # [4, 4]
    paint: Paint


def solid(shape: Shape, centre: Vector, half: Vector, paint: Paint) -> Solid:
    (x, y, z), (a, b, c) = centre, half
    return Solid(shape, np.array([[a, 0, 0, x], [0, b, 0, y], [0, 0, c, z], [0, 0, 0, 1.0]]), paint)


def standing(shape: Shape, foot: Vector, half: Vector, paint: Paint) -> Solid:
    return solid(shape, (foot[0], foot[1], foot[2] + half[2]), half, paint)


def between(shape: Shape, start: Vector, end: Vector, radii: tuple[float, float], paint: Paint) -> Solid:
    """With its z axis from `start` to `end`. The first radius is the one that lies closest to x."""
    half = np.subtract(end, start) / 2
    x, y, z = half / np.linalg.norm(half)
    flat = max(math.hypot(y, z), 1e-9)
    matrix = np.eye(4)
    matrix[:3, 0] = np.multiply((flat, -x * y / flat, -x * z / flat), radii[0])
    matrix[:3, 1] = np.multiply((0, z / flat, -y / flat), radii[1])
    matrix[:3, 2], matrix[:3, 3] = half, start + half
    return Solid(shape, matrix, paint)


def placement(position: Vector = (0, 0, 0), turn: float = 0, roll: float = 0) -> np.ndarray:
    """Rolls about y, turns anticlockwise about z, and then moves to `position`."""
    (x, y, z), cos, sin, a, b = position, math.cos(turn), math.sin(turn), math.cos(roll), math.sin(roll)
    return np.array([[cos * a, -sin, cos * b, x], [sin * a, cos, sin * b, y], [-b, 0, a, z], [0, 0, 0, 1]])


def moved(solids: list[Solid], new_from_old: np.ndarray) -> list[Solid]:
    return [Solid(shape, new_from_old @ old_from_unit, paint) for shape, old_from_unit, paint in solids]
