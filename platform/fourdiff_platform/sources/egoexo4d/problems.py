"""How a bad file is told apart from a failing disk, and what the user is told to do about it."""

import csv
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fourdiff_platform.io.locations import Location
from fourdiff_platform.store.manifest import Drop


class Download(NamedTuple):
    """Where files were downloaded to, and which take's they are."""

    root: Location
    take: str = ""
    take_uid: str | None = None
    capture_uid: str | None = None

    def remedy(self, file: Location) -> str:
        """Without `--uids`, the command would fetch the whole part, which can be terabytes."""
        part = download_part(file)
        uid = {"metadata": None, "annotations": None, "captures": self.capture_uid}.get(part, self.take_uid)
        folder = self.root.path if self.root.is_local else "FOLDER"
        command = shlex.join(["egoexo", "-o", folder, *(["--uids", str(uid)] if uid else []), "--parts", part])
        return f"`{command}` brings it" + ("." if self.root.is_local else f", to be copied to {self.root}.")


class BadData(Exception):
    """Costs a camera or a take, never the run. A StorageError is never turned into one."""

    def __init__(self, reason: str, detail: str, wanted: Location | None = None) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason, self.detail = reason, detail
        self.wanted = wanted  # the file to download again, if that is the remedy

    def explained(self, download: Download) -> str:
        return f"{self.detail} {download.remedy(self.wanted)}" if self.wanted else self.detail

    def costs(self, lost: str, download: Download, camera: str | None = None, count: int = 1) -> Drop:
        return Drop(download.take, lost, self.reason, self.explained(download), camera, count)


def download_part(file: Location) -> str:
    """The `egoexo --parts` value that brings `file`."""
    if file.name.endswith(".mp4"):
        return "downscaled_takes/448" if (file / "..").name == "448" else "takes"
    if file.name.endswith(".json"):
        return "metadata" if file.name in ("takes.json", "metadata.json") else "annotations"
    return {"timesync.csv": "captures", "semidense_points.csv.gz": "take_point_cloud"}.get(file.name, "take_trajectory")


def missing(file: Location) -> BadData:
    kind = "video" if file.name.endswith(".mp4") else file.name
    return BadData(f"no {kind}", f"{file} is missing.", file)


def damaged(file: Location, what: object) -> BadData:
    kind = "video" if file.name.endswith(".mp4") else "camera_pose file" if file.name.endswith(".json") else file.name
    return BadData(f"damaged {kind}", f"{file}: {str(what).rstrip('.')}. Delete it.", file)


@contextmanager
def parsing(file: Location) -> Iterator[None]:
    """Whatever shows that the contents of `file` are wrong becomes BadData."""
    try:
        yield
    except FileNotFoundError:
        raise missing(file) from None
    except KeyError as error:
        raise damaged(file, f"it has no {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, EOFError, csv.Error) as error:
        raise damaged(file, error) from None
