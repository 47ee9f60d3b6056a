"""`plus`: estimate each view's depth, render a sharp prior, draft the ego image from it, and diffuse its holes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fourdiff_core.batch import Batch, Views
from fourdiff_core.devices import disable_autocast
from fourdiff_core.diffusion import FlowMatching
from fourdiff_core.methods.method import Loss, Method, Prediction, Sighting, depth_estimator_for, frozen
from fourdiff_core.methods.plus.config import PlusConfig
from fourdiff_core.methods.plus.draft import Draft, Drafter
from fourdiff_core.methods.plus.holes import RESIDUAL_SCALE, HoleDenoiser
from fourdiff_core.methods.plus.pose import PoseHead
from fourdiff_core.methods.plus.prior import Scene, SharpPrior, render
from fourdiff_core.methods.plus.sharpening import sharpened
from fourdiff_core.methods.prior import Prior
from fourdiff_core.metrics.perceptual import LPIPS
from fourdiff_core.metrics.pixels import similarity_map
from fourdiff_core.networks.depth import DepthEstimator
from fourdiff_core.noise import PairRandom
from fourdiff_core.profiling import profile_region

OTHER_DRAWS = 0x5A5A5A5A  # sets the seeds of mirrors, crops and the pose head apart from those of the noise
POSE_WEIGHT = 0.002  # it shares no weights with the picture, so this only keeps it from setting off gradient clipping


class Plus(Method):
    Config = PlusConfig
    config: PlusConfig
    head_radius: Tensor

    def __init__(self, config: PlusConfig) -> None:
        super().__init__(config)
        self.register_buffer("head_radius", torch.tensor(config.lookup.head_radius))
        self.depth = depth_estimator_for(config.depth)
        if config.depth.frozen:
            self.depth.requires_grad_(False)  # s and t too, so that the prior needs no backward pass
        self._as_built = [self.depth.network]
        self.drafter = Drafter(config.draft, config.lookup)
        self.denoiser = HoleDenoiser(config.holes, config.draft)
        self.diffusion = FlowMatching(predicts_image=True, shift=config.holes.shift)
        self._lpips: LPIPS | None = None  # loaded by the first loss, so that a saved model neither holds nor fetches it
        self.pose = PoseHead(config.pose.width) if config.finds_pose() else None

    def draft(self, batch: Batch) -> tuple[Tensor, SharpPrior, Draft]:
        """The depth of each view [B, V, S, S], the prior and the draft."""
        depth = self._depths(batch)
        with profile_region("ray_marching"):
            scene, prior = self._render(batch, depth)
        with profile_region("draft"):
            return depth, prior, self.drafter(scene, prior)

    def loss(self, batch: Batch) -> Loss:
        config = self.config.draft
        extra = PairRandom(batch.seeds, batch.exo.device, salt=OTHER_DRAWS)
        if config.mirrors:
            batch = _mirrored(batch, extra.uniform() < 0.5)
        assert batch.ego is not None and batch.views is not None
        _, prior, draft = self.draft(batch)
        regression = self.draft_loss(draft.image, batch.ego)
        if config.lpips_weight:
            regression = regression + config.lpips_weight * self._perceptual_loss(draft.image, batch.ego, extra)

        # The denoiser learns from the draft, and does not change it.
        random, holes = PairRandom(batch.seeds, batch.exo.device), 1 - prior.seen
        residual = (batch.ego - draft.image.detach()) * holes / RESIDUAL_SCALE
        noisy, time, _ = self.diffusion.corrupt(residual, random.normal(residual.shape[1:]), random.uniform())
        with profile_region("denoiser"):
            error = self.denoiser(noisy, time, draft.features.detach(), holes) - residual
        denoising = RESIDUAL_SCALE * error.abs().mean((1, 2, 3))
        logs = {"draft": regression, "holes": denoising, "coverage": prior.seen.mean((1, 2, 3))}
        if self.pose is None:
            return Loss(regression + denoising, logs)
        locating = self.pose.loss(batch.views.view(0), extra)
        return Loss(regression + denoising + POSE_WEIGHT * locating, logs | {"pose": locating})

    def draft_loss(self, image: Tensor, truth: Tensor) -> Tensor:
        with disable_autocast(image.device):
            dissimilarity = 1 - similarity_map(image, truth)
        return (image - truth).abs().mean((1, 2, 3)) + self.config.draft.ssim_weight * dissimilarity.mean((1, 2, 3))

    def _perceptual_loss(self, image: Tensor, truth: Tensor, random: PairRandom) -> Tensor:
        if 0 < (side := self.config.draft.lpips_crop) < self.config.size:
            image, truth = _cropped(torch.cat([image, truth], dim=1), side, random).chunk(2, dim=1)
            truth = truth.detach()
        if self._lpips is None or self._lpips.weights[0].device != image.device:
            self._lpips = LPIPS(image.device)
        return self._lpips.compare(self._lpips.features(image), self._lpips.features(truth), None)

    @torch.no_grad()
    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        depth, prior, (draft, features) = self.draft(batch)
        sharpen = partial(sharpened, amount=self.config.draft.sharpening)
        image = sharpen(draft)
        if steps := self.config.holes.sample_steps if steps is None else steps:
            denoise = partial(self.denoiser, features=features, holes=1 - prior.seen)
            noise = PairRandom(batch.seeds, batch.exo.device).normal(image.shape[1:])
            residual = RESIDUAL_SCALE * self.diffusion.sample(denoise, noise, steps, bounded=False)
            image = image.where(prior.seen > 0, sharpen(draft + residual))
        # The filter needs no training, so the prior that the model is compared with gets it too.
        return Prediction(image.clamp(0, 1), depth[:, 0], _shown(prior)._replace(inpainted=sharpen(prior.colour)))

    def sight(self, views: Views) -> Sighting:
        assert self.pose is not None
        return self.pose(views)

    def prior_at(self, batch: Batch, depth: Tensor) -> Prior:
        assert batch.views is not None
        return _shown(
            self._render(batch, depth[:, None] if batch.views.present.shape[1] == 1 else self._depths(batch))[1]
        )

    def _depths(self, batch: Batch) -> Tensor:
        views = batch.views
        assert views is not None
        inputs = (None if x is None else x.flatten(0, 1) for x in (views.exo, views.disparity, views.given_depth))
        return self.depth(*inputs).unflatten(0, views.present.shape)

    def _render(self, batch: Batch, depth: Tensor) -> tuple[Scene, SharpPrior]:
        if batch.views and not self.config.lookup.stored_resolution:
            sides = torch.full_like(batch.views.image_size, self.config.size)
            batch = replace(batch, views=replace(batch.views, image=batch.views.exo, image_size=sides))
        scene = Scene(batch, depth, self.head_radius, self.depth.typical_depth)
        return scene, render(scene, self.config.lookup)

    @property
    def depth_estimator(self) -> DepthEstimator:
        return self.depth

    @classmethod
    def cached_network(cls, config: Any, part: str, device: torch.device) -> Callable[[Tensor], Tensor]:
        return frozen(DepthEstimator(config.depth).network).to(device)

    def accepts_cache(self, part: str) -> bool:
        network = self.depth.network
        return network is self._as_built[0] and not any(p.requires_grad for p in network.parameters())


def _shown(prior: SharpPrior) -> Prior:
    return Prior(prior.colour * prior.seen, prior.seen[:, 0], prior.colour, prior.inverse_depth[:, 0])


def _mirrored(batch: Batch, chosen: Tensor) -> Batch:
    """An ego camera with a negative focal length sees its image mirrored, so the exo views can stay as they are."""
    assert batch.ego is not None
    K = batch.ego_K
    flipped = torch.cat([batch.ego.shape[-1] * K[:, 2:] - K[:, :1], K[:, 1:]], dim=1)
    ego = batch.ego.flip(-1).where(chosen[:, None, None, None], batch.ego)
    return replace(batch, ego=ego, ego_K=flipped.where(chosen[:, None, None], K))


def _cropped(images: Tensor, side: int, random: PairRandom) -> Tensor:
    """A square that would cross the border is moved inside, so that the border is not neglected."""
    size = images.shape[-1]
    corners = (random.uniform((2, 1)) * size - side / 2).clamp(0, size - side).long()
    rows, columns = (corners + torch.arange(side, device=images.device)).unbind(1)
    return images.take_along_dim(rows[:, None, :, None], 2).take_along_dim(columns[:, None, None], 3)
