"""Runs a sweep's trials on Ray Tune: comparisons to their full budget, and searches by Optuna with ASHA."""

import logging
import os
import time
import uuid
from typing import Any

import optuna
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from fourdiff_core.errors import InputError
from fourdiff_core.metrics.names import lower_is_better
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.io.terminal import Bar, say, warn
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runs.sweep_state import SweepState, TrialRecord
from fourdiff_platform.runtime.outside_code import Shipment
from fourdiff_platform.sweeps.plan import SweepPlan
from fourdiff_platform.sweeps.trial import TrialContext, TrialDriver
from fourdiff_platform.sweeps.trial_runs import checked_run
from fourdiff_platform.training.job import Interrupted
from fourdiff_platform.training.journal import catching_signals
from fourdiff_platform.training.monitor import POST_SECONDS

_QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
RANDOM_TRIALS = 4  # before Optuna's model chooses


class SweepTuner(tune.Callback):
    """Records each trial's end. Ctrl-C is ours: Tune's gives trials five seconds to save, and then exits 0."""

    def __init__(self, plan: SweepPlan, context: TrialContext, state: SweepState, lease: Lease, at_once: int) -> None:
        self.plan, self.context, self.state, self.lease, self.at_once = plan, context, state, lease, at_once
        self.signal, self.heard = 0, 0.0
        self.groups: dict[str, list[Any]] = {}
        self.steps: dict[str, int] = {}  # taken by each trial of the current stage; all, once it has ended
        self.errors: dict[str, str] = {}

    def compare(self, names: list[str]) -> None:
        budget = sum(self._budget(name) for name in names)
        self._fit("Compare", budget, len(names), _ListSearcher(self, names), None)

    def search(self) -> None:
        base, count = self.plan.base, max(self.plan.settings.trials, len(self.state.searched()))
        first_rung = min(base.steps, max(1, base.steps // 4 // base.checkpoint_every) * base.checkpoint_every)
        scheduler = ASHAScheduler("step", max_t=base.steps, grace_period=first_rung, reduction_factor=2)
        self._fit("Search", count * base.steps, count, _OptunaSearcher(self), scheduler)

    @property
    def mode(self) -> str:
        return "min" if lower_is_better(self.plan.base.validation.metric) else "max"

    def propose(self, name: str) -> dict[str, Any]:
        record = self.state.trials[name]
        run: Run | InputError
        try:
            run = checked_run(self.plan, record, self.state.folder(name))
        except InputError as error:  # a search can draw values that do not fit together, which fails that trial alone
            run = error
        return {"name": name, "run": Shipment.of(run), "stopped": record.state == "stopped"}

    def _fit(self, title: str, steps: int, trials: int, searcher: Searcher, scheduler: Any) -> None:
        os.environ.update(_QUIET)
        for name in ("ray.tune", "ray.air", "ray.train", "optuna"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # Trials' drivers take no CPU from their workers, and stay on this node, which outlives the workers' nodes.
        here = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 0.001}])
        scratch, self.steps = self.state.location / "ray", {}
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(TrialDriver, context=self.context), here),
            tune_config=tune.TuneConfig(
                mode=self.mode,
                metric="score",
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=trials,
                max_concurrent_trials=self.at_once,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex[:12],
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[self],
                verbose=0,
            ),
        )
        with catching_signals(self._interrupt), Bar(title, steps) as self.bar:
            tuner.fit()
            self._listen()
        for name in list(self.groups):
            self._free(name)
        scratch.remove()
        if self.signal:
            say("Stopped. The same command continues the sweep, and repeats no finished trial.")
            raise Interrupted(self.signal)

    def _interrupt(self, number: int) -> None:
        if self.signal:
            raise Interrupted(number)
        self.signal = number
        say("Saving the running trials before stopping. Interrupt again to stop without that.")

    def on_step_begin(self, *arguments: Any, **more: Any) -> None:
        if time.monotonic() - self.heard > POST_SECONDS:
            self._listen()

    def _listen(self) -> None:
        self.heard = time.monotonic()
        self.lease.check()
        for event in ray.get(self.context.monitor.drain.remote(bool(self.signal))):
            name = event["trial"]
            match event["kind"]:
                case "placed":
                    self.groups.setdefault(name, []).append(event["group"])
                case "progress" if event["title"] == "Train":
                    self._advance(name, event["done"])
                case "warning":
                    warn(f"{name}: {event['message']}")
                case "failed":
                    self.errors[name] = event["message"]

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        name, result = trial.config["name"], trial.last_result
        record, finished = self.state.trials[name], result["step"] >= self._budget(name)
        if record.state in ("pending", "failed"):  # a cuda_graphed trial keeps the end that it had
            record.state, record.error = "finished" if finished else "stopped", None
            self.state.write()
            metric = self.plan.base.validation.metric
            say(f"{name} {record.state} at step {result['step']}: validation {metric} {result['score']:.4g}.")
        self._advance(name, self._budget(name))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._listen()
        name = trial.config["name"]
        self._free(name)
        if name in self.errors or not self.signal:
            record = self.state.trials[name]
            record.state, record.error = "failed", self.errors.pop(name, "Its driver process ended unexpectedly.")
            self.state.write()
            warn(f"{name} failed, and the others go on. {record.error}")
            self._advance(name, self._budget(name))

    def _free(self, name: str) -> None:
        for group in self.groups.pop(name, []):
            ray.util.remove_placement_group(group)

    def _advance(self, name: str, step: int) -> None:
        if step > self.steps.get(name, 0):
            self.steps[name] = step
            self.bar.update(sum(self.steps.values()), "steps")

    def _budget(self, name: str) -> int:
        record = self.state.trials[name]
        return (self.plan.config(record.values, record.variant) if record.variant else self.plan.base).steps

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its callbacks for a restore that fourdiff never asks of it."""
        return tune.Callback, ()


class _StatelessSearcher(Searcher):
    def save(self, checkpoint_path: str) -> None:
        """`sweep.json` holds all that a later command needs."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Searcher, ()


class _ListSearcher(_StatelessSearcher):
    def __init__(self, tuning: SweepTuner, names: list[str]) -> None:
        super().__init__("score", tuning.mode)
        self.tuning, self.names = tuning, iter(names)

    def suggest(self, trial_id: str) -> Any:
        return Searcher.FINISHED if self.tuning.signal else self.tuning.propose(next(self.names))

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Nothing depends on how earlier trials did."""


class _OptunaSearcher(_StatelessSearcher, OptunaSearch):
    """The sweep's earlier trials come first, in their order."""

    def __init__(self, tuning: SweepTuner) -> None:
        earlier = [record.values for record in tuning.state.searched().values()]
        space = {name: _distribution(choice) for name, choice in tuning.state.search.items()}
        # Another seed after a resume, or the random trials would be the earlier ones again.
        seed = (tuning.plan.base.seed + len(earlier)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        super().__init__(space, "score", tuning.mode, earlier, sampler)
        self.tuning, self.count = tuning, 0

    def suggest(self, trial_id: str) -> Any:
        if self.tuning.signal:
            return Searcher.FINISHED
        name, values, state = f"search-{self.count}", super().suggest(trial_id), self.tuning.state
        self.count += 1
        state.trials.setdefault(name, TrialRecord(None, values or {}))
        state.write()
        return self.tuning.propose(name)


def _distribution(choice: Any) -> Any:
    if isinstance(choice, list):
        return optuna.distributions.CategoricalDistribution(choice)
    is_whole = isinstance(choice["low"], int)
    return (optuna.distributions.IntDistribution if is_whole else optuna.distributions.FloatDistribution)(**choice)
