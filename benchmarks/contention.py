"""The demo's depth fit with the default threads and with one, on idle cores and beside a busy process."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import repeat

import torch

from benchmarks.scene import scene
from fourdiff_core import Batch
from fourdiff_core.networks.config import DepthConfig
from fourdiff_core.networks.depth import DepthEstimator
from fourdiff_core.runtime.precision import choose_dtype
from fourdiff_core.training.depth_start import pretrain_depth
from fourdiff_platform.runtime.cpus import count_available_cpus
from fourdiff_platform.runtime.openmp import limit_spinning_under_contention

STEP_COUNT, WARMUP_STEPS, REPEATS = 35, 10, 3


def measure_step_rate(thread_count: int, limits_spinning: bool) -> float:
    torch.set_num_threads(thread_count)
    batches = repeat(Batch(seeds=[0] * 8, **scene(8, 64)))
    depth = DepthEstimator(DepthConfig("folded", width=32))
    dtype = choose_dtype("auto", torch.device("cpu"))
    times: list[float] = []
    with ExitStack() as stack:
        if limits_spinning:
            stack.enter_context(limit_spinning_under_contention())
        pretrain_depth(depth, batches, STEP_COUNT, dtype, lambda step, error: times.append(time.perf_counter()))
    return (STEP_COUNT - WARMUP_STEPS) / (times[-1] - times[WARMUP_STEPS - 1])


def print_step_rates(title: str) -> None:
    cpus = count_available_cpus()
    cases = {"one thread": (1, False), "fourdiff's default": (cpus, True), "torch's default": (cpus, False)}
    turns = [{name: measure_step_rate(*case) for name, case in cases.items()} for _ in range(REPEATS)]
    rates = {name: statistics.median(turn[name] for turn in turns) for name in cases}
    print(title)
    for name, rate in rates.items():
        print(f"  {name:<24}{rate:6.1f} steps/s {rate / rates['one thread']:6.0%}", flush=True)


def main() -> None:
    print_step_rates("On idle cores")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            print_step_rates("Beside one busy process")
        finally:
            busy_process.kill()


if __name__ == "__main__":
    main()
