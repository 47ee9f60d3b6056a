"""What each camera sees at each instant of a take."""

from collections.abc import Iterator

import numpy as np

from fourdiff_platform.sources.rooms.behind.raycast import cast
from fourdiff_platform.sources.rooms.behind.scenes import furnish, tripods, walk, wearer
from fourdiff_platform.sources.rooms.cameras import Instant, Sensor, View

SCENE = "room"  # how its scenes' names begin
EXO_VIEW = 76  # degrees across


def instants(
    room_rng: np.random.Generator, rng: np.random.Generator, exo: Sensor, ego: Sensor, cameras: int, frames: int
) -> Iterator[Instant]:
    room = furnish(room_rng)
    stills = []
    for world_from_exo in tripods(room, rng, cameras):
        rays = exo.rays(world_from_exo)
        stills.append((world_from_exo, rays, cast(room.solids, room.lamp, world_from_exo[:3, 3], rays)))
    clothes = rng.integers(2**32)
    for world_from_ego in walk(room, rng, frames):
        ego_image = ego.image(cast(room.solids, room.lamp, world_from_ego[:3, 3], ego.rays(world_from_ego)))
        person = wearer(world_from_ego, np.random.default_rng(clothes))
        views = []
        for world_from_exo, rays, empty_room in stills:
            hits = cast(person, room.lamp, world_from_exo[:3, 3], rays, behind=empty_room)
            views.append(View(world_from_exo, exo.image(hits), exo.depth(hits)))
        yield Instant(View(world_from_ego, ego_image), views)
