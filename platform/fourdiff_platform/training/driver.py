"""`fourdiff train`: checks a run, takes its lease, and has it trained."""

from dataclasses import asdict, replace

import yaml

from fourdiff_core.errors import InputError
from fourdiff_platform.io.home import home
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.io.locations import StorageError
from fourdiff_platform.io.terminal import say, warn
from fourdiff_platform.runs.run import Run, is_run
from fourdiff_platform.runs.settings import Values
from fourdiff_platform.runs.sweep_state import is_sweep
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training import preflight
from fourdiff_platform.training.caching import fill_caches
from fourdiff_platform.training.job import Job
from fourdiff_platform.training.journal import Journal
from fourdiff_platform.training.recovery import verify_last

SMALL_STORE = 10_000  # pairs, whose cache of depth takes 1.3 GB at 256 px


def train(given: Values, local: bool = False) -> Run:
    """Starts the run, continues it, or says that it is finished. With `local`, it all happens in this process."""
    config, location, store = request = preflight.resolve_request(given)
    if not is_run(location) and is_sweep(home() / "sweeps" / location.name):
        raise InputError(f"{location.name} is the name of a sweep. Give the run another --name.")
    preflight.check_launchable(request, local)
    if request.needs_rooms:
        preflight.make_rooms(config, store, local)
    preflight.open_run(*request)  # a refusal should leave no folder behind

    with Lease(location) as lease:
        run, manifest = preflight.open_run(*request)  # again, now that nobody else can change it
        for problem in run.damaged_checkpoints().values():
            warn(f"{problem} Going on from the checkpoint at step {run.last_step()}.")
        verify_last(run, warn)
        if (step := run.last_step()) >= config.steps:
            say(f"The run {run.name} is finished, at step {step}. More --steps extend it; a --name starts another.")
            return Run.open(location)
        job, cluster = preflight.prepare_job(run, manifest, local)
        if _repays_caching(job):
            fill_caches(manifest, config.model, config.precision, features=False, local=local)
            job = replace(job, caches=preflight.usable_caches(config, manifest))
        cluster.fetch(preflight.downloads(config))
        _describe(job)

        from fourdiff_platform.training.attempts import train_to_the_end

        train_to_the_end(job, cluster, lease, Journal(plain=local))
    best = run.checkpoint("best")
    scores = "".join(f", {name} {value:.4g}" for name, value in best.scores.items())
    say(f"Finished {location}. Best checkpoint: step {best.step}{scores}.")
    return job.run


def dry_run(given: Values, local: bool = False) -> None:
    """Shows what `train` would do, after the same checks. It starts no worker and leaves nothing behind."""
    config, location, store = request = preflight.resolve_request(given)
    preflight.check_launchable(request, local)
    if request.needs_rooms:
        preflight.initial_model(config)
        say(yaml.safe_dump(asdict(config), sort_keys=False))
        resources = preflight.resources_for(config, cluster_for(location, store, local=local))
        steps = f"{config.steps}, on built-in rooms that would be made in {store}"
    else:
        job, _ = preflight.prepare_job(*preflight.open_run(*request), local)
        say(yaml.safe_dump(asdict(job.run.config), sort_keys=False))
        split = Split(job.manifest, "train")
        split.pairs(split.sample(1))
        _describe(job)
        resources, steps = (
            job.resources,
            f"{max(0, config.steps - job.run.last_step())} of {config.steps} are still to do",
        )
    say(f"Resources: {1 if local else config.workers} x {'1 GPU' if resources.gpu else f'{resources.cpus} CPU'}.")
    say(f"Steps: {steps}.")
    (location / "..").check_writable()
    say(f"Storage: {location} can be written.")
    for weights in preflight.downloads(config):
        weights.check()
        say(f"Weights: {weights} can be loaded.")


def _repays_caching(job: Job) -> bool:
    """Whether a frozen depth network would see each pair of a small store again and again."""
    config, pairs = job.run.config, len(Split(job.manifest, "train"))
    if config.init_from or not config.use_cache or job.caches or config.model.cacheable().keys() != {"disparity"}:
        return False
    if not pairs < min(SMALL_STORE, (config.steps - job.run.last_step()) * config.batch_size / 2):
        return False
    try:
        (job.manifest.location / "cache").check_writable()
    except StorageError:
        return False
    return True


def _describe(job: Job) -> None:
    config, manifest = job.run.config, job.manifest
    pairs = len(Split(manifest, "train"))
    epochs = config.steps / (pairs // config.batch_size)
    say(
        f"Run {job.run.name}: preset {config.preset}, {config.steps} steps of {config.batch_size}, {epochs:.3g} epochs."
    )
    say(f"Data: {pairs} training pairs in {manifest.location}, manifest {manifest.number}.")
    if cached := [cache.part for cache in job.caches]:
        say(f"Cache: using the stored {' and '.join(cached)}.")
    elif "moments" in config.model.cacheable() and config.use_cache:
        say("Cache: none. `fourdiff cache` with the same flags takes the VAE out of every step.")
    if not (len(Split(manifest, "val")) and config.validation.pairs):
        warn("There are no validation pairs, so the last checkpoint will count as the best.")
