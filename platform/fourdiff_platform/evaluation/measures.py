"""The tables of what is measured besides the pictures: the errors of an estimated pose, and flicker."""

from fourdiff_core.metrics.names import FLICKER, POSE_ERRORS
from fourdiff_platform.reports.statistics import Estimate
from fourdiff_platform.reports.tables import SYNTHETIC, Cell, Table

Summary = dict[str, dict[str, dict[str, Estimate]]]  # by row, subset and metric
_TABLES = {
    "pose": ("Median errors of the pose", POSE_ERRORS, "The mean pose is that of the training pairs."),
    "flicker": (
        "Flicker",
        (FLICKER,),
        "It is the mean difference between aligned frames, in grey levels of 255. The truth has some of its own.",
    ),
}


def measure_tables(summary: Summary, synthetic: bool) -> list[Table]:
    tables = []
    for name, (title, columns, note) in _TABLES.items():
        rows: list[list[Cell]] = [
            [subset, row, *map(found[subset].get, columns)]
            for subset in ("all", "unseen", "seen")
            for row, found in summary.items()
            if columns[0] in found.get(subset, {})
        ]
        if rows:
            tables.append(
                Table(name, title, ["Scenes", "Row", *columns], rows, f"{SYNTHETIC} {note}" if synthetic else note)
            )
    return tables
