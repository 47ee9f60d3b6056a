"""Matrices as people type, print or export them."""

import json
import re
from contextlib import suppress
from typing import Any

from fourdiff_core.errors import InputError

_DECORATION = re.compile(
    r"(?m)#(?!N/A|[A-Z/0]+[!?]).*|%.*"  # comments, but not a spreadsheet's errors
    r"|^ *(?!dtype|device)\w+ *="  # a name that is assigned to
    r"|\b(?:dtype|device)=[^,)]*|\b(?:np\.|torch\.)?(?:array|tensor)\b"  # what NumPy and torch print
)
_INNERMOST = re.compile(r"[\[({]([^\[\](){}]*)[\])}]")
_WORD = re.compile(r"""[^\s,;"'\[\](){}]+""")


def parse_matrix(text: str, field: str) -> Any:
    """JSON as it is; any other text as a list of its rows of numbers, or as its only row."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if re.match(r"[\s\[]*\{\s*\"", text):
        raise InputError(f"{field} is not valid JSON. Check its commas, quotes and brackets.")
    text = _DECORATION.sub("", "\n".join(text.splitlines())).replace("\N{MINUS SIGN}", "-")
    if any(text.count(opening) != text.count(closing) for opening, closing in ("[]", "()", "{}")):
        raise InputError(f"{field} is not valid JSON, nor a whole matrix: its brackets do not match.")
    lines = text.split("\n")
    for number, word in ((number, word) for number, line in enumerate(lines, 1) for word in _WORD.findall(line)):
        try:
            float(word)
        except ValueError:
            raise InputError(
                f"{field}: {word[:40]!r} on line {number} is not a number. Give JSON, or only the rows of numbers."
            ) from None
    parts = _INNERMOST.findall(text)
    if len(parts) < 2:  # otherwise each row has its own brackets, and may run over several lines
        is_table = not parts and "\n" in text.strip()  # where a semicolon is between columns, and not MATLAB's
        if is_table and re.search(r"\d,\d", text) and re.search(r"\d[; \t]+-?\d", text):
            raise InputError(f"{field} seems to have decimal commas. Write its numbers with points.")
        parts = lines if is_table else re.split(r"[;\n]", text)
    rows = [[float(word) for word in words] for part in parts if (words := _WORD.findall(part))]
    if len(lengths := {len(row) for row in rows}) != 1 or sum(map(len, rows)) != len(_WORD.findall(text)):
        found = f"rows of {' and '.join(map(str, sorted(lengths)))} numbers" if rows else "no numbers"
        raise InputError(f"{field} has {found}. Give the rows of a matrix, all of one length.")
    return rows[0] if len(rows) == 1 else rows
