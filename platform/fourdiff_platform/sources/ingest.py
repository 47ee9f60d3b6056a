"""The Ray Data job that writes a source into a pair store.

`store.json` comes first and fixes the settings. Each unit writes its shards and then a record under `units/`.
The manifest comes last.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from fourdiff_core.errors import InputError
from fourdiff_core.settings import build, differences, leaves
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.io.terminal import counted, say
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.runtime.parallel_map import parallel_map
from fourdiff_platform.sources import SOURCES, Source
from fourdiff_platform.sources.plan import IngestPlan, Unit
from fourdiff_platform.store.manifest import FORMAT, Drop, Manifest, Shard, is_store, manifest_numbers
from fourdiff_platform.store.pairs import Pair
from fourdiff_platform.store.shards import write_shards

UnitRecord = dict[str, Any]  # a finished unit: its inputs, shards and drops


def ingest(
    source: Source,
    given: Mapping[str, Any],
    store: Location,
    *files: Location,
    local: bool = False,
    defaults: Mapping[str, Any] | None = None,
) -> Manifest:
    """Makes a store, or continues one. A store keeps its settings wherever `given` does not ask for others."""
    stored = _stored_settings(store.lasting()) or {}
    kept = {
        name: stored[name] for name in leaves(source.settings) if stored.get("source") == source.name and name in stored
    }
    settings = build(source.settings, {**(kept or defaults or {}), **given})
    return _carry_out(source.plan(*files, settings), store, files, local)


def _stored_settings(store: Location) -> dict[str, Any] | None:
    """Of a store that holds pairs. A setting that is newer than the store gets the value that it had in effect."""
    if not is_store(store) or not ((store / "pairs").files() or manifest_numbers(store)):
        return None
    stored = (store / "store.json").read_versioned(FORMAT, "settings")["settings"]
    known = leaves(SOURCES[stored["source"]].settings) if stored.get("source") in SOURCES else {}
    implied = {name: setting.default for name, setting in known.items()}
    if "exo_size" in known:
        implied["exo_size"] = stored.get("size")  # not the default, which for Ego-Exo4D gives other images
    return json.loads(json.dumps(implied)) | stored


def _carry_out(plan: IngestPlan, store: Location, files: tuple[Location, ...], local: bool) -> Manifest:
    """Makes the units that are new, changed or missing, and writes a new manifest if the store's contents changed."""
    settings = json.loads(json.dumps(plan.settings))
    _check_destination(store, settings)
    with Lease(store) as lease:
        records, incomplete = _read_records(store, plan.units)
        for unit in plan.units:
            if unit.name in incomplete and unit.unusable:
                raise InputError(
                    f"Shards of {unit.name} are missing from {store}, and cannot be made again: {unit.unusable.detail}"
                )
        if incomplete:
            say(f"Shards are missing from {counted(len(incomplete), 'part')}, which will be made again.")
        todo = [unit for unit in plan.units if not unit.unusable and not _is_current(records.get(unit.name), unit)]
        if kept := len(records.keys() - {unit.name for unit in todo}):
            say(f"Already in the store: {kept} of {len(plan.units)} parts. To do: {len(todo)}.")
        if todo:
            cluster = cluster_for(store, *files, local=local)
            (store / "store.json").write_json({"format": FORMAT, "settings": settings})
            for name, record in parallel_map(
                "Ingest", partial(_make, store), [(u, records.get(u.name)) for u in todo], cluster
            ):
                records[name] = record
                lease.check()

        shards, dropped = [], list(plan.dropped)
        for unit in plan.units:
            if record := records.get(unit.name, {}):
                shards += [Shard.from_dict(shard) for shard in record["shards"]]
                dropped += [Drop(**drop) for drop in record["dropped"]]
            elif unit.unusable:
                dropped.append(unit.unusable)
        if not shards:
            raise InputError("\n".join(["No usable pair was found.", *describe_drops(dropped)]))
        numbers = manifest_numbers(store)
        if numbers and ((last := Manifest.open(store)).shards, last.dropped) == (shards, dropped):
            return last
        number = max(numbers, default=0) + 1
        manifest = Manifest(store, number, settings, plan.in_metres, shards, dropped, plan.has_wearer)
        manifest.write()
        return manifest


def _check_destination(store: Location, settings: dict[str, Any]) -> None:
    if store.size() is not None:
        raise InputError(f"{store} is a file. Name a new or empty folder for the store.")
    if not is_store(store):
        if store.files() or set(store.folders()) - {"writers"}:
            raise InputError(f"{store} holds other files and is not a pair store. Name a new or empty folder.")
    elif (stored := _stored_settings(store)) is None:
        (store / "units").remove()  # an attempt that found nothing binds nobody
    elif changed := differences(stored, settings):
        lines = [f"{store} was made with other settings:", *changed, "Leave those out, or name a new store."]
        raise InputError("\n".join(lines))


def _record_file(store: Location, unit: Unit) -> Location:
    return store / "units" / f"{hashlib.sha256(unit.name.encode()).hexdigest()[:24]}.json"


def _read_records(store: Location, units: list[Unit]) -> tuple[dict[str, UnitRecord], set[str]]:
    """The records of the units that are whole, and the names of those that have lost a shard."""

    def read(unit: Unit) -> UnitRecord | None:
        with suppress(InputError):  # a damaged record costs only the work of its unit
            return _record_file(store, unit).read_json()
        return None

    present, shards = (store / "units").files(), {f"pairs/{name}" for name in (store / "pairs").files()}
    finished = [unit for unit in units if _record_file(store, unit).name in present]
    records = {unit.name: x for unit, x in zip(finished, concurrently(read, finished), strict=True) if x}
    incomplete = {name for name, x in records.items() if any(shard["file"] not in shards for shard in x["shards"])}
    return {name: x for name, x in records.items() if name not in incomplete}, incomplete


def _is_current(record: UnitRecord | None, unit: Unit) -> bool:
    """Inputs that have gone do not count: people delete what they have ingested, to make room for more."""
    return record is not None and all(record["inputs"].get(name) == value for name, value in unit.inputs.items())


def _make(store: Location, work: tuple[Unit, UnitRecord | None]) -> tuple[str, UnitRecord]:
    unit, previous = work
    dropped: list[Drop] = []

    def pairs() -> Iterator[Pair]:
        for item in unit.read():
            if isinstance(item, Drop):
                dropped.append(item)
            else:
                yield item

    shards = list(write_shards(store, pairs()))
    record: UnitRecord = {"shards": [asdict(shard) for shard in shards], "dropped": [asdict(drop) for drop in dropped]}
    if previous and previous["inputs"].keys() - unit.inputs.keys() and _rows(record) < _rows(previous):
        record = previous  # made from files that have since been deleted
    record = record | {"name": unit.name, "inputs": unit.inputs}
    _record_file(store, unit).write_json(record)
    return unit.name, record


def _rows(record: UnitRecord) -> int:
    return sum(sum(shard["row_groups"]) for shard in record["shards"])


def describe_drops(dropped: list[Drop]) -> list[str]:
    """A count for each kind of loss, with the first case of it."""
    counts: Counter[tuple[str, str]] = Counter()
    first: dict[tuple[str, str], Drop] = {}
    for drop in dropped:
        counts[drop.lost, drop.reason] += drop.count
        first.setdefault((drop.lost, drop.reason), drop)
    lines = []
    for (lost, reason), count in counts.most_common():
        drop = first[lost, reason]
        where = " ".join(filter(None, [drop.take, drop.camera]))
        lines += [f"Dropped {counted(count, lost)}: {reason}", f"    such as {where}: {drop.detail}"]
    return lines
