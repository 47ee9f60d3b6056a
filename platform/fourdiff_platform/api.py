"""The commands `train` and `evaluate`, and loading a run, as Python functions."""

import os
from typing import TYPE_CHECKING, Any

from fourdiff_core.config import Precision, Solver
from fourdiff_core.methods import name_of
from fourdiff_core.settings import build, flatten
from fourdiff_platform.evaluation.evaluate import Scoring, evaluate_model
from fourdiff_platform.evaluation.settings import EvaluationSettings
from fourdiff_platform.runs.models import find_model
from fourdiff_platform.runs.run import Run, Which
from fourdiff_platform.runs.settings import layered
from fourdiff_platform.training import driver

if TYPE_CHECKING:
    from fourdiff_core.pipeline import Pipeline

Name = str | os.PathLike[str]


def train(*, local: bool = False, config: Name | None = None, **settings: Any) -> Run:
    """Starts or continues a run, as `fourdiff train` does, and returns it when it is finished.

    Settings are its flags: `train(preset="tiny", steps=50, optimizer={"lr": 1e-3}, model={"method": Mine})`.
    """
    given = {name: _as_setting(value) for name, value in flatten(settings).items()}
    return driver.train(layered(given, _as_setting(config)), local)


def evaluate(
    run: Run | Name,
    *,
    data: Name | None = None,
    out: Name | None = None,
    which: Which = "best",
    trust_code: bool = False,
    local: bool = False,
    save_predictions: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Scores a model and writes its report, as `fourdiff evaluate` does. Returns the contents of `metrics.json`."""
    scoring = Scoring(
        build(EvaluationSettings, settings), _as_setting(data), _as_setting(out), which, trust_code, local
    )
    return evaluate_model(_as_setting(run), scoring, save_predictions)


def load(
    run: Run | Name,
    *,
    which: Which = "best",
    trust_code: bool = False,
    device: Any = None,
    precision: Precision = "auto",
    solver: Solver | None = None,
) -> Pipeline:
    """The model of a run, a sweep, an export or a Hub repository."""
    return find_model(_as_setting(run), which, trust_code).pipeline(device, solver, precision=precision)


def _as_setting(value: Any) -> Any:
    """What the command line would have given for a run, a path or a method's class."""
    if isinstance(value, Run):
        return str(value.location)
    if isinstance(value, type):
        return name_of(value)
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, os.PathLike) else value
