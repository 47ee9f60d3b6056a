"""The end of a sweep: the winner is chosen on validation data, and only then is the test split scored."""

import json
from dataclasses import asdict, replace
from statistics import mean

import pyarrow as pa
import pyarrow.parquet as pq

from fourdiff_core.methods.plus.config import PlusConfig
from fourdiff_platform.evaluation.comparison import Outcome
from fourdiff_platform.evaluation.entries import Entry
from fourdiff_platform.evaluation.evaluate import as_json, footnote, write_samples
from fourdiff_platform.evaluation.tasks import score
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say
from fourdiff_platform.reports.curves import COMPARED, colours, curves
from fourdiff_platform.reports.pages import render
from fourdiff_platform.reports.statistics import BOOTSTRAP, rows_of
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.models import of_checkpoint
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runs.software import mixed_versions_note
from fourdiff_platform.runs.sweep_state import SweepState
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.sweeps.plan import SweepPlan
from fourdiff_platform.sweeps.search_summary import summarise_search
from fourdiff_platform.sweeps.tables import result_tables, trial_table

BEST_SEARCHED = "best of the search"


def conclude(plan: SweepPlan, state: SweepState, skipped: dict[str, str], cluster: Cluster) -> None:
    finished = {name: Run.open(state.folder(name)) for name, x in state.trials.items() if x.state == "finished"}
    merits = {name: run.merit(run.checkpoint().scores) for name, run in finished.items()}
    groups = {v: [name for name in finished if state.trials[name].variant == v] for v in plan.study.variants}
    if searched := [name for name in state.searched() if name in finished]:
        groups[BEST_SEARCHED] = [max(searched, key=merits.__getitem__)]
    # The best variant by its mean over seeds, so that one lucky seed does not win; then that variant's best seed.
    best = max(filter(None, groups.values()), key=lambda names: mean(merits[name] for name in names))
    state.winner = max(best, key=merits.__getitem__)
    state.write()

    scored = [finished[name] for names in groups.values() for name in names]
    models = {run.name: of_checkpoint(run.checkpoint(), run, trust_code=True) for run in scored}
    entries = [Entry.of_model(model, plan.settings.test) for model in models.values()]
    rows = dict(groups)  # the entries of each row of the tables
    for row, (variant, changes) in plan.study.rescored.items():
        rows[row] = [f"{name}/{row}" for name in groups[variant]]
        settings = replace(plan.settings.test, **changes)
        entries += [Entry.of_model(models[name], settings, name=f"{name}/{row}") for name in groups[variant]]
    winner = next(entry for entry in entries if entry.name == state.winner)
    # The first variant's references are needed only where the winner has no prior.
    with_references = {winner.name} if isinstance(winner.config, PlusConfig) else {winner.name, entries[0].name}
    samples = {name: rows_of(table) for name, table in _scored(entries, with_references, state, cluster).items()}
    outcomes = {row: Outcome([samples[name]["model"] for name in names]) for row, names in rows.items() if names}
    # The reference rows are the winner's. If it has no prior, they are the first variant's.
    owner = winner.name if "prior" in samples[winner.name] else entries[0].name
    references = {row: Outcome([pairs]) for row, pairs in samples[owner].items() if row != "model"}
    absent = {v: f"not run: {skipped[v]}" if v in skipped else "failed" for v, names in rows.items() if not names}
    notes = [
        footnote(winner.protocol, *(x.protocol for x in entries)),
        f"The prior is that of {owner}." if "prior" in references else "",
    ]
    note = " ".join(filter(None, [*notes, mixed_versions_note(x for run in scored for x in run.software)]))
    tables = [trial_table(plan, state), *result_tables(plan, outcomes, references, absent, note)]
    for table in tables:
        table.write(state.location / "tables")
        table.show()

    protocol = {"winner": state.winner, "bootstrap": BOOTSTRAP, "trials": {x.name: x.protocol for x in entries}}
    summary = {name: outcome.summary for name, outcome in (outcomes | references).items()}
    (state.location / "metrics.json").write_json({"protocol": protocol, **as_json(summary), "absent": absent})
    firsts = {variant: finished[names[0]] for variant, names in groups.items() if names}
    search = summarise_search(state, groups[BEST_SEARCHED][0], plan.base.validation.metric) if searched else None
    page = render(
        "comparison.html",
        name=plan.name,
        winner=state.winner,
        search=search,
        protocol=winner.protocol,
        tables=[*tables[1:], tables[0]],
        curves=curves([read_log(run) for run in firsts.values()], COMPARED),
        legend=zip(firsts, colours(len(firsts)), strict=True),
    )
    (state.location / "report.html").write(page)
    say(f"\nThe winner on validation is {state.winner}. `{plan.name}` now stands for it wherever a run is asked for.")
    if search:
        say(search.headline)
    say(f"Report: {state.location / 'report.html'}")


def _scored(
    entries: list[Entry], with_references: set[str], state: SweepState, cluster: Cluster
) -> dict[str, pa.Table]:
    """Each trial's samples are kept with what they depend on, so a resumed or extended sweep scores none twice."""

    def key(entry: Entry) -> bytes:
        settings = asdict(entry.settings) | {
            "batch_size": None,
            "workers": None,
            "references": entry.name in with_references,
        }
        parts = {name: entry.protocol[name] for name in ("version", "weights_sha256", "fingerprint")}
        return json.dumps(parts | settings).encode()

    keys, found = {entry.name: key(entry) for entry in entries}, {}
    for name in keys:
        if (file := _samples_file(state, name)).size() is not None:
            table = pq.read_table(pa.BufferReader(file.read()))
            if table.schema.metadata[b"key"] == keys[name]:
                found[name] = table
    if todo := [entry for entry in entries if entry.name not in found]:
        for entry, table in score(todo, with_references, cluster, {}):
            found[entry.name] = table.replace_schema_metadata({"key": keys[entry.name]})
            write_samples(found[entry.name], _samples_file(state, entry.name))
    return found


def _samples_file(state: SweepState, entry: str) -> Location:
    """`entry` is a trial's name, or TRIAL/ROW if that trial is scored again with other settings."""
    trial, _, row = entry.partition("/")
    return state.folder(trial) / (f"samples-{row}.parquet" if row else "samples.parquet")
