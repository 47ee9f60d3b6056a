"""One take in one room, as pairs."""

from collections.abc import Iterator

import numpy as np

from fourdiff_platform.sources.rooms.around import filming as around
from fourdiff_platform.sources.rooms.behind import filming as behind
from fourdiff_platform.sources.rooms.cameras import Sensor
from fourdiff_platform.sources.rooms.settings import Layout
from fourdiff_platform.store.pairs import Pair

EGO_VIEW = 88  # degrees across


def film(
    seed: int,
    room_number: int,
    take_number: int,
    split: str,
    size: int,
    cameras: int,
    frames: int,
    *,
    exo_size: int | None = None,
    layout: Layout = "behind",
) -> Iterator[Pair]:
    filming = {"behind": behind, "around": around}[layout]
    room_rng = np.random.default_rng([seed, room_number])
    take_rng = np.random.default_rng([seed, room_number, take_number + 1])
    scene = f"{filming.SCENE}{seed}-{room_number:05d}"
    exo_size = exo_size or size
    exo, ego = Sensor(exo_size * 3 // 2, exo_size, filming.EXO_VIEW), Sensor(size, size, EGO_VIEW)
    for frame, (ego_view, exo_views) in enumerate(filming.instants(room_rng, take_rng, exo, ego, cameras, frames)):
        for camera, exo_view in enumerate(exo_views):
            yield Pair(
                take=f"{scene}_{take_number}",
                camera=f"cam{camera + 1:02d}",
                split=split,
                scene=scene,
                activity="Synthetic",
                frame=frame,
                exo=exo_view.image,
                ego=ego_view.image,
                exo_K=exo.K,
                ego_K=ego.K,
                ego_from_exo=np.linalg.inv(ego_view.world_from_camera) @ exo_view.world_from_camera,
                exo_depth=exo_view.depth,
            )
