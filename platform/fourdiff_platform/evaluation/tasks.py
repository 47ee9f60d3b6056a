"""Scoring as a Ray Data job. One job can take many entries, which then share the metrics' networks."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fourdiff_core.metrics.names import metric_weights
from fourdiff_platform.evaluation.entries import Entry
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.runtime.parallel_map import map_with_model

if TYPE_CHECKING:
    from fourdiff_platform.reports.sheets import SheetRow


def score(
    entries: list[Entry], with_references: set[str], cluster: Cluster, save_to: Mapping[str, Location]
) -> Iterator[tuple[Entry, pa.Table]]:
    """Each entry as it is finished, with its samples in order, and with the hardware added to its protocol."""
    cluster.require_shared(*(place for entry in entries for place in entry.locations), *save_to.values())
    for entry in entries:
        cluster.fetch([*metric_weights(entry.settings.metrics).values(), *entry.config.frozen_weights().values()])

    from fourdiff_platform.evaluation.scoring import Evaluator, training_means

    means = [training_means(entry) if entry.name in with_references else None for entry in entries]

    def load(device: Any) -> Callable[[tuple[int, list[int]]], Any]:
        evaluator = Evaluator(device)

        def work(task: tuple[int, list[int]]) -> Any:
            entry, places, own_means = entries[task[0]], task[1], means[task[0]]
            return task[0], evaluator.score(
                entry, places, entry.name in with_references, own_means, save_to.get(entry.name)
            )

        return work

    tasks = [(number, places) for number, entry in enumerate(entries) for places in entry.tasks]
    counts = Counter(number for number, _ in tasks)
    parts: list[list[Any]] = [[] for _ in entries]
    for number, scored in map_with_model("Evaluate", load, tasks, cluster, entries[0].settings.workers):
        entry, done = entries[number], parts[number]
        done.append(scored)
        if len(done) == counts[number]:
            samples = pa.concat_tables([part.samples for part in done], promote_options="default").sort_by("pair")
            hardware = {"hardware": sorted({part.hardware for part in done})}
            yield replace(entry, protocol=entry.protocol | hardware), samples


def draw(entry: Entry, groups: dict[str, list[int]], cluster: Cluster) -> dict[str, list[SheetRow]]:
    """Pictures of the pairs at some places of the entry's labels. A second job, since scores choose them."""
    from fourdiff_platform.evaluation.scoring import Evaluator

    def load(device: Any) -> Callable[[set[int]], Any]:  # pickling evaluates this, so it cannot name SheetRow
        return partial(Evaluator(device).draw, entry)

    (rows,) = map_with_model("Draw", load, [{place for places in groups.values() for place in places}], cluster)
    return {name: [rows[place] for place in places] for name, places in groups.items()}
