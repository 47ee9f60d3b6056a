"""What tells one pair from another, for its noise and for the file of its prediction."""

import hashlib
import re
import zlib
from collections import Counter
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from fourdiff_platform.store.shards import Split

LABELS = ("take", "camera", "frame", "scene", "activity")
MAX_NAME_BYTES = 255  # of a file or a folder, on common file systems


class PairId(NamedTuple):
    take: str
    camera: str
    frame: int
    repeat: int = 0  # how many earlier pairs of the split have the same three labels

    @property
    def stem(self) -> str:
        """TAKE/CAMERA/FRAME."""
        return "/".join([_folder_name(self.take), _folder_name(self.camera), self.instant])

    @property
    def instant(self) -> str:
        return f"{self.frame}-{self.repeat}" if self.repeat else str(self.frame)

    def seed(self, seed: int) -> int:
        """By what the pair is, not by where it stands."""
        return zlib.crc32(f"{self.take}/{self.camera}/{self.instant}/{seed}".encode())


def _folder_name(name: str) -> str:
    """Percent-encoded, so that it cannot lead out of a folder. If that is too long, its start and its hash."""
    encoded = quote(name, safe="")
    if len(encoded) > MAX_NAME_BYTES:
        return re.sub(r"\W", "_", name[:50]) + "+" + hashlib.sha256(name.encode()).hexdigest()[:16]
    return encoded if encoded.strip(".") else encoded.replace(".", "%2E")


def labels_of(split: Split, rows: np.ndarray) -> pa.Table:
    """The labels of `rows`, each with its number in the split as `pair`, and with its `repeat`."""
    table = split.columns(list(LABELS))
    counts: Counter[tuple[object, ...]] = Counter()
    repeats = []
    for key in zip(*(table[name].to_pylist() for name in LABELS[:3]), strict=True):
        repeats.append(counts[key])
        counts[key] += 1
    return table.add_column(3, "repeat", pa.array(repeats, pa.int32())).take(rows).add_column(0, "pair", pa.array(rows))


def ids_of(labels: pa.Table) -> list[PairId]:
    return [PairId(**row) for row in labels.select(PairId._fields).to_pylist()]
