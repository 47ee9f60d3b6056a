"""`fourdiff sweep`: checks every trial, does their shared work once, runs them, and scores the outcome."""

from dataclasses import replace

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.hub import HubFiles
from fourdiff_core.metrics.names import metric_weights
from fourdiff_core.settings import differences
from fourdiff_platform.io.home import home, sweep_location
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.io.terminal import say, show_table
from fourdiff_platform.runs.run import Run, is_run
from fourdiff_platform.runs.settings import TrainConfig
from fourdiff_platform.runs.software import with_this_software
from fourdiff_platform.runs.sweep_state import SweepState, TrialRecord, is_sweep
from fourdiff_platform.runtime.capacity import Capacity, cluster_for
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.shards import Split
from fourdiff_platform.sweeps.plan import SweepPlan
from fourdiff_platform.sweeps.shared_work import copy_trials, fill_shared_caches
from fourdiff_platform.sweeps.trial_runs import checked_run
from fourdiff_platform.training import preflight


def sweep(plan: SweepPlan, dry_run: bool = False) -> None:
    """Starts the sweep, continues it, or shows its tables again."""
    location = plan.location
    if not is_sweep(location) and is_run(home() / "runs" / plan.name):
        raise InputError(f"{plan.name} is the name of a run. Give the sweep another --name.")
    donor = sweep_location(plan.settings.reuse) if plan.settings.reuse else None
    if donor and not is_sweep(donor):
        raise InputError(f"--reuse: there is no sweep at {donor}. `fourdiff runs` lists sweeps.")
    variants = {variant: plan.config(values, variant) for variant, values in plan.study.variants.items()}
    configs = [plan.base, *variants.values()]
    requests = [preflight.Request(config, location, preflight.store_of(config)) for config in configs]
    for request in requests:
        preflight.check_launchable(request, local=False)
        if request.needs_rooms:
            preflight.make_rooms(request.config, request.store)
    skipped = plan.inexpressible(Split(Manifest.open(requests[0].store), "train").has_depth())
    state, runs = _open_state(plan, skipped)
    starting = [run.config for run in runs.values() if not run.last_step()] + ([plan.base] if plan.study.search else [])
    distinct = {(config.init_from, repr(config.model)): config for config in starting}.values()
    initials = {str(config.init_from): model for config in distinct if (model := preflight.initial_model(config))}

    folders = [*(request.store for request in requests), *(x for model in initials.values() for x in model.locations)]
    cluster = cluster_for(location, *folders)
    at_once, cpus = _concurrency(
        plan, [plan.base, *(x for name, x in variants.items() if name not in skipped)], cluster
    )
    if dry_run:
        _describe(plan, state, skipped, at_once)
        show_table(["trial", "state", "steps"], [[n, state.trials[n].state, runs[n].config.steps] for n in runs])
        for weights in _downloads(plan, runs):
            weights.check()
        return

    with Lease(location) as lease:
        state, runs = _open_state(plan, skipped)  # again, now that nobody else can change it
        cluster.fetch(_downloads(plan, runs))
        _describe(plan, state, skipped, at_once)
        if donor:
            copy_trials(SweepState.open(donor), state, runs)
        todo = [name for name, record in state.trials.items() if record.state in ("pending", "failed")]
        compared = [name for name in todo if state.trials[name].variant]
        searching = plan.study.search and (todo != compared or len(state.searched()) < plan.settings.trials)
        if compared or searching:
            from fourdiff_platform.sweeps.trial import TrialContext
            from fourdiff_platform.sweeps.tuner import SweepTuner
            from fourdiff_platform.training.monitor import start_monitor

            state.write()
            first = [checked_run(plan, TrialRecord(None, {}), state.folder("search"))] if searching else []
            fill_shared_caches([*first, *(runs[name] for name in todo)], cluster)
            tuning = SweepTuner(plan, TrialContext(initials, cluster, cpus, start_monitor()), state, lease, at_once)
            if compared:
                tuning.compare(compared)
            if searching:
                tuning.search()
        if not any(record.state == "finished" for record in state.trials.values()):
            errors = "\n".join(f"  {name}: {record.error or record.state}" for name, record in state.trials.items())
            raise FourdiffError(f"No trial of {plan.name} finished:\n{errors}")

        from fourdiff_platform.sweeps.results import conclude

        conclude(plan, state, skipped, cluster)


def _open_state(plan: SweepPlan, skipped: dict[str, str]) -> tuple[SweepState, dict[str, Run]]:
    """With the plan's trials, each checked against what its folder holds. Nothing is written."""
    location = plan.location
    earlier = SweepState.open(location) if is_sweep(location) else SweepState(location, plan.study.search)
    if earlier.searched() and (changed := differences(earlier.search, plan.study.search)):
        raise InputError("\n".join([f"The sweep {location} searched another space:", *changed, "Give a new --name."]))
    records = {name: TrialRecord(*trial) for name, trial in plan.comparisons(skipped).items()} | earlier.searched()
    if dropped := [name for name in earlier.trials.keys() - records.keys() if is_run(earlier.folder(name))]:
        raise InputError(
            f"The sweep {location} has the trial {min(dropped)}, which this command lacks. Repeat its study and "
            "--seeds to continue it, or give a new --name."
        )
    more = *plan.to_store(), with_this_software(earlier.fourdiff)
    state, runs = SweepState(location, plan.study.search, records, earlier.winner, *more), {}
    if plan.study.search:
        checked_run(plan, TrialRecord(None, {}), state.folder("search"))
    for name, record in records.items():
        runs[name] = run = checked_run(plan, record, state.folder(name))
        if record.state != "stopped":
            record.state = "finished" if run.last_step() >= run.config.steps else "pending"
    return state, runs


def _concurrency(plan: SweepPlan, configs: list[TrainConfig], capacity: Capacity) -> tuple[int, int]:
    """How many trials run together, and the threads for each CPU worker."""
    resources = [preflight.resources_for(replace(c, cpus_per_worker=c.cpus_per_worker or 1), capacity) for c in configs]
    gpu, workers = resources[0].gpu, max(config.workers for config in configs)
    fit = capacity.total("GPU") // workers if gpu else capacity.total("CPU") // (workers * resources[0].cpus)
    if not gpu and any(config.model.downloads() for config in configs):
        fit = min(fit, sum(group.nodes for group in capacity.groups) // workers)  # each takes half of a node's memory
    trials = max(len(plan.study.variants) * plan.settings.seeds, plan.settings.trials // 2 if plan.study.search else 0)
    at_once = max(1, min(plan.settings.at_once or min(fit, trials), capacity.total("GPU" if gpu else "CPU") // workers))
    return at_once, max(1, capacity.total("CPU") // (at_once * workers))


def _downloads(plan: SweepPlan, runs: dict[str, Run]) -> list[HubFiles]:
    metrics = metric_weights(plan.settings.test.metrics).values()
    configs = [plan.base, *(run.config for run in runs.values())]
    return list(dict.fromkeys([*metrics, *(weights for config in configs for weights in preflight.downloads(config))]))


def _describe(plan: SweepPlan, state: SweepState, skipped: dict[str, str], at_once: int) -> None:
    compared, base = len(state.trials) - len(state.searched()), plan.base
    parts = [f"{compared} trials to compare"] if compared else []
    parts += [f"{plan.settings.trials} to search {', '.join(plan.study.search)}"] if plan.study.search else []
    say(f"Sweep {plan.name}: {' and '.join(parts)}; {base.steps} steps of preset {base.preset}; {at_once} at a time.")
    for name, reason in skipped.items():
        say(f"Not run: {name}, because {reason}.")
