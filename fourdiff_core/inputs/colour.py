"""Colours of other spaces in sRGB, from an ICC profile or from the code points of ITU-T H.273. Needs no torch.

LittleCMS applies profiles. FFmpeg's conversion of code points takes seconds to set up, and either clips highlights or
dims white to two thirds, so those follow the formulas of BT.2100 here.
"""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

ADOBE_RGB = -1  # H.273 has no code for it
GAMMA_22, LINEAR, PQ, HLG = 4, 8, 16, 18
WHITE_NITS, PEAK_NITS = 203, 1000  # of paper in HDR (BT.2408), and of the reference display
KNEE = 0.5  # of paper's light. Darker colours are kept as they are, and brighter ones are compressed.
_P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
_SRGB = (0.640, 0.330), (0.300, 0.600), (0.150, 0.060)
# The primaries of standard definition are left out: they are close to sRGB's, and often a wrong tag.
_WIDE = {
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    11: _P3,
    12: _P3,
    ADOBE_RGB: ((0.640, 0.330), (0.210, 0.710), (0.150, 0.060)),
}
_D65 = 0.3127, 0.3290
_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_PIXELS_AT_ONCE = 1 << 15  # few enough to stay in the cache


def from_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """An L, RGB or CMYK image in sRGB. Like viewers, it ignores a profile that is damaged or of another mode."""
    transform = _transform(profile, image.mode)
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        # Without NOOPTIMIZE, LittleCMS resamples a grey profile's curve too coarsely in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:
        return None
    # The many profiles of sRGB itself differ by a rounding, which is no reason to change pixels.
    probe = Image.fromarray(17 * np.indices((16, 16, 16), np.uint8).T.reshape(1, -1, 3)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def is_srgb(primaries: int, transfer: int) -> bool:
    """Browsers show the curves of ordinary video, such as BT.709's, as if they were sRGB's."""
    return primaries not in _WIDE and transfer not in (LINEAR, PQ, HLG)


def from_code_points(pixels: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """uint8 or uint16 [H, W, 3] -> uint8 sRGB. HDR is tone-mapped by one fixed curve, so a video does not flicker."""
    to_srgb = (np.linalg.inv(_xyz_from(_SRGB)) @ _xyz_from(_WIDE.get(primaries, _SRGB))).astype(np.float32)
    light_of, level_of = _tables(transfer, np.iinfo(pixels.dtype).max)
    signal, srgb = pixels.reshape(-1, 3), np.empty((pixels.size // 3, 3), np.uint8)
    for start in range(0, len(signal), _PIXELS_AT_ONCE):
        part = slice(start, start + _PIXELS_AT_ONCE)
        light = light_of.take(signal[part].T)
        if transfer == HLG:
            light *= PEAK_NITS / WHITE_NITS * (_LUMA @ light) ** 0.2
        light = _tone_mapped(to_srgb @ light) if transfer in (PQ, HLG) else to_srgb @ light
        srgb[part] = level_of.take((light * 65535 + 0.5).astype(np.int32), mode="clip").T
    return srgb.reshape(pixels.shape)


@lru_cache(16)
def _tables(transfer: int, white: int) -> tuple[np.ndarray, np.ndarray]:
    """The light of each level of the signal, and the level in the result of 65,536 steps of light."""
    light = np.linspace(0, 1, 65536)
    level = light ** (1 / 2.4)  # BT.1886, so that HDR matches the same scene in ordinary video
    if transfer not in (PQ, HLG):
        level = np.where(light < 0.0031308, 12.92 * light, 1.055 * level - 0.055)
    return _light(np.linspace(0, 1, white + 1), transfer).astype(np.float32), (255 * level).round().astype(np.uint8)


def _xyz_from(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """What a display emits, where 1 is white paper. For HLG it is what the camera received, up to 1."""
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        return 10_000 / WHITE_NITS * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    if transfer == HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    if transfer in (LINEAR, GAMMA_22):
        return signal if transfer == LINEAR else signal**2.2
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _tone_mapped(light: np.ndarray) -> np.ndarray:
    """Bends the brightest channel from the knee so that the peak becomes 1. The others follow it, to keep the hue."""
    brightest = light.max(axis=0).clip(KNEE)
    over, bend = brightest - KNEE, 1 / (1 - KNEE) - 1 / (PEAK_NITS / WHITE_NITS - KNEE)
    return light * ((KNEE + over / (1 + bend * over)).clip(max=1) / brightest)
