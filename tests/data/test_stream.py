"""Each rank gets exactly the sampler's pairs and seeds, from Ray Data as from its own threads."""

import itertools
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from fourdiff_core.errors import FourdiffError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.loader import ray_dataset, ray_shard, reader
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.loader.decoder import DecodedStep, decode_block
from fourdiff_platform.loader.reader import DecodeSpec, StreamSpec, read_blocks
from fourdiff_platform.loader.sampler import WINDOW, Sampler, get_batch_slots
from fourdiff_platform.loader.stream import check_steps, iter_local_batches
from fourdiff_platform.runtime.capacity import Capacity, NodeGroup
from fourdiff_platform.runtime.cpus import count_available_cpus
from fourdiff_platform.runtime.prefetch import prefetch_map
from fourdiff_platform.store import shards
from fourdiff_platform.store.cache import Cache
from fourdiff_platform.store.instants import Instants
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.shards import Split
from helpers.models import room_pairs, tiny_config
from helpers.servers import wait_for
from helpers.sources import write_store
from helpers.streams import consume_streams, open_rank_streams

PAIRS = room_pairs(10)
LARGE_RECORD = reader.MAX_WINDOW_RECORD_BYTES // 2 + 1  # values; the decoder reads these


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return Split(write_store(tmp_path_factory.mktemp("store"), PAIRS), "train")


def write_row_cache(split, part, value_count):
    """Every value of a record is its row's index."""
    cache = Cache(split.store / f"cache/{part}-{value_count}", part, (value_count,))
    for shard, start in zip(split.shards, split.starts, strict=False):
        cache.file(shard).write(np.arange(start, start + shard.rows, dtype=np.float16).repeat(value_count).tobytes())
    return cache


def make_spec(split, batch_size, steps, max_views=1, caches=()):
    sampler = Sampler(split.row_groups, batch_size, 3, Instants.of(split) if max_views > 1 else None, max_views)
    return StreamSpec(split, sampler, steps, DecodeSpec(32, "squeeze", ("ego",), max_views > 1, caches))


def assert_batches_follow_the_sampler(spec, batch_slots, batches):
    config = tiny_config(model__method="plus" if spec.decode.has_views else "4diff").model
    all_slots = range(spec.sampler.batch_size)
    for step, rows, batch in zip(spec.steps, spec.sampler.get_view_rows(spec.steps, all_slots), batches, strict=True):
        rows = rows[batch_slots]
        expected = decode([PAIRS[row] for row in rows.ravel()], config, [], ["ego"], rows.shape[1]).get_tensors()
        actual = batch.get_tensors()
        for cache in spec.decode.caches:
            records = actual.pop(f"views.{cache.part}" if batch.views else cache.part)
            assert records[..., -1].flatten().tolist() == rows.ravel().tolist()
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        assert actual["exo"].stride()[1:] == expected["exo"].stride()[1:]
        assert batch.seeds == spec.sampler.get_seeds(step, all_slots)[batch_slots.start : batch_slots.stop]


@pytest.mark.parametrize(
    ("world_size", "batch_size", "max_views", "reader_slots"), [(1, 2, 1, 16), (3, 4, 2, 16), (4, 5, 1, 3)]
)
def test_ray_and_local_streams_follow_the_sampler_after_a_resume(
    cluster, split, world_size, batch_size, max_views, reader_slots, monkeypatch
):
    monkeypatch.setattr(ray_dataset, "READER_SLOTS", reader_slots)
    monkeypatch.setattr(ray_shard, "MAX_BLOCK_PAIRS", 100)
    caches = (write_row_cache(split, "disparity", 3),)
    if world_size == 1:
        caches += (write_row_cache(split, "features", LARGE_RECORD),)
    spec = make_spec(split, batch_size, range(17, 17 + WINDOW + 30), max_views, caches)
    with open_rank_streams(spec, world_size, pair_bytes=10_000, reserves_cpus=world_size == 3) as streams:
        batches_by_rank = consume_streams(streams)
    for rank, batches in enumerate(batches_by_rank):
        assert_batches_follow_the_sampler(spec, get_batch_slots(rank, world_size, batch_size), batches)
    assert_batches_follow_the_sampler(spec, range(1, 2), iter_local_batches(spec, range(1, 2)))


def test_readers_stop_at_the_prefetch_limit_of_a_very_long_run(cluster, split, monkeypatch, tmp_path):
    def decode_and_count(table, decode_pairs=ray_dataset.decode_pairs):
        (tmp_path / str(time.time_ns())).touch()
        return decode_pairs(table)

    monkeypatch.setattr(ray_dataset, "decode_pairs", decode_and_count)
    monkeypatch.setattr(ray_dataset, "MAX_READ_TASKS", 8)
    monkeypatch.setattr(ray_shard, "MAX_BLOCK_PAIRS", 4)
    limit = ray_shard.MAX_PREFETCH_BLOCKS + 1
    with open_rank_streams(make_spec(split, 2, range(10**6)), 1, pair_bytes=10_000) as (stream,):
        next(stream)
        wait_for(lambda: len(list(tmp_path.iterdir())) >= limit)
        time.sleep(2)
        assert len(list(tmp_path.iterdir())) == limit
        stream.close()


def test_a_storage_error_in_a_reader_reaches_the_rank_with_its_message(cluster, split, tmp_path):
    store = shutil.copytree(split.store.path, tmp_path / "store")
    next(store.glob("pairs/*")).unlink()
    spec = make_spec(Split(Manifest.open(Location.of(store)), "train"), 2, range(50))
    with open_rank_streams(spec, 1, 10_000) as (stream,), pytest.raises(FourdiffError) as raised:
        next(stream)
    assert str(raised.value).startswith(str(store)) and "is missing" in str(raised.value)


@pytest.mark.parametrize("fault", ["other_rank", "skipped_step", "other_seed", "early_end"])
def test_a_rank_rejects_steps_that_are_not_its_own(split, fault):
    spec = make_spec(split, 2, range(3))
    source = replace(spec, sampler=replace(spec.sampler, seed=4)) if fault == "other_seed" else spec
    steps = {"skipped_step": range(1, 3), "early_end": range(2)}.get(fault, spec.steps)
    blocks = read_blocks(source, steps, [range(1, 2) if fault == "other_rank" else range(1)], 3)
    decoded = (DecodedStep.from_buffers(step.to_buffers()) for block in blocks for step in decode_block(block))
    with pytest.raises(FourdiffError, match="The data stream delivered"):
        list(check_steps(spec, range(1), decoded))


def test_a_window_reads_each_row_group_once_whatever_the_caches(split, monkeypatch):
    row_counts = []
    read_rows = shards.read_rows
    monkeypatch.setattr(shards, "read_rows", lambda *args: row_counts.append(len(args[2])) or read_rows(*args))
    spec = make_spec(split, 4, range(10), caches=(Cache(split.store / "absent", "features", (256, 1024)),))
    assert len(list(read_blocks(spec, spec.steps, [range(2), range(2, 4)], 1))) == 20
    assert sum(row_counts) == 40 and len(row_counts) == len(split.shards)


@pytest.mark.parametrize("seed", range(20))
def test_prefetched_blocks_fit_the_object_store(seed):
    rng = np.random.default_rng(seed)
    slot_count, pair_bytes, store_bytes = (int(2 ** rng.uniform(*bounds)) for bounds in ((0, 8), (12, 23), (26, 36)))
    block_steps, prefetch_steps = ray_shard.choose_block_sizes(slot_count, pair_bytes, store_bytes)
    assert prefetch_steps >= 3 * block_steps >= 3
    assert prefetch_steps == 3 or prefetch_steps * slot_count * pair_bytes <= store_bytes / 4


@pytest.mark.parametrize(
    ("gpu", "nodes", "expected"),
    [
        (True, [({"CPU": 48, "GPU": 4}, 8), ({"CPU": 32}, 8)], (16, True)),
        (True, [({"CPU": 2, "GPU": 2}, 1), ({"CPU": 4}, 1)], (4, False)),
        (False, [({"CPU": 2}, 1)], (1, False)),
    ],
)
def test_decoders_reserve_cpus_only_if_the_ranks_nodes_have_spare_ones(gpu, nodes, expected):
    assert ray_dataset.choose_decoder_resources(Capacity([NodeGroup(*x) for x in nodes]), 2, gpu, 1) == expected


def test_prefetch_map_computes_a_bounded_number_of_items_ahead():
    started = []
    results = prefetch_map(lambda x: started.append(x) or x, itertools.count(), prefetch_count=3, thread_count=2)
    assert next(results) == 0
    wait_for(lambda: len(started) == 4)
    assert [next(results), next(results)] == [1, 2] and len(started) <= 6
    results.close()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/task", {"job/cpu.max": "350000 100000\n", "job/task/cpu.max": "max 100000\n"}, 3),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("4:cpu,cpuacct:/pod\n3:cpuset:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200000\n"}, 2),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_cpu_count_follows_affinity_and_cgroup_quotas(tmp_path, membership, files, expected, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    (Location.of(tmp_path) / "proc/self/cgroup").write(membership.encode())
    for name, text in (files | {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}).items():
        (Location.of(tmp_path) / "sys/fs/cgroup" / name).write(text.encode())
    assert count_available_cpus(tmp_path) == expected
