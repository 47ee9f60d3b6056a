"""A transforms.json, as nerfstudio and instant-ngp read it."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import checked_pose
from fourdiff_platform.io.images import open_image
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.capture.frames import Frame
from fourdiff_platform.sources.capture.lenses import Lens
from fourdiff_platform.store.manifest import SPLITS, Drop
from fourdiff_platform.store.proof.mistakes import OPENGL

Fields = dict[str, Any]
PERSPECTIVE = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")  # also the order of nerfstudio's distortion_params
OTHER_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0")  # instant-ngp's


def read_transforms(file: Location, capture: str, split: str | None = None) -> Iterator[Frame | Drop]:
    shared = file.read_json()
    if not isinstance(shared, dict) or not isinstance(shared.get("frames"), list) or not shared["frames"]:
        raise InputError(f"{file} lists no frames. A transforms.json is one object, with a list called `frames`.")
    reader = _Reader(file / "..", shared, split)
    for number, own in enumerate(shared["frames"]):
        where = f"{file}, frame {number}"
        try:
            yield reader.frame(own)
        except _Unusable as problem:
            yield Drop(capture, "frame", problem.args[0], problem.args[1], own["file_path"])
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        except KeyError as error:
            raise InputError(f"{where}: it has no {error}. Export the capture again.") from None
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise InputError(f"{where}: a value is not of its kind ({error}). Export the capture again.") from None


class _Unusable(Exception):
    """Costs one frame. It holds the reason and the detail."""


class _Reader:
    def __init__(self, folder: Location, shared: Fields, split: str | None) -> None:
        self.folder, self.split, self.files_in = folder, split, cache(Location.files)
        self.shared = {name: value for name, value in shared.items() if value is not None}
        self.listed = cache(self._listed)

    def frame(self, own: Fields) -> Frame:
        own = {name: value for name, value in own.items() if value is not None}
        image = self._file(own["file_path"])
        split = self.listed().get(image, "none") if self.listed() else self.split
        if "." not in image.name:
            image = Location(f"{image}.png")
        try:
            pose = checked_pose(own.get("transform_matrix_start") or own["transform_matrix"], "transform_matrix")
        except InputError as error:
            raise _Unusable("bad pose", str(error)) from None
        dynamic = f"dynamic_mask_{image.name.rpartition('.')[0]}.png"
        hiding = image / ".." / dynamic if dynamic in self.files_in(image / "..") else None
        unit = float(self.shared.get("integer_depth_scale", 0))
        depth = own.get("depth_file_path") or (own.get("depth_path") if unit > 0 else None)
        return Frame(
            name=own["file_path"].replace("\\", "/").removeprefix("./"),
            image=image,
            lens=self._lens(own, image),
            world_from_camera=pose @ OPENGL,
            split=split,
            mask=self._file(own["mask_path"]) if own.get("mask_path") else hiding,
            mask_hides=not own.get("mask_path"),
            depth=self._file(depth) if depth else None,
            depth_unit=unit if unit > 0 else None,
        )

    def _listed(self) -> dict[Location, str]:
        """A file that is in two lists, as validation files often are, is in the later split."""
        return {self._file(path): split for split in SPLITS for path in self.shared.get(f"{split}_filenames", [])}

    def _file(self, path: str) -> Location:
        path = path.replace("\\", "/")
        return Location.of(path) if path.startswith(("/", "s3://")) else self.folder / path

    def _lens(self, own: Fields, image: Location) -> Lens:
        fields = self.shared | own
        model = fields.get("camera_model", "OPENCV")
        if other := next((name for name in OTHER_LENSES if fields.get(name, False) is not False), None):
            model = other
        if model not in (*PERSPECTIVE, "OPENCV_FISHEYE"):
            raise InputError(f"the lens {model} is not read. Export perspective or OPENCV_FISHEYE images.")
        width, height = (float(fields["w"]), float(fields["h"])) if {"w", "h"} <= fields.keys() else _size(image)
        (x, y), (shared_x, shared_y) = (_focal_lengths(level, width, height) for level in (own, self.shared))
        if not (fx := x or shared_x or y or shared_y):
            raise InputError("it has no focal length. Give fl_x or camera_angle_x, in the frame or at the top.")
        focal = fx, y or x or shared_y or fx
        centre = float(fields.get("cx", width / 2)), float(fields.get("cy", height / 2))
        terms = tuple(map(float, fields.get("distortion_params") or [fields.get(name, 0) for name in DISTORTION]))
        if len(terms) != len(DISTORTION) or not np.isfinite(terms).all():
            raise InputError(f"its distortion must be the six numbers {', '.join(DISTORTION)}, not {list(terms)}.")
        if model == "OPENCV_FISHEYE":
            return Lens(width, height, focal, centre, "fisheye", terms)
        if fields.get("is_fisheye") and any(terms):  # instant-ngp's has no tangential terms
            return Lens(width, height, focal, centre, "fisheye", (*terms[:4], 0, 0))
        return Lens(width, height, focal, centre, "radial" if any(terms) else "pinhole", terms)


def _focal_lengths(fields: Fields, width: float, height: float) -> Iterator[float | None]:
    for axis, side in (("x", width), ("y", height)):
        if f"{axis}_fov" in fields:
            yield side / 2 / math.tan(math.radians(float(fields[f"{axis}_fov"])) / 2)
        elif f"fl_{axis}" in fields:
            yield float(fields[f"fl_{axis}"])
        elif f"camera_angle_{axis}" in fields:
            yield side / 2 / math.tan(float(fields[f"camera_angle_{axis}"]) / 2)
        else:
            yield None


def _size(file: Location) -> tuple[int, int]:
    try:
        with open_image(file, "the image") as image:
            return image.size
    except InputError as error:
        raise _Unusable("bad image" if file.stamp() else "no image", str(error)) from None
