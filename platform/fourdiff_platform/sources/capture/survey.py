"""Which of a capture's frames can be used, and roughly what each one sees."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import checked_intrinsics
from fourdiff_core.inputs.exif import Tags, turned_size
from fourdiff_core.inputs.photographs import upright_size
from fourdiff_platform.io.images import open_image, turn_to_cover
from fourdiff_platform.io.locations import concurrently
from fourdiff_platform.sources.capture.colmap import read_colmap
from fourdiff_platform.sources.capture.finding import Capture
from fourdiff_platform.sources.capture.frames import Frame, in_order
from fourdiff_platform.sources.capture.lenses import Lens
from fourdiff_platform.sources.capture.pictures import SPARSE, depth_in_view, read_depth_file
from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.capture.transforms import read_transforms
from fourdiff_platform.store.manifest import Drop

GRID = 12  # cells along each side of a frame's coarse depth
MILLIMETRES = 0.001  # nerfstudio's depth_unit_scale_factor


class Surveyed(NamedTuple):
    frame: Frame
    number: int  # its place among the capture's frames, by name
    depth: np.ndarray  # [GRID, GRID], 0 where unknown
    has_sensor_depth: bool
    version: str  # changes when its camera or one of its files does


@dataclass(frozen=True)
class Survey:
    name: str
    frames: list[Surveyed]
    dropped: list[Drop]


def survey(capture: Capture, settings: CaptureSettings) -> Survey:
    name, folder = capture.folder.name, capture.folder
    listed: list[Frame | Drop] = []
    for file, split in capture.files.items():
        if capture.kind == "transforms":
            listed += read_transforms(file, name, split)
        elif (images := folder / settings.images).files() or images.folders():
            listed += read_colmap(file, images, folder / "masks")
        else:
            raise InputError(f"The COLMAP model {file} has no images in {images}. Name their folder with --images.")
    frames = in_order(list({x.image: x for x in listed if isinstance(x, Frame)}.values()))
    results = concurrently(lambda entry: _look_at(*entry, name, settings), enumerate(frames))
    dropped = [x for x in listed if isinstance(x, Drop)] + [drop for _, drop in results if drop]
    return Survey(name, [found for found, _ in results if found], dropped)


def _look_at(number: int, frame: Frame, capture: str, settings: CaptureSettings) -> tuple[Surveyed | None, Drop | None]:
    def drop(lost: str, reason: str, detail: object) -> Drop:
        return Drop(capture, lost, reason, str(detail), frame.name)

    if not (stamp := frame.image.stamp()):
        return None, drop("frame", "no image", f"{frame.image} is listed, and missing.")
    reason = "bad lens"
    try:
        _check(frame.lens)
        reason = "bad image"
        frame = replace(frame, orientation=_orientation(frame))
        reason = "bad mask"
        if frame.mask:
            with open_image(frame.mask, "the mask") as mask:
                turn_to_cover(upright_size(mask), (round(frame.lens.width), round(frame.lens.height)), 1, "the mask")
    except InputError as error:
        return None, drop("frame", reason, error)

    values, lost, has_own_unit = None, None, frame.depth_unit is not None
    if frame.depth:
        frame = replace(frame, depth_unit=settings.depth_unit or frame.depth_unit or MILLIMETRES)
        try:
            values = read_depth_file(frame)
        except InputError as error:
            frame, lost = replace(frame, depth=None), drop("depth map", "missing or bad", error)
    # instant-ngp's converters rescale the world, and nerfstudio can save COLMAP's points as sparse depth maps.
    has_sensor_depth = values is not None and not has_own_unit and np.count_nonzero(values) >= SPARSE * values.size
    stamps = [stamp, *(file and file.stamp() for file in (frame.depth, frame.mask))]
    version = hashlib.sha256(repr([number, frame.name, frame.lens, frame.depth_unit, stamps]).encode())
    for array in (frame.world_from_camera, frame.points):
        version.update(b"" if array is None else array.tobytes())
    coarse = depth_in_view(frame, (GRID, GRID), values)
    return Surveyed(frame, number, coarse, bool(has_sensor_depth), version.hexdigest()), lost


@lru_cache(maxsize=64)
def _check(lens: Lens) -> None:
    if not (1 <= lens.width < 1e5 and 1 <= lens.height < 1e5):
        raise InputError(f"its lens is for an image of {lens.width:g} x {lens.height:g} pixels.")
    checked_intrinsics([*lens.focal, *lens.centre], "its lens", (round(lens.width), round(lens.height)), "cropped")


def _orientation(frame: Frame) -> int:
    """The makers ignore EXIF, so a lens describes the pixels as stored, unless only the upright ones have its shape."""
    with open_image(frame.image, "the image") as image:
        size, stored = upright_size(image), Tags.of(image).stored_orientation
    for orientation in (stored, 1):
        width, height = turned_size(size, orientation)
        if abs(width / height * frame.lens.height / frame.lens.width - 1) <= 0.01 + 1 / min(size):
            return orientation
    raise InputError(
        f"{frame.image} has {size[0]} x {size[1]} pixels, and its lens {frame.lens.width:g} x {frame.lens.height:g}. "
        "It may be resized, but not cropped or turned."
    )
