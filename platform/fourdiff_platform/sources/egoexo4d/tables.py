"""The dataset's CSV files, read by column name, a block at a time."""

import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fourdiff_platform.io.locations import Location

BLOCK_BYTES = 1 << 20


def text_rows(file: Location, needed: Sequence[str], numbers: np.ndarray | None = None) -> list[dict[str, str]]:
    """The rows as text: all, or those of the ascending `numbers` that exist. The others are not even parsed."""
    with io.TextIOWrapper(file.open(), "utf-8-sig") as text:
        lines = (line for line in text if not line.isspace())
        names = _header(next(lines, ""), needed)
        skips = itertools.repeat(0) if numbers is None else (np.diff(numbers, prepend=-1) - 1).tolist()
        chosen = itertools.takewhile(bool, (next(itertools.islice(lines, skip, None), "") for skip in skips))
        rows = list(csv.reader(chosen, skipinitialspace=True))
    # A row with too few cells was cut off, perhaps in the middle of a number.
    cells = (row if len(row) >= len(names) else [""] * len(names) for row in rows)
    return [{name: cell.strip() for name, cell in zip(names, row, strict=False)} for row in cells]


def numeric_blocks(file: Location, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of rows as their `graph_uid` [N] and `columns` [N, C]. Incomplete rows are left out."""
    with file.open() as raw:
        source = gzip.GzipFile(fileobj=raw) if file.name.endswith(".gz") else raw
        try:
            lines = (line.decode("utf-8-sig") for line in source if not line.isspace())
            names = _header(next(lines, ""), ["graph_uid", *columns])
            # Blocks are cut here, because Arrow's own streaming reader reads dozens of them ahead.
            while block := source.read(BLOCK_BYTES) + source.readline():
                yield _parse(block, names, columns)
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(error) from None


def _parse(block: bytes, names: list[str], columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    types = {"graph_uid": pa.string(), **dict.fromkeys(columns, pa.float64())}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2 * len(block) + 1),
        pyarrow.csv.ParseOptions(invalid_row_handler=lambda row: "skip"),
        pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
    )
    values = np.stack([table[name].to_numpy() for name in columns], axis=1)
    graphs = pc.utf8_trim_whitespace(table["graph_uid"]).combine_chunks().dictionary_encode()
    whole = np.isfinite(values).all(1)
    return np.array(graphs.dictionary.to_pylist(), object)[graphs.indices.to_numpy()][whole], values[whole]


def _header(line: str, needed: Iterable[str]) -> list[str]:
    if "\r" in line.strip():
        raise ValueError("its lines must end in a line feed")
    names = [name.strip().lower() for name in next(csv.reader([line], skipinitialspace=True), [])]
    for name in needed:
        if names.count(name) != 1:
            raise ValueError(f"its first line must name the column {name} once, among names separated by commas")
    return names
