"""Cameras as users give them: as matrices, as a field of view, or as two points of the exo image. Needs no torch."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fourdiff_core.errors import InputError

RIGID_TOLERANCE = 5e-3  # passes a rotation typed with three decimals
FARTHEST = 1e7  # no camera's entries are larger, and their products stay finite in fp32
UP = np.array([0.0, -1.0, 0.0])
# What is known of an image: that it is not cropped, that a tag turned it on its side, nothing, or that it is cropped.
Origin = Literal["uncropped", "turned", "unknown", "cropped"]


def intrinsics(fov: float, size: tuple[int, int], name: str = "fov") -> np.ndarray:
    """K of an uncropped image of `size` (width, height) that is `fov` degrees wide."""
    if not 5 <= fov <= 165:
        raise InputError(f"{name} must be from 5 to 165 degrees across the image's width, not {fov}.")
    focal = size[0] / 2 / math.tan(math.radians(fov / 2))
    return np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])


def look_at(exo_K: ArrayLike, head: ArrayLike, target: ArrayLike, up: ArrayLike = UP) -> np.ndarray:
    """ego_from_exo for a wearer at `head` who looks at `target` with their head level.

    Each point is (u, v, z): a pixel of the exo image, and its z-depth. `up` is in exo axes.
    """
    points = np.array([head, target], dtype=np.float64)
    eye, spot = np.column_stack([points[:, :2] * points[:, 2:], points[:, 2]]) @ np.linalg.inv(np.asarray(exo_K)).T
    if np.linalg.norm(spot - eye) < 1e-6 * np.linalg.norm(eye):
        raise InputError("target is the same point as head. Choose something that the wearer can look at.")
    forward = (spot - eye) / np.linalg.norm(spot - eye)
    right = np.cross(forward, np.asarray(up, dtype=np.float64))
    if np.linalg.norm(right) < 1e-6:  # straight up or down, where every way round is level
        right = np.cross(forward, np.cross([1.0, 0, 0], forward))
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = [right, np.cross(forward, right), forward]
    pose[:3, 3] = -pose[:3, :3] @ eye
    return pose


def checked_point(value: ArrayLike, name: str, size: tuple[int, int]) -> list[float]:
    """(u, v) inside an image of `size`, or (u, v, z) anywhere in front of its camera."""
    try:
        point = np.asarray(value, dtype=np.float64)
    except TypeError, ValueError, OverflowError:
        point = np.empty(0)
    if point.shape not in ((2,), (3,)) or not (np.abs(point) < FARTHEST).all() or (point[2:] < 1e-3).any():
        raise InputError(f"{name} must be a pixel [u, v] of the exo image, or [u, v, z] with a positive depth z.")
    if len(point) == 2 and not ((point >= 0) & (point <= size)).all():
        raise InputError(
            f"{name} {point.tolist()} is outside the {size[0]} x {size[1]} image. Add its depth, or move it."
        )
    return point.tolist()


def estimate_up(depth: np.ndarray, K: np.ndarray) -> np.ndarray:
    """The median normal of the floor and the table tops. The image's own up is wrong by as much as its camera tilts."""
    v, u = np.indices(depth.shape) + 0.5
    points = np.stack([u, v, np.ones_like(u)], axis=-1) @ np.linalg.inv(K).T * depth[..., None]
    span = max(1, len(depth) // 10)
    corner = points[:-span, :-span]
    normals = np.cross(points[span:, :-span] - corner, points[:-span, span:] - corner).reshape(-1, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    up = UP
    for degrees in (45, 25):
        level = normals[normals @ up > math.cos(math.radians(degrees))]
        if len(level) > 0.03 * len(normals):
            up = np.median(level, axis=0) / np.linalg.norm(np.median(level, axis=0))
    return up


def checked_pose(value: ArrayLike, name: str) -> np.ndarray:
    """A rigid 4 x 4 transform, which may be given without its last row."""
    pose = _numbers(value, name, 4)
    if pose.shape not in ((4, 4), (3, 4), (16,), (12,)):
        hint = " Is it transposed?" if pose.shape == (4, 3) else ""
        raise InputError(f"{name} must be a 4 x 4 or 3 x 4 matrix, not one of shape {list(pose.shape)}.{hint}")
    pose = np.vstack([pose.reshape(-1, 4), [0, 0, 0, 1]])[:4]
    if not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"{name} must end in the row [0, 0, 0, 1], not {pose[3].tolist()}. Is it transposed?")
    rotation = pose[:3, :3]
    if (error := np.abs(rotation @ rotation.T - np.eye(3)).max()) > RIGID_TOLERANCE:
        raise InputError(
            f"{name} is not rigid: its rotation is {error:.2g} from orthonormal. Take out any scale or intrinsics."
        )
    if np.linalg.det(rotation) < 0:
        raise InputError(f"{name} is not rigid: it is a mirror. Use axes x right, y down, z forward for both cameras.")
    return pose


def checked_intrinsics(value: ArrayLike, name: str, size: tuple[int, int], origin: Origin = "unknown") -> np.ndarray:
    """A 3 x 3 pinhole matrix that can belong to an image of `size` (width, height)."""
    K = _pinhole(value, name)
    centre, middle = K[:2, 2], np.array(size) / 2
    cannot = f"{name} cannot belong to a {size[0]} x {size[1]} image"
    remedy = "Give it in pixels of that image, as it is after any resize or EXIF rotation."
    if np.abs(centre / middle - 1).max() > (0.45 if origin == "uncropped" else 0.96):
        raise InputError(f"{cannot}: its principal point is ({centre[0]:g}, {centre[1]:g}). {remedy}")
    if _is_sideways(centre, middle, origin):
        raise InputError(f"{cannot}: its principal point is the centre of a {size[1]} x {size[0]} one. {remedy}")
    view = math.degrees(2 * math.atan(middle[0] / K[0, 0]))
    if not 0.5 < view < 170:
        raise InputError(f"{cannot}: fx = {K[0, 0]:g} makes it {view:.3g} degrees wide. {remedy}")
    if not 0.1 < K[1, 1] / K[0, 0] < 10 or abs(K[0, 1]) > K[0, 0]:
        raise InputError(f"{cannot}: fx = {K[0, 0]:g}, fy = {K[1, 1]:g} and the skew {K[0, 1]:g} disagree. {remedy}")
    return K


def _is_sideways(centre: np.ndarray, middle: np.ndarray, origin: Origin) -> bool:
    """Whether a principal point is where the image's middle would be if it lay on its side."""
    turn = float(np.linalg.norm(middle - middle[::-1]))
    # A crop can have its principal point anywhere, so where the image may be one, only a close match counts.
    reach = {"cropped": 0, "unknown": min(turn / 4, 0.04 * middle.max())}.get(origin, turn / 4)
    return bool(turn > 0.1 * middle.max() and np.linalg.norm(centre - middle[::-1]) < reach)


def _pinhole(value: ArrayLike, name: str) -> np.ndarray:
    """From a matrix, from fx, fy, cx and cy, or from a matrix padded with zeros, as ScanNet's and ROS's are."""
    K = _numbers(value, name, 3)
    if K.shape == (4,):
        K = np.array([[K[0], 0, K[2]], [0, K[1], K[3]], [0, 0, 1]])
    elif K.shape in ((3, 4), (4, 4)) and K[0, 0] > 1 and not (K - np.eye(*K.shape))[:, 3].any():
        K = K[:3, :3]
    elif K.shape not in ((3, 3), (9,)):
        raise InputError(f"{name} must be a 3 x 3 matrix or [fx, fy, cx, cy], not one of shape {list(K.shape)}.")
    K = K.reshape(3, 3)
    if not np.allclose([K[1, 0], *K[2]], [0, 0, 0, 1], atol=1e-6) or min(K[0, 0], K[1, 1]) <= 0:
        hint = " Is it transposed?" if K[2, :2].all() and not K[:2, 2].any() else ""
        raise InputError(
            f"{name} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with fx, fy > 0, not {K.tolist()}.{hint}"
        )
    return K


def _numbers(value: ArrayLike, name: str, side: int) -> np.ndarray:
    """Without axes of length 1, such as a batch's."""
    try:
        matrix = np.asarray(value, dtype=np.float64).squeeze()
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must be a {side} x {side} matrix of numbers, as a list of rows.") from None
    if matrix.ndim and not np.isfinite(matrix).all():
        raise InputError(f"{name} holds a value that is not a finite number.")
    if (largest := np.abs(matrix).max(initial=0)) > FARTHEST:
        raise InputError(f"{name} holds {largest:g}; its values must be under {FARTHEST:g}.")
    return matrix


def windowed_intrinsics(K: np.ndarray, window: tuple[int, int, int, int], size: tuple[int, int]) -> np.ndarray:
    """K after cutting out `window` (left, top, width, height) and resizing it to `size` (width, height)."""
    left, top, width, height = window
    x, y = size[0] / width, size[1] / height
    return np.array([[x, 0, -left * x], [0, y, -top * y], [0, 0, 1]]) @ K


def wearer_in_exo(exo_K: np.ndarray, ego_from_exo: np.ndarray) -> tuple[float, float, float]:
    """The ego camera's centre as a pixel (u, v) of the exo image, and its z-depth. Behind the camera, z <= 0."""
    u, v, z = exo_K @ (-ego_from_exo[:3, :3].T @ ego_from_exo[:3, 3])
    return float(u / max(z, 1e-6)), float(v / max(z, 1e-6)), float(z)


def first_from_each(exo_from_world: list[np.ndarray]) -> list[np.ndarray]:
    return [exo_from_world[0] @ np.linalg.inv(pose) for pose in exo_from_world]
