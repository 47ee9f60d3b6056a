"""Writing pairs into Parquet shards, and reading any rows of a split back."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.store.manifest import Manifest, Shard, TakeRows
from fourdiff_platform.store.pairs import Pair, from_table, to_table

GROUP_ROWS = 8  # the unit of a random read
SHARD_ROWS = 256  # keeps the footer, which every read fetches, under Parquet's first 64 KB request
REMAKE = "Copy it again, or repeat the `fourdiff ingest` or `fourdiff rooms` command, which remakes missing shards."


def write_shards(store: Location, pairs: Iterable[Pair]) -> Iterator[Shard]:
    """Files are named by their hash, so writing the same pairs again changes nothing."""
    for split, run in itertools.groupby(pairs, key=lambda pair: pair.split):
        while rows := list(itertools.islice(run, SHARD_ROWS)):
            yield _write_shard(store, split, rows)
            rows.clear()  # before the next are gathered


def _write_shard(store: Location, split: str, rows: list[Pair]) -> Shard:
    sink = pa.BufferOutputStream()
    pq.write_table(
        to_table(rows),
        sink,
        row_group_size=GROUP_ROWS,
        compression="none",
        use_dictionary=["ego", "ego_mask", "exo_depth"],  # these repeat across an instant's cameras or a take
        write_statistics=False,
        write_page_checksum=True,
    )
    data = sink.getvalue()
    digest = hashlib.sha256(data).hexdigest()
    file = f"pairs/{digest[:24]}.parquet"
    (store / file).write(data)
    groups = [min(GROUP_ROWS, len(rows) - start) for start in range(0, len(rows), GROUP_ROWS)]
    takes = Counter((pair.take, pair.scene, pair.activity) for pair in rows)
    return Shard(file, digest, split, groups, [TakeRows(*take, count) for take, count in takes.items()])


class Piece(NamedTuple):
    """Those of some wanted rows that lie in one shard."""

    shard: Shard
    rows: np.ndarray  # within the shard, ascending
    places: np.ndarray  # where each stands among the wanted rows


class Split:
    """The pairs of one split, numbered from 0 in the manifest's order."""

    def __init__(self, manifest: Manifest, name: str, among: list[Shard] | None = None) -> None:
        self.store, self.name = manifest.location, name
        self.others = sorted({shard.split for shard in manifest.shards} - {name})
        self.shards = [shard for shard in among or manifest.shards if shard.split == name]
        self.starts = np.cumsum([0, *(shard.rows for shard in self.shards)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def required(self) -> Self:
        if not len(self):
            raise InputError(f"{self.store} has no {self.name} pairs. Choose the split {' or '.join(self.others)}.")
        return self

    def has_depth(self) -> bool:
        """Whether any pair has stored depth, which for most stores the first shard shows."""
        return any(_has_depth(self.store, shard) for shard in self.shards)

    @property
    def row_groups(self) -> np.ndarray:
        return np.array([rows for shard in self.shards for rows in shard.row_groups])

    def sample(self, count: int) -> np.ndarray:
        return evenly_spaced(len(self), count)

    def pieces(self, rows: np.ndarray) -> list[Piece]:
        order = np.argsort(rows, kind="stable")
        numbers, firsts = np.unique(np.searchsorted(self.starts, rows[order], side="right") - 1, return_index=True)
        return [
            Piece(self.shards[number], rows[places] - self.starts[number], places)
            for number, places in zip(numbers, np.split(order, firsts[1:]), strict=True)
        ]

    def columns(self, names: list[str]) -> pa.Table:
        tables = concurrently(lambda shard: read_rows(self.store, shard, np.arange(shard.rows), names), self.shards)
        return pa.concat_tables(tables).select(names)

    def pairs(self, rows: np.ndarray) -> list[Pair]:
        """Read each row group that holds one of `rows` once."""
        if not len(rows):
            return []
        pieces = self.pieces(rows)
        by_piece = concurrently(lambda piece: from_table(read_rows(self.store, piece.shard, piece.rows)), pieces)
        pairs = [pair for piece_pairs in by_piece for pair in piece_pairs]
        return [pairs[index] for index in np.argsort(np.concatenate([piece.places for piece in pieces]))]


def _has_depth(store: Location, shard: Shard) -> bool:
    return read_rows(store, shard, np.arange(shard.rows), ["exo_depth"])["exo_depth"].null_count < shard.rows


def damaged_shards(manifest: Manifest) -> dict[Location, str]:
    """Reads every shard, and says of each that does not have its recorded hash whether it is missing or damaged."""

    def problem(shard: Shard) -> str | None:
        try:
            return None if (manifest.location / shard.file).sha256() == shard.sha256 else "damaged"
        except FileNotFoundError:
            return "missing"

    found = zip(manifest.shards, concurrently(problem, manifest.shards), strict=True)
    return {manifest.location / shard.file: what for shard, what in found if what}


def evenly_spaced(total: int, count: int) -> np.ndarray:
    """A fixed choice of at most `count` of `total` rows, one from each equal stretch."""
    edges = np.linspace(0, total, min(count, total) + 1).round().astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def read_rows(store: Location, shard: Shard, rows: np.ndarray, columns: list[str] | None = None) -> pa.Table:
    sizes = np.array(shard.row_groups)
    ends = sizes.cumsum()
    groups, which = np.unique(np.searchsorted(ends, rows, side="right"), return_inverse=True)
    file = store / shard.file

    def read(source: pa.NativeFile) -> pa.Table:
        try:
            parquet = pq.ParquetFile(source, pre_buffer=not file.is_local, page_checksum_verification=True)
            return parquet.read_row_groups(groups.tolist(), columns, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            if "AWS Error" in str(error) or getattr(error, "errno", None):
                raise  # the storage's fault, not the file's
            raise FourdiffError(f"{file} is damaged: {error}\nDelete it. {REMAKE}") from None

    try:
        table = file.read_with(read)
    except FileNotFoundError:
        raise FourdiffError(f"{file} is missing. {REMAKE}") from None
    return table.take(rows - ends[groups][which] + sizes[groups].cumsum()[which])
