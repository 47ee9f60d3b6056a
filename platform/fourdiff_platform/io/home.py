"""Where stores, runs and sweeps live: under FOURDIFF_HOME, unless given by a path or a URI."""

import os

from fourdiff_platform.io.locations import Location


def home() -> Location:
    return Location.of(os.environ.get("FOURDIFF_HOME") or "~/fourdiff")


def store_location(text: str) -> Location:
    """A bare name is a folder here if that holds a store, and otherwise a store under `data/`."""
    return _resolve(text, "data", "store.json")


def run_location(text: str) -> Location:
    return _resolve(text, "runs", "run.json")


def sweep_location(text: str) -> Location:
    return _resolve(text, "sweeps", "sweep.json")


def _resolve(text: str, folder: str, marker: str) -> Location:
    is_path = "/" in text or text.startswith((".", "~")) or os.path.isfile(os.path.join(text, marker))
    return (Location.of(text) if is_path else home() / folder / text).reach()
