"""A ray caster for patterned boxes and balls. The world has +z up, in metres."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fourdiff_platform.sources.rooms.cameras import Hits, Vector


@dataclass(frozen=True)
class Paint:
    """Two colours, in stripes or checks: one period per axis in metres, 0 where the pattern is constant."""

    colour: Vector
    other: Vector | None = None
    period: Vector = (0, 0, 0)


@dataclass(frozen=True)
class Solid:
    shape: Literal["box", "ball"]
    centre: Vector
    half: Vector  # half of each side; a ball's radius is the first
    paint: Paint


def cast(solids: list[Solid], lamp: Vector, origin: Vector, rays: np.ndarray, behind: Hits | None = None) -> Hits:
    """What rays [3, N] from `origin` meet first, among `solids` and the surfaces already found in `behind`."""
    origin = np.asarray(origin, np.float32)
    count = rays.shape[1]
    depth = np.full(count, np.inf, np.float32) if behind is None else behind.depth.copy()
    colour = np.zeros((count, 3), np.float32) if behind is None else behind.colour.copy()
    nearest = np.full(count, -1, np.int16)
    inverse = 1 / np.where(rays == 0, np.float32(1e-9), rays)
    for index, solid in enumerate(solids):
        offset = (np.asarray(solid.centre, np.float32) - origin)[:, None]
        half = np.asarray(solid.half, np.float32)[:, None]
        reach, hit = _ball(offset, half[0], rays) if solid.shape == "ball" else _box(offset, half, inverse)
        hit &= (reach > 0) & (reach < depth)
        np.copyto(depth, reach, where=hit)
        np.copyto(nearest, index, where=hit)
    for index in np.flatnonzero(np.bincount(nearest + 1)[1:]).tolist():
        where = np.flatnonzero(nearest == index)
        colour[where] = _shade(solids[index], lamp, origin[:, None] + rays.take(where, axis=1) * depth[where]).T
    return Hits(depth, colour)


def _box(offset: np.ndarray, half: np.ndarray, inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b = (offset - half) * inverse, (offset + half) * inverse
    enter, leave = np.minimum(a, b).max(0), np.maximum(a, b).min(0)
    return enter, enter <= leave


def _ball(offset: np.ndarray, radius: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    length2, along = (rays * rays).sum(0), (rays * offset).sum(0)
    discriminant = along**2 - length2 * ((offset**2).sum() - radius**2)
    return (along - np.sqrt(np.maximum(discriminant, 0))) / length2, discriminant > 0


def _shade(solid: Solid, lamp: Vector, points: np.ndarray) -> np.ndarray:
    def column(values: Vector) -> np.ndarray:
        return np.asarray(values, np.float32)[:, None]

    local = points - column(solid.centre)
    if solid.shape == "ball":
        normal = local / np.float32(solid.half[0])
    else:
        gap = np.abs(local) - column(solid.half)
        normal = np.sign(local) * (gap == gap.max(0))
    to_lamp = column(lamp) - points
    facing = (normal * to_lamp).sum(0) / np.sqrt((to_lamp * to_lamp).sum(0))
    paint, colour = solid.paint, column(solid.paint.colour)
    if paint.other is not None:
        wave = np.ones(points.shape[1], np.float32)
        for axis in np.flatnonzero(paint.period).tolist():
            wave *= np.sin(local[axis] * np.float32(2 * np.pi / paint.period[axis]) + 1)
        colour = colour + (column(paint.other) - colour) * np.clip(0.5 + 3 * wave, 0, 1)
    return colour * (0.68 + 0.32 * facing)
