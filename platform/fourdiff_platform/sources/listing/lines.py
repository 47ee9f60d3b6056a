"""Reads a listing and checks all that can be checked without decoding an image."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import Origin, checked_intrinsics, checked_pose
from fourdiff_core.inputs.exif import Tags
from fourdiff_core.inputs.photographs import upright_size
from fourdiff_core.settings import suggestion
from fourdiff_platform.io.images import open_depth, open_image, turn_to_cover
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.store.manifest import SPLITS
from fourdiff_platform.store.pairs import Pair

REQUIRED = ("exo", "ego", "exo_K", "ego_K", "ego_from_exo")
IMAGES = ("exo", "ego", "exo_depth", "ego_mask")
ERRORS_SHOWN = 20


@dataclass(frozen=True)
class Line:
    where: str  # "pairs.jsonl, line 3"
    labels: dict[str, Any]  # take, camera, split, scene, activity, frame
    files: dict[str, Location]
    matrices: dict[str, np.ndarray]
    exo_size: tuple[int, int]
    version: str  # changes when the line or one of its files does


def read_listing(listing: Location, centred: bool) -> list[Line]:
    """Raises one error that lists the bad lines."""
    try:
        text = listing.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{listing} is not UTF-8 text. Save it as UTF-8, with one JSON object a line.") from None
    numbered = [(f"{listing.name}, line {n}", row) for n, row in enumerate(text.split("\n"), start=1) if row.strip()]
    if not numbered:
        raise InputError(f"{listing} is empty. It needs one JSON object a line, with {', '.join(REQUIRED)}.")
    reader = _Reader(listing / "..", centred)
    results = concurrently(lambda entry: reader.line_or_error(*entry), numbered)
    lines = [result for result in results if isinstance(result, Line)]
    errors = [result for result in results if isinstance(result, str)] + list(_leaks(lines))
    if errors:
        more = [f"... and {len(errors) - ERRORS_SHOWN} more."] if len(errors) > ERRORS_SHOWN else []
        raise InputError("\n".join(errors[:ERRORS_SHOWN] + more))
    return _with_frames(lines)


def _with_frames(lines: list[Line]) -> list[Line]:
    """Where lines give no frame, each ego image of a take is an instant of its own, with the lowest free number."""
    frames: dict[str, dict[Location, int]] = defaultdict(dict)
    given = {(line.labels["take"], line.labels["frame"]) for line in lines}
    for line in lines:
        if line.labels["frame"] is not None:
            frames[line.labels["take"]].setdefault(line.files["ego"], line.labels["frame"])
    numbers: dict[str, Iterator[int]] = defaultdict(count)

    def numbered(line: Line) -> Line:
        take, ego = line.labels["take"], line.files["ego"]
        if ego not in frames[take]:
            frames[take][ego] = next(number for number in numbers[take] if (take, number) not in given)
        frame = frames[take][ego]
        return replace(
            line, labels=line.labels | {"frame": frame}, version=line.version + (str(frame) if frame else "")
        )

    return [numbered(line) if line.labels["frame"] is None else line for line in lines]


def _leaks(lines: list[Line]) -> Iterator[str]:
    first: dict[str, Line] = {}
    for line in lines:
        take, split = line.labels["take"], line.labels["split"]
        other = first.setdefault(take, line)
        if other.labels["split"] != split:
            yield (
                f"{line.where}: split: take {take!r} is in {split} here and in {other.labels['split']} at "
                f"{other.where}. Keep a take in one split, or the scores measure memory."
            )


class _Header(NamedTuple):
    size: tuple[int, int]  # upright
    stored_orientation: int


class _Reader:
    def __init__(self, folder: Location, centred: bool) -> None:
        self.folder = folder
        self.origin: Origin = "uncropped" if centred else "cropped"
        self.headers: dict[tuple[Location, bool], _Header] = {}

    def line_or_error(self, where: str, text: str) -> Line | str:
        try:
            return self._line(where, text)
        except InputError as error:
            return f"{where}: {error}"

    def _line(self, where: str, text: str) -> Line:
        try:
            fields = json.loads(text)
        except ValueError as error:
            raise InputError(f"not JSON ({error}). Put one whole object on each line.") from None
        if not isinstance(fields, dict):
            raise InputError("not a JSON object. Put one object on each line, with no list around them.")
        fields = {name: value for name, value in fields.items() if value not in (None, "")}
        unused = [name for name in Pair._fields if name not in fields]
        for name in fields.keys() - Pair._fields:  # other fields are the user's own, unless they look like a slip
            if hint := suggestion(name.strip().lower(), unused, cutoff=0.8):
                raise InputError(f"there is no field {name!r}.{hint}")
        if absent := [name for name in REQUIRED if name not in fields]:
            raise InputError(f"{', '.join(absent)}: missing. Every line needs {', '.join(REQUIRED)}.")

        files = {name: self._file(name, fields[name]) for name in IMAGES if name in fields}
        headers = {name: self._header(name, file) for name, file in files.items()}
        for name, of in (("exo_depth", "exo"), ("ego_mask", "ego")):
            if name in headers:
                turn_to_cover(headers[name].size, *headers[of], name)
        matrices = {
            "exo_K": checked_intrinsics(fields["exo_K"], "exo_K", headers["exo"].size, self.origin),
            "ego_K": checked_intrinsics(fields["ego_K"], "ego_K", headers["ego"].size, self.origin),
            "ego_from_exo": checked_pose(fields["ego_from_exo"], "ego_from_exo"),
        }
        version = json.dumps([fields, [file.stamp() for file in files.values()]], sort_keys=True)
        return Line(where, _labels(fields), files, matrices, headers["exo"].size, version)

    def _file(self, field: str, path: Any) -> Location:
        if not isinstance(path, str):
            raise InputError(f"{field} must be a path, not {path!r}.")
        path = path.replace("\\", "/")
        return Location.of(path) if path.startswith(("/", "s3://")) else self.folder / path

    def _header(self, field: str, file: Location) -> _Header:
        key = file, field == "exo_depth"
        if key not in self.headers:
            with (open_depth if field == "exo_depth" else open_image)(file, field) as image:
                self.headers[key] = _Header(upright_size(image), Tags.of(image).stored_orientation)
        return self.headers[key]


def _labels(fields: dict[str, Any]) -> dict[str, Any]:
    take = fields.get("take", fields["ego"])
    defaults = {"take": take, "camera": fields["exo"], "split": "train", "scene": take, "activity": "Other"}
    labels: dict[str, Any] = {}
    for name, default in defaults.items():
        if not isinstance(value := fields.get(name, default), str | int):
            raise InputError(f"{name} must be text, not {value!r}.")
        labels[name] = str(value).strip()
    labels["split"] = labels["split"].lower()
    if labels["split"] not in SPLITS:
        raise InputError(f"split must be one of {', '.join(SPLITS)}, not {labels['split']!r}.")
    if "frame" not in fields:
        return labels | {"frame": None}
    frame = str(fields["frame"]).removesuffix(".0")
    if not frame.isdecimal() or int(frame) >= 2**31:
        raise InputError(f"frame must be a whole number from 0, not {fields['frame']!r}.")
    return labels | {"frame": int(frame)}
