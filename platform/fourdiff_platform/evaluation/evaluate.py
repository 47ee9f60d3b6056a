"""`fourdiff evaluate`: scores one entry, and writes its results and its report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fourdiff_core.errors import InputError
from fourdiff_core.methods.zero_shot.config import ZeroShotConfig
from fourdiff_core.metrics.names import lower_is_better
from fourdiff_platform.evaluation.comparison import Outcome
from fourdiff_platform.evaluation.entries import Entry
from fourdiff_platform.evaluation.measures import Summary, measure_tables
from fourdiff_platform.evaluation.settings import EvaluationSettings
from fourdiff_platform.evaluation.tasks import draw, score
from fourdiff_platform.io.home import home, store_location
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say
from fourdiff_platform.reports.curves import curves
from fourdiff_platform.reports.pages import render
from fourdiff_platform.reports.statistics import BOOTSTRAP, Estimate, rows_of, subsets_of, summarise
from fourdiff_platform.reports.tables import SYNTHETIC, Cell, Table
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.models import ZeroShotModel, find_model, zero_shot
from fourdiff_platform.runs.run import Which
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import decode_image
from fourdiff_platform.store.shards import Split

CASES, SHEET_ROWS = 3, 6


@dataclass(frozen=True)
class Scoring:
    """What `evaluate` and `compare` are told, besides which models to score."""

    settings: EvaluationSettings
    data: str | None = None
    out: str | None = None
    which: Which = "best"
    trust_code: bool = False
    local: bool = False

    def manifest(self) -> Manifest | None:
        return Manifest.open(store_location(self.data)) if self.data else None

    def folder(self, parent: Location, name: str, store: str | None) -> Location:
        """Other pairs, another checkpoint or other noise must not overwrite the main report."""
        settings = self.settings
        words = [name, store, *(word for word in (settings.split, self.which) if word not in ("test", "best"))]
        usual, keys = EvaluationSettings(), ("pairs", "seed", "steps", "solver", "views")
        words += [f"{key}{getattr(settings, key)}" for key in keys if getattr(settings, key) != getattr(usual, key)]
        words += [key.replace("_", "-") for key in ("exo_depth", "estimate_pose", "video") if getattr(settings, key)]
        folder = Location.of(self.out).reach() if self.out else parent / "-".join(filter(None, words))
        folder.check_writable()  # before the work
        return folder


def evaluate_model(text: str, scoring: Scoring, save_predictions: bool = False) -> dict[str, Any]:
    """Returns what `metrics.json` holds."""
    model, manifest = find_model(text, scoring.which, scoring.trust_code), scoring.manifest()
    if isinstance(model, ZeroShotModel):
        model = zero_shot(_ego_side(manifest or model.own_manifest(), scoring.settings.split))
    entry = Entry.of_model(model, scoring.settings, manifest)
    store = manifest.location.name if manifest else None
    if run := model.run:
        # A checkpoint that is named by its own folder need not be the best.
        name = (
            "report"
            if model.folder == run.checkpoint(scoring.which).location
            else f"report-step{model.card.training['step']}"
        )
        out = scoring.folder(run.location, name, store)
    else:
        out = scoring.folder(home() / "reports", f"{model.name}-{entry.protocol['weights_sha256'][:8]}", store)
    return _evaluate(entry, out, read_log(run) if run else [], scoring.local, save_predictions)


def _ego_side(manifest: Manifest, split: str) -> int:
    """A truth that is enlarged would make a sharp picture look wrong, so zero-shot is scored at the store's size."""
    (pair,) = Split(manifest, split).required().pairs(np.array([0]))
    return max(32, min(ZeroShotConfig.size, *decode_image(pair.ego).shape[:2]))


def evaluate_folder(text: str, scoring: Scoring) -> dict[str, Any]:
    if not (manifest := scoring.manifest()):
        raise InputError("--predictions needs --data STORE for the truth.")
    entry = Entry.of_folder(folder := Location.of(text).reach(), manifest, scoring.settings)
    return _evaluate(entry, scoring.folder(folder, "report", None), [], scoring.local, save_predictions=False)


def _evaluate(
    entry: Entry, out: Location, log: list[dict[str, Any]], local: bool, save_predictions: bool
) -> dict[str, Any]:
    cluster = cluster_for(local=local)
    ((entry, samples),) = score(
        [entry], {entry.name}, cluster, {entry.name: out / "predictions"} if save_predictions else {}
    )
    write_samples(samples, out / "samples.parquet")  # first, so that nothing after it can lose the work
    rows = rows_of(samples)
    summary = {row: summarise(pairs) for row, pairs in rows.items()}
    counts = {name: int(inside.sum()) for name, inside in subsets_of(rows["model"]).items()}
    protocol = entry.protocol | {"bootstrap": BOOTSTRAP}
    gains = _minus_prior(rows, [name for name in counts if ":" not in name])
    results = {"protocol": protocol, "pairs": counts, **as_json(summary), "differences": as_json(gains)}
    (out / "metrics.json").write_json(results)
    first, *others = _tables(summary, counts, protocol)
    headline = [first, *([_gain_table(gains["model-prior"], protocol)] if gains else [])]
    headline += measure_tables(summary, entry.manifest.synthetic)
    for table in (tables := [*headline, *others]):
        table.write(out / "tables")
    for table in headline:
        table.show()

    from fourdiff_platform.reports.sheets import png, sheet

    metric, groups = _shown(rows["model"])
    sheets = {name: png(sheet(pictures)) for name, pictures in draw(entry, groups, cluster).items()}
    for name, image in sheets.items():
        (out / f"{name}.png").write(image)
    cases = {name: rows["model"].take(places).to_pylist() for name, places in groups.items()}
    figures = {"tables": tables, "curves": curves([log]), "sheets": sheets, "cases": cases, "metric": metric}
    (out / "report.html").write(render("report.html", name=entry.name, protocol=protocol, rows=rows, **figures))
    say(f"Report: {out / 'report.html'}")
    return results


def write_samples(samples: pa.Table, file: Location) -> None:
    parquet = pa.BufferOutputStream()
    pq.write_table(samples, parquet)
    file.write(parquet.getvalue())


def as_json(summary: Summary) -> dict[str, Any]:
    def part(index: int) -> dict[str, Any]:
        return {
            row: {subset: {name: x[index] for name, x in found.items()} for subset, found in subsets.items()}
            for row, subsets in summary.items()
        }

    return {"scores": part(0), "intervals": part(1)}


def footnote(protocol: dict[str, Any], *others: dict[str, Any]) -> str:
    """`others` are the protocols of further models in the same table."""
    on_lpips = dict.fromkeys(x["run"] for x in (protocol, *others) if x.get("trained_on_lpips"))
    some = 0 < protocol["clip_pairs"] < protocol["pairs"]
    return " ".join(
        [
            *([SYNTHETIC] if protocol["synthetic"] else []),
            f"{protocol['pairs']} {protocol['split']} pairs at {protocol['size']} px"
            + (f"; CLIP on {protocol['clip_pairs']} of them." if some else "."),
            *([f"Each is given up to {protocol['views']} exo views."] if protocol.get("views", 1) > 1 else []),
            *(["The model is given the store's own depth."] if protocol.get("exo_depth") else []),
            *(["The model finds the pose itself."] if protocol.get("estimate_pose") else []),
            *(["Each take is predicted as a video."] if protocol.get("video") else []),
            *([f"Trained on LPIPS, which flatters that score: {', '.join(on_lpips)}."] if on_lpips else []),
            "± is half of a 95% interval, bootstrapped over takes.",
        ]
    )


def _tables(summary: Summary, counts: dict[str, int], protocol: dict[str, Any]) -> list[Table]:
    scenes = [name for name in counts if ":" not in name]
    activities = [name for name in counts if ":" in name]
    tables = []
    for suffix, where in {"": "over the full frame", "_masked": "inside the ego mask"}.items():
        metrics = [name + suffix for name in protocol["metrics"] if name + suffix in summary["model"]["all"]]
        for name, kind, subsets in [("scenes", "Scenes", scenes), ("activities", "Activity", activities)]:
            rows: list[list[Cell]] = [
                [subset.removeprefix("activity:"), counts[subset], row, *map(found[subset].get, metrics)]
                for subset in subsets
                for row, found in summary.items()
                if found[subset].keys() & metrics
            ]
            if metrics:
                title = f"Scores by {kind.lower()}, {where}"
                tables.append(Table(name + suffix, title, [kind, "Pairs", "Row", *metrics], rows, footnote(protocol)))
    return tables


def _minus_prior(rows: dict[str, pa.Table], subsets: list[str]) -> Summary:
    """Pair by pair. Two intervals can overlap widely where every pair gains."""
    if "prior" not in rows:
        return {}
    model, prior = Outcome([rows["model"]]), Outcome([rows["prior"]])
    return {"model-prior": {subset: model.minus(prior, subset) for subset in subsets}}


def _gain_table(gains: dict[str, dict[str, Estimate]], protocol: dict[str, Any]) -> Table:
    rows: list[list[Cell]] = [[subset, *map(found.get, protocol["metrics"])] for subset, found in gains.items()]
    title, note = "The model minus its prior, pair by pair", SYNTHETIC if protocol["synthetic"] else ""
    return Table("differences", title, ["Scenes", *protocol["metrics"]], rows, note)


def _shown(pairs: pa.Table) -> tuple[str, dict[str, list[int]]]:
    """The metric that ranks the cases, and the places of the pairs on each sheet."""
    metric = "lpips" if "lpips" in pairs.column_names else "psnr"
    order = np.argsort(pairs[metric].to_numpy() * (1 if lower_is_better(metric) else -1), kind="stable").tolist()
    middle = max(0, (len(order) - CASES) // 2)
    groups = {"best": order[:CASES], "median": order[middle : middle + CASES], "worst": order[::-1][:CASES]}
    for name, inside in subsets_of(pairs).items():
        if name in ("unseen", "seen"):
            places = np.flatnonzero(inside)
            groups[name] = np.unique(places[np.linspace(0, len(places) - 1, SHEET_ROWS).round().astype(int)]).tolist()
    return metric, groups
