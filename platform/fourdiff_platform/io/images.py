"""The one reader of the photographs, depth maps and masks that users give. Every error begins with the field."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from tokenize import TokenError
from typing import BinaryIO
from zipfile import BadZipFile

import numpy as np
from PIL import Image, UnidentifiedImageError

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.exif import Tags, turned, turned_size
from fourdiff_core.inputs.photographs import on_black, upright_rgb, upright_size
from fourdiff_platform.io.locations import Location

Source = Location | BinaryIO
Size = tuple[int, int]

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM"]
FORMAT_NAMES = "JPEG, PNG, HEIC, AVIF, WebP, TIFF, GIF, BMP or PPM"
DEPTH_FORMS = "a 16-bit grey PNG or TIFF of millimetres, or a .npy, .npz, TIFF or PFM file of float metres"
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mxf", ".dv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".m2v", ".y4m", ".ivf", ".mjpeg", ".mjpg"),
    *(".h264", ".264", ".h265", ".265", ".hevc"),
)
MAX_PIXELS = 120_000_000
SATURATED = 65535  # millimetres: what many sensors write where they measured nothing
FARTHEST_MEDIAN = 200  # metres. A float depth map beyond it is in other units.
# What the decoders raise for a damaged file. An array's header can also ask for any amount of memory.
_DAMAGE = (
    *(OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, RuntimeError, ArithmeticError),
    *(struct.error, TokenError, BadZipFile, zlib.error, MemoryError),
)


def is_video(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES


def read_photograph(source: Source, field: str, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Upright and in sRGB."""
    with open_image(source, field, max_pixels) as image:
        return upright_rgb(image)


def read_depth(source: Source, field: str, photograph: Image.Image, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """float32 metres, 0 where unknown: [H, W] at its own resolution, and turned as the upright photograph is."""
    with open_depth(source, field, max_pixels) as image:
        values = np.asarray(_aligned(image, image, field, photograph))
    is_float = values.dtype.kind == "f"
    # A script that has made floats of a sensor's values has kept its mark for unknown, divided or not.
    marks = np.array([SATURATED, SATURATED / 1000] if is_float else [SATURATED], np.float32)
    known = np.isfinite(values) & (values > 0) & ~np.isin(values, marks)
    metres = np.where(known, values, 0).astype(np.float32) / np.float32(1 if is_float else 1000)
    if is_float and known.any() and (median := np.median(metres[known])) > FARTHEST_MEDIAN:
        raise InputError(
            f"{field}: {_name(source)} holds floats, which are metres, and half of them are over {median:g}. If they "
            "are millimetres, divide them by 1000."
        )
    return metres


def read_mask(source: Source, field: str, photograph: Image.Image) -> np.ndarray:
    """True where it is bright: [H, W] at its own resolution, and turned as the upright photograph is."""
    with open_image(source, field) as image:
        grey = image if _is_deep(image) else on_black(image.convert("RGBA").convert("RGB"), image).convert("L")
        values = np.asarray(_aligned(grey, image, field, photograph))
    return values > values.max() / 2  # masks are saved as 0 and 1, or 0 and 255


def _aligned(pixels: Image.Image, original: Image.Image, field: str, photograph: Image.Image) -> Image.Image:
    covering = Tags.of(photograph).stored_orientation
    turn = turn_to_cover(upright_size(original), upright_size(photograph), covering, field)
    return turned(turned(pixels, Tags.of(original).orientation), turn)


def turn_to_cover(size: Size, photograph: Size, stored_orientation: int, field: str) -> int:
    """The EXIF turn that lays a depth map or a mask on its upright photograph.

    One that fits only the photograph as it is stored, on its side, came from the sensor and needs the same turn.
    """
    for orientation in (1, stored_orientation):
        width, height = turned_size(size, orientation)
        if abs(width / height * photograph[1] / photograph[0] - 1) <= 0.02 + 1 / max(photograph):
            return orientation
    raise InputError(
        f"{field}: {size[0]} x {size[1]} pixels cannot cover the upright image, of {photograph[0]} x {photograph[1]}. "
        "It may have any resolution, but must show the same view."
    )


@contextmanager
def open_image(source: Source, field: str, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """As it is stored, and not yet decoded."""
    with _opened(source, field, f"a whole {FORMAT_NAMES} image", max_pixels) as file:
        yield _within(Image.open(file, formats=FORMATS), max_pixels)


@contextmanager
def open_depth(source: Source, field: str, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """As it is stored: whole millimetres or float metres."""
    with _opened(source, field, DEPTH_FORMS, max_pixels) as file:
        is_numpy = file.read(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK"))
        file.seek(0)
        image = _array_as_image(_array(file, max_pixels)) if is_numpy else Image.open(file, formats=FORMATS)
        if not _is_deep(image):
            raise ValueError(f"it is a picture in mode {image.mode}")
        yield _within(image, max_pixels)


def _array(file: BinaryIO, max_pixels: int) -> np.ndarray:
    """Of a .npz file, its only array or the one called depth."""
    if isinstance(saved := np.load(file), np.ndarray):
        return saved
    if len(saved) != 1 and "depth" not in saved:
        raise ValueError("none of its arrays is called depth")
    name = "depth" if "depth" in saved else saved.files[0]
    if saved.zip.getinfo(f"{name}.npy").file_size > 8 * max_pixels:
        raise Image.DecompressionBombError
    return np.asarray(saved[name])


def _array_as_image(array: np.ndarray) -> Image.Image:
    values = array if array.ndim == 2 else array.squeeze()
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu" or values.itemsize == 1:
        raise ValueError(f"it holds {array.dtype} of shape {list(array.shape)}")
    with np.errstate(over="ignore"):
        return Image.fromarray(values.astype(np.float32 if values.dtype.kind == "f" else np.int32))


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _within(image: Image.Image, max_pixels: int) -> Image.Image:
    if image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    return image


@contextmanager
def _opened(source: Source, field: str, expected: str, max_pixels: int) -> Iterator[BinaryIO]:
    name = _name(source)
    try:
        with source.open() if isinstance(source, Location) else nullcontext(source) as file:
            file.seek(0)
            yield file
    except InputError:
        raise
    except FileNotFoundError:
        hint = " Paths are relative to the listing." if field.isidentifier() else ""
        raise InputError(f"{field}: there is no file {name}.{hint}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{field}: {name} has over {max_pixels / 10**6:.3g} megapixels. Reduce it first.") from None
    except _DAMAGE as error:
        cause = "" if isinstance(error, UnidentifiedImageError) else f" ({str(error).strip()})"
        raise InputError(f"{field}: {name} is not {expected}{cause}. Copy or save it again.") from None


def _name(source: Source) -> str:
    return str(source) if isinstance(source, Location) else "the file"
