"""A sweep's tables: its trials on validation data, and the paper's Tables 1 to 3 or their like on the test split."""

from fourdiff_core.metrics.names import METRICS
from fourdiff_platform.evaluation.comparison import Comparison, Outcome
from fourdiff_platform.reports.tables import Cell, Table
from fourdiff_platform.runs.run import run_at
from fourdiff_platform.runs.sweep_state import SweepState
from fourdiff_platform.sweeps import paper
from fourdiff_platform.sweeps.plan import SweepPlan
from fourdiff_platform.sweeps.plus import FURTHER_ROWS
from fourdiff_platform.sweeps.search_summary import best_score, worded


def trial_table(plan: SweepPlan, state: SweepState) -> Table:
    metric = plan.base.validation.metric
    rows: list[list[Cell]] = []
    for name, record in state.trials.items():
        run, best = run_at(state.folder(name)), best_score(state, name, metric)
        chosen = [] if record.variant else worded(record.values)
        remark = "; ".join(
            [*chosen, *(record.error or "").splitlines()[:1], *(["winner"] if name == state.winner else [])]
        )
        rows.append([name, record.state, run.last_step() if run else 0, best, remark])
    return Table("trials", "Trials, on validation data", ["Trial", "State", "Steps", metric, "Note"], rows)


def result_tables(
    plan: SweepPlan, outcomes: dict[str, Outcome], references: dict[str, Outcome], absent: dict[str, str], note: str
) -> list[Table]:
    beside_paper = bool(plan.study.tables) and plan.base.values.get("model.autoencoder") == "sd"
    note += "".join(f" {name} was {why}." for name, why in absent.items() if ":" in why)
    published = {}
    if beside_paper:
        note += " The paper's figures are its own, on Ego-Exo4D-VT."
        published = {
            subset: {name: dict(zip(METRICS, figures, strict=True)) for name, figures in rows.items()}
            for subset, rows in paper.SCORES.items()
        }
    absent = {name: why.partition(":")[0] for name, why in absent.items()}
    comparison = Comparison(outcomes, references, plan.settings.test.metrics, note, absent, published)
    study, rows = plan.study, [*outcomes, *absent]
    tables = [
        comparison.contrast(f"parts{number}", title, labels)
        for number, (title, labels) in enumerate(study.contrasts.items(), 1)
    ]
    further = {name: label for name, label in FURTHER_ROWS.items() if name in rows}
    if 1 in study.tables:
        methods = paper.BASELINES | further
        tables.append(comparison.scores("table1", "Table 1: methods", "Method", methods))
        tables.append(comparison.by_scenes("table2", "Table 2: seen and unseen scenes", "Method", methods))
    if 3 in study.tables:
        further |= {name: name.capitalize() for name in rows if name not in study.variants | study.rescored}
        figures = paper.ABLATION_LPIPS if beside_paper else None
        tables.append(comparison.contrast("table3", "Table 3: ablations", paper.ABLATIONS | further, figures))
    return tables or comparison.tables()
