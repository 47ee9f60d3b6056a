"""4DIFF (Cheng et al., ECCV 2024), in the order of the paper's Section 3.

With neither rasterisation nor cross-attention it is the paper's DiT baseline, conditioned by concatenation.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.batch import Batch
from fourdiff_core.methods.fourdiff.config import FourDiffConfig
from fourdiff_core.methods.latent_diffusion.model import Conditioning, LatentDiffusion
from fourdiff_core.methods.method import depth_estimator_for, frozen
from fourdiff_core.methods.prior import HOLE, Prior, attention_tables, render_prior
from fourdiff_core.networks.depth import DepthEstimator
from fourdiff_core.networks.dit import DiT
from fourdiff_core.networks.encoders import build_encoder
from fourdiff_core.profiling import profile_region


class FourDiff(LatentDiffusion):
    Config = FourDiffConfig
    config: FourDiffConfig
    head_radius: Tensor

    def __init__(self, config: FourDiffConfig) -> None:
        super().__init__(config)
        self.exo_tokens = config.exo_tokens
        self.register_buffer("head_radius", torch.tensor(config.prior.head_radius))

        self.encoder = frozen(build_encoder(config.encoder, config.size)) if config.uses_features else None
        self.depth = depth_estimator_for(config.depth) if config.uses_depth else None
        self._as_built = {"features": self.encoder, "disparity": self.depth and self.depth.network}
        feature_channels = config.encoder.channels()
        if config.prior.rasterize:
            self.narrow_features = nn.Linear(feature_channels, config.prior.feature_channels)
            prior_channels = 4 * config.stride**2 + config.prior.feature_channels
        else:
            prior_channels = 3 * config.stride**2
            if self.depth:
                self.depth.requires_grad_(False)  # only the splat carries a gradient to it
        self.denoiser = self.build_denoiser(prior_channels, feature_channels)

    def build_denoiser(self, prior_channels: int, feature_channels: int) -> DiT:
        return DiT(self.config.denoiser, self.grid, self.autoencoder.channels, prior_channels, feature_channels)

    def condition(self, batch: Batch) -> Conditioning:
        config = self.config
        features = depth = None
        if self.encoder is not None:
            features = self.encoder(batch.exo) if batch.features is None else batch.features.float()  # F_exo
        if self.depth is not None:
            depth = self.depth(batch.exo, batch.disparity, batch.given_depth)  # Eq. 3

        prior = tables = None
        if config.prior.rasterize:
            assert depth is not None and features is not None
            with profile_region("splat"):
                prior, H_prior = self._render(batch, depth, features)  # Eq. 2
        else:
            H_prior = F.pixel_unshuffle(batch.exo * 2 - 1, config.stride)
        if config.denoiser.cross_attention == "rotary":
            assert depth is not None
            tables = attention_tables(batch, depth, self.grid // config.denoiser.patch, self.exo_tokens)  # R of Eq. 5
        return Conditioning(self.denoiser.prepare(H_prior, features, tables), depth, prior)

    def _render(self, batch: Batch, depth: Tensor, features: Tensor) -> tuple[Prior, Tensor]:
        """H_prior = [x_prior, F_prior], on the latent grid."""
        prior, fragments = render_prior(batch, depth, self.config.prior, self.head_radius)
        coverage = prior.coverage[:, None]
        centred = 2 * prior.colour - (coverage / HOLE).clamp(max=1)  # colours in [-1, 1], holes 0
        x_prior = F.pixel_unshuffle(torch.cat([centred, coverage], dim=1), self.config.stride)
        mixing = fragments.compute_mixing_matrix(self.grid, self.exo_tokens)
        F_prior = (mixing @ self.narrow_features(features)).mT.unflatten(2, (self.grid, self.grid))
        return prior, torch.cat([x_prior, F_prior.float()], dim=1)

    @property
    def depth_estimator(self) -> DepthEstimator | None:
        return self.depth

    def prior_at(self, batch: Batch, depth: Tensor) -> Prior:
        return render_prior(batch, depth, self.config.prior, self.head_radius)[0]

    @classmethod
    def cached_network(cls, config: Any, part: str, device: torch.device) -> Callable[[Tensor], Tensor]:
        if part == "moments":
            return super().cached_network(config, part, device)
        network = (
            build_encoder(config.encoder, config.size) if part == "features" else DepthEstimator(config.depth).network
        )
        return frozen(network).to(device)

    def accepts_cache(self, part: str) -> bool:
        network = {"features": self.encoder, "disparity": self.depth and self.depth.network}.get(part)
        if network is None:
            return super().accepts_cache(part)
        return network is self._as_built[part] and not any(p.requires_grad for p in network.parameters())
