"""Several models' scores on the same pairs, as tables. `fourdiff compare` and a sweep's report are made of these."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from fourdiff_platform.reports.statistics import Estimate, estimates, metrics_of, subsets_of, summarise, take_numbers
from fourdiff_platform.reports.tables import Cell, Table
from fourdiff_platform.store.identity import PairId

REFERENCES = {"mean_image": "Mean image", "prior": "Prior alone", "vae": "VAE's ceiling"}
REFERENCES |= {"true_pose": "With the true pose", "single_frames": "Frame by frame"}
UNPICTURED = ("mean_pose", "truth")  # references that have no picture to score


class Outcome:
    """One model's samples, with a table for each seed that it was trained with."""

    def __init__(self, seeds: list[pa.Table]) -> None:
        self.seeds = [metrics_of(pairs) for pairs in seeds]
        self.means = {name: np.mean([seed[name] for seed in self.seeds], axis=0) for name in self.seeds[0]}
        self.labels = seeds[0].select([*PairId._fields, "activity", "seen"]).replace_schema_metadata()

    @cached_property
    def summary(self) -> dict[str, dict[str, Estimate]]:
        return summarise(pa.table({name: self.labels[name] for name in self.labels.column_names} | self.means))

    def by_seed(self, metric: str, subset: str) -> str:
        inside = subsets_of(self.labels)[subset]
        return " ".join(f"{np.nanmean(seed[metric][inside]):.3f}" for seed in self.seeds)

    def minus(self, other: Outcome, subset: str) -> dict[str, Estimate]:
        """Pair by pair, which cancels how hard each pair is. A pair counts if it is in the subset for both."""
        if other is self or not self.labels.select(PairId._fields).equals(other.labels.select(PairId._fields)):
            return {}
        inside = subsets_of(self.labels).get(subset, False) & subsets_of(other.labels).get(subset, False)
        differences = {name: (x - other.means[name])[inside] for name, x in self.means.items() if name in other.means}
        return estimates(differences, take_numbers(self.labels)[inside]) if np.any(inside) else {}


@dataclass(frozen=True)
class Comparison:
    """In each table, `labels` gives the models that it shows, by name, with the label of each one's row."""

    outcomes: dict[str, Outcome]
    references: dict[str, Outcome]
    metrics: list[str]
    note: str
    absent: dict[str, str] = field(default_factory=dict)  # models with no outcome, and why
    published: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # by subset, model and metric

    def tables(self) -> list[Table]:
        labels = {name: name for name in [*self.outcomes, *self.absent]}
        tables = [self.by_scenes("scenes", "Seen and unseen scenes", "Model", labels)]
        if len(labels) > 1:
            tables += [self.contrast("contrast", "Differences", labels), self.differences()]
        return [*tables, self.scores("scores", "Scores", "Model", labels)]

    def scores(self, name: str, title: str, heading: str, labels: dict[str, str]) -> Table:
        return Table(name, title, [heading, *self.metrics], self._rows(labels, "all"), self.note)

    def by_scenes(self, name: str, title: str, heading: str, labels: dict[str, str]) -> Table:
        rows: list[list[Cell]] = [[subset, *row] for subset in ("seen", "unseen") for row in self._rows(labels, subset)]
        return Table(name, title, ["Scenes", heading, *self.metrics], rows, self.note)

    def contrast(
        self, name: str, title: str, labels: dict[str, str], published: dict[str, float] | None = None
    ) -> Table:
        """In the first metric. `published` gives the paper's LPIPS for a further column."""
        baseline = next((model for model in labels if model in self.outcomes), next(iter(self.outcomes)))
        first = self.outcomes[baseline]
        metric, subset = self.metrics[0], "unseen" if "unseen" in first.summary else "all"
        columns = ["Model", metric, f"{metric.upper()}, {subset}", "By seed", f"Minus {labels.get(baseline, baseline)}"]
        rows: list[list[Cell]] = []
        for model, label in labels.items():
            cells: list[Cell] = [self.absent.get(model), None, None, None]
            if it := self.outcomes.get(model):
                cells[0] = it.summary["all"][metric]
                if subset in it.summary:
                    cells[1:] = (
                        it.summary[subset][metric],
                        it.by_seed(metric, subset),
                        it.minus(first, subset).get(metric),
                    )
            rows.append([label, *cells, published.get(model)] if published else [label, *cells])
        more = f" Seeds and differences are of {subset} scenes; a difference's interval leaves out the seeds' spread."
        if baseline != (usual := next(iter(labels))):
            more += f" {labels[usual]} has no scores, so differences are from {labels.get(baseline, baseline)} instead."
        return Table(name, title, [*columns, "LPIPS in the paper"] if published else columns, rows, self.note + more)

    def differences(self) -> Table:
        (baseline, first), *others = self.outcomes.items()
        others += [
            (REFERENCES.get(name, name), it)
            for name, it in self.references.items()
            if name not in ("mean_image", *UNPICTURED)
        ]
        rows: list[list[Cell]] = [[name, *map(it.minus(first, "all").get, self.metrics)] for name, it in others]
        return Table(
            "differences", f"Each row minus {baseline}, pair by pair", ["Model", *self.metrics], rows, self.note
        )

    def _rows(self, labels: dict[str, str], subset: str) -> list[list[Cell]]:
        rows: list[list[Cell]] = []
        for model, label in labels.items():
            if model in self.absent:
                rows.append([label, self.absent[model], *[None] * (len(self.metrics) - 1)])
            elif found := self.outcomes[model].summary.get(subset):
                rows.append([label, *map(found.get, self.metrics)])
            if printed := self.published.get(subset, {}).get(model):
                rows.append([f"{label}, in the paper", *map(printed.get, self.metrics)])
        for name, outcome in self.references.items():
            if name not in UNPICTURED and (found := outcome.summary.get(subset)):
                rows.append([REFERENCES.get(name, name), *map(found.get, self.metrics)])
        return rows
