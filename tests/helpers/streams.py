"""The Ray Data stream without Ray Train: every rank's shard, in this process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from fourdiff_platform.loader import ray_dataset
from fourdiff_platform.loader.ray_dataset import DATASET_NAME, DecoderResources
from fourdiff_platform.loader.ray_shard import iter_shard_batches


@contextmanager
def open_rank_streams(spec, world_size, pair_bytes, decoder_count=2, reserves_cpus=False):
    """Yields an iterator of batches for each rank. They start together, so each needs a thread."""
    import ray

    controller = ray_dataset.start_stream_controller()
    resources = DecoderResources(decoder_count, reserves_cpus)
    dataset = ray_dataset.build_dataset(spec.sampler, spec.steps, world_size, controller, resources)
    shards = ray_dataset.get_data_config().configure({DATASET_NAME: dataset}, world_size, None, None)
    try:
        yield [
            iter_shard_batches(shard[DATASET_NAME], controller, spec, rank, world_size, pair_bytes)
            for rank, shard in enumerate(shards)
        ]
    finally:
        ray.kill(controller)


def consume_streams(streams, consume=list):
    """Returns `consume(stream)` for each rank."""

    def consume_and_close(stream):
        with closing(stream):
            return consume(stream)

    with ThreadPoolExecutor(len(streams)) as executor:
        return list(executor.map(consume_and_close, streams))
