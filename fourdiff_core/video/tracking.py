"""A smooth track of the wearer, from poses that were found in some of a video's frames."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d, median_filter

from fourdiff_core.geometry.fusing import nearest_rotation

MEDIAN_SECONDS = 0.15  # a jump that is undone within half of this is a mistake
SMOOTHING_SECONDS = 0.1  # the deviation of a Gaussian


def smooth_track(times: np.ndarray, found_at: np.ndarray, ego_from_exo: np.ndarray) -> np.ndarray:
    """ego_from_exo at each of `times`, from those [N, 4, 4] of the frames numbered `found_at`.

    Where the wearer is hidden, the head moves straight from where it was last seen to where it is next seen.
    """
    found = np.linalg.inv(ego_from_exo)[:, :3].reshape(-1, 12)
    if len(found) > 1:
        reach = int(MEDIAN_SECONDS / 2 / np.median(np.diff(times[found_at])))
        found = median_filter(found, (2 * reach + 1, 1), mode="nearest")
    track = np.stack([np.interp(times, times[found_at], entry) for entry in found.T], axis=1)
    if len(times) > 1:
        deviation = SMOOTHING_SECONDS / np.median(np.diff(times))
        # Continued in a straight line beyond each end, so that the ends are not drawn towards the middle.
        margin = min(len(times) - 1, int(4 * deviation) + 1)
        padded = np.pad(track, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
        track = gaussian_filter1d(padded, deviation, axis=0, mode="nearest")[margin:-margin]
    exo_from_ego = np.tile(np.eye(4), (len(times), 1, 1))
    exo_from_ego[:, :3] = track.reshape(-1, 3, 4)
    exo_from_ego[:, :3, :3] = nearest_rotation(torch.from_numpy(exo_from_ego[:, :3, :3])).numpy()
    return np.linalg.inv(exo_from_ego)
