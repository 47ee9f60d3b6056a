"""Which pairs, and which noise, each step gets. The step is the only state.

An epoch permutes the row groups and cuts them into one sequence for each slot of the batch. Step s takes row s of
every sequence, after each is shuffled within windows of steps. The stream reads a window at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fourdiff_platform.store.instants import Instants

WINDOW = 256  # steps: 32 row groups of each slot are open at once


@dataclass(frozen=True)
class Sampler:
    row_groups: np.ndarray  # the rows in each
    batch_size: int
    seed: int
    instants: Instants | None = None
    max_views: int = 1

    @property
    def epoch_steps(self) -> int:
        return int(self.row_groups.sum()) // self.batch_size

    @property
    def mean_view_count(self) -> float:
        return 1 if self.max_views == 1 else 1 + self.max_views / 8

    def get_rows(self, steps: range, slots: range) -> np.ndarray:
        """Return row indices [steps, slots]."""
        length = self.epoch_steps
        epochs = range(steps.start // length, (steps.stop - 1) // length + 1)
        rows = np.concatenate([self._get_epoch_rows(epoch, slots) for epoch in epochs])
        return rows[steps.start - epochs[0] * length :][: len(steps)]

    def get_view_count(self, step: int) -> int:
        """One view in three steps of four, since that is the hardest case. Every slot of a step has as many."""
        if self.max_views == 1:
            return 1
        draw = np.random.default_rng([self.seed, step, 0, 2]).integers(4 * (self.max_views - 1))
        return 1 if draw % 4 else int(2 + draw // 4)

    def get_view_rows(self, steps: range, slots: range) -> list[np.ndarray]:
        """Return row indices [slots, views] for each step. A slot's first view is its row in `get_rows`."""
        rows = self.get_rows(steps, slots)
        if self.instants is None:
            return list(rows[..., None])
        turns = (np.array(self.get_seeds(step, slots)) >> 16 for step in steps)
        return [
            self.instants.views(x, self.get_view_count(step), turn)
            for step, x, turn in zip(steps, rows, turns, strict=True)
        ]

    def split_windows(self, steps: range) -> Iterator[range]:
        """Cut `steps` where windows end. A small store's epochs are joined until they fill one."""
        length, start = self.epoch_steps, steps.start
        edges = self._get_window_edges()
        while start < steps.stop:
            stop = start + WINDOW
            if length >= WINDOW:
                stop = start - start % length + int(edges[np.searchsorted(edges, start % length, side="right")])
            yield range(start, min(stop, steps.stop))
            start = stop

    def get_seeds(self, step: int, slots: range) -> list[int]:
        """Return the seed of each sample's noise and timestep, which depends on its step and slot, not its rank.

        torch's CPU generator keeps 32 bits of a seed. Counting through them repeats none for 4 billion samples.
        """
        offset = int(np.random.SeedSequence(self.seed).generate_state(1)[0])
        return [(offset + (step * self.batch_size + slot) * 0x9E3779B1) % 2**32 for slot in slots]

    def _get_window_edges(self) -> np.ndarray:
        return np.linspace(0, self.epoch_steps, max(1, self.epoch_steps // WINDOW) + 1).round().astype(int)

    def _get_epoch_rows(self, epoch: int, slots: range) -> np.ndarray:
        groups = np.random.default_rng([self.seed, epoch]).permutation(len(self.row_groups))
        sizes = self.row_groups[groups]
        shift = self.row_groups.cumsum()[groups] - sizes.cumsum()
        sequence = np.arange(sizes.sum()) + shift.repeat(sizes)
        # Start anywhere, so that the few rows left out are not always the ends of groups.
        sequence = np.roll(sequence, np.random.default_rng([self.seed, epoch, 0, 1]).integers(len(sequence)))
        length = self.epoch_steps
        window = np.searchsorted(self._get_window_edges(), np.arange(length), side="right")
        shuffles = (np.random.default_rng([self.seed, epoch, slot + 1]).random(length) for slot in slots)
        return np.stack(
            [sequence[slot * length + np.argsort(window + keys)] for slot, keys in zip(slots, shuffles, strict=True)],
            axis=1,
        )


def get_batch_slots(rank: int, world_size: int, batch_size: int) -> range:
    """Return the indices within the global batch that belong to `rank`."""
    return range(rank * batch_size // world_size, (rank + 1) * batch_size // world_size)
