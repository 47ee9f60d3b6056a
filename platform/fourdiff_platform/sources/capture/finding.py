"""The captures in a folder, known by their files' names."""

from typing import Literal, NamedTuple

from fourdiff_platform.io.locations import Location, concurrently

MODEL_FOLDERS = (".", "sparse/0", "sparse", "colmap/sparse/0")
SPLIT_FILES = {f"transforms_{split}.json": split for split in ("train", "val", "test")}


class Capture(NamedTuple):
    folder: Location
    kind: Literal["transforms", "colmap"]
    files: dict[Location, str | None]  # each transforms file with its split, or the model's folder


def find_captures(source: Location) -> list[Capture]:
    """The one that `source` is, or else those in its own folders."""
    if source.size() is not None:
        return [Capture(source / "..", "transforms", {source: None})]
    if capture := _capture_in(source):
        return [capture]
    return [capture for capture in concurrently(_capture_in, [source / x for x in source.folders()]) if capture]


def _capture_in(folder: Location) -> Capture | None:
    names = folder.files()
    if "transforms.json" in names:
        return Capture(folder, "transforms", {folder / "transforms.json": None})
    if names.keys() & SPLIT_FILES:
        return Capture(folder, "transforms", {folder / x: split for x, split in SPLIT_FILES.items() if x in names})
    for model in (folder / path for path in MODEL_FOLDERS + ("0",) * (folder.name == "sparse")):
        if (model / "cameras.bin").size() is not None or (model / "cameras.txt").size() is not None:
            return Capture(_project_of(folder), "colmap", {model: None})
    return None


def _project_of(folder: Location) -> Location:
    """The folder that has the images, even when it is one nearer to the model that was given."""
    if folder.name.isdecimal() and (folder / "..").name == "sparse":
        folder /= ".."
    if folder.name == "sparse":
        folder /= ".."
    return folder / ".." if folder.name == "colmap" and folder.folders() == ["sparse"] else folder
