"""A ray caster for scenes of many small solids: each is tried only on the rectangle of the image that holds it."""

import itertools
from typing import NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.around.solids import Solid
from fourdiff_platform.sources.rooms.around.textures import PATTERNS, look_up
from fourdiff_platform.sources.rooms.cameras import SAMPLES, Hits, Sensor, Vector

NEAR = 0.005  # metres; nothing nearer to a camera's plane is drawn
CHUNK = 1 << 15  # rays that are shaded at once, which bounds the memory of a large image
_CORNERS = np.array([(*corner, 1) for corner in itertools.product((-1, 1), repeat=3)]).T
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]).T


class Packed(NamedTuple):
    """S solids as arrays, so that the rays that met any of them can be shaded together."""

    shapes: np.ndarray  # [S]
    world_from_unit: np.ndarray  # [S, 4, 4]
    unit_from_world: np.ndarray  # [S, 4, 4]
    patterns: np.ndarray  # [S]
    paints: np.ndarray  # [12, S]: colour, other colour, half of each side in periods, shift, period

    @classmethod
    def of(cls, solids: list[Solid]) -> Packed:
        shapes, matrices, paints = zip(*solids, strict=True)
        colours, others, patterns, periods, shifts = zip(*paints, strict=True)
        world_from_unit = np.array(matrices)
        halves = np.linalg.norm(world_from_unit[:, :3, :3], axis=1) / np.array(periods)[:, None]
        return cls(
            np.array(shapes),
            world_from_unit,
            np.linalg.inv(world_from_unit),
            np.array([PATTERNS.index(name) for name in patterns], np.int32),
            np.column_stack([colours, others, halves, shifts, periods]).T.astype(np.float32, order="C"),
        )


def cast(
    solids: Packed, lamp: Vector, sensor: Sensor, world_from_camera: np.ndarray, behind: Hits | None = None
) -> Hits:
    """What the sensor's rays meet first, among `solids` and the surfaces already found in `behind`."""
    grid = sensor.height * SAMPLES, sensor.width * SAMPLES
    rays = sensor.rays(world_from_camera).reshape(3, *grid)
    depth = np.full(grid, np.inf, np.float32) if behind is None else behind.depth.reshape(grid).copy()
    colour = np.zeros((depth.size, 3), np.float32) if behind is None else behind.colour.copy()
    nearest = np.full(grid, -1, np.int16)
    origins = (solids.unit_from_world[:, :3] @ world_from_camera[:, 3]).astype(np.float32)
    turns = solids.unit_from_world[:, :3, :3].astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):  # a ray that misses gives NaN, which fails each comparison
        for index, (left, top, right, bottom) in enumerate(_rectangles(solids, sensor, world_from_camera)):
            if left < right and top < bottom:
                window = np.s_[top:bottom, left:right]
                directions = turns[index] @ rays[:, top:bottom, left:right].reshape(3, -1)
                reach = _ENTRY[solids.shapes[index]](origins[index, :, None], directions).reshape(bottom - top, -1)
                hit = (reach > NEAR) & (reach < depth[window])
                np.copyto(depth[window], reach, where=hit)
                np.copyto(nearest[window], index, where=hit)
    met = np.flatnonzero(nearest >= 0)
    for start in range(0, len(met), CHUNK):
        where = met[start : start + CHUNK]
        distance = depth.take(where)
        points = world_from_camera[:3, 3:].astype(np.float32) + rays.reshape(3, -1).take(where, axis=1) * distance
        spacing = distance / np.float32(SAMPLES * sensor.K[0, 0])
        colour[where] = _shade(solids, nearest.take(where).astype(np.intp), points, spacing, lamp).T
    return Hits(depth.ravel(), colour)


def _rectangles(solids: Packed, sensor: Sensor, world_from_camera: np.ndarray) -> list[list[int]]:
    """Left, top, right and bottom, in rays, of the part of each solid's box that is in front of the camera."""
    corners = sensor.K @ np.linalg.inv(world_from_camera)[:3] @ solids.world_from_unit @ _CORNERS  # [S, 3, 8]
    a, b = corners[..., _EDGES[0]], corners[..., _EDGES[1]]
    share = (NEAR - a[:, 2:]) / (b[:, 2:] - a[:, 2:])
    points = np.concatenate([corners, a + share * (b - a)], axis=2)
    seen = np.concatenate([corners[:, 2:] > NEAR, (share >= 0) & (share <= 1)], axis=2)
    pixels = points[:, :2] / points[:, 2:]
    low, high = np.where(seen, pixels, np.inf).min(2), np.where(seen, pixels, -np.inf).max(2)
    bounds = np.hstack([low, high]).clip(0, [sensor.width, sensor.height] * 2)
    return (bounds * SAMPLES).round().astype(int).tolist()


def _box(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    inverse = 1 / directions
    middle, half = -origin * inverse, np.abs(inverse)
    enter = (middle - half).max(0)
    return np.where(enter <= (middle + half).min(0), enter, np.nan)


def _chord(origin: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half the length of each ray's way through the unit sphere, or circle."""
    length2 = (directions * directions).sum(0)
    middle = -(origin[:, 0] @ directions) / length2
    closest = origin + middle * directions  # the usual discriminant loses thin, far solids in float32
    return middle, np.sqrt((1 - (closest * closest).sum(0)) / length2)


def _ball(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    middle, half = _chord(origin, directions)
    return middle - half


def _cylinder(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    middle, half = _chord(origin[:2], directions[:2])
    low, high = (-1 - origin[2]) / directions[2], (1 - origin[2]) / directions[2]
    enter = np.maximum(middle - half, np.minimum(low, high))
    return np.where(enter <= np.minimum(middle + half, np.maximum(low, high)), enter, np.nan)


_ENTRY = {"box": _box, "ball": _ball, "cylinder": _cylinder}


def _shade(solids: Packed, index: np.ndarray, points: np.ndarray, spacing: np.ndarray, lamp: Vector) -> np.ndarray:
    """Colours [3, N] of points [3, N]. The light does not depend on the viewer, so all cameras agree."""
    matrices = solids.unit_from_world[:, :3].transpose(1, 2, 0).astype(np.float32).take(index, axis=2)  # [3, 4, N]
    unit = np.einsum("ijn,jn->in", matrices[:, :3], points) + matrices[:, 3]
    x, y, z = size = np.abs(unit)
    is_box, is_cylinder = ((solids.shapes == shape).take(index) for shape in ("box", "cylinder"))
    on_cap = z * z > x * x + y * y
    on_face = size == size.max(0)
    # A normal is the point on the unit shape, less the axes along which the surface is flat.
    flat = (is_box & ~on_face) | (is_cylinder & np.stack([on_cap, on_cap, ~on_cap]))
    normal = np.einsum("ijn,in->jn", matrices[:, :3], np.where(flat, 0, unit))
    to_lamp = np.asarray(lamp, np.float32)[:, None] - points
    facing = (normal * to_lamp).sum(0) / np.sqrt((normal * normal).sum(0) * (to_lamp * to_lamp).sum(0))

    colour, other, half, shift, (period,) = np.split(solids.paints.take(index, axis=1), [3, 6, 9, 11])
    x, y, z = unit * half
    u, v = np.where(on_face[0], y, x) + shift[0], np.where(on_face[2], y, z) + shift[1]
    mix, brightness = look_up(solids.patterns.take(index), u, v, spacing / period)
    return (colour + (other - colour) * mix) * (brightness * (0.76 + 0.26 * facing))
