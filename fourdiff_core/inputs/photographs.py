"""A photograph as a viewer shows it, and how wide its view is. Needs no torch."""

import math

import numpy as np
from PIL import Image

from fourdiff_core.inputs.cameras import Origin
from fourdiff_core.inputs.colour import ADOBE_RGB, GAMMA_22, from_code_points, from_profile, is_srgb
from fourdiff_core.inputs.exif import FULL_FRAME, Tags, turned, turned_size
from fourdiff_core.inputs.image_plugins import register_plugins

DEFAULT_FOV = math.degrees(2 * math.atan(FULL_FRAME / 2 / 26))  # along the diagonal of a phone's 26 mm main camera
PLAUSIBLE_FOV = 5, 140
PANORAMA = 2.5  # a longer shape is stitched or cut, and its lens says nothing of its width

register_plugins()


def upright_rgb(image: Image.Image, copy: bool = True) -> Image.Image:
    """As a viewer shows it: turned by its EXIF tag, in 8-bit sRGB, and black where it is transparent.

    The result keeps the tags of the lens and no others, so a second call changes nothing. With `copy=False`, an image
    whose pixels are right already is returned itself.
    """
    tags = Tags.of(image)
    image.load()
    if (upright := turned(on_black(_srgb(image, tags), image), tags.orientation)) is image:
        if not copy and Tags.of(image) == tags:  # a TIFF loses its tag when loading turns it
            return image
        upright = image.copy()
    upright.info = tags.once_upright()
    return upright


def _srgb(image: Image.Image, tags: Tags) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        return from_profile(_eight_bit(image), profile)
    rgb, codes = image if image.mode == "RGB" else _eight_bit(image).convert("RGB"), image.info.get("nclx_profile", {})
    space = codes.get("color_primaries"), codes.get("transfer_characteristics")
    if tags.is_adobe_rgb:
        space = ADOBE_RGB, GAMMA_22
    return rgb if is_srgb(*space) else Image.fromarray(from_code_points(np.asarray(rgb), *space))


def _eight_bit(image: Image.Image) -> Image.Image:
    """In L, RGB or CMYK, without its transparency."""
    if image.mode.startswith(("I", "F")):  # deep grey, which `convert` would clip
        levels = np.nan_to_num(np.asarray(image, np.float32)).clip(0, white := 1 if image.mode == "F" else 65535)
        return Image.fromarray((levels * (255 / white)).round().astype(np.uint8))
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    if image.mode in ("1", "LA"):
        return image.convert("L")
    return (image.convert("RGBA") if image.has_transparency_data else image).convert("RGB")


def on_black(rgb: Image.Image, original: Image.Image) -> Image.Image:
    """`rgb`, darkened where `original` is transparent."""
    if not original.has_transparency_data:
        return rgb
    return Image.composite(rgb, Image.new("RGB", rgb.size), original.convert("RGBA"))


def upright_size(image: Image.Image) -> tuple[int, int]:
    return turned_size(image.size, Tags.of(image).orientation)


def origin_of(image: Image.Image) -> Origin:
    """For `checked_intrinsics`. Tools that ignore EXIF, such as COLMAP, give the K of a turned photograph sideways."""
    return "turned" if Tags.of(image).stored_orientation >= 5 else "unknown"


def field_of_view(image: Image.Image) -> float | None:
    """Degrees across the width of the upright image, or None if its EXIF does not say or is implausible."""
    size = upright_size(image)
    if max(size) > PANORAMA * min(size) or (focal := Tags.of(image).focal_length(size)) is None:
        return None
    degrees = math.degrees(2 * math.atan(size[0] / 2 / focal))
    return degrees if PLAUSIBLE_FOV[0] <= degrees <= PLAUSIBLE_FOV[1] else None


def assumed_field_of_view(size: tuple[int, int]) -> float:
    """Degrees across the width of an image of `size` (width, height) from a typical phone's main camera."""
    degrees = math.degrees(2 * math.atan(math.tan(math.radians(DEFAULT_FOV / 2)) * size[0] / math.hypot(*size)))
    return max(degrees, PLAUSIBLE_FOV[0])
