"""Training and sampling, as Section 3.5 has them, for any way of conditioning the denoiser."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.diffusion import build_diffusion
from fourdiff_core.methods.latent_diffusion.config import LatentDiffusionConfig
from fourdiff_core.methods.method import Loss, Method, Prediction, frozen
from fourdiff_core.methods.prior import HOLE, Prior
from fourdiff_core.networks.autoencoders import FoldedPixels, StableDiffusionVAE
from fourdiff_core.networks.dit import Context, DiT
from fourdiff_core.noise import PairRandom
from fourdiff_core.profiling import profile_region


class Conditioning(NamedTuple):
    context: Context
    depth: Tensor | None = None  # [B, S, S]
    prior: Prior | None = None


class LatentDiffusion(Method):
    Config = LatentDiffusionConfig
    config: LatentDiffusionConfig
    denoiser: DiT

    def __init__(self, config: LatentDiffusionConfig) -> None:
        super().__init__(config)
        self.grid = config.grid
        self.diffusion = build_diffusion(config.diffusion)
        self.autoencoder = frozen(StableDiffusionVAE()) if config.uses_vae else FoldedPixels(config.stride)

    @abstractmethod
    def condition(self, batch: Batch) -> Conditioning:
        """Everything that depends on the exo image and the pose alone."""

    def loss(self, batch: Batch) -> Loss:
        random = PairRandom(batch.seeds, batch.exo.device)
        y = self._latent(batch, random)
        noise = random.normal(y.shape[1:])
        level = random.uniform() if self.config.diffusion.times == "uniform" else random.normal(()).sigmoid()
        y_t, t, target = self.diffusion.corrupt(y, noise, level)
        context, _, prior = self.condition(batch)
        with profile_region("denoiser"):
            per_pair = self.denoising_loss(self.denoiser(y_t, t, context), target)  # Eq. 4
        return Loss(per_pair, {"coverage": (prior.coverage >= HOLE).float().mean((1, 2))} if prior else {})

    def denoising_loss(self, output: Tensor, target: Tensor) -> Tensor:
        """[B, C, G, G] twice -> [B]."""
        return (output - target).square().mean((1, 2, 3))

    def _latent(self, batch: Batch, random: PairRandom) -> Tensor:
        moments = batch.moments
        if moments is None:
            assert batch.ego is not None
            moments = self.autoencoder.moments(batch.ego)
        mean, *deviation = moments.float().split(self.autoencoder.channels, dim=1)
        return mean + deviation[0] * random.normal(mean.shape[1:]) if deviation else mean

    @torch.no_grad()
    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        context, depth, prior = self.condition(batch)
        y_T = PairRandom(batch.seeds, batch.exo.device).normal((self.autoencoder.channels, self.grid, self.grid))
        denoise = partial(self.denoiser, context=context)
        steps = steps or self.config.diffusion.sample_steps
        y_0 = self.diffusion.sample(denoise, y_T, steps, self.autoencoder.bounded)
        return Prediction(self.autoencoder.decode(y_0), depth, prior)

    def references(self, batch: Batch) -> dict[str, Tensor]:
        """The truth after the VAE, which is the best that any model in its latents can give."""
        if not self.config.uses_vae or batch.ego is None:
            return {}
        return {"vae": self.autoencoder.decode(self.autoencoder.moments(batch.ego)[:, : self.autoencoder.channels])}

    @classmethod
    def cached_network(cls, config: Any, part: str, device: torch.device) -> Callable[[Tensor], Tensor]:
        return frozen(StableDiffusionVAE()).to(device).moments

    def accepts_cache(self, part: str) -> bool:
        return part == "moments" and type(self.frozen_networks().get("autoencoder")) is StableDiffusionVAE
