"""Which rooms go into which split."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

from fourdiff_platform.sources.plan import IngestPlan, Unit
from fourdiff_platform.sources.rooms.settings import DEFAULT_CAMERAS, RoomsSettings
from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.pairs import Pair
from fourdiff_platform.store.shards import SHARD_ROWS

VERSION = 1  # of the renderer: raise it when the same settings would give other pictures


def plan_rooms(settings: RoomsSettings) -> IngestPlan:
    cameras = settings.cameras or DEFAULT_CAMERAS[settings.layout]
    # The store records the values in effect, so that a flag that spells out a default is not refused.
    settings = replace(settings, cameras=cameras, exo_size=settings.exo_size or settings.size)
    train = range(settings.train_rooms)
    val = range(train.stop, train.stop + settings.val_rooms)
    unseen = range(val.stop, val.stop + settings.test_rooms)
    groups = [("train", 0, train), ("val", 0, val), ("test", 0, unseen), ("test", 1, train[: settings.test_rooms])]
    length = max(1, SHARD_ROWS // (cameras * settings.frames))
    units = [
        Unit(
            f"{split} {take} {rooms[at]}",
            {},
            partial(_film_rooms, settings, cameras, split, take, rooms[at : at + length]),
        )
        for split, take, rooms in groups
        for at in range(0, len(rooms), length)
    ]
    return IngestPlan({"source": "rooms", "version": VERSION, **asdict(settings)}, in_metres=True, units=units)


def _film_rooms(settings: RoomsSettings, cameras: int, split: str, take: int, rooms: range) -> Iterator[Pair]:
    for room in rooms:
        yield from film(
            settings.seed,
            room,
            take,
            split,
            settings.size,
            cameras,
            settings.frames,
            exo_size=settings.exo_size,
            layout=settings.layout,
        )
