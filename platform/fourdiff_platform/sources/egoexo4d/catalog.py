"""One entry of takes.json, resolved to the files that are really there."""

import math
from dataclasses import dataclass
from typing import Any

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.problems import BadData, Download, missing
from fourdiff_platform.sources.egoexo4d.settings import DOWNSCALED, EgoExo4DSettings
from fourdiff_platform.sources.egoexo4d.video import FPS

LARGEST_FROM_448 = 256  # a larger `size` is better made from the full-size videos
LONGEST_TAKE = 6 * 3600 * FPS


@dataclass(frozen=True)
class Take:
    download: Download
    split: str
    scene: str
    activity: str
    frames: range  # of the videos, within the task
    length: int  # of the videos, in frames
    first_row: int  # of timesync.csv
    aria: str
    ego_videos: list[Location]  # the same video at each size, the preferred first
    exo_videos: dict[str, list[Location]]
    timesync: Location
    trajectory: Location
    aria_calibration: Location
    gopro_calibration: Location
    points: Location | None
    camera_pose: Location | None

    @property
    def name(self) -> str:
        return self.download.take

    def files(self) -> list[Location]:
        videos = [file for files in self.exo_videos.values() for file in files]
        return [*self._tables(), *self.ego_videos, *videos, *filter(None, [self.points, self.camera_pose])]

    def first_missing(self, present: dict[Location, str]) -> BadData | None:
        """What it cannot do without."""
        for choices in (self.ego_videos, *([file] for file in self._tables())):
            if not any(file in present for file in choices):
                return missing(choices[0])
        return None

    def _tables(self) -> list[Location]:
        return [self.trajectory, self.aria_calibration, self.gopro_calibration, self.timesync]


def inside(root: Location, relative: str) -> Location:
    location = root / relative
    if not location.uri.startswith(root.uri.rstrip("/") + "/"):
        raise ValueError(f"the path {relative!r} leaves the download")
    return location


def resolve(
    download: Download,
    entry: dict[str, Any],
    split: str,
    settings: EgoExo4DSettings,
    present: dict[Location, str],
    camera_pose: Location | None,
) -> Take:
    root = download.root
    folder, capture = inside(root, entry["root_dir"]), entry["capture"]
    streams = {name: by_stream for name, by_stream in entry["frame_aligned_videos"].items() if by_stream}
    worn = {camera["cam_id"].lower(): str(camera["is_ego"]).lower() == "true" for camera in capture["cameras"]}

    small_suits_ego = settings.size <= LARGEST_FROM_448
    small_suits_exo = small_suits_ego and (settings.exo_size or DOWNSCALED) <= DOWNSCALED

    def videos(stream: dict[str, Any], prefer_small: bool) -> list[Location]:
        full = inside(folder, stream["relative_path"])
        small = folder / "frame_aligned_videos/downscaled/448" / full.name
        by_size = [small, full] if prefer_small else [full, small]
        choices = {"448": [small], "full": [full], "auto": by_size}[settings.videos]
        return [file for file in choices if file in present] or choices[:1]

    arias = [name for name in streams if worn.get(name.lower()) and "rgb" in streams[name]]
    if len(arias) != 1:
        raise BadData("not one Aria camera", f"takes.json gives it {len(arias)}: {arias}.")
    # Head-mounted GoPros are marked as ego. The collage and `best_exo` are streams of no camera.
    exos = [n for n in streams if worn.get(n.lower()) is False and (streams[n].get("0") or {}).get("relative_path")]
    if settings.cameras == "best":
        exos = [name for name in exos if name.lower() == str(entry.get("best_exo")).lower()]
        if not exos:
            raise BadData("no best_exo", "takes.json names none that stands still. --cameras all would keep the take.")

    first_row = int(entry["timesync_start_idx"])
    length = int(entry["timesync_end_idx"]) - first_row  # exclusive, whatever the dataset's documentation says
    start, end = entry.get("task_start_sec"), entry.get("task_end_sec")
    frames = range(
        0 if start is None else max(0, math.ceil(float(start) * FPS - 1e-6)),
        length if end is None else min(length, math.floor(float(end) * FPS + 1e-6) + 1),
    )
    if first_row < 0 or not 0 < len(frames) <= LONGEST_TAKE:
        raise ValueError(f"timesync rows {first_row} to {first_row + length}, with a task from {start} to {end} s")
    places = [place for record in (entry, capture) if (place := record.get("physical_setting_uid")) is not None]
    capture_folder = inside(root, capture["root_dir"])
    points = folder / "trajectory/semidense_points.csv.gz"
    return Take(
        download=download,
        split=split,
        scene=str(int(places[0])) if places else capture_folder.name,
        activity=entry["parent_task_name"],
        frames=frames,
        length=length,
        first_row=first_row,
        aria=arias[0],
        ego_videos=videos(streams[arias[0]]["rgb"], small_suits_ego),
        exo_videos={name: videos(streams[name]["0"], small_suits_exo) for name in sorted(exos)},
        timesync=capture_folder / "timesync.csv",
        trajectory=folder / "trajectory/closed_loop_trajectory.csv",
        aria_calibration=folder / "trajectory/online_calibration.jsonl",
        gopro_calibration=folder / "trajectory/gopro_calibs.csv",
        points=points if points in present else None,
        camera_pose=camera_pose,
    )
