"""A numbered, immutable list of a store's shards. It is written last, so a store without one is not whole."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location

FORMAT = 1
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class TakeRows:
    take: str
    scene: str
    activity: str
    rows: int


@dataclass(frozen=True)
class Shard:
    """One Parquet file, of one split."""

    file: str
    sha256: str
    split: str
    row_groups: list[int]  # the rows in each
    takes: list[TakeRows]

    @property
    def rows(self) -> int:
        return sum(self.row_groups)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        takes = [TakeRows(**take) for take in saved["takes"]]
        return cls(saved["file"], saved["sha256"], saved["split"], saved["row_groups"], takes)


@dataclass(frozen=True)
class Drop:
    """Something that the source lists and the store does not hold."""

    take: str
    lost: str  # such as take, camera, frame, point cloud or depth map
    reason: str  # one of a few phrases, so that drops can be counted
    detail: str  # the file, the figure, the remedy
    camera: str | None = None
    count: int = 1


@dataclass(frozen=True)
class Manifest:
    location: Location
    number: int
    settings: dict[str, Any]
    in_metres: bool  # stored as `metric`
    shards: list[Shard]
    dropped: list[Drop]
    wearer: bool | None = None  # whether the exo images show somebody behind the ego camera; None if it does not say

    @classmethod
    def open(cls, location: Location, number: int | None = None) -> Self:
        """The newest, unless `number` says which."""
        numbers = manifest_numbers(location)
        if not numbers and is_store(location):
            raise InputError(f"The store {location} is not finished. Run the command that began it again: it resumes.")
        if not numbers:
            raise InputError(
                f"There is no pair store at {location}. Make one with `fourdiff ingest SOURCE {location}` or "
                f"`fourdiff rooms {location}`."
            )
        number = number or numbers[-1]
        if number not in numbers:
            raise InputError(f"{location} has no manifest {number}, so it is not the store that this run began with.")
        saved = _file(location, number).read_versioned(FORMAT, "settings", "metric", "shards", "dropped")
        shards = [Shard.from_dict(shard) for shard in saved["shards"]]
        dropped = [Drop(**drop) for drop in saved["dropped"]]
        return cls(location, number, saved["settings"], saved["metric"], shards, dropped, saved.get("wearer"))

    def write(self) -> None:
        saved = {name: value for name, value in asdict(self).items() if name not in ("location", "number")}
        _file(self.location, self.number).write_json({"format": FORMAT, "metric": saved.pop("in_metres"), **saved})

    @property
    def fingerprint(self) -> str:
        """Of the pairs and their order, wherever the store is kept."""
        return hashlib.sha256("".join(shard.sha256 for shard in self.shards).encode()).hexdigest()

    @property
    def has_wearer(self) -> bool:
        """One who can be found, which takes lengths in metres."""
        return self.in_metres and self.wearer is not False

    @property
    def synthetic(self) -> bool:
        return self.settings["source"] == "rooms"

    def scenes(self, split: str) -> set[str]:
        return {take.scene for shard in self.shards if shard.split == split for take in shard.takes}


def is_store(location: Location) -> bool:
    return (location / "store.json").size() is not None


def stores_in(root: Location) -> list[Location]:
    folders = (root / "data" / name for name in (root / "data").reach().folders())
    return [folder for folder in folders if is_store(folder) or manifest_numbers(folder)]


def find_manifest(fingerprint: str | None, stores: Iterable[Location]) -> Manifest | None:
    """The first manifest of these stores that lists exactly the pairs with this fingerprint."""
    for store in stores:
        for number in reversed(manifest_numbers(store)):
            with suppress(InputError):  # a damaged store does not hide the others
                if (manifest := Manifest.open(store, number)).fingerprint == fingerprint:
                    return manifest
    return None


def manifest_numbers(location: Location) -> list[int]:
    stems = (name.removesuffix(".json") for name in (location / "manifests").files())
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def _file(location: Location, number: int) -> Location:
    return location / "manifests" / f"{number:06d}.json"
