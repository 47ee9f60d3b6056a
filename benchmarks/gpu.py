"""Each preset's training step and sampling on a GPU, beside eager PyTorch, with random weights and cached inputs.

Every case has a process. They compile at the same time, and are then timed one after another, so all presets together
need a GPU of 80 GB and about 16 CPUs. "Eager" is our model in a stock training loop. "Plain" is `plain_model.py`.
"""

import argparse
import os
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from itertools import cycle
from multiprocessing import get_context
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import plain_model
from benchmarks.gpu_cases import MODEL_SETTINGS, OPTIMIZER_SETTINGS, build_model, make_batch
from fourdiff_core import Batch, FourDiff, Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.config import OptimizerConfig
from fourdiff_core.hub import random_weights
from fourdiff_core.runtime.precision import autocast, choose_dtype
from fourdiff_core.runtime.transfers import upload_batch
from fourdiff_core.training.engine import TrainingEngine

DEVICE = torch.device("cuda", 0)
PEAK_TFLOPS = {"H100": 989, "H200": 989, "A100": 312, "L40S": 362, "V100": 125}  # dense 16-bit, from the data sheets
COMPILE_TIMEOUT_SECONDS = 370
TIMED_STEPS = 24  # two cycles of view counts

_case: TrainingCase  # of this worker process


def measure_milliseconds(run: Callable[[], object], warmup_count: int, count: int) -> float:
    for _ in range(warmup_count):
        run()
    torch.cuda.synchronize()
    start_time = time.perf_counter()
    for _ in range(count):
        run()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start_time) / count


def profile_kernels(run: Callable[[], object], count: int) -> Counter[str]:
    """Return each kernel's milliseconds in one call. Uploads are left out, since they overlap the kernels."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        measure_milliseconds(run, 0, count)
    milliseconds: Counter[str] = Counter()
    for event in profiler.profiler.kineto_results.events():
        is_kernel = event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
        if is_kernel and "HtoD" not in event.name():
            milliseconds[event.name()] += event.duration_ns() / 1e6 / count
    return milliseconds


class TrainingCase:
    def __init__(self, preset: str, pair_count: int) -> None:
        self.pair_count = pair_count
        self.dtype = choose_dtype("auto", DEVICE)
        self.model = build_model(preset, DEVICE)
        max_views = self.model.config.training_views() or 1
        view_counts = [1, 1, 1] * (max_views - 1) + list(range(2, max_views + 1)) or [1]  # as often as in training
        batches = {count: make_batch(self.model.config, pair_count, count) for count in set(view_counts)}
        self.batches = [batches[count] for count in view_counts]
        self._remove_cached_networks()
        optimizer = OptimizerConfig(1e-6, 1e-7, **OPTIMIZER_SETTINGS[preset])
        self.engine = TrainingEngine(self.model, optimizer, self.dtype)

    def _remove_cached_networks(self) -> None:
        """They never run, and would take the other cases' memory."""
        model: Any = self.model
        cached_fields = {name.removeprefix("views.") for name in self.batches[0].get_tensors()}
        if "features" in cached_fields:
            model.encoder = model.autoencoder.vae = torch.nn.Identity()
        if "disparity" in cached_fields:
            model.depth.network = torch.nn.Identity()
        model._as_built = None

    def measure_compiled(self) -> dict[str, Any]:
        batches = cycle(self.batches)

        def step() -> Any:
            return self.engine.train_step([upload_batch(next(batches), DEVICE)], 1 / self.pair_count)

        torch.cuda.empty_cache()
        milliseconds = measure_milliseconds(step, 3 * len(self.batches) + 3, TIMED_STEPS)
        memory = torch.cuda.memory_reserved() / 1e9
        assert step().read().applied
        return {"step": milliseconds, "memory": memory, "kernels": profile_kernels(step, max(4, len(self.batches)))}

    def measure_eager(self, compute_loss: Callable[[Batch], torch.Tensor], count: int) -> float:
        optimizer = torch.optim.Adam(self.engine.parameters.values(), lr=1e-7)
        averages, weights = list(self.engine.ema.values()), list(self.engine.averaged_parameters.values())
        batches = cycle(self.batches)

        def step() -> None:
            with autocast(DEVICE, self.dtype):
                loss = compute_loss(next(batches).to(DEVICE))
            loss.backward()
            if self.engine.config.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.engine.parameters.values(), 1)
            optimizer.step()
            optimizer.zero_grad()
            torch.optim.swa_utils.get_ema_multi_avg_fn(0.999)(averages, weights, None)
            loss.item()

        return measure_milliseconds(step, len(self.batches), count)

    def count_flops(self) -> float:
        """Of an average step."""
        counts = {}
        for key, batch in {id(batch): batch for batch in self.batches}.items():
            with FlopCounterMode(display=False) as counter:
                with autocast(DEVICE, self.dtype):
                    loss = self.model.loss(batch[:1].to(DEVICE)).per_pair.sum()
                loss.backward()
            counts[key] = counter.get_total_flops() * self.pair_count
        self.model.zero_grad()
        return sum(counts[id(batch)] for batch in self.batches) / len(self.batches)


def compile_case(preset: str, pair_count: int) -> dict[str, Any]:
    global _case
    torch.set_num_threads(1)
    with random_weights():
        _case = TrainingCase(preset, pair_count)
        flops = _case.count_flops()
    start_time = time.perf_counter()
    failure = _case.engine.compile(_case.batches[:: max(1, len(_case.batches) - 1)])  # the fewest and the most views
    torch.cuda.empty_cache()
    return {"flops": flops, "compile": time.perf_counter() - start_time, "failure": failure}


def measure_case() -> dict[str, Any]:
    figures = _case.measure_compiled()
    _case.engine.optimizer.state.clear()
    model = _case.model
    figures["eager"] = _case.measure_eager(lambda batch: model.loss(batch).per_pair.mean(), max(6, len(_case.batches)))
    if isinstance(model, FourDiff) and model.config.uses_vae:
        figures["plain"] = _case.measure_eager(lambda batch: plain_model.loss(model, batch), 1)
    return figures


def measure_sampling(preset: str) -> tuple[float, float]:
    """Return the milliseconds for one image, with a CUDA graph and without. ZoeDepth's output is cached."""
    with random_weights():
        model = build_model(preset, DEVICE)
    batch = make_batch(model.config, 1, cached=preset == "small")
    card = ModelCard.of(model.config, [], {})
    graphed, eager = (Pipeline(model, card, DEVICE, cuda_graphs=x, copy=False) for x in (True, False))
    return (
        measure_milliseconds(lambda: graphed.predict(batch).cpu(), 3, 5),
        measure_milliseconds(lambda: eager.predict(batch).cpu(), 1, 3),
    )


def print_training_row(name: str, pair_count: int, figures: dict[str, Any], top_kernels: int) -> None:
    step, kernels = figures["step"], figures["kernels"]
    peak = next((x for card, x in PEAK_TFLOPS.items() if card in torch.cuda.get_device_name(DEVICE)), float("nan"))
    baselines = "".join(
        f"{figures[key]:9.0f}{figures[key] / step:6.1f}x" if key in figures else " " * 16 for key in ("eager", "plain")
    )
    print(
        f"{name:<7}{pair_count:5}{step:9.1f}{1000 * pair_count / step:9.0f}{kernels.total():11.1f}"
        f"{kernels.total() / step:6.0%}{figures['memory']:6.1f}{figures['flops'] / step / 1e9 / peak:7.1%}"
        f"{figures['compile']:11.0f}{baselines}",
        flush=True,
    )
    if figures["failure"]:
        print(f"  Not compiled: {figures['failure']}")
    for kernel, milliseconds in kernels.most_common(top_kernels):
        print(f"  {milliseconds:8.2f} ms  {kernel[:150]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=MODEL_SETTINGS, default=list(MODEL_SETTINGS))
    parser.add_argument("--pairs", nargs="+", type=int, default=[4, 16])
    parser.add_argument("--top-kernels", type=int, default=0, help="List this many of each step's slowest kernels.")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("This benchmark needs a GPU. `python -m benchmarks.model` runs on a CPU.")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    start_time = time.perf_counter()
    cases = [(preset, pair_count) for preset in options.presets for pair_count in options.pairs]
    workers = {case: ProcessPoolExecutor(1, get_context("spawn")) for case in cases}
    compiles: dict[Any, Future[Any]] = {case: workers[case].submit(compile_case, *case) for case in cases}
    wait(compiles.values(), COMPILE_TIMEOUT_SECONDS)
    for case in [case for case in cases if not compiles[case].done()]:
        print(f"{case} did not compile within {COMPILE_TIMEOUT_SECONDS} s.")
        workers.pop(case).kill_workers()

    print(f"{torch.cuda.get_device_name(DEVICE)}, torch {torch.__version__}, {choose_dtype('auto', DEVICE)}")
    print("preset pairs  step ms  pairs/s  kernel ms  busy    GB   peak  compile s eager ms        plain ms")
    latencies = {}
    for case, worker in workers.items():
        try:
            figures = compiles[case].result() | worker.submit(measure_case).result()
            print_training_row(*case, figures, options.top_kernels)
            if case[0] not in latencies:
                latencies[case[0]] = worker.submit(measure_sampling, case[0]).result()
        except Exception as error:
            print(f"{case} failed: {error.__cause__ or error}")
        worker.kill_workers()
    print("preset  one image ms  eager ms")
    for preset, (graphed, eager) in latencies.items():
        print(f"{preset:<7}{graphed:13.1f}{eager:10.1f}{eager / graphed:6.1f}x")
    print(f"Took {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()
