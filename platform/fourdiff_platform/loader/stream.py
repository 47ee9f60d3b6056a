"""The training stream in one process, and the check that every stream's steps pass on arrival."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from fourdiff_core.batch import Batch
from fourdiff_core.errors import FourdiffError
from fourdiff_platform.loader.decoder import DecodedStep, decode_block
from fourdiff_platform.loader.reader import (
    DecodeSpec,
    EncodedBlock,
    StepIdentity,
    StreamSpec,
    get_step_identities,
    read_blocks,
)
from fourdiff_platform.runtime.prefetch import prefetch_decoding
from fourdiff_platform.store.shards import Split


def iter_local_batches(spec: StreamSpec, batch_slots: range) -> Generator[Batch]:
    """Yield the batch of `batch_slots` for each of `spec.steps`, read and decoded by this process's threads."""
    blocks = read_blocks(spec, spec.steps, [batch_slots], block_steps=1)
    with closing(prefetch_decoding(decode_block, blocks)) as decoded_blocks:
        yield from check_steps(spec, batch_slots, (step for block in decoded_blocks for step in block))


def check_steps(spec: StreamSpec, batch_slots: range, steps: Iterator[DecodedStep]) -> Generator[Batch]:
    """Yield each step's batch with its seeds, after comparing its identity with what the sampler specifies."""
    for window in spec.sampler.split_windows(spec.steps):
        for expected in get_step_identities(spec.sampler, window, batch_slots):
            actual = next(steps, None)
            if actual is None or actual.identity != expected:
                raise FourdiffError(
                    f"The data stream delivered {actual.identity if actual else 'nothing'} in place of {expected}. "
                    "No step was taken on it. Run the same command to continue, and report this as a bug."
                )
            yield replace(actual.batch, seeds=spec.sampler.get_seeds(expected.step, batch_slots))


def load_batch(split: Split, rows: np.ndarray, spec: DecodeSpec) -> Batch:
    """Return the batch of `rows` [pairs, views] with the stream's fields, and with the seeds 0, 1, 2 and so on."""
    identity = StepIdentity(0, range(len(rows)), rows.tolist())
    block = EncodedBlock([identity], split.pairs(rows.ravel()), {}, split.pieces(rows.ravel()), spec)
    return replace(decode_block(block)[0].batch, seeds=list(identity.batch_slots))
