"""A rank's end of the Ray Data stream."""

import math
import pickle
from collections.abc import Generator
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourdiff_core.batch import Batch
from fourdiff_core.errors import FourdiffError
from fourdiff_platform.loader.decoder import DecodedStep
from fourdiff_platform.loader.ray_dataset import DATASET_NAME
from fourdiff_platform.loader.reader import StreamSpec
from fourdiff_platform.loader.sampler import get_batch_slots
from fourdiff_platform.loader.stream import check_steps

# Ray Data's executor spends milliseconds on each block, whatever its size.
MAX_BLOCK_PAIRS, MAX_BLOCK_BYTES = 256, 128 << 20
# What is decoded ahead, for each rank.
MIN_PREFETCH_BLOCKS, MAX_PREFETCH_BLOCKS = 3, 10
OBJECT_STORE_FRACTION = 0.25


class BlockSizes(NamedTuple):
    block_steps: int
    prefetch_steps: int


def choose_block_sizes(slot_count: int, pair_bytes: int, object_store_bytes_per_rank: float) -> BlockSizes:
    """Fit the prefetched blocks into the object store, for ranks with `slot_count` pairs of `pair_bytes` in a step."""
    step_bytes = slot_count * pair_bytes
    budget = OBJECT_STORE_FRACTION * object_store_bytes_per_rank
    block_bytes = min(MAX_BLOCK_BYTES, budget / MIN_PREFETCH_BLOCKS)
    block_steps = max(1, int(min(MAX_BLOCK_PAIRS / slot_count, block_bytes / step_bytes)))
    block_count = min(MAX_PREFETCH_BLOCKS, max(MIN_PREFETCH_BLOCKS, int(budget / (block_steps * step_bytes))))
    return BlockSizes(block_steps, block_steps * block_count)


def get_dataset_shard() -> Any:
    """Return the training shard of the calling Ray Train worker."""
    import ray.train

    return ray.train.get_dataset_shard(DATASET_NAME)


def iter_shard_batches(
    shard: Any, controller: Any, spec: StreamSpec, rank: int, world_size: int, pair_bytes: int
) -> Generator[Batch]:
    """Yield this rank's batch for each of `spec.steps`.

    Args:
        shard: This rank's shard of `build_dataset`'s Dataset.
        controller: That Dataset's `StreamController`. Rank 0 configures it, and reports its progress to it.
        spec: The same on every rank.
        rank: This rank's index.
        world_size: The number of ranks.
        pair_bytes: The size of one decoded pair.
    """
    import ray

    def iter_steps() -> Generator[DecodedStep]:
        if rank == 0:
            slot_count = math.ceil(spec.sampler.batch_size / world_size)
            store_bytes = ray.cluster_resources()["object_store_memory"] / world_size
            block_steps, prefetch_steps = choose_block_sizes(slot_count, pair_bytes, store_bytes)
            controller.configure.remote(pickle.dumps((spec, block_steps)))
            controller.request_steps.remote(spec.steps.start + prefetch_steps)
        try:
            for table in shard.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=1):
                for index, buffers in enumerate(table["steps"][0].values):
                    step = DecodedStep.from_buffers(_slice_buffers(buffers.values))
                    if rank == 0 and index == 0:
                        controller.request_steps.remote(step.identity.step + prefetch_steps + 1)
                    yield step
        except ray.exceptions.RayTaskError as error:
            cause = error.cause
            while isinstance(cause, ray.exceptions.RayTaskError):
                cause = cause.cause
            if isinstance(cause, FourdiffError):
                raise cause from None
            raise

    with closing(iter_steps()) as steps:
        yield from check_steps(spec, get_batch_slots(rank, world_size, spec.sampler.batch_size), steps)


def _slice_buffers(array: pa.LargeBinaryArray) -> list[pa.Buffer]:
    """Return each element as a view of the array's memory. Arrow's scalars would copy it."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return [data[start:stop] for start, stop in pairwise(bounds.tolist())]
