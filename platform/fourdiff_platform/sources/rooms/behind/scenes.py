"""A random room, its tripods, and a person who works in it."""

import colorsys
from dataclasses import dataclass

import numpy as np

from fourdiff_platform.sources.rooms.behind.raycast import Paint, Solid
from fourdiff_platform.sources.rooms.cameras import Vector, world_from_camera

HEIGHT = 2.7


@dataclass(frozen=True)
class Room:
    """Centred on x = y = 0 with its floor at z = 0. The work happens towards +y; the tripods stand at -y."""

    half_x: float
    half_y: float
    solids: list[Solid]
    lamp: Vector


def furnish(rng: np.random.Generator) -> Room:
    x, y = rng.uniform(1.9, 2.5), rng.uniform(2.1, 2.5)
    solids = _shell(rng, x, y)
    solids.append(_box((rng.uniform(-0.7, 0.7), y - 1.5, 0), (*rng.uniform(0.5, 0.9, 2), 0.005), _pattern(rng, 0)))
    # The far wall, then the far halves of the side walls: where each starts, its direction, and the way into the room.
    for start, along, inward, places in (
        ((-x, y), (2 * x, 0), (0, -1), 3),
        ((-x, -0.3), (0, y - 0.5), (1, 0), 1),
        ((x, -0.3), (0, y - 0.5), (-1, 0), 1),
    ):
        for place in range(places):
            share = (place + rng.uniform(0.35, 0.65)) / places
            solids += _against_wall(rng, np.add(start, np.multiply(along, share)), np.array(inward))
    solids += _table(rng, np.array([rng.uniform(-0.9, 0.9), y - rng.uniform(0.95, 1.1)]))
    return Room(x, y, solids, (rng.uniform(-0.6, 0.6), rng.uniform(-0.6, 0.6), HEIGHT - 0.4))


def _colour(rng: np.random.Generator, saturation: tuple[float, float] = (0.3, 0.9)) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(0.25, 1)))


def _pattern(rng: np.random.Generator, plain: float) -> Paint:
    colour = _colour(rng)
    if rng.random() < plain:
        return Paint(colour)
    return Paint(colour, 0.6 * colour + 0.4 * _colour(rng), np.roll([rng.uniform(0.4, 0.8), 0, 0], rng.integers(3)))


def _box(foot: Vector, half: Vector, paint: Paint) -> Solid:
    return Solid("box", np.add(foot, (0, 0, half[2])), half, paint)


def _shell(rng: np.random.Generator, x: float, y: float) -> list[Solid]:
    floor, wall = _colour(rng, (0.1, 0.6)), _colour(rng, (0.05, 0.55))
    tile, stripe = rng.uniform(0.9, 1.4), rng.uniform(0.7, 1.2)
    solids = [
        _box((0, 0, -0.2), (x + 1, y + 1, 0.1), Paint(floor, floor * 0.82, (tile, tile * rng.integers(2), 0))),
        _box((0, 0, HEIGHT), (x + 1, y + 1, 0.1), Paint(0.5 + wall / 2)),
    ]
    for side in (-1, 1):
        solids.append(_box((side * (x + 0.1), 0, 0), (0.1, y + 1, HEIGHT), Paint(wall, wall * 0.9, (0, stripe, 0))))
        solids.append(_box((0, side * (y + 0.1), 0), (x + 1, 0.1, HEIGHT), Paint(wall, wall * 0.9, (stripe, 0, 0))))
    return solids


def _against_wall(rng: np.random.Generator, spot: np.ndarray, inward: np.ndarray) -> list[Solid]:
    """A tall cupboard, or a low cabinet under a picture."""

    def piece(bottom: float, width: float, depth: float, height: float, paint: Paint) -> Solid:
        half = np.abs(inward) * depth / 2 + np.abs(inward[::-1]) * width / 2
        return _box((*(spot + inward * depth / 2), bottom), (*half, height / 2), paint)

    if rng.random() < 0.3:
        return [piece(0, rng.uniform(0.7, 1.1), rng.uniform(0.3, 0.5), rng.uniform(1.5, 2.0), _pattern(rng, 0.3))]
    picture = piece(rng.uniform(1.1, 1.3), rng.uniform(0.5, 1.0), 0.03, rng.uniform(0.5, 0.8), _pattern(rng, 0.3))
    cabinet = piece(0, rng.uniform(0.7, 1.2), rng.uniform(0.35, 0.6), rng.uniform(0.45, 0.9), _pattern(rng, 0.6))
    return [picture, cabinet][: rng.choice([1, 2], p=[0.2, 0.8])]


def _table(rng: np.random.Generator, spot: np.ndarray) -> list[Solid]:
    """With a ball on it."""
    half, top, radius = rng.uniform(0.25, 0.45, 2), rng.uniform(0.4, 0.7), rng.uniform(0.12, 0.2)
    paint = Paint(_colour(rng))
    legs = [_box((spot[0] + side * (half[0] - 0.06), spot[1], 0), (0.04, half[1], top / 2), paint) for side in (-1, 1)]
    ball = Solid(
        "ball", (*(spot + half * rng.uniform(-0.5, 0.5, 2)), top + 0.08 + radius), (radius,), Paint(_colour(rng))
    )
    return [*legs, _box((*spot, top), (*half, 0.04), paint), ball]


def tripods(room: Room, rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """Exo cameras along the near wall, each looking across the room."""
    poses = []
    for share in np.linspace(-0.65, 0.65, count):
        x, y = (share + rng.uniform(-0.1, 0.1)) * room.half_x, -room.half_y + rng.uniform(0.15, 0.4)
        yaw = np.arctan2(-x, 0.8 - y) + rng.uniform(-0.1, 0.1)
        poses.append(world_from_camera((x, y, rng.uniform(1.85, 1.95)), yaw, np.radians(rng.uniform(17, 21))))
    return poses


def walk(room: Room, rng: np.random.Generator, frames: int) -> list[np.ndarray]:
    """The ego camera of someone who crosses the room while looking around it."""
    ends = rng.uniform((-0.45 * room.half_x, room.half_y - 2.9), (0.45 * room.half_x, room.half_y - 2.2), (2, 2))
    height, (turn, nod) = rng.uniform(1.45, 1.7), rng.uniform(0, 2 * np.pi, 2)
    poses = []
    for time in np.linspace(0, 1, frames):
        yaw, pitch = 30 * np.sin(turn + 5 * time), 24 + 8 * np.sin(nod + 8 * time)
        poses.append(world_from_camera((*(ends[0] + time * (ends[1] - ends[0])), height), *np.radians([yaw, pitch])))
    return poses


def wearer(world_from_ego: np.ndarray, rng: np.random.Generator) -> list[Solid]:
    """A figure just behind the ego camera, which therefore does not see it. `rng` chooses its clothes."""
    eye, right = world_from_ego[:3, 3], world_from_ego[:3, 0]
    head = eye - 0.08 * np.array([-right[1], right[0], 0])
    shirt, trousers = Paint(_colour(rng)), Paint(_colour(rng) / 2)
    hip = (eye[2] - 0.16) * 0.58
    legs = [_box((*(head + side * 0.07 * right)[:2], 0), (0.05, 0.05, hip / 2), trousers) for side in (-1, 1)]
    torso = _box((*head[:2], hip), (0.13, 0.08, (eye[2] - 0.16 - hip) / 2), shirt)
    return [*legs, torso, Solid("ball", head, (0.1,), Paint(np.array([0.9, 0.7, 0.55]) * rng.uniform(0.4, 1)))]
