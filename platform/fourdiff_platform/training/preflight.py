"""Everything that can be checked before a GPU is started."""

import math
import re
import uuid
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles
from fourdiff_core.methods import is_outside, method_class
from fourdiff_core.metrics.names import metric_weights
from fourdiff_core.settings import differences
from fourdiff_platform.io.home import home, store_location
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import counted, say, warn
from fourdiff_platform.runs.models import SavedModel, find_model, seen_by
from fourdiff_platform.runs.presets import BUILT_IN_ROOMS
from fourdiff_platform.runs.run import DataPin, Run, run_at
from fourdiff_platform.runs.settings import (
    TrainConfig,
    Values,
    check_run_name,
    configure,
    describes_a_run,
    preset_of,
    with_revisions,
)
from fourdiff_platform.runs.software import with_this_software
from fourdiff_platform.runtime.capacity import Capacity, Cluster, cluster_for
from fourdiff_platform.store.cache import Cache, caches_of
from fourdiff_platform.store.instants import Instants
from fourdiff_platform.store.manifest import Manifest, manifest_numbers
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.job import Job, Resources


class Request(NamedTuple):
    """What a command's settings come to, once an earlier run of that name is taken into account."""

    config: TrainConfig
    location: Location
    store: Location

    @property
    def needs_rooms(self) -> bool:
        return self.config.data is None and not manifest_numbers(self.store)


def run_folder(given: Values) -> Location:
    check_run_name(given.get("name"))
    store = store_location(str(given["data"])).name if given.get("data") else None
    default = preset_of(given) + ("-" + re.sub(r"[^\w.+=-]", "_", store)[:80] if store else "")
    return (home() / "runs" / str(given.get("name") or default)).reach()


def resolve_request(given: Values) -> Request:
    location = run_folder(given)
    earlier = run_at(location)
    # Before its first checkpoint a run holds nothing, and a command that describes another one replaces it.
    if earlier and (earlier.checkpoints() or earlier.damaged_checkpoints() or not describes_a_run(given)):
        config = configure(given, earlier.config.values | {"data": str(earlier.store())})
    else:
        config = configure(_with_parents_method(given))
    return Request(with_revisions(config), location, store_of(config))


def _with_parents_method(given: Values) -> Values:
    """A run that names no method has that of the weights that it starts from, unless that would import outside code."""
    if "model.method" in given or not given.get("init_from"):
        return given
    method = find_model(str(given["init_from"])).card.method
    return given if is_outside(method) else given | {"model.method": method}


def store_of(config: TrainConfig) -> Location:
    if config.data:
        return store_location(config.data)
    if config.preset not in BUILT_IN_ROOMS:
        raise InputError(
            f"The {config.preset} preset needs --data STORE. `fourdiff ingest` or `fourdiff rooms` makes one."
        )
    return (home() / "data" / f"rooms-{config.preset}").reach()


def check_launchable(request: Request, local: bool) -> None:
    """What can be refused before rooms are made."""
    request.location.lasting()
    if request.config.model.method.startswith("__main__:") and not local:
        raise InputError("Ray's workers cannot import a method from __main__. Put it in a module, or train locally.")
    if request.needs_rooms and not local:
        resources_for(request.config, cluster_for(request.location, request.store))


def make_rooms(config: TrainConfig, store: Location, local: bool = False) -> None:
    from fourdiff_platform.sources import SOURCES
    from fourdiff_platform.sources.ingest import ingest

    say(f"Making synthetic rooms in {store}.")
    ingest(SOURCES["rooms"], {}, store, local=local, defaults=BUILT_IN_ROOMS[config.preset])


def manifest_for(request: Request) -> Manifest:
    """The one that the run began with, or else the store's newest."""
    if (run := run_at(request.location)) and run.last_step() and run.store() == request.store:
        return run.manifest()
    return Manifest.open(request.store)


def open_run(config: TrainConfig, location: Location, store: Location) -> tuple[Run, Manifest]:
    """A new run, or the one that this command began earlier. Nothing is written."""
    if config.values.get("model.prior.backend") == "pytorch3d" and not find_spec("pytorch3d"):
        raise InputError("PyTorch3D is not installed. Build it from its source, or leave out --model.prior.backend.")
    config = replace(config, name=location.name, data=str(store))
    earlier = run_at(location)
    if earlier and (earlier.checkpoints() or earlier.damaged_checkpoints()):
        earlier.checkpoint("last")  # a run whose checkpoints are all damaged must not start again over its own log
        manifest = earlier.data.open(store)
        config = _for_store(config, manifest)
        if changed := differences(earlier.config.identity, config.identity):
            remedy = (
                f"Leave those out to continue it, or give a new --name (--init-from {location.name} keeps its weights)."
            )
            raise InputError("\n".join([f"The run {location} was started with other settings:", *changed, remedy]))
        inherited = earlier.inherited or (seen_by(earlier) if config.init_from else None)
        return Run(
            location, earlier.id, config.values, DataPin.of(manifest), inherited, with_this_software(earlier.software)
        ), manifest

    manifest = Manifest.open(store)
    config, split = _for_store(config, manifest), Split(manifest, "train")
    if (pairs := len(split)) < config.batch_size:
        remedy = f"Pass --batch-size {pairs} or less." if pairs else "Ingest some takes of the train split."
        raise InputError(f"{store} has {pairs} training pairs, fewer than one batch of {config.batch_size}. {remedy}")
    method = config.model.method
    if is_outside(method) and method_class(method).uses_stored_depth and not split.has_depth():
        raise InputError(f"{method} uses stored depth, and {store} has none. Ingest pairs that have `exo_depth`.")
    if config.model.needs_depth() and not split.has_depth():
        raise InputError(f"--model.depth.network stored: {store} has no depth. Leave it out, to have depth estimated.")
    run_id = earlier.id if earlier and earlier.settings == config.values else uuid.uuid4().hex
    return Run(location, run_id, config.values, DataPin.of(manifest), None, with_this_software([])), manifest


def _for_store(config: TrainConfig, manifest: Manifest) -> TrainConfig:
    return config if manifest.has_wearer else replace(config, model=config.model.without_wearer())


def initial_model(config: TrainConfig) -> SavedModel | None:
    """The weights that `init_from` names, checked against the model."""
    if not config.init_from:
        return None
    from fourdiff_platform.training.initial_weights import check_initial

    check_initial(initial := find_model(config.init_from), config.model)
    return initial


def inheriting(run: Run, initial: SavedModel | None, store: Location) -> Run:
    return replace(run, inherited=initial.seen(store)) if initial else run


def job_for(run: Run, manifest: Manifest, initial: SavedModel | None, cluster: Cluster) -> Job:
    resources = resources_for(replace(run.config, workers=1) if cluster.local else run.config, cluster)
    instants = Instants.of(Split(manifest, "train")) if (run.config.model.training_views() or 1) > 1 else None
    return Job(run, manifest, usable_caches(run.config, manifest), resources, instants, initial)


def prepare_job(run: Run, manifest: Manifest, local: bool) -> tuple[Job, Cluster]:
    initial = None if run.last_step() else initial_model(run.config)
    warn_of_wrong_poses(manifest)
    cluster = cluster_for(run.location, manifest.location, *(initial.locations if initial else []), local=local)
    return job_for(inheriting(run, initial, manifest.location), manifest, initial, cluster), cluster


def warn_of_wrong_poses(manifest: Manifest) -> None:
    if manifest.synthetic:
        return
    from fourdiff_platform.store.proof.verdict import quick_verdict  # which would delay every refusal, for SciPy

    if (verdict := quick_verdict(manifest)).poses == "wrong":
        warn(f"{verdict.summary} A model cannot learn from such poses. See `fourdiff inspect {manifest.location}`.")


def usable_caches(config: TrainConfig, manifest: Manifest) -> list[Cache]:
    shards = Split(manifest, "train").shards
    caches = caches_of(manifest.location, config.model).values() if config.use_cache else []
    # Weights to start from bring their own depth network, which the cache's is not.
    return [
        cache for cache in caches if not (cache.missing(shards) or (config.init_from and cache.part == "disparity"))
    ]


def downloads(config: TrainConfig) -> list[HubFiles]:
    return [*config.model.downloads(), *metric_weights([config.validation.metric]).values()]


def resources_for(config: TrainConfig, capacity: Capacity) -> Resources:
    gpu = config.device == "cuda" or (config.device == "auto" and capacity.total("GPU") > 0)
    kind = "GPU" if gpu else "CPU"
    if (needed := min(config.min_workers or config.workers, config.workers)) > (limit := capacity.total(kind)):
        fewer = f"Pass --workers {limit} or fewer" if limit else "Pass --device cpu"
        raise InputError(
            f"The run needs {counted(needed, kind)}, one for each worker, and this cluster can give {limit}. {fewer}, "
            "or use a larger cluster."
        )
    if gpu:
        return Resources(gpu=True, cpus=1)
    nodes = sum(group.nodes for group in capacity.groups if group.resources.get("CPU", 0) >= 1)
    share = max(1, capacity.smallest("CPU") // math.ceil(config.workers / nodes))
    return Resources(gpu=False, cpus=min(config.cpus_per_worker or share, share))
