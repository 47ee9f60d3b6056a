"""The training loop. It is the same in the calling process and in each of Ray Train's workers."""

import math
import time
from collections.abc import Iterator

from fourdiff_core.batch import Batch
from fourdiff_core.errors import InputError
from fourdiff_core.profiling import profile_region
from fourdiff_core.runtime.transfers import upload_batch
from fourdiff_core.training.engine import StepResult
from fourdiff_platform.training.logger import Logger, Stage
from fourdiff_platform.training.profiler import StepProfiler
from fourdiff_platform.training.step_queue import StepQueue
from fourdiff_platform.training.trainer import Trainer

REPORT_SECONDS = 5  # a report makes every rank wait for the launcher


def train_loop(trainer: Trainer, batches: Iterator[Batch], logger: Logger) -> None:
    """Take one step for each batch, until the run ends or the logger says that it is asked to stop."""
    config = trainer.config
    queue = StepQueue(trainer.ranks)
    profiler = StepProfiler(trainer, logger)
    results: list[StepResult] = []  # since the last log line
    data_wait_seconds = 0.0
    start_time = time.perf_counter()
    report_time = -math.inf

    def collect_results(wait: bool) -> None:
        for finished_step, result in queue.pop_finished(wait):
            results.append(result)
            trainer.health.after_step(finished_step, result)
            logger.progress("Train", finished_step, config.steps, f"loss {result.loss:.4f}")

    for step in range(trainer.engine.steps + 1, config.steps + 1):
        profiler.before_step(step)
        logger.enter(Stage.READING_DATA, step)
        with profile_region("data"):
            request_time = time.perf_counter()
            batch = next(batches)
            data_wait_seconds += time.perf_counter() - request_time
            batch = upload_batch(batch, trainer.ranks.device)

        logger.enter(Stage.COMPUTING_THE_LOSS)
        metrics = trainer.train_step(batch, before_sync=lambda: logger.enter(Stage.SHARING_GRADIENTS))
        queue.push(step, metrics, logger.stop_requested(), time.perf_counter() - report_time > REPORT_SECONDS)
        collect_results(wait=False)

        validating = step % config.checkpoint_every == 0 or step == config.steps
        if validating or queue.should_stop or step % config.log_every == 0:
            collect_results(wait=True)
            line = _make_log_line(trainer, results, time.perf_counter() - start_time, data_wait_seconds)
            logger.send("log", values=line)
            if warning := trainer.health.coverage_warning(line.get("coverage", math.nan)):
                logger.send("warning", message=f"At step {step}, {warning}")
            profiler.after_step(step, batch, is_last=queue.should_stop)
            scores = trainer.checkpoint(validating) if validating or queue.should_stop else {}
            if scores or queue.should_report:
                logger.enter(Stage.REPORTING)
                logger.report(line | {f"val_{name}": score for name, score in scores.items()})
                report_time = time.perf_counter()
            results.clear()
            data_wait_seconds = 0.0
            start_time = time.perf_counter()
        profiler.after_step(step, batch)
        trainer.writer.check()
        if queue.should_stop:
            return


def _make_log_line(
    trainer: Trainer, results: list[StepResult], seconds: float, data_wait_seconds: float
) -> dict[str, float]:
    """Return the means over the steps since the last line, and over the ranks."""
    engine = trainer.engine
    applied = [result for result in results if result.applied]
    line = {
        "step": engine.steps,
        "loss": _compute_mean([result.loss for result in applied]),
        "grad_norm": _compute_mean([result.grad_norm for result in applied]),
        **dict(zip(("lr", "depth_lr"), engine.get_learning_rates(), strict=True)),
        "skipped_steps": len(results) - len(applied),
        "pairs_per_second": len(results) * trainer.config.batch_size / seconds,
        "data_wait": data_wait_seconds / seconds,
    }
    if depth := engine.model.depth_estimator:
        line |= dict(zip(("s", "t"), depth.scale, strict=True))
    logs = [terms for rank in trainer.ranks.gather([result.logs for result in applied]) for terms in rank]
    for name in dict.fromkeys(name for terms in logs for name in terms):
        if name in line or name.startswith("val_"):
            raise InputError(f"The loss logs a term called {name}, which the run's log uses itself. Rename it.")
        line[name] = _compute_mean([terms[name] for terms in logs if name in terms])
    return line


def _compute_mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan
