"""Which model is served. The choice is a file under FOURDIFF_HOME, since shell variables do not reach a cluster."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.formats import DamagedFile
from fourdiff_core.inputs.cameras import checked_intrinsics
from fourdiff_core.methods import is_outside
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT
from fourdiff_platform.io.home import home, sweep_location
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.runs.models import SavedModel, find_model
from fourdiff_platform.runs.run import RECORD_FILE, Run, is_run, run_or_winner
from fourdiff_platform.runs.sweep_state import SweepState, is_sweep

FORMAT = 1
HISTORY = 5  # promotions that are kept


class Choice(NamedTuple):
    """A run, sweep or export to serve, whose best checkpoint may still change."""

    source: str  # a path or a URI
    trusted_method: str | None = None  # outside code that the user has agreed to run

    @property
    def name(self) -> str:
        return self.source.rpartition("/")[2].partition("@")[0]

    def model(self, root: Location) -> SavedModel:
        model = find_model(self.source, root=root)
        return replace(model, trusted=True) if model.card.method == self.trusted_method else model


def choose(text: str, trust_code: bool = False) -> Choice:
    """Checks that what `text` names is whole, and that its method can be imported."""
    model = find_model(text, trust_code=trust_code)
    model.verify()
    trusted = model.config.method if is_outside(model.config.method) else None
    if not model.locations or not is_run(run := run_or_winner(text)):
        return Choice(str(model), trusted)
    is_winner = is_sweep(sweep := sweep_location(text)) and run / "../.." == sweep
    return Choice(str(sweep if is_winner else run), trusted)


def promote(text: str, trust_code: bool = False) -> SavedModel:
    """Returns the model that will be served."""
    model = (choice := choose(text, trust_code)).model(home())
    if choice.source != ZERO_SHOT:
        _check_weights(model)
    record(choice)
    return model


def _check_weights(model: SavedModel) -> None:
    """A hash says only that a file is as it was saved, and early exports have none. No frozen network is fetched."""
    import torch

    from fourdiff_core.export import check_shapes, load_tensors
    from fourdiff_core.hub import random_weights
    from fourdiff_core.methods import build_method

    with random_weights(), torch.device("cpu" if is_outside(model.config.method) else "meta"):
        empty = build_method(model.config)
    with model.weights_file() as file:
        weights = load_tensors(file)
        check_shapes(empty, {name: list(x.shape) for name, x in weights.items()}, model)
        for name in (name for name, x in weights.items() if x.isnan().any()):
            raise DamagedFile(f"{model} is damaged: its weight {name} holds NaN. Export it again, or choose another.")
    checked_intrinsics(model.card.ego_K, f"The ego_K of {model}", (model.config.size,) * 2)


def record(choice: Choice) -> None:
    choices = [choice]
    with suppress(DamagedFile):  # it is replaced
        choices += [other for other in promoted(home()) if other.source != choice.source]
    # Relative where they can be, so that a home that is moved or copied serves its own runs.
    prefix, namesake = f"{home()}/", str(home() / ZERO_SHOT)
    entries = {
        x.source.removeprefix("" if x.source == namesake else prefix): x.trusted_method for x in choices[:HISTORY]
    }
    trusted = {entry: method for entry, method in entries.items() if method}
    (home() / "promoted.json").write_json({"format": FORMAT, "runs": list(entries), "trusted": trusted})


def promoted(root: Location) -> list[Choice]:
    """The latest first."""
    try:
        saved = (root / "promoted.json").read_versioned(FORMAT, "runs")
    except FileNotFoundError:
        return []
    sources = {
        x: x if x == ZERO_SHOT or x.startswith(("/", "s3://", "hf://")) else str(root / x) for x in saved["runs"]
    }
    return [Choice(source, saved.get("trusted", {}).get(entry)) for entry, source in sources.items()]


def to_serve(root: Location, meanwhile: Choice | None = None) -> list[Choice]:
    """The first is to be served. The others were promoted before it, and stand in if it is broken."""
    if choices := promoted(root):
        return choices
    if latest := latest_finished(root):
        return [Choice(str(latest))]
    if meanwhile:
        return [meanwhile]
    raise InputError(
        f"Nothing has finished training in {root}. Run `fourdiff demo` or `fourdiff train`; or choose a run that is "
        f"still training, or {ZERO_SHOT}, which needs no training, with `fourdiff promote RUN`."
    )


def latest_finished(root: Location) -> Location | None:
    def finished_at(folder: Location) -> float:
        with suppress(FourdiffError, FileNotFoundError, KeyError):  # one damaged run does not hide the others
            if is_sweep(folder):
                return (folder / "sweep.json").modified() if SweepState.open(folder).is_finished else 0
            run = Run.open(folder)
            if (last := run.checkpoint("last")).step >= run.steps:
                return (last.location / RECORD_FILE).modified()
        return 0

    folders = [root / kind / name for kind in ("runs", "sweeps") for name in (root / kind).folders()]
    times = dict(zip(folders, concurrently(finished_at, folders), strict=True))
    return max(filter(times.__getitem__, folders), key=times.__getitem__, default=None)
