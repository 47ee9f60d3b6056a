"""Which source a path is, by the names of its files."""

from fourdiff_core.errors import InputError
from fourdiff_platform.io.images import is_video
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources import SOURCES, Source
from fourdiff_platform.sources.capture.finding import find_captures

READABLE = """`fourdiff ingest` reads:
  an Ego-Exo4D download: a folder with takes.json
  a listing of pairs: a .jsonl file, or a folder with pairs.jsonl
  a nerfstudio or instant-ngp capture: a folder with transforms.json or transforms_train.json, or that file
  a COLMAP capture: a folder with images and a model in sparse/0, as .bin or .txt
  a folder of such captures
A video or photographs need poses first, which COLMAP finds."""


def recognise(path: Location) -> tuple[Source, Location]:
    """The source, and the file or folder that its plan takes."""
    if path.name == "takes.json":
        raise InputError(f"Give the folder that holds takes.json: {path / '..'}")
    if path.size() is not None:
        if is_video(path.name):
            raise InputError(f"{path} is a video. {READABLE}")
        return SOURCES[
            "capture" if path.name.startswith("transforms") and path.name.endswith(".json") else "listing"
        ], path
    files, folders = path.files(), path.folders()
    if not files and not folders:
        raise InputError(f"There is nothing at {path}. {READABLE}")
    if "takes.json" in files:
        return SOURCES["egoexo4d"], path
    if "pairs.jsonl" in files:
        return SOURCES["listing"], path / "pairs.jsonl"
    if find_captures(path):
        return SOURCES["capture"], path
    if "takes" in folders or "captures.json" in files:  # a download without its metadata, which its plan explains
        return SOURCES["egoexo4d"], path
    raise InputError(f"{path} is not a source of pairs. {READABLE}")
