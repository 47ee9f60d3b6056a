"""Cameras as the command line gives them: matrices, fields of view and trajectories."""

import io
import json
import os
import re
from itertools import zip_longest
from typing import Any

import numpy as np
from PIL import Image

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import (
    Origin,
    checked_intrinsics,
    checked_point,
    checked_pose,
    first_from_each,
    intrinsics,
)
from fourdiff_core.inputs.photographs import assumed_field_of_view, field_of_view, origin_of
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.matrices import parse_matrix
from fourdiff_platform.io.terminal import say

_TYPED = re.compile(r"^\s*[\[{]|[\])}][;\s]*$|^[-+.eE\d\s,;]+$")  # unlike the name of a file


def matrix(name: str, text: str) -> Any:
    """From the text itself, or from a text or NumPy file. Of a JSON object, the entry called `name`."""
    flag = "--" + name.replace("_", "-")
    value = parse_matrix(text, flag) if _TYPED.search(text) and not os.path.isfile(text) else _from_file(text, flag)
    if isinstance(value, dict) and name not in value:
        raise InputError(f"{flag} is a JSON object with no entry {name!r}. Add one, or give only the matrix.")
    return value[name] if isinstance(value, dict) else value


def _from_file(path: str, flag: str) -> Any:
    try:
        data = Location.of(path).read()
    except FileNotFoundError:
        raise InputError(
            f"{flag}: {path} is neither a file nor JSON such as [[1, 0, 0], [0, 1, 0], [0, 0, 1]]."
        ) from None
    if not path.lower().endswith(".npy"):
        return parse_matrix(data.decode(json.detect_encoding(data), "replace"), f"{flag}: {path}")
    try:
        return np.lib.format.read_array(io.BytesIO(data)).tolist()
    except ValueError as error:
        raise InputError(f"{flag}: {path} is not a .npy file of numbers: {error}") from None


def lens(
    camera: str, K: str | None, fov: float | None, size: tuple[int, int], origin: Origin = "unknown"
) -> np.ndarray | None:
    """The intrinsics of the "exo" or "ego" camera, from one of its two flags."""
    if K is not None and fov is not None:
        raise InputError(f"Give --{camera}-K or --{camera}-fov, not both.")
    if fov is not None:
        return intrinsics(fov, size, f"--{camera}-fov")
    if K is None and camera == "exo":
        raise InputError(
            "--exo needs --exo-K, a matrix as JSON or in a file; or --exo-fov, in degrees across its width."
        )
    return None if K is None else checked_intrinsics(matrix(f"{camera}_K", K), f"--{camera}-K", size, origin)


def exo_lenses(
    Ks: list[str] | None,
    fovs: list[float] | None,
    sizes: list[tuple[int, int]],
    photographs: list[Image.Image] | None = None,
) -> list[np.ndarray]:
    """Of each view. A flag that is given once holds for all of them. With neither, it says what it takes instead."""
    if not Ks and not fovs:
        names = [f"--exo number {n + 1}" for n in range(len(sizes))] if len(sizes) > 1 else ["--exo"]
        fovs = [_unstated_fov(*view) for view in zip_longest(names, sizes, photographs or [])]

    def each(values: list[Any] | None, flag: str) -> list[Any]:
        if values and len(values) not in (1, len(sizes)):
            raise InputError(f"Give {flag} once, or once for each --exo, not {len(values)} times.")
        return values if values and len(values) > 1 else (values or [None]) * len(sizes)

    origins: list[Origin] = [origin_of(x) for x in photographs] if photographs else ["unknown"] * len(sizes)
    given = zip(each(Ks, "--exo-K"), each(fovs, "--exo-fov"), sizes, origins, strict=True)
    return [K for view in given if (K := lens("exo", *view)) is not None]


def _unstated_fov(name: str, size: tuple[int, int], photograph: Image.Image | None) -> float:
    if photograph is not None and (fov := field_of_view(photograph)) is not None:
        say(f"{name} is {fov:.1f} degrees wide, by its EXIF.")
        return fov
    fov = assumed_field_of_view(size)
    say(f"Assuming that {name} is {fov:.1f} degrees wide, as from a phone's main camera. If not, give --exo-fov.")
    return fov


def point(name: str, text: str, size: tuple[int, int]) -> list[float]:
    return checked_point(text.strip("[]()").split(","), f"--{name}", size)


def rig(texts: list[str] | None, count: int) -> list[np.ndarray] | None:
    """first_from_exo of each view, if that is known."""
    if not texts:
        return [np.eye(4)] if count == 1 else None
    if len(texts) != count:
        raise InputError(f"Give --exo-from-world once for each --exo, in the same order, not {len(texts)} times.")
    return first_from_each([checked_pose(matrix("exo_from_world", text), "--exo-from-world") for text in texts])


def trajectory(text: str, times: np.ndarray) -> np.ndarray:
    """ego_from_exo at each of a video's `times`: from one matrix a frame, or between keyframes that have times."""
    entries = matrix("trajectory", text)
    if not isinstance(entries, list) or not entries:
        raise InputError('--trajectory must be a list of 4 x 4 matrices, or of {"time": SECONDS, "ego_from_exo": ...}.')
    entries = _in_matrices(entries)
    known = [entry.get("time") if isinstance(entry, dict) else None for entry in entries]
    timed = any(time is not None for time in known)
    for number in (number for number, time in enumerate(known) if timed and type(time) not in (int, float)):
        raise InputError(
            f"--trajectory: keyframe {number} needs a time, as a number of seconds, not {known[number]!r}."
        )
    matrices: list[Any] = [entry.get("ego_from_exo") if isinstance(entry, dict) else entry for entry in entries]
    poses = np.stack([checked_pose(pose, f"--trajectory: pose {number}") for number, pose in enumerate(matrices)])
    if timed:
        return _between(np.array(known), poses, times)
    if len(poses) != len(times):
        raise InputError(
            f"--trajectory has {len(poses)} poses and the video has {len(times)} frames. Give one for each frame, or "
            'keyframes: {"time": SECONDS, "ego_from_exo": ...}.'
        )
    return poses


def _in_matrices(entries: list[Any]) -> list[Any]:
    """A text file may hold the matrices one under another, with their last rows or without."""
    if all(isinstance(entry, int | float) for entry in entries):
        return [entries]
    if not all(isinstance(row, list) and len(row) == 4 and isinstance(row[0], int | float) for row in entries):
        return entries
    rows = 4 if entries[3:4] and entries[3][:3] == [0, 0, 0] else 3
    return [entries[start : start + rows] for start in range(0, len(entries), rows)]


def _between(known: np.ndarray, poses: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The head moves in straight lines and turns evenly."""
    from scipy.spatial.transform import Rotation, Slerp

    slack = times[-1] / max(1, len(times) - 1) + 1e-3  # a frame
    if len(known) < 2 or not (np.diff(known) > 0).all() or known[0] > slack or not times[-1] - slack <= known[-1] < 1e9:
        raise InputError(
            f"--trajectory's times run from {known[0]:g} to {known[-1]:g}. They must rise, and cover the video's 0 to "
            f"{times[-1]:.3f} seconds."
        )
    times, exo_from_ego = times.clip(known[0], known[-1]), np.linalg.inv(poses)
    moved = np.tile(np.eye(4), (len(times), 1, 1))
    moved[:, :3, :3] = Slerp(known, Rotation.from_matrix(exo_from_ego[:, :3, :3]))(times).as_matrix()
    moved[:, :3, 3] = np.stack([np.interp(times, known, axis) for axis in exo_from_ego[:, :3, 3].T], axis=1)
    return np.linalg.inv(moved)
