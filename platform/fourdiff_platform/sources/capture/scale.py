"""How far a capture's scene typically is from its cameras, in the poses' unit."""

from contextlib import suppress

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_platform.sources.capture.frames import Frame
from fourdiff_platform.sources.capture.pictures import read_picture
from fourdiff_platform.sources.capture.survey import Surveyed
from fourdiff_platform.store.proof.epipolar import TOLERANCE, Matches
from fourdiff_platform.store.shards import evenly_spaced

PLACES = 8  # in the capture, at which features are triangulated
STEPS = (1, 4, 16, 64, 256)  # frames from there to the second view, until one gives enough parallax
ENOUGH_POINTS = 12


def typical_depth(frames: list[Surveyed]) -> float:
    """From stored depth, or else from features, or else from how far the cameras are spread."""
    if known := [np.median(x.depth[x.depth > 0]) for x in frames if x.depth.any()]:
        return float(np.median(known))
    return triangulated_depth(frames) or _spread(frames) or 1.0


def triangulated_depth(frames: list[Surveyed]) -> float | None:
    plain = [x.frame for x in frames]
    known = [depth for first in evenly_spaced(len(plain), PLACES) if (depth := _triangulated(plain, first))]
    return float(np.median(known)) if known else None


def _spread(frames: list[Surveyed]) -> float:
    centres = np.array([x.frame.world_from_camera[:3, 3] for x in frames])
    return float(np.median(np.linalg.norm(centres - centres.mean(0), axis=1)))


def _triangulated(frames: list[Frame], first: int) -> float | None:
    with suppress(InputError):  # a damaged image is reported when its pairs are made
        here = read_picture(frames[first], 256)
        for second in (first + step for step in STEPS if first + step < len(frames)):
            there = read_picture(frames[second], 256)
            pose = np.linalg.inv(there.world_from_camera) @ here.world_from_camera
            matches = Matches.between(here.pixels, here.K, there.pixels, there.K)
            depths = matches.depths(pose)[matches.errors(pose) < TOLERANCE]
            if (depths > 0).sum() >= max(ENOUGH_POINTS, len(matches.exo) / 4):
                return float(np.nanmedian(depths))
    return None
