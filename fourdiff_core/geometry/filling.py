"""Filling an image's holes from their surroundings, with no training."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.devices import requires_static_shapes


def push_pull(values: Tensor, known: Tensor, weight: Tensor | None = None) -> Tensor:
    """values [B, C, H, W], kept where `known` [B, 1, H, W] is 1, and elsewhere interpolated from ever coarser means.

    `weight` says how much each known pixel counts in those means. An image with nothing known becomes 0.
    """
    weight = known if weight is None else known * weight
    levels = [torch.cat([values * weight, weight, known], dim=1)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    *means, filled = (level[:, :-2] / level[:, -2:-1].clamp(min=1e-12) for level in levels)
    for level, mean in zip(levels[-2::-1], means[::-1], strict=True):
        share = level[:, -1:]
        coarse = F.interpolate(filled, level.shape[2:], mode="bilinear")
        filled = coarse.lerp(mean, share if level is levels[0] else (2 * share).clamp(max=1))
    return filled


def completed_depth(given: Tensor | None, estimate: Callable[[], Tensor]) -> Tensor:
    """`given` [..., S, S] where it is over 0. Elsewhere the estimate, scaled to meet the given depth around it."""
    if given is None:
        return estimate()
    known = given > 0
    if not requires_static_shapes(given) and known.all():
        return given
    depth = estimate()
    ratio, known = (x.reshape(-1, 1, *x.shape[-2:]) for x in ((given / depth).where(known, 1).log(), known.float()))
    return given.where(given > 0, depth * push_pull(ratio, known).exp().view_as(depth))
