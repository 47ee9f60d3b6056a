"""What a search found: the best trial's values, and the score plotted against each number that was searched."""

from typing import NamedTuple

from fourdiff_platform.reports.curves import Curve, scatter
from fourdiff_platform.runs.run import run_at
from fourdiff_platform.runs.settings import Values
from fourdiff_platform.runs.sweep_state import SweepState


class SearchSummary(NamedTuple):
    headline: str
    plots: list[Curve]


def summarise_search(state: SweepState, best: str, metric: str) -> SearchSummary:
    scores = {name: score for name in state.searched() if (score := best_score(state, name, metric)) is not None}
    plots = []
    for setting, space in state.search.items():
        if scores and all(type(state.trials[name].values[setting]) in (int, float) for name in scores):
            groups = [
                [
                    (state.trials[x].values[setting], scores[x])
                    for x in scores
                    if is_whole == (state.trials[x].state == "finished")
                ]
                for is_whole in (True, False)
            ]
            plots.append(scatter(f"{metric.upper()} by {setting}", groups, isinstance(space, dict) and space["log"]))
    values = ", ".join(worded({name: state.trials[best].values[name] for name in state.search}))
    return SearchSummary(f"The best of the search is {best}, with {values}.", plots)


def best_score(state: SweepState, trial: str, metric: str) -> float | None:
    run = run_at(state.folder(trial))
    saved = run.checkpoints() if run else []
    return run.best_of(saved).scores.get(metric) if run and saved else None


def worded(values: Values) -> list[str]:
    return [f"{name} {x:.3g}" if type(x) is float else f"{name} {x}" for name, x in values.items()]
