"""The training stream as one Ray Dataset: readers -> round-robin mix -> decoders -> a shard for each rank.

A block is one row, which holds some consecutive steps of one rank. Blocks are ordered by step and then by rank, and Ray
Data deals blocks of equal row counts to its shards in turn, so each rank gets its own. Ranks check that on arrival.

The stream is bounded by `StreamController`, not by Ray Data's memory budgets. An executor whose tasks are held back by
those budgets polls without pause, which takes half a core, and later windows can use up the budget of the current one.
"""

import asyncio
import math
import pickle
import random
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from fourdiff_platform.loader.reader import read_blocks
from fourdiff_platform.loader.sampler import Sampler, get_batch_slots
from fourdiff_platform.runtime.capacity import Capacity
from fourdiff_platform.runtime.connection import dataset_of

DATASET_NAME = "train"
READER_SLOTS = 16  # the batch slots that one reader should serve. A window of Ego-Exo4D takes 40 MB for each.
MAX_READ_TASKS = 1024  # a longer run gives each task several windows
DECODERS_PER_RANK = 8
DECODED_STEPS_TYPE = pa.list_(pa.list_(pa.large_binary()))  # `DecodedStep.to_buffers` of each step


class StreamController:
    """Passes rank 0's `StreamSpec` to the readers, and holds them back until the ranks will soon need their steps."""

    def __init__(self) -> None:
        self.settings: bytes | None = None
        self.step_limit = 0
        self.changed = asyncio.Condition()

    async def configure(self, settings: bytes) -> None:
        """Take a pickled `StreamSpec` and block length. They depend on the model, which only the ranks build."""
        async with self.changed:
            self.settings = settings
            self.changed.notify_all()

    async def get_settings(self) -> bytes:
        async with self.changed:
            return await self.changed.wait_for(lambda: self.settings or b"")

    async def request_steps(self, step_limit: int) -> None:
        """Release the blocks that start before `step_limit`."""
        async with self.changed:
            self.step_limit = max(self.step_limit, step_limit)
            self.changed.notify_all()

    async def wait_for_request(self, step: int) -> int:
        """Return the step limit, once it is past `step`."""
        async with self.changed:
            await self.changed.wait_for(lambda: step < self.step_limit)
            return self.step_limit


class DecoderResources(NamedTuple):
    task_limit: int
    reserves_cpus: bool


def choose_decoder_resources(capacity: Capacity, world_size: int, gpu: bool, cpus_per_rank: int) -> DecoderResources:
    """Decoders reserve a CPU each, and so can make the autoscaler add nodes, if every GPU node has CPUs to spare.

    Otherwise the ranks may hold all of their nodes' CPUs. Any other node may be lost, and a decoder that needed a CPU
    would then wait for ever.
    """
    max_tasks = DECODERS_PER_RANK * world_size
    gpu_nodes = [node for node, _ in capacity.groups if node.get("GPU")]
    if gpu and all(node.get("CPU", 0) >= node["GPU"] * cpus_per_rank + 2 for node in gpu_nodes):
        return DecoderResources(max_tasks, reserves_cpus=True)
    spare_cpus = capacity.total("CPU") - world_size * cpus_per_rank
    min_tasks = world_size if gpu else math.ceil(world_size / 4)
    return DecoderResources(min(max_tasks, max(min_tasks, spare_cpus)), reserves_cpus=False)


def start_stream_controller() -> Any:
    """Start it on the driver's node, which outlives the others. End it with `ray.kill`."""
    import ray

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=here, scheduling_strategy="DEFAULT")(StreamController).remote()


def build_dataset(sampler: Sampler, steps: range, world_size: int, controller: Any, resources: DecoderResources) -> Any:
    """Return the Dataset of `steps` for `world_size` ranks. It must be split with `get_data_config`."""
    import ray.data

    # Reader i serves the ranks i, i + n, i + 2n and so on. Taking a block from each in turn then gives rank order.
    min_readers = min(world_size, math.ceil(sampler.batch_size / READER_SLOTS))
    reader_count = next(count for count in range(min_readers, world_size + 1) if world_size % count == 0)
    starts = [window.start for window in sampler.split_windows(steps)]
    starts = starts[:: math.ceil(len(starts) * reader_count / MAX_READ_TASKS)]
    tasks = [{"start": start, "stop": stop} for start, stop in zip(starts, [*starts[1:], steps.stop], strict=True)]
    readers = []
    for reader_index in range(reader_count):
        ranks = range(reader_index, world_size, reader_count)
        slot_ranges = [get_batch_slots(rank, world_size, sampler.batch_size) for rank in ranks]
        reader = _configure_context(dataset_of(tasks)).map_batches(
            partial(read_pairs, controller=controller, slot_ranges=slot_ranges),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=2),  # the second task reads the next window
            # It mostly waits. A fraction of a CPU keeps it off a head node that has none.
            num_cpus=0.01 if resources.reserves_cpus else 0,
            scheduling_strategy="SPREAD",
        )
        readers.append(reader)
    return (
        readers[0]
        .mix(*readers[1:])
        .map_batches(
            decode_pairs,
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=resources.task_limit),
            num_cpus=1 if resources.reserves_cpus else 0,
            scheduling_strategy="DEFAULT",  # which fills nodes before it uses others, so that idle ones can end
            ray_remote_args_fn=None if resources.reserves_cpus else _prefer_node_with_free_cpus,
        )
    )


def get_data_config() -> Any:
    from ray.data import ExecutionOptions
    from ray.train import DataConfig

    return DataConfig(execution_options=ExecutionOptions(preserve_order=True), enable_shard_locality=False)


def read_pairs(task: pa.Table, controller: Any, slot_ranges: list[range]) -> Iterator[pa.Table]:
    import ray

    spec, block_steps = pickle.loads(ray.get(controller.get_settings.remote()))
    steps = range(task["start"][0].as_py(), task["stop"][0].as_py())
    step_limit = 0
    for block in read_blocks(spec, steps, slot_ranges, block_steps):
        if (first_step := block.identities[0].step) >= step_limit:
            step_limit = ray.get(controller.wait_for_request.remote(first_step))
        yield pa.table({"block": pa.array([pickle.dumps(block, protocol=5)], pa.large_binary())})


def decode_pairs(table: pa.Table) -> pa.Table:
    from fourdiff_platform.loader.decoder import decode_block

    steps = [step.to_buffers() for step in decode_block(pickle.loads(table["block"][0].as_buffer()))]
    return pa.table({"steps": pa.array([steps], DECODED_STEPS_TYPE)})


def _prefer_node_with_free_cpus() -> dict[str, Any]:
    """Return a decoder's scheduling options. Ray itself ignores the load when it places a task that reserves no CPU."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    free_cpus = Counter({node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]})
    for group in ray.util.placement_group_table().values():
        if group["state"] == "CREATED":
            for index, node_id in group["bundles_to_node_id"].items():
                free_cpus[node_id] -= group["bundles"][index].get("CPU", 0)
    if not (free_cpus := +free_cpus):
        return {}
    (node_id,) = random.choices(list(free_cpus), list(free_cpus.values()))
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True)}


def _configure_context(dataset: Any) -> Any:
    context = dataset.context
    context.target_max_block_size = 1  # byte, so that each row is a block
    context.op_resource_reservation_enabled = False
    context.downstream_capacity_backpressure_ratio = None
    context.raise_original_map_exception = True
    return dataset
