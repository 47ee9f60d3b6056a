"""Frozen networks' outputs, kept beside the store: `cache/<model key>/<shard hash>.f16`, one record a row.

The path names the weights, the framing and the exact pairs, so a cache of anything else cannot be found by mistake.
"""

import hashlib
import json
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fourdiff_core.config import ModelConfig
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.store.manifest import Shard
from fourdiff_platform.store.shards import Piece

FORMAT = 1


@dataclass(frozen=True)
class Cache:
    folder: Location
    part: str  # the field of a Batch that it fills
    shape: tuple[int, ...]

    @property
    def record_bytes(self) -> int:
        return 2 * math.prod(self.shape)

    def file(self, shard: Shard) -> Location:
        return self.folder / f"{shard.sha256}.f16"

    def missing(self, shards: list[Shard]) -> list[Shard]:
        sizes = self.folder.files()
        return [shard for shard in shards if sizes.get(self.file(shard).name) != shard.rows * self.record_bytes]

    def read_records(self, pieces: list[Piece]) -> np.ndarray:
        """Return float16 [rows, *shape] for `Split.pieces(rows)`, with one request for each run of adjacent rows."""
        size = self.record_bytes
        records = np.empty((sum(len(piece.rows) for piece in pieces), size), np.uint8)

        def read_piece(piece: Piece) -> None:
            def read_runs(file: pa.NativeFile) -> None:
                for run in np.split(np.arange(len(piece.rows)), np.flatnonzero(np.diff(piece.rows) > 1) + 1):
                    first, last = piece.rows[run[[0, -1]]].tolist()
                    block = np.frombuffer(file.read_at((last + 1 - first) * size, first * size), np.uint8)
                    records[piece.places[run]] = block.reshape(-1, size)[piece.rows[run] - first]

            self.file(piece.shard).read_with(read_runs)

        concurrently(read_piece, pieces)
        return records.view(np.float16).reshape(-1, *self.shape)


def caches_of(store: Location, config: ModelConfig) -> dict[str, Cache]:
    """Where this model's frozen work would be, whether or not it has been done."""
    caches = {}
    for part, (network, weights, image, shape) in config.cacheable().items():
        framing = [config.framing] if image == "exo" else []
        key = hashlib.sha256(json.dumps([FORMAT, str(weights), config.size, shape, *framing]).encode()).hexdigest()
        caches[part] = Cache(store / "cache" / f"{part}-{network}-{key[:16]}", part, shape)
    return caches
