"""What `fourdiff doctor` does on each worker. A check returns what it found, or raises an error with the remedy."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import torch
import torch.distributed as dist

from fourdiff_core.batch import Batch
from fourdiff_core.errors import FourdiffError
from fourdiff_core.runtime.transfers import upload_batch
from fourdiff_core.training.gradient_check import compare_gradients, sample_gradient
from fourdiff_platform.io.terminal import counted
from fourdiff_platform.runtime.cpus import count_available_cpus
from fourdiff_platform.runtime.openmp import limit_spinning_under_contention
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.job import Job
from fourdiff_platform.training.logger import Logger, Stage
from fourdiff_platform.training.preflight import downloads
from fourdiff_platform.training.ranks import Ranks
from fourdiff_platform.training.trainer import Trainer
from fourdiff_platform.training.worker import explaining_torch_errors

TIMED_SECONDS, MAX_TIMED_STEPS = 30, 100
GPU_STEPS_PER_TIMING = 10
SLOW_STEP_SECONDS = 60  # a first step that takes longer is the only one
ALL_REDUCE_BYTES = {"cpu": 16 << 20, "cuda": 256 << 20}


def examine(job: Job, ranks: Ranks, logger: Logger) -> None:
    passed: list[bool] = []

    def check(name: str, find: Callable[[], str]) -> None:
        logger.enter(Stage.STARTING)
        try:
            ok, detail = True, find()
        except FourdiffError as error:
            ok, detail = False, str(error)
        logger.emit(
            {"kind": "check", "order": len(passed), "rank": ranks.rank, "name": name, "passed": ok, "detail": detail}
        )
        passed.append(ok)

    check("device", lambda: _device(ranks.device))
    check("storage", lambda: _storage(job))
    check("downloads", lambda: _downloads(job))
    check("all-reduce", lambda: _all_reduce(ranks))
    if not all(ranks.gather(all(passed))):
        return
    with explaining_torch_errors(), limit_spinning_under_contention():
        trainer = Trainer(job, ranks, logger)
        logger.send("start", step=0, setup=trainer.describe(), pairs_at_once=trainer.pairs_at_once)
        _time_steps(trainer, logger)
        check("disk", lambda: _disk(trainer))
        check("step", lambda: _agreement(trainer))


def _device(device: torch.device) -> str:
    """The launcher has refused a GPU that torch cannot start, or that it has no kernels for."""
    try:
        x = torch.ones(1, 8, 16, 16, device=device)
        is_right = (torch.conv2d(x, x[..., :1, :1]) @ x[:, :1]).mean().item() == 128
    except RuntimeError as error:
        raise FourdiffError(
            f"Its kernels do not run: {error}\nInstall a build of torch for this card and driver."
        ) from None
    if not is_right:
        raise FourdiffError("It computes a wrong result. Replace this node.")
    if device.type == "cpu":
        return f"CPU, {counted(torch.get_num_threads(), 'thread')}, torch {torch.__version__}"
    return f"{torch.cuda.get_device_name(device)}, driver {_driver_version()}, torch {torch.__version__}"


def _driver_version() -> str:
    if not shutil.which("nvidia-smi"):
        return "unknown"
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0] or "unknown"


def _storage(job: Job) -> str:
    split = Split(job.manifest, "train")
    for location in (split.store, job.run.location):
        location.reach()
    split.pairs(split.sample(8))
    job.run.location.check_writable()
    return "the store can be read, and the runs' folder written"


def _downloads(job: Job) -> str:
    files = downloads(job.run.config)
    for weights in files:
        weights.download()
    return f"{counted(len(files), 'network')} in the cache" if files else "none needed"


def _all_reduce(ranks: Ranks) -> str:
    if ranks.size == 1:
        return "not needed for one worker"
    size, seconds = ALL_REDUCE_BYTES[ranks.device.type], []
    for _ in range(4):
        values = torch.ones(size // 4, device=ranks.device)
        began = time.perf_counter()
        dist.all_reduce(values)
        total = values[-1].item()
        seconds.append(time.perf_counter() - began)
    rate = size / max(ranks.gather(min(seconds)))
    if total != ranks.size:
        raise FourdiffError("The sum over the workers is wrong. Run with NCCL_DEBUG=INFO, and try NCCL_P2P_DISABLE=1.")
    return f"{rate / 1e9:.2f} GB of gradients a second"


def _time_steps(trainer: Trainer, logger: Logger) -> None:
    """Time groups of steps, within which a GPU's queue stays full. The first groups warm up, if there are others."""
    ranks = trainer.ranks
    step_count = min(MAX_TIMED_STEPS, trainer.config.steps)
    group_size = 1 if ranks.device.type == "cpu" else GPU_STEPS_PER_TIMING
    timings = []  # of each group: its steps, its seconds, and those spent waiting for data
    with closing(trainer.iter_batches()) as batches:
        for first_step in range(1, step_count + 1, group_size):
            steps = range(first_step, min(first_step + group_size, step_count + 1))
            timings.append([len(steps), *ranks.mean(_time_step_group(trainer, batches, steps, logger))])
            if timings[0][1] > SLOW_STEP_SECONDS or sum(timing[1] for timing in timings[1:]) > TIMED_SECONDS:
                break
    count, seconds, wait_seconds = (sum(column) for column in zip(*timings[min(2, len(timings) - 1) :], strict=True))
    peak = max(ranks.gather(_peak_bytes(ranks.device)))
    figures = {"seconds": seconds / count, "steps": count, "data_wait": wait_seconds / seconds, "peak_bytes": peak}
    logger.send("speed", workers=ranks.size, setup=trainer.describe(), **figures)


def _time_step_group(trainer: Trainer, batches: Iterator[Batch], steps: range, logger: Logger) -> list[float]:
    """Return the seconds that `steps` took, and those of them that were spent waiting for data."""
    start_time = time.perf_counter()
    wait_seconds = 0.0
    metrics = []
    for step in steps:
        logger.enter(Stage.READING_DATA, step)
        request_time = time.perf_counter()
        batch = next(batches)
        wait_seconds += time.perf_counter() - request_time
        logger.enter(Stage.COMPUTING_THE_LOSS)
        batch = upload_batch(batch, trainer.ranks.device)
        metrics.append(trainer.train_step(batch, lambda: logger.enter(Stage.SHARING_GRADIENTS)))
    for step, step_metrics in zip(steps, metrics, strict=True):
        trainer.health.after_step(step, step_metrics.read())
    return [time.perf_counter() - start_time, wait_seconds]


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _disk(trainer: Trainer) -> str:
    """A run on disk holds three checkpoints while it writes a fourth. One on S3 stages up to three."""
    size = sum(x.nbytes for part in trainer.engine.tensors().values() for x in part.values())
    location = trainer.job.run.location
    folder = location.path if location.is_local else tempfile.gettempdir()
    if (free := shutil.disk_usage(folder).free) < 4 * size:
        raise FourdiffError(
            f"Checkpoints need {4 * size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB. Make room."
        )
    return f"room for four checkpoints of {size / 1e9:.3g} GB"


def _agreement(trainer: Trainer) -> str:
    """The loss and the gradient of one pair in training's precision, against the CPU's in fp32. This comes last."""
    engine, cpu = trainer.engine, torch.device("cpu")
    model = engine.model
    actual = sample_gradient(model, model, trainer.probe, engine.dtype)
    engine.optimizer.state.clear()
    model.to(cpu, torch.float32)
    torch.set_num_threads(max(torch.get_num_threads(), count_available_cpus() // trainer.ranks.local_size))
    difference = compare_gradients(actual, sample_gradient(model, model, trainer.probe.to(cpu), torch.float32))
    summary = f"the loss is {difference.loss:.2%} and the gradient {difference.gradient:.2%} from the CPU's in fp32"
    if not difference.is_within_tolerance(engine.dtype):
        raise FourdiffError(
            f"In {engine.dtype}, {summary}. Try --precision fp32. If that fails too, replace this node or its build of "
            "torch; a method of your own must take its random numbers from PairRandom."
        )
    return summary
