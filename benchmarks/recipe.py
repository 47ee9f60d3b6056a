"""The `fast` recipe beside the paper's, at demo size: the time to reach the paper's validation LPIPS.

The rooms are not those that either recipe was tuned on. Both start from one fitted depth network, whose fitting is not
timed, and neither is validation. On a CPU each run has one thread, and runs go side by side.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch

from fourdiff_core.batch import Batch
from fourdiff_core.devices import default_device
from fourdiff_core.diffusion import build_diffusion
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.metrics import Scorer
from fourdiff_core.runtime.precision import choose_dtype
from fourdiff_core.training.depth_start import calibrate, pretrain_depth
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.runs.presets import FAST_RECIPE
from fourdiff_platform.runs.settings import TrainConfig, configure
from fourdiff_platform.runtime.allocator import ALLOCATOR
from fourdiff_platform.sources.rooms.takes import film

DEVICE = default_device()
DTYPE = choose_dtype("auto", DEVICE)
DEMO = configure({})
ROOMS_SEED, TRAIN_ROOMS, VAL_ROOMS = 7, 1600, 96
# The demo's model, with the paper's objective, sampler and optimiser.
PAPER = {
    f"{group}.{name}": value
    for group, settings in {
        "model.diffusion": TrainConfig().model.diffusion,
        "optimizer": TrainConfig().optimizer,
    }.items()
    for name, value in vars(settings).items()
}
FAST = FAST_RECIPE | {"optimizer.lr": 8e-3}
FEW_STEPS = 4
CHECKS = (10, 20, 40, 80, 160, 320, 640, 1280)


class Point(NamedTuple):
    step: int
    seconds: float
    lpips: float


def rooms(numbers: range, views: int) -> Batch:
    pairs = [pair for room in numbers for pair in film(ROOMS_SEED, room, 0, "train", DEMO.model.size, views, views)]
    return decode(pairs, DEMO.model, list(range(len(pairs))))


def shuffled(pairs: Batch, size: int, seed: int) -> Iterator[Batch]:
    rng = np.random.default_rng(seed)
    while True:
        for rows in torch.from_numpy(rng.permutation(len(pairs))).split(size)[:-1]:
            tensors = {name: x[rows] for name, x in vars(pairs).items() if torch.is_tensor(x)}
            yield replace(pairs, seeds=rng.integers(2**32, size=size).tolist(), **tensors)


def train(
    file: str, values: dict[str, Any], seed: int, target: Point | None = None
) -> tuple[list[Point], dict[str, float]]:
    """Its validations, and the last one's LPIPS by each solver in a few sampling steps.

    With a `target`, it is validated until it is as good, and it stops when it has used as much time.
    """
    torch.set_num_threads(1)
    saved, config = torch.load(file, mmap=True), configure(values)
    pairs, validation = Batch(**saved["train"]), Batch(**saved["val"]).to(DEVICE)
    torch.manual_seed(seed)
    model = FourDiff(config.model).to(DEVICE)
    model.depth.load_state_dict(saved["depth"])
    calibrate(model, pairs[:: len(pairs) // 32].to(DEVICE), DTYPE)
    engine, scorer = TrainingEngine(model, config.optimizer, DTYPE), Scorer()

    def lpips(steps: int | None = None) -> float:
        with engine.averaged():
            rows = [({"ego": model.predict(part, steps).ego}, part.ego) for part in validation.split(16)]
        return torch.cat([scorer(*row, ["lpips"])["ego"]["lpips"] for row in rows]).mean().item()

    points, seconds = [], 0.0
    for batch in shuffled(pairs, config.batch_size, seed):
        began = time.perf_counter()
        engine.train_step([batch], 1 / len(batch))
        seconds += time.perf_counter() - began
        if engine.steps == config.steps or (target and seconds >= target.seconds):
            break
        if target and engine.steps in CHECKS and all(point.lpips > target.lpips for point in points):
            points.append(Point(engine.steps, seconds, lpips()))
    points.append(Point(engine.steps, seconds, lpips()))
    few = {}
    for solver in () if target else ("ddim", "dpm++"):
        model.diffusion = build_diffusion(config.model.for_prediction(solver).diffusion)
        few[solver] = round(lpips(FEW_STEPS), 4)
    return points, few


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=float, nargs="+", default=[7e-4, 1.5e-3, 4e-3], help="For the paper's recipe.")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    os.environ.update(ALLOCATOR)
    workers = 1 if DEVICE.type == "cuda" else min(3, os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool, tempfile.NamedTemporaryFile() as file:
        pairs = Batch.join(list(pool.map(rooms, [range(i, i + 100) for i in range(0, TRAIN_ROOMS, 100)], [3] * 16)))
        torch.manual_seed(0)
        depth = FourDiff(DEMO.model).depth.to(DEVICE)
        pretrain_depth(depth, shuffled(pairs, 16, 0), DEMO.model.depth.fit_steps, DTYPE, lambda *progress: None)
        validation = rooms(range(TRAIN_ROOMS, TRAIN_ROOMS + VAL_ROOMS), 1)
        torch.save({"train": vars(pairs), "val": vars(validation), "depth": depth.state_dict()}, file.name)

        def paper(rate: float, seed: int) -> Any:
            return pool.submit(train, file.name, PAPER | {"optimizer.lr": rate, "optimizer.depth_lr": rate / 10}, seed)

        tried = {rate: paper(rate, 0) for rate in options.rates}
        for rate, run in tried.items():
            print(f"The paper's recipe at a rate of {rate:g}: LPIPS {run.result()[0][-1].lpips:.4f}", flush=True)
        best = min(tried, key=lambda rate: tried[rate].result()[0][-1].lpips)
        slow = [tried[best], *(paper(best, seed) for seed in range(1, options.seeds))]
        fast = [pool.submit(train, file.name, FAST, seed, run.result()[0][-1]) for seed, run in enumerate(slow)]
        for seed, (baseline, ours) in enumerate(zip(slow, fast, strict=True)):
            ((goal,), few), (points, _) = baseline.result(), ours.result()
            print(f"Seed {seed}, paper: {describe(goal)}; in {FEW_STEPS} sampling steps, {few}")
            if first := next((point for point in points if point.lpips <= goal.lpips), None):
                sooner = f"{goal.seconds / first.seconds:.0f}x sooner, {goal.step / first.step:.0f}x in steps"
                print(f"  fast is as good by: {describe(first)}: {sooner}")
            print(f"  fast ends at: {describe(points[-1])}", flush=True)


def describe(point: Point) -> str:
    return f"LPIPS {point.lpips:.4f} at step {point.step}, {point.seconds:.1f} s"


if __name__ == "__main__":
    main()
