"""The frames of a video to be made: from a user's video and trajectory, or from a take in a store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_core.settings import suggestion
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.videos import Video
from fourdiff_platform.store.instants import views_of
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import decode_depth, decode_image
from fourdiff_platform.store.shards import Split
from fourdiff_platform.store.timing import frame_times


class Frame(NamedTuple):
    exo: list[np.ndarray]  # uint8 [H, W, 3], for each view
    exo_K: list[np.ndarray]
    ego_from_exo: list[np.ndarray]
    ego_K: np.ndarray | None  # of the output if there is no truth from a store; else of that truth
    truth: np.ndarray | None
    exo_depth: list[np.ndarray | None]


@dataclass(frozen=True)
class Recording:
    exo: list[Video]  # one for each view, with the same frames
    exo_K: list[np.ndarray]
    poses: list[np.ndarray]  # ego_from_exo of each view in each frame; empty until the wearer has been tracked
    ego_K: np.ndarray | None
    truth: Video | None

    def __post_init__(self) -> None:
        if len(lengths := {len(video.times) for video in self.exo}) > 1:
            raise InputError(f"The --exo videos have {sorted(lengths)} frames. Cut them to the same instants.")
        if self.truth and len(self.truth.times) != len(self.times):
            raise InputError(
                f"--truth has {len(self.truth.times)} frames, and --exo {len(self.times)}. They must match."
            )

    @property
    def times(self) -> np.ndarray:
        return self.exo[0].times

    @property
    def locations(self) -> list[Location]:
        return [video.file for video in (*self.exo, self.truth) if video]

    def read(self, frames: range) -> Iterator[Frame]:
        truths = self.truth.read(frames) if self.truth else repeat(None)
        for frame, truth, *exo in zip(frames, truths, *(video.read(frames) for video in self.exo), strict=False):
            yield Frame(exo, self.exo_K, [poses[frame] for poses in self.poses], self.ego_K, truth, [None] * len(exo))


@dataclass(frozen=True)
class StoredTake:
    split: Split
    rows: np.ndarray  # [frames, views]
    times: np.ndarray

    @classmethod
    def open(cls, manifest: Manifest, take: str, camera: str | None, fps: float | None, views: int = 1) -> Self:
        shards = [shard for shard in manifest.shards if any(rows.take == take for rows in shard.takes)]
        if not shards:
            takes = sorted({rows.take for shard in manifest.shards for rows in shard.takes})
            hint = suggestion(take, takes) or f" It has {', '.join(takes[:3])} and others."
            raise InputError(f"{manifest.location} has no take {take!r}.{hint}")
        split = Split(manifest, shards[0].split, shards)
        takes, cameras, frames = (column.to_numpy() for column in split.columns(["take", "camera", "frame"]).columns)
        known = sorted(set(cameras[takes == take]))
        if camera is not None and camera not in known:
            raise InputError(f"The take {take} has no camera {camera!r}. It has {', '.join(known)}.")
        rows = np.flatnonzero((takes == take) & (cameras == (camera or known[0])))
        rows = rows[np.argsort(frames[rows], kind="stable")]
        return cls(split, views_of(split, rows, views), frame_times(manifest, frames[rows], fps))

    @property
    def locations(self) -> list[Location]:
        return [self.split.store]

    def read(self, frames: range) -> Iterator[Frame]:
        found, count = self.split.pairs(self.rows[frames].ravel()), self.rows.shape[1]
        for number, rows in enumerate(self.rows[frames]):
            pair, *others = found[number * count : (number + 1) * count]
            views = [
                pair,
                *(x for x, row in zip(others, rows[1:], strict=True) if row != rows[0] and x.ego == pair.ego),
            ]
            cameras = [x.exo_K for x in views], [x.ego_from_exo for x in views]
            depths = [decode_depth(x.exo_depth) if x.exo_depth else None for x in views]
            yield Frame([decode_image(x.exo) for x in views], *cameras, pair.ego_K, decode_image(pair.ego), depths)
