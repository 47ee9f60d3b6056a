"""Which rows of a split are views of one instant: those with the same take and frame."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fourdiff_platform.io.terminal import warn
from fourdiff_platform.store.shards import Split


@dataclass(frozen=True)
class Instants:
    rows: np.ndarray  # all of the split's, with each instant's together
    first: np.ndarray  # for each row, where its instant begins in `rows`
    count: np.ndarray  # for each row, the views of its instant
    place: np.ndarray  # for each row, which of those it is

    @classmethod
    def of(cls, split: Split) -> Self:
        labels = split.columns(["take", "frame"])
        take = labels["take"].combine_chunks().dictionary_encode().indices.to_numpy().astype(np.int64)
        _, instant, counts = np.unique(take << 32 | labels["frame"].to_numpy(), return_inverse=True, return_counts=True)
        rows, first = np.argsort(instant, kind="stable"), (counts.cumsum() - counts)[instant]
        return cls(rows, first, counts[instant], np.argsort(rows) - first)

    def views(self, rows: np.ndarray, count: int, turn: np.ndarray | int = 0) -> np.ndarray:
        """[len(rows), count]: each row, and then the views that follow it in its instant, going round.

        `turn` starts those further on. Where an instant has too few views, the row itself is repeated.
        """
        others, further = (self.count[rows] - 1)[:, None], np.arange(count - 1)
        step = 1 + (further + np.reshape(turn, (-1, 1))) % np.maximum(others, 1)
        found = self.rows[self.first[rows, None] + (self.place[rows, None] + step) % (others + 1)]
        return np.column_stack([rows, np.where(further < others, found, rows[:, None])])


def views_of(split: Split, rows: np.ndarray, count: int) -> np.ndarray:
    """[len(rows), count], by a fixed rule."""
    if count == 1:
        return rows[:, None]
    instants = Instants.of(split)
    if short := int((instants.count[rows] < count).sum()):
        warn(
            f"{short} of {len(rows)} pairs have fewer than {count} views of their instant, and get all that there are."
        )
    return instants.views(rows, count)
