"""A capture's frame in our conventions, whichever program wrote it."""

import re
from dataclasses import dataclass

import numpy as np

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.capture.lenses import Lens


@dataclass(frozen=True, eq=False)
class Frame:
    name: str  # as the capture lists it
    image: Location
    lens: Lens
    world_from_camera: np.ndarray
    split: str | None = None  # if the capture gives one
    mask: Location | None = None
    mask_hides: bool = False  # whether its bright pixels are the invalid ones
    depth: Location | None = None
    depth_unit: float | None = None  # if the capture gives one
    points: np.ndarray | None = None  # [N, 3] in the camera's axes
    orientation: int = 1  # the EXIF turn from the picture that the lens describes to the upright one


def in_order(frames: list[Frame]) -> list[Frame]:
    """By name, with frame_9 before frame_10."""
    return sorted(frames, key=lambda frame: re.sub(r"\d+", lambda digits: digits[0].zfill(24), frame.name))
