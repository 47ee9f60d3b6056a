"""Getting depth roughly right before diffusion training starts.

A poor start throws the points out of the ego view, where they get no gradient and never come back.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import least_squares
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.methods.fourdiff.config import PriorConfig
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.methods.plus.model import Plus
from fourdiff_core.methods.prior import HOLE, render_prior
from fourdiff_core.networks.depth import DepthEstimator, FoldedDepth
from fourdiff_core.runtime.precision import autocast
from fourdiff_core.training.muon import Muon, suits_muon

SEARCH_SIZE = 64
SEARCH_PRIOR = PriorConfig(radius=1.5, points_per_pixel=4)
MIN_DEPTH_SAMPLES = 200


class Calibration(NamedTuple):
    s: float
    t: float
    method: str
    coverage: float


class Scale(NamedTuple):
    s: float
    t: float
    typical_depth: float


@torch.no_grad()
def calibrate(
    model: FourDiff | Plus, batch: Batch, dtype: torch.dtype = torch.float32, disparity: Tensor | None = None
) -> Calibration:
    """Sets s and t of Eq. 3: from the batch's true depth if it has some, else from its ego images.

    `disparity` is the depth network's cached output.
    """
    assert model.depth is not None
    if disparity is None:
        with autocast(batch.exo.device, dtype):
            disparity = torch.cat([model.depth.network(images) for images in batch.exo.split(4)])
    scale, method = fit_scale(batch, disparity, float(model.head_radius))
    model.depth.set_scale(*scale)
    prior = model.prior_at(batch, model.depth(batch.exo, disparity, batch.given_depth))
    return Calibration(scale.s, scale.t, method, (prior.coverage >= HOLE).float().mean().item())


def fit_scale(batch: Batch, disparity: Tensor, head_radius: float) -> tuple[Scale, str]:
    """The scale that turns `disparity` [B, S, S] into the batch's depth, and what it was fitted to."""
    if batch.exo_depth is not None and (known := batch.exo_depth > 0).sum() >= MIN_DEPTH_SAMPLES:
        return _fit_to_depth(disparity[known], batch.exo_depth[known]), "stored depth"
    return _search_by_correlation(batch, disparity, head_radius), "ego images"


def _fit_to_depth(disparity: Tensor, depth: Tensor) -> Scale:
    every = max(1, len(depth) // 20_000)
    d, z = (x[::every].double().cpu().numpy() for x in (disparity, depth))
    typical = float(np.median(z))
    start = np.log([0.5 / typical / max(d.mean(), 1e-6), 0.5 / typical])
    # A Cauchy loss on the relative error: sparse points often belong to a surface hidden behind the visible one.
    fit = least_squares(
        lambda log: np.log(z * (np.exp(log[0]) * d + np.exp(log[1]))),
        start,
        loss="cauchy",
        f_scale=0.1,
        bounds=(start - 4, start + 4),
    )
    s, t = np.exp(fit.x).tolist()
    return Scale(s, t, typical)


def _search_by_correlation(batch: Batch, disparity: Tensor, head_radius: float) -> Scale:
    """A grid over the typical depth and over t's share of its inverse, refined twice around the best."""
    assert batch.ego is not None
    side = min(SEARCH_SIZE, disparity.shape[-1])
    shrink = batch.exo_K.new_tensor([side / disparity.shape[-1]] * 2 + [1])[:, None]
    exo, ego = (F.adaptive_avg_pool2d(x, side) for x in (batch.exo, batch.ego))
    disparity = F.interpolate(disparity[:, None], side, mode="nearest-exact")[:, 0]
    small = replace(batch, exo=exo, exo_K=batch.exo_K * shrink, ego_K=batch.ego_K * shrink)
    inside = torch.ones_like(disparity) if batch.ego_mask is None else batch.ego_mask.float()
    inside = F.adaptive_avg_pool2d(inside, side) > 0.99
    mean_disparity = max(disparity.mean().item(), 1e-6)
    baseline = batch.ego_from_exo[:, :3, 3].norm(dim=1).median().item() or 1.0

    def scale(octaves: float, logit: float) -> Scale:
        typical, share = baseline * 2**octaves, 1 / (1 + 2**-logit)
        return Scale((1 - share) / typical / mean_disparity, share / typical, typical)

    def match(point: tuple[float, ...]) -> float:
        s, t, _ = scale(*point)
        prior, _ = render_prior(small, 1 / (s * disparity + t), SEARCH_PRIOR, head_radius)
        return _agreement(prior.colour, ego, inside & (prior.coverage >= HOLE))

    best = max(itertools.product(np.arange(-1.5, 5.1, 0.25).tolist(), (-3.0, -1.0, 1.0, 3.0)), key=match)
    for octaves, logit in ((0.1, 0.7), (0.03, 0.25)):
        around = itertools.product(range(-2, 3), repeat=2)
        best = max([(best[0] + i * octaves, best[1] + j * logit) for i, j in around], key=match)
    return scale(*best)


def _agreement(prior: Tensor, ego: Tensor, valid: Tensor) -> float:
    """Correlation, because exposures differ; weighted by area, because a few pixels correlate by chance."""
    mask = valid[:, None].float()
    count = mask.sum((2, 3), keepdim=True).clamp(min=1)
    a, b = (((x - (x * mask).sum((2, 3), keepdim=True) / count) * mask).flatten(1) for x in (prior, ego))
    return (F.cosine_similarity(a, b) * mask.mean((1, 2, 3)).sqrt()).mean().item()


def pretrain_depth(
    depth: DepthEstimator,
    batches: Iterable[Batch],
    steps: int,
    dtype: torch.dtype,
    report: Callable[[int, float], None],
) -> None:
    """Fits the depth network to stored depth, standing in for MiDaS's own pretraining. Reports the relative error."""
    device = depth.log_s.device
    parameters = list(depth.network.parameters())
    was_trainable = parameters[0].requires_grad
    depth.network.requires_grad_(True)
    is_folded = isinstance(depth.network, FoldedDepth)
    peak, beta2 = (4e-3, 0.95) if is_folded else (6e-3, 0.99)
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, beta2), fused=True)
    muon = Muon([p for p in parameters if is_folded and suits_muon(p)])  # it ends with a quarter less error than Adam
    for step, batch in zip(range(steps), batches, strict=False):
        batch = batch.to(device)
        assert batch.exo_depth is not None
        image, truth = batch.exo, batch.exo_depth
        if step % 2:
            image, truth = image.flip(-1), truth.flip(-1)
        with autocast(device, torch.bfloat16 if dtype == torch.bfloat16 else torch.float32):
            predicted = depth(image.roll(step % 3, dims=1))  # other colours, the same shapes
        known = truth > 0
        loss = ((predicted / truth.where(known, 1)).log().abs().where(known, 0)).sum() / known.sum().clamp(min=1)
        loss.backward(inputs=parameters)
        optimizer.param_groups[0]["lr"] = rate = peak * min((step + 1) / 30, 1 - step / steps)
        muon.step(rate)
        optimizer.step()
        optimizer.zero_grad()
        report(step + 1, loss.item())
    depth.network.requires_grad_(was_trainable)
