"""Image scores, one value an image. Images are floats [B, 3, H, W] in [0, 1], and masks are booleans [B, H, W]."""

from typing import TYPE_CHECKING

from fourdiff_core.lazy import lazy_names

if TYPE_CHECKING:
    from fourdiff_core.metrics.pixels import psnr, ssim
    from fourdiff_core.metrics.scorer import Scorer

__all__ = ["Scorer", "psnr", "ssim"]
__getattr__ = lazy_names(__name__, {"Scorer": "scorer", "psnr": "pixels", "ssim": "pixels"})
