"""One attempt on Ray Train, watched from the driver."""

import logging
import os
import threading
import time
import traceback
import uuid
from contextlib import suppress
from typing import Any

import ray
from ray.train.v2.api.callback import UserCallback
from ray.train.v2.api.config import FailureConfig, LoggingConfig, RunConfig, ScalingConfig

from fourdiff_core.errors import FourdiffError, Outage
from fourdiff_platform.loader.ray_dataset import (
    DATASET_NAME,
    build_dataset,
    choose_decoder_resources,
    get_data_config,
    start_stream_controller,
)
from fourdiff_platform.loader.sampler import Sampler
from fourdiff_platform.runtime.allocator import ALLOCATOR
from fourdiff_platform.runtime.capacity import Cluster, get_live_capacity
from fourdiff_platform.runtime.outside_code import Shipment
from fourdiff_platform.runtime.ray_internals import is_cluster_failure, torch_trainer
from fourdiff_platform.runtime.waiting import wait_for_workers
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.job import Job, OutOfMemory, WorkersLost
from fourdiff_platform.training.journal import Journal
from fourdiff_platform.training.monitor import POST_SECONDS, start_monitor
from fourdiff_platform.training.ray_worker import check_device, work
from fourdiff_platform.training.stragglers import Stragglers

# Ray Train would turn `print` into log records, which its log level then drops.
WORKER_ENVIRONMENT = ALLOCATOR | {"RAY_TRAIN_ENABLE_PRINT_PATCH": "0"}


def launch_on_ray(task: str, job: Job, cluster: Cluster, journal: Journal) -> None:
    config = job.run.config
    wanted = config.workers, config.min_workers or config.workers, 60 * config.wait_minutes
    workers = wait_for_workers(job.resources.bundle, *wanted, journal.handle, journal.check_waiting)
    _Attempt(job, journal).run(task, Shipment.of(job), workers, cluster)


class _PassOnReports(UserCallback):
    """What workers give to `ray.train.report` goes to the driver too, and from a sweep's trial on to Tune."""

    def __init__(self, monitor: Any) -> None:
        self.monitor = monitor

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        ray.get(self.monitor.post.remote([{"kind": "report", "metrics": metrics[0]}]))


class _Attempt:
    def __init__(self, job: Job, journal: Journal) -> None:
        self.job, self.journal, self.monitor = job, journal, start_monitor()
        self.errors: list[FourdiffError] = []  # in the order that they became known
        self.stream_controller = start_stream_controller()
        self.group: Any = None
        self.stragglers = Stragglers(time.monotonic())

    def run(self, task: str, shipment: Shipment[Job], workers: int, cluster: Cluster) -> None:
        # On the main thread, Ray Train would take Ctrl-C for itself and abort without saving.
        fitting = threading.Thread(target=self._fit, args=(task, shipment, workers, cluster), daemon=True)
        fitting.start()
        try:
            while True:
                fitting.join(POST_SECONDS)
                ended = not fitting.is_alive()
                self._listen()
                self.journal.check()
                if ended:
                    break
                self._watch_for_a_hang()
        finally:
            self.monitor.drain.remote(True)
            self._end_workers()
            ray.kill(self.stream_controller)
        if self.errors:
            # When one rank fails, the others only lose touch with it.
            raise min(self.errors, key=lambda error: (isinstance(error, WorkersLost), isinstance(error, Outage)))

    def _listen(self) -> None:
        for event in ray.get(self.monitor.drain.remote(bool(self.journal.signal))):
            match event["kind"]:
                case "heartbeat":
                    self.stragglers.hear(event["beat"], time.monotonic())
                case "error":
                    self.errors.append(event["error"])
                case "placed":
                    self.group = event["group"]
            self.journal.handle(event)

    def _watch_for_a_hang(self) -> None:
        stragglers, now = self.stragglers, time.monotonic()
        if warning := stragglers.warning(now):
            self.journal.warn(warning)
        if self.group and now - stragglers.moved > max(60 * self.job.run.config.wait_minutes, stragglers.patience):
            self.errors.append(WorkersLost(stragglers.describe(now)))
            self._end_workers()

    def _end_workers(self) -> None:
        if self.group:
            ray.util.remove_placement_group(self.group)
            self.group = None

    def _build_dataset(self, workers: int) -> Any:
        job, config = self.job, self.job.run.config
        sampler = Sampler(Split(job.manifest, "train").row_groups, config.batch_size, config.seed)
        steps = range(job.resume.step if job.resume else 0, config.steps)
        capacity = get_live_capacity()  # the workers' nodes are up by now
        decoder_resources = choose_decoder_resources(capacity, workers, job.resources.gpu, job.resources.cpus)
        return build_dataset(sampler, steps, workers, self.stream_controller, decoder_resources)

    def _fit(self, task: str, shipment: Shipment[Job], workers: int, cluster: Cluster) -> None:
        resources, monitor, stream_controller = self.job.resources, self.monitor, self.stream_controller
        # fourdiff keeps the checkpoints. A new name each time stops Ray Train from resuming by its own records.
        scratch, name = self.job.run.location / "ray", f"{self.job.run.name}-{uuid.uuid4().hex[:8]}"
        logging.getLogger("ray.train").setLevel(logging.CRITICAL)
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")  # workers wait this long to report again
        try:
            torch_trainer(
                lambda: work(task, shipment, monitor, stream_controller),
                lambda: check_device(resources.gpu, monitor),
                cluster.private_folder,
                datasets={DATASET_NAME: self._build_dataset(workers)},
                dataset_config=get_data_config(),
                scaling_config=ScalingConfig(
                    num_workers=workers, use_gpu=resources.gpu, resources_per_worker=resources.bundle
                ),
                run_config=RunConfig(
                    name=name,
                    storage_path=scratch.path,
                    storage_filesystem=scratch.filesystem,
                    callbacks=[_PassOnReports(monitor)],
                    worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
                    # Ray Train would wait for lost nodes for ever. Every retry is ours instead.
                    failure_config=FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0),
                    logging_config=LoggingConfig(log_level="CRITICAL"),
                ),
            ).fit()
        except Exception as error:
            self.errors.append(_explained(error))
        with suppress(FourdiffError):
            scratch.remove()


def _explained(error: Exception) -> FourdiffError:
    """Ray Train's own account of a failure, which counts only if no worker gave a better one."""
    if "running low on memory" in (text := str(error).strip()):  # Ray's monitor ended the worker
        return OutOfMemory(text)
    if isinstance(error, OSError) or is_cluster_failure(error):
        return WorkersLost(f"A worker or its node was lost.\n{text}")
    return FourdiffError(f"Ray Train could not run the workers:\n{traceback.format_exc()}")
