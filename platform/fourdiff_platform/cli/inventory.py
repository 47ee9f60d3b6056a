"""Commands that list and delete what FOURDIFF_HOME holds."""

import json
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from fourdiff_core.errors import InputError
from fourdiff_platform.cli.parsing import command

Item = dict[str, Any]


def add_commands(commands: Any) -> None:
    for lister in (runs, stores):
        command(commands, lister).add_argument("--json", action="store_true", help="Print only a JSON list.")
    parser = command(commands, delete)
    parser.add_argument("name", metavar="NAME", help="Of a run, a sweep or a store. A path or an s3:// URI works too.")
    parser.add_argument("--kind", choices=("run", "sweep", "store"), help="Needed only if two of them share the name.")
    parser.add_argument("--yes", action="store_true", help="Do not ask first.")


def runs(options: Namespace) -> None:
    """List the runs and sweeps, with their state, best score, store and size."""
    from fourdiff_platform.runs.inventory import list_runs

    def row(item: Item) -> list[str]:
        store = (item.get("store") or "-").rpartition("/")[2]
        if "trials" in item:
            return [
                "(sweep)",
                item["state"],
                f"{item['trials_ended']}/{item['trials']} trials",
                item["winner"] or "-",
                store,
            ]
        steps = f"{item['step']}/{item['steps']}" if "steps" in item else "-"
        best = "{metric} {score:.4g} at step {step}".format(**item["best"]) if item.get("best") else "-"
        return [item.get("preset", "-"), item["state"], steps, best, store]

    header = ["run", "preset", "state", "saved step", "best", "store"]
    _show(list_runs(), options.json, header, row, "runs", "`fourdiff demo` or `fourdiff train`")


def stores(options: Namespace) -> None:
    """List the pair stores, with their pairs, their size and the runs that use them."""
    from fourdiff_platform.runs.inventory import list_stores

    def row(item: Item) -> list[str]:
        pairs = [str(item.get("pairs", {}).get(split, "-")) for split in ("train", "val", "test")]
        return [item.get("source", "-"), item["state"], *pairs, ", ".join(item.get("used_by", [])) or "-"]

    header = ["store", "source", "state", "train", "val", "test", "used by"]
    _show(list_stores(), options.json, header, row, "stores", "`fourdiff ingest` or `fourdiff rooms`")


def _show(
    items: list[Item], as_json: bool, header: list[str], row: Callable[[Item], list[str]], what: str, makers: str
) -> None:
    from rich.filesize import decimal

    from fourdiff_platform.io.home import home
    from fourdiff_platform.io.terminal import say, show_table, warn

    if as_json:
        print(json.dumps(items, indent=1))
    elif items:
        show_table([*header, "size"], [[item["name"], *row(item), decimal(item.get("bytes", 0))] for item in items])
        for problem in filter(None, (item.get("problem") for item in items)):
            warn(problem)
    else:
        say(f"There are no {what} in {home()}. {makers} makes one.")


def delete(options: Namespace) -> None:
    """Delete a run, a sweep or a store, after asking."""
    from rich.filesize import decimal

    from fourdiff_platform.io.terminal import say, warn
    from fourdiff_platform.runs.inventory import dependents, find_to_delete, size_of

    kind, location = find_to_delete(options.name, options.kind)
    for sentence in dependents(location):
        warn(sentence)
    if not options.yes:
        try:
            answer = input(
                f"Delete the {kind} {location}, of {decimal(size_of(location))}? It cannot be undone. [y/N] "
            )
        except EOFError:
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise InputError("Nothing was deleted. Answer y, or pass --yes.")
    find_to_delete(options.name, kind)  # a command may have started while the question stood
    location.remove()
    say(f"Deleted {location}.")
