"""Tables of results, for the terminal, Markdown, LaTeX and CSV. Users' names stay text in each."""

import csv
import io
import re
from dataclasses import dataclass

from fourdiff_core.metrics.names import lower_is_better
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say, show_table
from fourdiff_platform.reports.statistics import Estimate

SYNTHETIC = "On synthetic rooms: these scores say nothing about Ego-Exo4D."
Cell = Estimate | float | str | None
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
_LATEX |= {"↓": r"$\downarrow$", "↑": r"$\uparrow$", "±": r"$\pm$"} | {sign: "\\" + sign for sign in "&%$#_{}"}
_MEASURES = {"head_cm": "Head, cm ↓", "gaze_deg": "Gaze, degrees ↓", "flicker": "Flicker ↓"}


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""

    @property
    def header(self) -> list[str]:
        return [_heading(column) for column in self.columns]

    @property
    def texts(self) -> list[list[str]]:
        return [[_text(cell, column) for cell, column in zip(row, self.columns, strict=True)] for row in self.rows]

    def show(self) -> None:
        say(f"\n{self.title}")
        show_table(self.header, self.texts)
        if self.note:
            say(self.note)

    def write(self, folder: Location) -> None:
        for suffix, text in {"md": self.markdown(), "tex": self.latex(), "csv": self.csv()}.items():
            (folder / f"{self.name}.{suffix}").write(text.encode())

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))

        lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in [self.header, *self.texts]]
        lines.insert(1, "|" + "---|" * len(self.columns))
        return "\n".join([f"**{escaped(self.title)}**", "", *lines, "", escaped(self.note)]).rstrip() + "\n"

    def latex(self) -> str:
        """Needs the booktabs package."""
        escapes = str.maketrans(_LATEX)
        header, *body = (" & ".join(x.translate(escapes) for x in row) + r" \\" for row in [self.header, *self.texts])
        caption = f"{self.title}. {self.note}".strip().translate(escapes)
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        tabular = [rf"\begin{{tabular}}{{{'l' * len(self.columns)}}}", r"\toprule", header, r"\midrule", *body]
        return "\n".join([*opening, *tabular, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])

    def csv(self) -> str:
        """Numbers in full, with the two ends of each interval in columns of their own."""
        wide = [any(isinstance(row[at], Estimate) for row in self.rows) for at in range(len(self.columns))]

        def fields(cell: Cell, has_interval: bool) -> list[object]:
            if isinstance(cell, Estimate):
                return [cell.mean, *(cell.interval or (None, None))]
            is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
            value = f"'{cell}" if is_formula else cell
            return [value, None, None] if has_interval else [value]

        text = io.StringIO()
        writer = csv.writer(text)
        ends = ("", "_low", "_high")
        writer.writerow(name + end for name, w in zip(self.columns, wide, strict=True) for end in (ends if w else [""]))
        writer.writerows([x for cell in zip(row, wide, strict=True) for x in fields(*cell)] for row in self.rows)
        return text.getvalue()


def _heading(column: str) -> str:
    if column in _MEASURES:
        return _MEASURES[column]
    match = re.fullmatch(r"(lpips|dists|clip|psnr|ssim)(_masked)?", column)
    if not match:
        return column
    return f"{match[1].upper()}{' masked' if match[2] else ''} {'↓' if lower_is_better(column) else '↑'}"


def _text(cell: Cell, column: str) -> str:
    digits = 2 if re.search("psnr|clip|flicker|_cm|_deg", column, re.IGNORECASE) else 3
    if isinstance(cell, Estimate):
        spread = f" ± {(cell.interval[1] - cell.interval[0]) / 2:.{digits}f}" if cell.interval else ""
        return f"{cell.mean:.{digits}f}{spread}"
    return f"{cell:.{digits}f}" if isinstance(cell, float) else "" if cell is None else str(cell)
