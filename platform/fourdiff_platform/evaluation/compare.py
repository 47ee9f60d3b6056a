"""`fourdiff compare`: scores existing models on the same pairs."""

from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow.compute as pc

from fourdiff_core.errors import InputError
from fourdiff_platform.evaluation.comparison import REFERENCES, UNPICTURED, Comparison, Outcome
from fourdiff_platform.evaluation.entries import Entry
from fourdiff_platform.evaluation.evaluate import Scoring, as_json, footnote, write_samples
from fourdiff_platform.evaluation.measures import measure_tables
from fourdiff_platform.evaluation.tasks import score
from fourdiff_platform.io.home import home
from fourdiff_platform.io.terminal import say
from fourdiff_platform.reports.curves import COMPARED, colours, curves
from fourdiff_platform.reports.pages import render
from fourdiff_platform.reports.statistics import BOOTSTRAP, rows_of
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.models import SavedModel, ZeroShotModel, find_model, zero_shot
from fourdiff_platform.runs.software import mixed_versions_note
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.store.manifest import Manifest

MAX_MODELS = 100


def compare(texts: list[str], scoring: Scoring, save_predictions: bool = False) -> dict[str, Any]:
    if not 2 <= len(texts) <= MAX_MODELS:
        raise InputError(f"Give from 2 to {MAX_MODELS} models to compare, not {len(texts)}.")
    models = _named([find_model(text, scoring.which, scoring.trust_code) for text in texts])
    trained = {name: model for name, model in models.items() if not isinstance(model, ZeroShotModel)} or models
    if len(sizes := {model.config.size for model in trained.values()}) > 1:
        raise InputError(f"These models make images of {sorted(sizes)} px, and scores at two sizes cannot be compared.")
    models = {name: trained.get(name) or zero_shot(*sizes) for name in models}
    manifest = scoring.manifest() or _common_manifest(trained)
    entries = _with_one_seen_column([Entry.of_model(x, scoring.settings, manifest, name) for name, x in models.items()])
    title = "+".join(models)
    out = scoring.folder(home() / "reports", title[:150], manifest.location.name if scoring.data else None)

    cluster, scored = cluster_for(local=scoring.local), {}
    save_to = {entry.name: out / "predictions" / entry.name for entry in entries if save_predictions}
    for entry, samples in score(entries, {entries[0].name}, cluster, save_to):
        write_samples(samples, out / "samples" / f"{entry.name}.parquet")
        scored[entry.name] = entry.protocol, rows_of(samples)
    protocol, rows = scored[entries[0].name]
    outcomes = {name: Outcome([scored[name][1]["model"]]) for name in models}
    references = {row: Outcome([pairs]) for row, pairs in rows.items() if row != "model"}
    notes = [
        footnote(*(entry.protocol for entry in entries)),
        mixed_versions_note(x for model in models.values() for x in model.software),
    ]
    notes.append(f"The prior is that of {entries[0].name}." if "prior" in references else "")
    tables = Comparison(outcomes, references, scoring.settings.metrics, " ".join(filter(None, notes))).tables()
    summary = {name: outcome.summary for name, outcome in (outcomes | references).items()}
    tables += measure_tables(summary, protocol["synthetic"])
    for table in tables:
        table.write(out / "tables")
        table.show()

    first = outcomes[entries[0].name]
    differences = {
        name: {subset: it.minus(first, subset) for subset in it.summary}
        for name, it in outcomes.items()
        if it is not first
    }
    results = {
        "protocol": {"bootstrap": BOOTSTRAP, "models": {name: scored[name][0] for name in models}},
        **as_json(summary),
        "differences": as_json(differences),
    }
    (out / "metrics.json").write_json(results)
    logs = {name: read_log(model.run) for name, model in models.items() if model.run}
    figures = {
        "curves": curves(list(logs.values()), COMPARED) if logs else [],
        "legend": zip(logs, colours(len(logs)), strict=True),
    }
    (out / "report.html").write(
        render("comparison.html", name=title, winner=None, protocol=protocol, tables=tables, **figures)
    )
    say(f"Report: {out / 'report.html'}")
    return results


def _named(models: list[SavedModel]) -> dict[str, SavedModel]:
    """Each with a name that no other row has."""
    named: dict[str, SavedModel] = {}
    for model in models:
        names = (model.name, *(f"{model.name}-{number}" for number in range(2, len(models) + 3)))
        named[next(name for name in names if name not in named and name not in (*REFERENCES, *UNPICTURED))] = model
    return named


def _common_manifest(models: dict[str, SavedModel]) -> Manifest:
    if len({model.card.training.get("data") for model in models.values()}) > 1:
        raise InputError("These models were trained on different data. Choose the pairs to score with --data STORE.")
    return max(models.values(), key=lambda model: model.run is not None).own_manifest()


def _with_one_seen_column(entries: list[Entry]) -> list[Entry]:
    """A scene is unseen only if no model was trained on it, so that every row of a table has the same pairs."""
    seen = reduce(pc.or_kleene, (entry.labels["seen"] for entry in entries))
    return [replace(entry, labels=entry.labels.drop_columns("seen").append_column("seen", seen)) for entry in entries]
