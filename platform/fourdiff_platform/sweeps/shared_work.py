"""Work that is done once for all of a sweep's trials, or that an earlier sweep has done."""

from collections.abc import Callable
from typing import Any

from fourdiff_core.config import Precision
from fourdiff_platform.io.terminal import say
from fourdiff_platform.runs.run import Run, run_at
from fourdiff_platform.runs.sweep_state import SweepState
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.runtime.parallel_map import map_with_model
from fourdiff_platform.store.cache import caches_of
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.caching import fill_caches
from fourdiff_platform.training.depth_fit import WithDepth, fitted_depth, fitted_file


def fill_shared_caches(runs: list[Run], cluster: Cluster) -> None:
    """The fitted depth of the small presets, and the VAE's latents if the trials would encode them more than once."""
    unfitted, latents = {}, {}
    for run in (run for run in runs if run.config.use_cache):
        model, split = run.config.model, Split(run.manifest(), "train")
        if isinstance(model, WithDepth) and model.fits_depth and not run.config.init_from:
            unfitted[fitted_file(model, split)] = model, split, run.config.precision
        if model.cacheable().keys() - {"features"} and len(runs) * run.config.steps * run.config.batch_size > len(
            split
        ):
            latents[tuple(caches_of(split.store, model).values())] = run
    for run in latents.values():
        fill_caches(run.manifest(), run.config.model, run.config.precision, features=False)
    if tasks := [task for file, task in unfitted.items() if file.size() is None and task[1].has_depth()]:
        say("Fitting the depth network to the store's depth, once for all trials.")
        list(map_with_model("Fit depth", _fitter, tasks, cluster))


def _fitter(device: Any) -> Callable[[tuple[WithDepth, Split, Precision]], None]:
    from fourdiff_core.runtime.precision import choose_dtype

    def fit(task: tuple[WithDepth, Split, Precision]) -> None:
        config, split, precision = task
        fitted_depth(config, split, device, choose_dtype(precision, device), True, lambda *progress: None)

    return fit


def copy_trials(donor: SweepState, state: SweepState, runs: dict[str, Run]) -> None:
    def essence(run: Run) -> object:
        return run.config.identity, run.config.steps, run.config.checkpoint_every, run.data.fingerprint

    done = [
        run
        for name, record in donor.trials.items()
        if record.state == "finished" and (run := run_at(donor.folder(name)))
    ]
    for name, run in runs.items():
        twin = next((other for other in done if essence(other) == essence(run)), None)
        if twin and not run.last_step():
            files = [file for file in twin.location.files(recursive=True) if not file.startswith(("wandb", "writers"))]
            # Each checkpoint's mark of being whole goes last, so that an interrupted copy is not a finished trial.
            for file in sorted(files, key=lambda file: file.endswith("checkpoint.json")):
                (run.location / file).copy_from(twin.location / file)
            state.trials[name].state = "finished"
            say(f"Copied {name} from {twin.location}.")
