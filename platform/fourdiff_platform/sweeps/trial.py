"""What Ray Tune runs for each trial: the driver of one Ray Train run, whose validations are the trial's results.

It is a class, because Tune then waits for `cleanup`. A function that is stopped early is killed with its workers'
placement group still reserved, and the sweep hangs.
"""

import queue
import signal
import threading
import traceback
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_platform.io import terminal
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.runtime.outside_code import Shipment
from fourdiff_platform.training.attempts import train_to_the_end
from fourdiff_platform.training.job import Interrupted
from fourdiff_platform.training.journal import Journal
from fourdiff_platform.training.logger import Event
from fourdiff_platform.training.monitor import POST_SECONDS
from fourdiff_platform.training.preflight import inheriting, job_for


@dataclass(frozen=True)
class TrialContext:
    """What every trial is told. The sweep's driver resolves it, since only that knows the user's folder and cluster."""

    initials: dict[str, SavedModel]  # by init_from
    cluster: Cluster
    cpus_per_worker: int
    monitor: Any


class TrialDriver(tune.Trainable):
    def setup(self, config: dict[str, Any], context: TrialContext) -> None:  # type: ignore[override]
        terminal.console.quiet = True
        self.context, self.name = context, config["name"]
        self.results: queue.SimpleQueue[dict[str, Any] | BaseException] = queue.SimpleQueue()
        self.journal = Journal(self._hear)
        self.last: dict[str, Any] = {}
        self.thread = threading.Thread(target=self._train, args=(config["run"], config["stopped"]), daemon=True)
        self.thread.start()

    def step(self) -> dict[str, Any]:
        while True:
            if self._post([]):
                self.journal.signal = signal.SIGTERM
            try:
                result = self.results.get(timeout=POST_SECONDS)
            except queue.Empty:
                continue
            if isinstance(result, dict):
                return result
            if not isinstance(result, Interrupted):
                self._post([{"kind": "failed", "message": str(result) or repr(result)}])
            raise RuntimeError(f"{self.name} did not finish") from None

    def cleanup(self) -> None:
        self.journal.signal = signal.SIGTERM
        self.thread.join()

    def _train(self, shipment: Shipment[Run | InputError], was_stopped: bool) -> None:
        try:
            if isinstance(run := shipment.open(), InputError):
                raise run
            self.run = run
            with Lease(run.location) as lease:
                reached = run.last_step()
                # What a resumed trial scored before goes to Optuna and ASHA again, without any training.
                for line in read_log(run):
                    if line["step"] <= reached:
                        self._report(line)
                if reached < run.steps and not was_stopped:
                    if self._post([]):
                        raise Interrupted(0)
                    initial = None if reached else self.context.initials.get(run.config.init_from or "")
                    manifest, cluster = run.manifest(), self.context.cluster
                    threads = {"cpus_per_worker": run.config.cpus_per_worker or self.context.cpus_per_worker}
                    run = inheriting(run.with_settings(threads), initial, manifest.location)
                    train_to_the_end(job_for(run, manifest, initial, cluster), cluster, lease, self.journal)
            last = run.checkpoint("last")
            score_now = last.scores.get(run.metric, self.last.get("score", 0.0))
            self.results.put({"step": last.step, "score": score_now, "done": True})
        except BaseException as error:
            self.results.put(
                error if isinstance(error, FourdiffError | Interrupted) else RuntimeError(traceback.format_exc())
            )

    def _hear(self, event: Event) -> None:
        if event["kind"] == "report":
            self._report(event["metrics"])
        if event["kind"] in ("placed", "progress", "warning"):
            self._post([event])

    def _report(self, metrics: dict[str, Any]) -> None:
        """Tune compares trials by their validation scores, so it is given only the metrics that have one."""
        if (score := metrics.get(f"val_{self.run.metric}")) is not None:
            self.last = metrics | {"score": score}
            if metrics["step"] < self.run.steps:  # the last one is reported once its checkpoint is whole
                self.results.put(self.last)

    def _post(self, events: list[Event]) -> bool:
        """Whether the sweep is stopping."""
        return ray.get(self.context.monitor.post.remote([event | {"trial": self.name} for event in events]))
