"""The first stage of the training stream: reading encoded pairs in the sampler's order. It imports no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fourdiff_core.config import Framing
from fourdiff_platform.loader.sampler import Sampler
from fourdiff_platform.runtime.prefetch import prefetch_map
from fourdiff_platform.store.cache import Cache
from fourdiff_platform.store.pairs import Pair
from fourdiff_platform.store.shards import Piece, Split

# A cache with smaller records is read with the window, a row group in each request. Larger records would take most of
# the window's memory, so the decoder reads them one by one.
MAX_WINDOW_RECORD_BYTES = 128 << 10


@dataclass(frozen=True)
class DecodeSpec:
    """What a batch must hold. It names no method, so a node that decodes needs none of a user's code."""

    size: int
    framing: Framing
    parts: tuple[str, ...] = ("ego",)  # the optional fields of `Batch`
    has_views: bool = False
    caches: tuple[Cache, ...] = ()


@dataclass(frozen=True)
class StreamSpec:
    split: Split
    sampler: Sampler
    steps: range
    decode: DecodeSpec


class StepIdentity(NamedTuple):
    """Which samples a rank's part of one step has."""

    step: int
    batch_slots: range
    rows: list[list[int]]  # for each slot, the split's row of each view


class EncodedBlock(NamedTuple):
    """One rank's pairs for consecutive steps, ordered by step, slot and view."""

    identities: list[StepIdentity]
    pairs: list[Pair]
    records: dict[str, np.ndarray]  # by cache, for those that were read with the window
    pieces: list[Piece]  # where the other caches have these pairs' records
    spec: DecodeSpec


class Window:
    """The encoded pairs of some batch slots for one of the sampler's windows. Each row group is read once."""

    def __init__(self, spec: StreamSpec, steps: range, slot_ranges: list[range]) -> None:
        self.spec, self.steps = spec, steps
        self.identities = {slots: get_step_identities(spec.sampler, steps, slots) for slots in slot_ranges}
        self.rows = np.unique(_flatten_rows([x for identities in self.identities.values() for x in identities]))
        self.pairs = spec.split.pairs(self.rows)
        small_caches = [cache for cache in spec.decode.caches if cache.record_bytes <= MAX_WINDOW_RECORD_BYTES]
        self.records = {cache.part: cache.read_records(spec.split.pieces(self.rows)) for cache in small_caches}

    def get_block(self, steps: range, batch_slots: range) -> EncodedBlock:
        identities = self.identities[batch_slots][steps.start - self.steps.start : steps.stop - self.steps.start]
        rows = _flatten_rows(identities)
        indices = np.searchsorted(self.rows, rows)
        records = {part: values[indices] for part, values in self.records.items()}
        pieces = self.spec.split.pieces(rows) if len(records) < len(self.spec.decode.caches) else []
        return EncodedBlock(identities, [self.pairs[index] for index in indices], records, pieces, self.spec.decode)


def get_step_identities(sampler: Sampler, steps: range, batch_slots: range) -> list[StepIdentity]:
    rows_by_step = sampler.get_view_rows(steps, batch_slots)
    return [StepIdentity(step, batch_slots, rows.tolist()) for step, rows in zip(steps, rows_by_step, strict=True)]


def read_blocks(spec: StreamSpec, steps: range, slot_ranges: list[range], block_steps: int) -> Iterator[EncodedBlock]:
    """Yield blocks of at most `block_steps` steps, ordered by step and then by slot range.

    The next window is read while this one is consumed, so two are in memory.
    """
    windows = prefetch_map(lambda x: Window(spec, x, slot_ranges), spec.sampler.split_windows(steps), prefetch_count=1)
    for window in windows:
        for start in range(0, len(window.steps), block_steps):
            for batch_slots in slot_ranges:
                yield window.get_block(window.steps[start : start + block_steps], batch_slots)
        del window  # before the read of the window after next begins


def _flatten_rows(identities: list[StepIdentity]) -> np.ndarray:
    return np.concatenate([np.ravel(identity.rows) for identity in identities])
