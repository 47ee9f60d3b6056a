"""When the frames of a stored take were taken. A store records only their numbers."""

import numpy as np

from fourdiff_platform.store.manifest import Manifest

DATASET_FPS, UNTIMED_FPS = 30, 2
ROOM_SECONDS = 4  # that a take of the synthetic rooms lasts, so that 120 frames are a video


def frame_times(manifest: Manifest, frames: np.ndarray, fps: float | None = None) -> np.ndarray:
    """In seconds, of one camera's frames in order."""
    if fps is None and manifest.settings["source"] == "egoexo4d":
        return (frames - frames[0]) / DATASET_FPS
    usual = max(UNTIMED_FPS, len(frames) / ROOM_SECONDS) if manifest.synthetic else UNTIMED_FPS
    return np.arange(len(frames)) / (fps or usual)
