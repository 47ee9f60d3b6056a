"""Several warped photographs as one picture, with their exposures matched and its holes filled."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.geometry.filling import push_pull
from fourdiff_core.methods.zero_shot.warping import LOOKUP, Warp

COARSE = 128  # pixels along a side, for what is smooth
HIDDEN = 0.75  # a view's surface is hidden by another view's that is at less than this share of its depth
GRAIN = 0.05  # the most that a hole takes of the photograph's fine texture; more would show the outlines of things


def blend(warps: list[Warp]) -> tuple[Tensor, Tensor, Tensor]:
    """The picture [1, 3, S, S], where [1, 1, S, S] some camera saw it, and its inverse depth [1, 1, S, S]."""
    views = Warp(*map(torch.cat, zip(*warps, strict=True)))
    # The nearest camera's errors in depth matter least. An even average would show each view's as a ghost.
    rank = torch.softmax(-4 * (views.distance / views.typical_depth + 0.05).log(), 0)[:, None, None, None]
    nearest = (views.inverse_depth * views.seen).amax(0, keepdim=True)
    sees = views.seen * (views.inverse_depth >= HIDDEN * nearest)
    seen = sees.amax(0, keepdim=True)
    colour, inverse_depth = views.colour, views.inverse_depth
    if len(warps) > 1:
        weight = sees * rank * (2 * _blurred(sees, 9) - 1).clamp(min=0.02).square() + 1e-9 * rank
        weight = weight / weight.sum(0)
        colour = (colour * _gains(colour, sees, rank.flatten())).clamp(0, 1)
        colour, inverse_depth = ((x * weight).sum(0, keepdim=True) for x in (colour, inverse_depth))
    farness = (inverse_depth * views.typical_depth.mean()).clamp(0.2, 5) ** -LOOKUP.background_bias
    return _filled(colour, seen, farness), seen, inverse_depth


def _gains(colour: Tensor, sees: Tensor, rank: Tensor) -> Tensor:
    """[V, 3, 1, 1], by which the views agree in the mean where they overlap. The ranked mean exposure is kept."""
    colour, sees = (x[..., ::4, ::4].flatten(2).double() for x in (colour, sees))
    both = sees[:, None] * sees  # [V, V, 1, P]
    overlap = both.mean((2, 3))
    level = ((colour[:, None] * both).mean(3) + 1e-6).log()  # [V, V, 3], of each view where it overlaps each other
    excess = ((level - level.transpose(0, 1)) * overlap[..., None]).sum(1)
    # A slight pull towards a gain of 1 settles a view that overlaps no other.
    log_gain = torch.linalg.solve((overlap.sum(1) + 1e-3).diag() - overlap, -excess).float()
    return (log_gain - (log_gain * rank[:, None]).sum(0)).exp()[..., None, None]


def _filled(colour: Tensor, seen: Tensor, farness: Tensor) -> Tensor:
    """A hole gets a smooth fill from its far side, half of the nearest seen colour, and a little texture."""
    smooth = push_pull(colour, seen, farness)
    coarse_seen = F.adaptive_avg_pool2d(seen, COARSE) > 0.9
    if not coarse_seen.any():
        return smooth
    coarse = (255 * F.adaptive_avg_pool2d(smooth, COARSE)[0]).byte().permute(1, 2, 0).contiguous().cpu().numpy()
    extended = cv2.medianBlur(cv2.medianBlur(coarse, 5)[*_nearest(coarse_seen)], 9)
    flat = torch.from_numpy(extended).to(seen).permute(2, 0, 1)[None] / 255
    fill = smooth.lerp(F.interpolate(flat, seen.shape[2:], mode="bilinear"), 0.5 * (1 - _blurred(seen, 3)))

    mirrored = (2 * _nearest(seen > 0) - np.indices(seen.shape[2:])).clip(0, seen.shape[-1] - 1)  # in the hole's edge
    rows, columns = torch.from_numpy(mirrored).to(seen.device)
    texture = (smooth - _blurred(smooth, 3))[:, :, rows, columns]
    return (fill + GRAIN * (texture / GRAIN).tanh()).lerp(colour, seen).clamp(0, 1)


def _nearest(known: Tensor) -> np.ndarray:
    """[2, H, W]: for each pixel, the row and the column of the nearest one that is `known` [1, 1, H, W]."""
    holes = (~known[0, 0]).byte().cpu().numpy()
    _, labels = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return np.take(np.nonzero(holes == 0), labels.astype(int) - 1, axis=1)


def _blurred(image: Tensor, side: int) -> Tensor:
    """By a box of `side` coarse pixels."""
    coarse = F.avg_pool2d(F.adaptive_avg_pool2d(image, COARSE), side, 1, side // 2, count_include_pad=False)
    return F.interpolate(coarse, image.shape[2:], mode="bilinear")
