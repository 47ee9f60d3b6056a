"""A frame's image, depth and mask in its pinhole view."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from fourdiff_core.inputs.exif import turned
from fourdiff_platform.io.images import SATURATED, open_depth, read_mask, read_photograph, turn_to_cover
from fourdiff_platform.sources.capture.frames import Frame
from fourdiff_platform.sources.capture.lenses import places_in, zoom

SPARSE = 0.1  # a depth map that knows less than this share of its pixels is a set of points
_CLOCKWISE = {6: 1, 3: 2, 8: 3}  # quarter turns in each EXIF orientation. A mirror is no camera's, and is not applied.
_UNDOING = {6: 8, 8: 6}  # the other orientations undo themselves


class Picture(NamedTuple):
    """Upright. The lens's own picture may lie on its side, since none of the makers applies EXIF."""

    pixels: np.ndarray
    K: np.ndarray
    world_from_camera: np.ndarray


def read_picture(frame: Frame, side: int) -> Picture:
    """No larger than the file, and with a shorter side of at most `side`."""
    lens = frame.lens
    image = turned(read_photograph(frame.image, "the image"), _UNDOING.get(frame.orientation, frame.orientation))
    size = _scaled(image.size, side / min(image.size))
    if lens.model == "pinhole":
        pixels = np.asarray(image.resize(size, Image.Resampling.BICUBIC))
    else:  # first reduced to about the view's density at its centre, so that it does not alias
        image = image.resize(_scaled(image.size, 1.25 * zoom(lens) * size[0] / image.width), Image.Resampling.BICUBIC)
        x, y = cv2.split((places_in(lens, size) * image.size - 0.5).astype(np.float32))
        pixels = cv2.remap(np.asarray(image), x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    K, pose, (width, height) = lens.intrinsics(size), frame.world_from_camera, size
    for _ in range(_CLOCKWISE.get(frame.orientation, 0)):
        K = np.array([[K[1, 1], 0, height - K[1, 2]], [0, K[0, 0], K[0, 2]], [0, 0, 1]])
        pose, width, height = pose[:, [1, 0, 2, 3]] * [-1, 1, 1, 1], height, width
    return Picture(upright(pixels, frame), K, pose)


def upright(values: np.ndarray, frame: Frame) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(values, -_CLOCKWISE.get(frame.orientation, 0)))


def size_as_taken(picture: Picture, frame: Frame) -> tuple[int, int]:
    height, width = picture.pixels.shape[:2]
    return (height, width) if _CLOCKWISE.get(frame.orientation, 0) % 2 else (width, height)


def read_depth_file(frame: Frame) -> np.ndarray:
    """In the poses' unit, and 0 where unknown. As in nerfstudio, floats have the same unit as whole numbers."""
    assert frame.depth and frame.depth_unit
    with open_depth(frame.depth, "the depth map") as image:
        turn_to_cover(image.size, _lens_size(frame), 1, f"the depth map {frame.depth}")
        values = np.asarray(image, np.float32)
    return np.where(np.isfinite(values) & (values > 0) & (values != SATURATED), values * frame.depth_unit, 0)


def depth_in_view(frame: Frame, size: tuple[int, int], depth: np.ndarray | None) -> np.ndarray:
    """As taken, from the values of its depth file or else from its points. Where several meet, the nearest is kept."""
    if depth is None:
        points = np.empty((0, 3)) if frame.points is None else frame.points
        return _scattered(points @ frame.lens.intrinsics()[:2].T / points[:, 2:], points[:, 2], size)
    if np.count_nonzero(depth) < SPARSE * depth.size:  # sampling would miss most of it
        rows, columns = np.nonzero(depth)
        depth = _scattered((np.column_stack([columns, rows]) + 0.5) / depth.shape[::-1], depth[rows, columns], size)
    return _sampled(depth, frame, size)


def mask_in_view(frame: Frame, size: tuple[int, int]) -> np.ndarray | None:
    """As taken."""
    if not frame.mask:
        return None
    bright = read_mask(frame.mask, "the mask", Image.new("1", _lens_size(frame)))
    return _sampled(bright != frame.mask_hides, frame, size)


def _sampled(values: np.ndarray, frame: Frame, size: tuple[int, int]) -> np.ndarray:
    sides = np.array(values.shape[::-1])
    nearest = (places_in(frame.lens, size) * sides).astype(int).clip(0, sides - 1)
    return values[nearest[..., 1], nearest[..., 0]]


def _scattered(places: np.ndarray, depths: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    inside = ((places >= 0) & (places < 1)).all(1)
    columns, rows = (places[inside] * size).astype(int).T
    nearest = np.full(size[::-1], np.inf, np.float32)
    np.minimum.at(nearest, (rows, columns), depths[inside].astype(np.float32))
    return np.where(nearest < np.inf, nearest, 0)


def _scaled(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * min(scale, 1))), max(1, round(size[1] * min(scale, 1)))


def _lens_size(frame: Frame) -> tuple[int, int]:
    return round(frame.lens.width), round(frame.lens.height)
