"""What FOURDIFF_HOME holds: listing runs, sweeps and stores, and what deleting one of them would break."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_platform.io.home import home, run_location, store_location, sweep_location
from fourdiff_platform.io.lease import is_being_written
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.runs.promotion import promoted
from fourdiff_platform.runs.run import Run, is_run, run_at
from fourdiff_platform.runs.sweep_state import SweepState, is_sweep
from fourdiff_platform.store.manifest import SPLITS, Manifest, is_store, manifest_numbers, stores_in

Item = dict[str, Any]


def list_runs() -> list[Item]:
    """Runs, and then sweeps. One that cannot be read is listed with its problem."""

    def listed(kind: str, exists: Callable[[Location], bool], describe: Callable[[Location], Item]) -> list[Item]:
        folder = (home() / f"{kind}s").reach()
        found = filter(exists, (folder / name for name in folder.folders()))
        return concurrently(lambda location: _item(location, kind, describe), found)

    return listed("run", is_run, _run) + listed("sweep", is_sweep, _sweep)


def list_stores() -> list[Item]:
    users = list_runs()

    def describe(store: Location) -> Item:
        used_by = [item["name"] for item in users if item.get("store") == str(store)]
        if not manifest_numbers(store):
            return {"state": "unfinished", "used_by": used_by}
        manifest = Manifest.open(store)
        pairs = {name: sum(shard.rows for shard in manifest.shards if shard.split == name) for name in SPLITS}
        return {"state": "whole", "source": manifest.settings["source"], "pairs": pairs, "used_by": used_by}

    return concurrently(lambda store: _item(store, "store", describe), stores_in(home()))


def size_of(folder: Location) -> int:
    return sum(folder.files(recursive=True).values())


def _item(location: Location, kind: str, describe: Callable[[Location], Item]) -> Item:
    item: Item = {"name": location.name, "kind": kind, "location": str(location)}
    try:
        item["bytes"] = size_of(location)
        return item | describe(location)
    except (FourdiffError, FileNotFoundError, KeyError, TypeError) as error:
        problem = str(error) if isinstance(error, FourdiffError) else f"{location} cannot be read: {error!r}"
        return item | {"state": "unreadable", "problem": problem}


def _run(location: Location) -> Item:
    run = Run.open(location)
    checkpoints = run.checkpoints()
    best = run.best_of(checkpoints) if checkpoints else None
    return {
        "state": run.state(),
        "preset": run.settings["preset"],
        "method": run.settings.get("model.method", "4diff"),
        "store": str(run.store()),
        "step": checkpoints[-1].step if checkpoints else 0,
        "steps": run.steps,
        "best": {"step": best.step, "metric": run.metric, "score": best.scores[run.metric]}
        if best and best.scores
        else None,
        "fourdiff": run.software,
        "problem": " ".join(run.damaged_checkpoints().values()) or None,
    }


def _sweep(location: Location) -> Item:
    state = SweepState.open(location)
    outcomes = [record.state for record in state.trials.values()]
    first = next(filter(None, (run_at(state.folder(name)) for name in state.trials)), None)
    ended = "finished" if state.is_finished else "failed" if set(outcomes) == {"failed"} else "interrupted"
    return {
        "state": "running" if is_being_written(location) else ended,
        "store": first and str(first.store()),
        "trials_ended": len(outcomes) - outcomes.count("pending"),
        "trials": len(outcomes),
        "winner": state.winner,
        "fourdiff": state.fourdiff,
    }


def find_to_delete(text: str, kind: str | None) -> tuple[str, Location]:
    """Only ever a folder that fourdiff made, and that nothing is writing."""
    candidates = {
        "run": (run_location(text), is_run),
        "sweep": (sweep_location(text), is_sweep),
        "store": (store_location(text), is_store),
    }
    found = {name: place for name, (place, exists) in candidates.items() if kind in (None, name) and exists(place)}
    if not found:
        raise InputError(
            f"There is no {kind or 'run, sweep or store'} {text!r}. `fourdiff runs` and `stores` list them."
        )
    if len(found) > 1:
        raise InputError(f"{text} is both a {' and a '.join(found)}. Say which with --kind.")
    ((kind, location),) = found.items()
    if is_being_written(location):
        raise InputError(f"{location} is being written. Stop that command first.")
    if is_sweep(location / "../..") and kind == "run":
        raise InputError(f"{location} is a trial, which its sweep needs. Delete the sweep, {location / '../..'}.")
    return kind, location


def dependents(location: Location) -> list[str]:
    """A sentence for each thing that needs what is there."""
    found = [
        f"The {x['kind']} {x['name']} needs it to train or be scored."
        for x in list_runs()
        if x.get("store") == str(location)
    ]
    with suppress(InputError):
        if any(choice.source == str(location) for choice in promoted(home())[:1]):
            found.append("It is promoted, so servers are using it.")
    return found
