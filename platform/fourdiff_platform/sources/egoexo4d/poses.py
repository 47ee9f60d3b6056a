"""Where the wearer's head was at each frame, and whether the take's second record of that agrees."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.calibration import rigid
from fourdiff_platform.sources.egoexo4d.problems import BadData, parsing
from fourdiff_platform.sources.egoexo4d.tables import numeric_blocks, text_rows

FARTHEST_MICROSECONDS = 10_000  # between a frame and its pose; the trajectory has about one a millisecond
MAX_DEGREES, MAX_METRES = 0.3, 0.02  # below what one frame of head motion usually does
_COLUMNS = ["tracking_timestamp_us", *(f"{name}_world_device" for name in ("tx", "ty", "tz", "qx", "qy", "qz", "qw"))]


class Poses(NamedTuple):
    frames: np.ndarray  # [N], those that have a pose
    world_from_device: np.ndarray  # [N, 4, 4]
    graphs: np.ndarray  # [N], the world frame of each


def read_times(timesync: Location, aria: str, first_row: int, frames: np.ndarray) -> np.ndarray:
    """Device time in microseconds, NaN in gaps. Frame i is row `first_row + i`."""
    column = f"{aria.lower()}_214-1_capture_timestamp_ns"
    times = np.full(len(frames), np.nan)
    with parsing(timesync):
        for index, row in enumerate(text_rows(timesync, [column], first_row + frames)):
            if row[column].lower() not in ("", "nan"):
                if int(Decimal(row[column]).as_tuple().exponent) > 4:
                    raise ValueError(f"the time {row[column]} has been rounded, as spreadsheets do")
                times[index] = float(row[column]) / 1000
        if (np.diff(times[np.isfinite(times)]) < 0).any():
            raise ValueError(f"{column} runs backwards")
    return times


def read_poses(trajectory: Location, frames: np.ndarray, times: np.ndarray) -> Poses:
    """The row nearest to each time, in memory that does not grow with the file."""
    gaps, rows = np.full(len(times), np.inf), np.zeros((len(times), 7))
    graphs = np.empty(len(times), object)
    with parsing(trajectory):
        for block_graphs, block in numeric_blocks(trajectory, _COLUMNS):
            if not len(block):
                continue
            order = block[:, 0].argsort()
            stamps = block[order, 0]
            nearest = order[np.searchsorted((stamps[:-1] + stamps[1:]) / 2, times)]
            gap = np.abs(block[nearest, 0] - times)
            better = gap < gaps
            gaps[better], rows[better], graphs[better] = (
                gap[better],
                block[nearest[better], 1:],
                block_graphs[nearest[better]],
            )
        found = gaps <= FARTHEST_MICROSECONDS
        if not found.any():
            raise BadData("no pose", f"{trajectory} has no row within 10 ms of any frame's time in timesync.csv.")
        return Poses(frames[found], rigid(rows[found]), graphs[found])


def disagreement(
    camera_pose: Location, aria: str, world_from_sensor: dict[int, np.ndarray], gopros: dict[str, np.ndarray]
) -> BadData | None:
    """Compares our poses with the annotation's, which are world-to-camera and in the Aria sensor's orientation."""
    with parsing(camera_pose):
        stated = {name.lower(): camera for name, camera in camera_pose.read_json().items()}
        by_frame = stated[aria.lower()]["camera_extrinsics"]
        both = {aria: [(by_frame[str(f)], pose) for f, pose in world_from_sensor.items() if str(f) in by_frame]}
        both |= {
            name: [(stated[name.lower()]["camera_extrinsics"], pose)]
            for name, pose in gopros.items()
            if name.lower() in stated
        }
        for camera, poses in both.items():
            if not poses:
                continue
            residual = np.array([np.array(theirs, float)[:3] @ ours for theirs, ours in poses])  # identities, ideally
            if not np.isfinite(residual).all():  # LAPACK never returns from an infinity
                raise ValueError(f"a pose of {camera} is not finite")
            degrees = np.quantile(np.degrees(Rotation.from_matrix(residual[:, :, :3]).magnitude()), 0.9)
            metres = np.quantile(np.linalg.norm(residual[:, :, 3], axis=1), 0.9)
            if not (degrees <= MAX_DEGREES and metres <= MAX_METRES):
                return BadData(
                    "POSES DISAGREE with camera_pose",
                    f"{camera} is {degrees:.2f} degrees and {metres * 100:.1f} cm from {camera_pose}. "
                    "Download the take's trajectory, its capture and the annotations again, from one release.",
                )
    return None
