"""Whether a GoPro stood still throughout a take, from the span of frames for which its calibration holds."""

import math

import numpy as np

from fourdiff_platform.sources.egoexo4d.calibration import is_unlimited
from fourdiff_platform.sources.egoexo4d.catalog import Take
from fourdiff_platform.sources.egoexo4d.problems import parsing
from fourdiff_platform.sources.egoexo4d.tables import text_rows


def covers_take(take: Take, camera: str, start: float, end: float) -> bool:
    """Both ends are inclusive, and -1 is no limit.

    The makers do not say which video the span counts in. One that fits in the take's video is taken to count there,
    and any other in the camera's recording of the whole capture.
    """
    first, last = take.frames[0], take.frames[-1]
    if is_unlimited(start, end) or (start <= first and last <= end <= take.length):
        return True
    recorded = _recorded_frames(take, camera) or [first, last]
    return start <= min(recorded) and max(recorded) <= (math.inf if end < 0 else end)


def _recorded_frames(take: Take, camera: str) -> list[float]:
    """The take's frames as the camera's own recording numbers them, where timesync.csv says."""
    with parsing(take.timesync):
        rows = text_rows(take.timesync, [], take.first_row + np.array(take.frames))
        numbers = (float(row.get(f"{camera.lower()}_frame_number") or "nan") for row in rows)
        return [number for number in numbers if math.isfinite(number)]
