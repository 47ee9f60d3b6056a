"""Training through Ray Train and Ray Data, beside a bare loop on the same model and batches already in memory."""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from fourdiff_platform.cli import main as fourdiff
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runtime.allocator import ALLOCATOR

WIDE = {"model.denoiser.width": 384, "model.denoiser.layers": 6, "model.denoiser.heads": 6}
SPARE = {"cpus_per_worker": max(1, (os.cpu_count() or 1) - 1)}  # as on a GPU node, where training leaves cores free
CASES = {
    "demo model, every core": {"steps": 560},  # into a third window of data
    "demo model, a core to spare": {"steps": 560, **SPARE},
    "wide model, every core": {"steps": 25, **WIDE},
    "wide model, a core to spare": {"steps": 20, **WIDE, **SPARE},
}
COMMON = {"preset": "demo", "data": "rooms", "model.depth.fit_steps": 30, "validation.pairs": 1}
WARM_STEPS = 5


def bare_rate(name: str) -> float:
    """From the run's own weights, so that as many points are in view."""
    from pathlib import Path

    import torch

    from fourdiff_core.devices import default_device
    from fourdiff_core.export import load_model
    from fourdiff_core.runtime.precision import choose_dtype
    from fourdiff_core.training.engine import TrainingEngine
    from fourdiff_platform.loader.collate import decode
    from fourdiff_platform.store.shards import Split

    run, device = Run.find(name), default_device()
    config, split = run.config, Split(run.manifest(), "train")
    torch.set_num_threads(config.cpus_per_worker or torch.get_num_threads())
    model, _ = load_model(Path(run.checkpoint().location.path))
    engine = TrainingEngine(model.to(device), config.optimizer, choose_dtype("auto", device))
    pairs = split.pairs(split.sample(20 * config.batch_size))
    batches = decode(pairs, config.model, list(range(len(pairs))), ["ego"]).to(device).split(config.batch_size)
    for step in range(config.steps):
        if step == WARM_STEPS:
            began = time.perf_counter()
        engine.train_step([batches[step % len(batches)]], 1 / config.batch_size)
    return (config.steps - WARM_STEPS) * config.batch_size / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["FOURDIFF_HOME"]:
        fourdiff(["rooms", "rooms", "--train-rooms", "256", "--val-rooms", "1", "--test-rooms", "0"])
        os.environ.update(ALLOCATOR)  # for the bare loop too
        lines = []
        for number, (title, settings) in enumerate(CASES.items()):
            ours, bare = [], []
            for repeat in range(options.repeats):
                flags = COMMON | settings | {"name": f"run{number}-{repeat}", "log_every": WARM_STEPS}
                fourdiff(["train", *(f"--{name}={value}" for name, value in flags.items())])
                rates = [line["pairs_per_second"] for line in read_log(Run.find(flags["name"])) if "loss" in line]
                ours.append(statistics.harmonic_mean(rates[1:]))
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    bare.append(pool.submit(bare_rate, flags["name"]).result())
            a, b = statistics.mean(ours), statistics.mean(bare)
            lines.append(
                f"  {title}: {a:.1f} pairs/s through the platform, {b:.1f} bare: {a / b:.1%}"
                f" (each pair of runs: {', '.join(f'{x / y:.0%}' for x, y in zip(ours, bare, strict=True))})"
            )
        print("Training speed", *lines, sep="\n")


if __name__ == "__main__":
    main()
