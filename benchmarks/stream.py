"""The Ray Data training stream, on a store shaped like Ego-Exo4D's."""

import argparse
import io
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
import torch
from PIL import Image

from benchmarks.ingest import footage
from benchmarks.timing import report, side_by_side
from fourdiff_core.methods.fourdiff.config import FourDiffConfig
from fourdiff_platform.loader.ray_dataset import DECODED_STEPS_TYPE
from fourdiff_platform.loader.reader import DecodeSpec, StreamSpec, read_blocks
from fourdiff_platform.loader.sampler import WINDOW, Sampler
from fourdiff_platform.runtime.connection import connect
from fourdiff_platform.store.cache import caches_of
from fourdiff_platform.store.instants import Instants
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import Pair, encode_image
from fourdiff_platform.store.shards import SHARD_ROWS, Split
from helpers.servers import Process, S3Server, free_port
from helpers.sources import write_store
from helpers.streams import consume_streams, open_rank_streams

DISTINCT_SHARDS, LISTED_SHARDS = 4, 2048  # the manifest repeats a few files, for half a million pairs
LATENCY_SECONDS = 0.030
PAIR_BYTES = 730_000  # decoded, with cached features


def write_benchmark_store(location: str) -> Manifest:
    """Write pairs of the size that an ingest of Ego-Exo4D gives, four cameras to an instant, and their caches."""
    exos, egos = (
        [encode_image(x[:height].astype(np.uint8)) for x in islice(footage((width, 448), True), 100)]
        for width, height in ((796, 448), (256, 256))
    )
    K, pose = np.array([[187, 0, 128], [0, 187, 128], [0, 0, 1]]), np.eye(4)
    pairs = (
        Pair(
            f"take{i // 256}",
            f"cam{i % 4}",
            "train",
            "scene",
            "Other",
            i // 4,
            exos[i % 100],
            egos[i // 4 % 100],
            K,
            K,
            pose,
        )
        for i in range(DISTINCT_SHARDS * SHARD_ROWS)
    )
    manifest = write_store(location, pairs)
    for cache in caches_of(manifest.location, FourDiffConfig()).values():
        for shard in manifest.shards:
            cache.file(shard).write(os.urandom(shard.rows * cache.record_bytes))
    return manifest


def make_spec(manifest: Manifest, batch_size: int, step_count: int, cached: bool) -> StreamSpec:
    split = Split(replace(manifest, shards=manifest.shards * (LISTED_SHARDS // DISTINCT_SHARDS)), "train")
    caches = tuple(caches_of(manifest.location, FourDiffConfig()).values())
    decode = DecodeSpec(256, "squeeze", (), caches=caches) if cached else DecodeSpec(256, "squeeze")
    return StreamSpec(split, Sampler(split.row_groups, batch_size, 0), range(step_count), decode)


def get_stored_pair_bytes(manifest: Manifest) -> float:
    return sum((manifest.location / "pairs").files().values()) / (DISTINCT_SHARDS * SHARD_ROWS)


def measure_rank_cpu(manifest: Manifest) -> None:
    """This process is the rank. Its CPU time includes the threads of Ray's iterator and core worker."""
    uncached = make_spec(manifest, 16, WINDOW, cached=False)
    split = Split(manifest, "train")
    sampler = Sampler(split.row_groups, 16, 0, Instants.of(split), 4)
    cases = {
        "paper, no cache": uncached,
        "paper, latents and features cached": make_spec(manifest, 16, WINDOW, cached=True),
        "plus, up to four views": StreamSpec(split, sampler, range(128), replace(uncached.decode, has_views=True)),
    }
    staging = torch.zeros(128 << 20, dtype=torch.uint8)
    torch.set_num_threads(1)
    print("CPU time in the rank's process for a pair: the stream, plus one copy of the batch")
    for name, spec in cases.items():
        with open_rank_streams(spec, 1, PAIR_BYTES * (3 if spec.decode.has_views else 1)) as (batches,):
            next(batches)
            start_seconds = time.process_time()
            pair_count = 0
            copy_seconds = 0.0
            for batch in batches:
                pair_count += len(batch)
                copy_seconds -= time.thread_time()
                for tensor in batch.get_tensors().values():  # as an upload copies it into pinned memory
                    staging[: tensor.nbytes].view(tensor.dtype).copy_(tensor.permute(tensor.dim_order()).flatten())
                copy_seconds += time.thread_time()
            stream_seconds = time.process_time() - start_seconds - copy_seconds
            print(
                f"  {name:<40}{1000 * stream_seconds / pair_count:6.2f} ms + {1000 * copy_seconds / pair_count:.2f} ms"
            )


def measure_read_amplification(manifest: Manifest) -> None:
    print("Parquet bytes read over bytes used, with feature caches")
    for slot_count in (16, 128):
        spec = make_spec(manifest, 128, WINDOW, cached=True)
        window = next(spec.sampler.split_windows(range(2 * WINDOW)))
        start_bytes = psutil.Process().io_counters().read_chars
        cache_bytes = pair_count = 0
        for block in read_blocks(spec, window, [range(slot_count)], 1):
            pair_count += len(block.pairs)
            cache_bytes += sum(records.nbytes for records in block.records.values())
        read_bytes = psutil.Process().io_counters().read_chars - start_bytes - cache_bytes
        print(
            f"  {slot_count} pairs a rank: {read_bytes / pair_count / get_stored_pair_bytes(manifest):.2f}", flush=True
        )


def measure_data_wait(manifest: Manifest, directory: str, server_port: int, proxy_port: int) -> None:
    """The trainer sleeps, as it does while a GPU works. Its step is long enough for two cores to decode."""
    slot_count, step_seconds, step_count = 16, 0.25, 3 * WINDOW
    record_bytes = sum(cache.record_bytes for cache in caches_of(manifest.location, FourDiffConfig()).values())
    needed_rate = slot_count * (get_stored_pair_bytes(manifest) + record_bytes) / step_seconds
    proxy = [sys.executable, Path(__file__).with_name("slow_link.py"), proxy_port, server_port, LATENCY_SECONDS]
    with Process([*proxy, 1.5 * needed_rate], f"{directory}/link.log") as link, S3Server(Path(directory), server_port):
        link.wait_for_text("listening")
        spec = make_spec(write_benchmark_store(f"s3://{S3Server.BUCKET}/store"), slot_count, step_count + 1, True)
        with open_rank_streams(spec, 1, PAIR_BYTES) as (batches,):
            request_time = time.perf_counter()
            next(batches)
            start_time = time.perf_counter()
            waits = []
            for _ in range(step_count):
                time.sleep(step_seconds)
                wait_start_time = time.perf_counter()
                next(batches)
                waits.append(time.perf_counter() - wait_start_time)
            batches.close()
            seconds = time.perf_counter() - start_time
    print(
        f"S3 with {LATENCY_SECONDS * 1000:.0f} ms a request and {1.5 * needed_rate / 1e6:.0f} MB/s, 1.5 times the need"
    )
    wait_fraction = sum(waits) / seconds
    print(f"  first batch after {start_time - request_time:.1f} s; then waiting {wait_fraction:.2%} of the time")
    print(f"  the median wait is {1000 * np.median(waits):.1f} ms, and the longest {max(waits):.2f} s")


class SimulatedSplit(Split):
    def pairs(self, rows: np.ndarray) -> list[Any]:
        return [None] * len(rows)


def simulate_decoding(table: pa.Table) -> pa.Table:
    """Pass each step's identity on, with an empty batch."""
    arrays = dict.fromkeys(("exo", "exo_K", "ego_K", "ego_from_exo"), (np.zeros(1), (0,)))
    steps = [[pickle.dumps((identity, arrays))] for identity in pickle.loads(table["block"][0].as_buffer()).identities]
    return pa.table({"steps": pa.array([steps], DECODED_STEPS_TYPE)})


def measure_scheduling(manifest: Manifest) -> None:
    """All 32 ranks are threads of this process. The first four windows start the workers, and are not timed."""
    from benchmarks import stream  # workers cannot import the classes of __main__

    spec = make_spec(manifest, 128, 12 * WINDOW, cached=False)
    spec.split.__class__ = stream.SimulatedSplit

    def get_times(batches: Iterator[Any]) -> list[float]:
        return [time.perf_counter() for _ in batches]

    with (
        patch("fourdiff_platform.loader.ray_dataset.decode_pairs", stream.simulate_decoding),
        open_rank_streams(spec, 32, pair_bytes=1, decoder_count=8) as streams,
    ):
        times = np.max(consume_streams(streams, get_times), axis=0)[4 * WINDOW :]
    print(f"Scheduling for 32 ranks, reading and decoding simulated: {128 * len(times) / np.ptp(times):.0f} pairs/s")


def decode_with_pillow(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    def decode_image(data: bytes) -> np.ndarray:
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize((256, 256), Image.Resampling.BILINEAR))

    return rows | {name: np.stack([decode_image(data) for data in rows[name]]) for name in ("exo", "ego")}


def measure_throughput(manifest: Manifest) -> None:
    import ray.data

    spec = make_spec(manifest, 16, WINDOW, cached=False)
    pair_count = 16 * WINDOW

    copies = tempfile.TemporaryDirectory()
    for index, shard in enumerate(spec.split.shards[: pair_count // SHARD_ROWS]):
        os.link(str(manifest.location / shard.file), f"{copies.name}/{index}.parquet")

    def run_fourdiff() -> None:
        with open_rank_streams(spec, 1, PAIR_BYTES) as (batches,):
            assert sum(map(len, batches)) == pair_count

    def run_plain() -> None:
        rows = ray.data.read_parquet(copies.name).select_columns(["exo", "ego", "exo_K", "ego_K", "ego_from_exo"])
        batches = rows.map_batches(decode_with_pillow, batch_size=32).iter_batches(batch_size=32)
        assert sum(len(batch["exo"]) for batch in batches) == pair_count

    seconds = side_by_side({"fourdiff, shuffled": run_fourdiff, "read_parquet and Pillow, in order": run_plain}, 1)
    report(f"{pair_count} pairs from disk, decoded to 256 px", seconds)


def main() -> None:
    parts = {
        "cpu": measure_rank_cpu,
        "bytes": measure_read_amplification,
        "scheduling": measure_scheduling,
        "throughput": measure_throughput,
        "wait": lambda manifest: measure_data_wait(manifest, directory, server_port, proxy_port),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts), help="`wait` needs SeaweedFS.")
    options = parser.parse_args()
    server_port, proxy_port = free_port(), free_port()
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    os.environ.update(keys, AWS_REGION="us-east-1", AWS_ENDPOINT_URL=f"http://127.0.0.1:{proxy_port}")
    connect()
    with tempfile.TemporaryDirectory() as directory:
        manifest = write_benchmark_store(f"{directory}/store")
        print(f"A stored pair takes {get_stored_pair_bytes(manifest) / 1000:.0f} kB.")
        for part in options.parts:
            parts[part](manifest)


if __name__ == "__main__":
    main()
