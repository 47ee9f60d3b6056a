"""Which frames, or which captures, are held out."""

import hashlib

import numpy as np
from scipy.spatial import KDTree

from fourdiff_platform.sources.capture.pairing import Cameras
from fourdiff_platform.sources.capture.settings import CaptureSettings

STRETCHES = {"test": 6, "val": 4}  # at most: each is a take, and costs the frames around it
SHORTEST = 4  # frames in a stretch, unless the split has fewer
NEAR_ANGLE = np.radians(30)


def split_captures(names: list[str], settings: CaptureSettings) -> dict[str, str]:
    """In an order that their names fix. A split with any share gets a capture, if that leaves one for training."""
    waiting = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
    splits: dict[str, str] = {}
    spare = int(settings.val_share + settings.test_share < 1)
    for split, share in (("test", settings.test_share), ("val", settings.val_share)):
        count = min(max(round(share * len(names)), int(share > 0)), len(waiting) - spare)
        splits |= dict.fromkeys(waiting[:count], split)
        waiting = waiting[count:]
    return splits | dict.fromkeys(waiting, "train")


def split_frames(count: int, settings: CaptureSettings) -> np.ndarray:
    """The split of each frame. Those held out are stretches, spread evenly through the capture."""
    stretches, left = [], count
    for split, share in (("test", settings.test_share), ("val", settings.val_share)):
        frames = min(left, round(share * count))
        parts = np.array_split(np.full(frames, split), min(max(frames // SHORTEST, 1), STRETCHES[split]))
        stretches += [((number + 0.5) / len(parts), part) for number, part in enumerate(parts) if len(part)]
        left -= frames
    between = np.array_split(np.full(left, "train"), len(stretches) + 1)
    held_out = [part for _, part in sorted(stretches, key=lambda entry: entry[0])]
    return np.concatenate([between[0], *(x for both in zip(held_out, between[1:], strict=True) for x in both)])


def are_near(cameras: Cameras, frames: np.ndarray, others: np.ndarray, gap: float) -> np.ndarray:
    """Which of `frames` have nearly the pose of one of `others`, at whatever time the camera came by."""
    if not len(frames) or not len(others):
        return np.zeros(len(frames), bool)
    poses = np.hstack([cameras.centres / gap, cameras.directions / (2 * np.sin(NEAR_ANGLE / 2))])
    return KDTree(poses[others]).query(poses[frames], distance_upper_bound=1)[0] <= 1
