"""Scores that compare pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.errors import InputError

SSIM_WINDOW = 11
RANGE_SLACK = 1e-3  # for rounding


def check_images(image: Tensor, truth: Tensor, mask: Tensor | None = None) -> None:
    """Another range or layout would give a score that looks real and is not."""
    for name, x in {"image": image, "truth": truth}.items():
        if not isinstance(x, Tensor) or not x.is_floating_point():
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise InputError(f"The {name} must be a float tensor in [0, 1], not {found}. Divide 8-bit pixels by 255.")
        if x.ndim != 4 or x.shape[1] != 3 or x.shape != truth.shape:
            raise InputError(
                f"The image and the truth must both be [B, 3, H, W], not {list(image.shape)} and {list(truth.shape)}. "
                "Put the channels second, and add the batch's axis with x[None]."
            )
        low, high = torch.stack(x.detach().aminmax()).tolist()
        if low < -RANGE_SLACK or high > 1 + RANGE_SLACK:
            raise InputError(f"The {name} runs from {low:.4g} to {high:.4g}. Scale or clamp it to [0, 1].")
    if mask is not None and (mask.dtype != torch.bool or mask.shape != truth[:, 0].shape):
        raise InputError(f"The mask must be booleans {list(truth[:, 0].shape)}, not {mask.dtype} {list(mask.shape)}.")


def psnr(image: Tensor, truth: Tensor, mask: Tensor | None = None) -> Tensor:
    """In dB, at most 100."""
    check_images(image, truth, mask)
    return -10 * _mean((image.float() - truth.float()).square(), mask).clamp(min=1e-10).log10()


def ssim(image: Tensor, truth: Tensor, mask: Tensor | None = None) -> Tensor:
    """Wang et al.'s form: a Gaussian window of deviation 1.5, wherever it fits inside the image."""
    check_images(image, truth, mask)
    if min(image.shape[2:]) < SSIM_WINDOW:
        raise InputError(f"SSIM needs images of at least {SSIM_WINDOW} px a side, not {list(image.shape[2:])}.")
    similarity = similarity_map(image.double(), truth.double()).float()
    return _mean(similarity, None if mask is None else F.pad(mask, (-(SSIM_WINDOW // 2),) * 4))


def similarity_map(x: Tensor, y: Tensor) -> Tensor:
    """SSIM at each place, unchecked and differentiable, in the images' own precision."""
    down, across = (_blurring_matrix(side, x.device).to(x.dtype) for side in x.shape[2:])
    mx, my, squares, xy = (down @ term @ across.T for term in (x, y, x * x + y * y, x * y))
    c1, c2, means = 0.01**2, 0.03**2, mx * mx + my * my
    return (2 * mx * my + c1) * (2 * (xy - mx * my) + c2) / ((means + c1) * (squares - means + c2))


def _blurring_matrix(side: int, device: torch.device) -> Tensor:
    half = SSIM_WINDOW // 2
    offsets = torch.arange(side, device=device) - torch.arange(half, side - half, device=device)[:, None]
    window = (-offsets.double().square() / (2 * 1.5**2)).exp().where(offsets.abs() <= half, 0)
    return window / window.sum(1, keepdim=True)


def _mean(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return values.mean((1, 2, 3))
    return values.mean(1).where(mask, 0).sum((1, 2)) / mask.sum((1, 2)).clamp(min=1)
