"""One photograph as the ego camera sees it, by the prior of `plus`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.methods.plus.config import LookupConfig
from fourdiff_core.methods.plus.prior import Scene

SIZE = 512  # a smaller picture is this one, reduced
GEOMETRY_SIZE = 256  # the ego view's depth is smooth enough to be enlarged
LOOKUP = LookupConfig(ray_steps=48, max_slope=0.12)
NOISE, REACH = 0.05, 6  # depth is averaged over neighbours that are within this share of it, and this many pixels


class Warp(NamedTuple):
    colour: Tensor  # [1, 3, S, S]
    seen: Tensor  # [1, 1, S, S]
    inverse_depth: Tensor  # [1, 1, S, S], with its holes filled
    typical_depth: Tensor  # [1]
    distance: Tensor  # [1], between the two cameras


def warp(batch: Batch, depth: Tensor) -> Warp:
    """Of one view of one pair, with its depth [1, S, S]."""
    views = batch.views
    assert views is not None
    depth = 1 / _filtered(1 / F.interpolate(depth[None], GEOMETRY_SIZE, mode="nearest-exact"), _without_ripples)
    typical = depth.median()
    radius = (typical / 8).clamp(max=LOOKUP.head_radius)  # less for a close-up, in which nobody stands

    def scene(size: int) -> Scene:
        scale = batch.ego_K.new_tensor([size / batch.exo.shape[-1]] * 2 + [1])[:, None]
        scaled = replace(batch, ego_K=batch.ego_K * scale, views=replace(views, exo_K=views.exo_K * scale))
        return Scene(scaled, F.interpolate(depth, size, mode="nearest-exact"), radius, typical, maybe_nobody=True)

    inverse_depth, _ = scene(GEOMETRY_SIZE).ego_depth(LOOKUP)
    inverse_depth = F.interpolate(_filtered(inverse_depth, _without_specks), SIZE, mode="bilinear")
    lookup = scene(SIZE).look_up(inverse_depth, LOOKUP)
    seen = lookup.inside & (lookup.behind.abs() < LOOKUP.tolerance)
    distance = views.ego_from_exo[0, :, :3, 3].norm(dim=1)
    return Warp(lookup.colour[:, 0].clamp(0, 1), seen[:, 0].float(), inverse_depth, typical[None], distance)


def _filtered(image: Tensor, change: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    return torch.from_numpy(change(image[0, 0].cpu().numpy())).to(image.device)[None, None]


def _without_ripples(inverse_depth: np.ndarray) -> np.ndarray:
    """A plane's inverse depth is linear, so averaging keeps it flat, provided that it goes on beyond the border."""
    margin = 2 * REACH
    padded = np.pad(inverse_depth, margin, "reflect", reflect_type="odd").clip(inverse_depth.min() / 2)
    return np.exp(cv2.bilateralFilter(np.log(padded), 0, NOISE, REACH))[margin:-margin, margin:-margin]


def _without_specks(inverse_depth: np.ndarray) -> np.ndarray:
    return cv2.medianBlur(cv2.medianBlur(inverse_depth, 5), 5)
