"""Where the cameras stand, and what each sees at each instant of a take."""

from collections.abc import Iterator

import numpy as np

from fourdiff_platform.sources.rooms.around.motion import Motion
from fourdiff_platform.sources.rooms.around.raycast import Packed, cast
from fourdiff_platform.sources.rooms.around.room import Room, furnish
from fourdiff_platform.sources.rooms.around.things import lay_table
from fourdiff_platform.sources.rooms.around.wearer import Wearer
from fourdiff_platform.sources.rooms.cameras import Instant, Sensor, View, world_from_camera

SCENE = "table"  # how its scenes' names begin
EXO_VIEW = 70  # degrees across
EXPOSURE_RANGE = 0.8  # stops from the darkest image to the brightest
GOLDEN = (5**0.5 - 1) / 2


def instants(
    room_rng: np.random.Generator, rng: np.random.Generator, exo: Sensor, ego: Sensor, cameras: int, frames: int
) -> Iterator[Instant]:
    room = furnish(room_rng)
    still = Packed.of(room.solids + lay_table(rng, room.table))
    wearer, motion = Wearer.random(rng), Motion.random(rng, room.table.height)
    ego_exposure, *exposures = _exposures(rng, 1 + cameras)
    tripods = _tripods(rng, room, cameras)
    empty_rooms = [cast(still, room.lamp, exo, tripod) for tripod in tripods]
    for time in np.linspace(0, 1, frames):
        posture = motion.at(time)
        person = Packed.of(wearer.posed(posture))
        views = []
        for tripod, empty_room, exposure in zip(tripods, empty_rooms, exposures, strict=True):
            hits = cast(person, room.lamp, exo, tripod, behind=empty_room)
            views.append(View(tripod, exo.image(hits, exposure), exo.depth(hits)))
        hits = cast(still, room.lamp, ego, posture.world_from_ego)
        hits = cast(person, room.lamp, ego, posture.world_from_ego, behind=hits)
        yield Instant(View(posture.world_from_ego, ego.image(hits, ego_exposure)), views)


def _exposures(rng: np.random.Generator, count: int) -> list[float]:
    """Steps of the golden ratio keep any two apart, which independent draws would not."""
    shares = (rng.random() + rng.choice([-1, 1]) * GOLDEN * np.arange(count)) % 1
    return (2 ** (EXPOSURE_RANGE * (shares - 0.5))).tolist()


def _tripods(rng: np.random.Generator, room: Room, count: int) -> list[np.ndarray]:
    """In a ring, each aimed between the wearer's head and hands. The first is across the table from the wearer."""
    first, poses = rng.uniform(-0.5, 0.5), []
    for number in range(count):
        bearing = first + 2 * np.pi * (number + rng.uniform(-0.1, 0.1)) / count
        # A bowed head shows its face only to a low camera, and hides the table from one that is low behind it.
        height = room.table.height + 0.6 - 0.2 * np.cos(bearing) + rng.uniform(-0.12, 0.12)
        target = np.array([0, 0.1, room.table.height + 0.25]) + rng.uniform(-1, 1, 3) * (0.15, 0.1, 0.06)
        distance = rng.uniform(1.45, 1.9)
        position = np.array([distance * np.sin(bearing), distance * np.cos(bearing), height])
        x, y, z = target - position
        poses.append(world_from_camera(position, np.arctan2(x, y), np.arctan2(-z, np.hypot(x, y))))
    return poses
