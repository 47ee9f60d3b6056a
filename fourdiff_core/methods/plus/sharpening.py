"""A last filter for `plus`. A regressor blurs an edge whose place it is unsure of, and this steepens it again."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.geometry.dilation import dilated

SIDE = 5  # of the neighbourhood, in pixels
NOISE = 0.03  # neighbours that differ by less, summed over the colours, are averaged


def sharpened(image: Tensor, amount: float) -> Tensor:
    """A bilateral filter, and then an unsharp mask that stays within its neighbours' range, so that it has no halo."""
    if not amount:
        return image
    image = _bilateral(image)
    steeper = image + amount * (image - F.avg_pool2d(image, SIDE, 1, SIDE // 2, count_include_pad=False))
    return steeper.clamp(-dilated(-image), dilated(image))


def _bilateral(image: Tensor) -> Tensor:
    """One row of neighbours at a time, so that they stay in a CPU's cache."""
    height, width = image.shape[2:]
    padded = F.pad(image, (SIDE // 2,) * 4, mode="replicate").unfold(3, width, 1).movedim(3, 0)
    change, total = torch.zeros_like(image), torch.zeros_like(image[:, :1])
    for row in range(SIDE):
        steps = padded[..., row : row + height, :].contiguous() - image
        # A weight that is too small for a normal float would slow the arithmetic down.
        weights = (steps.abs().sum(2, keepdim=True).square() * (-0.5 / NOISE**2)).clamp(min=-30).exp()
        change, total = change + (steps * weights).sum(0), total + weights.sum(0)
    return image.addcdiv(change, total)
