"""The 3DiM baseline (Watson et al., ICLR 2023), on a DiT as the 4DIFF paper builds it.

The clean exo frame and the noisy ego frame pass through the same blocks, each with its own noise level and camera
rays, and attend to each other. It has no geometry beyond those rays.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.batch import Batch
from fourdiff_core.geometry.cameras import inverted, octaves, pixel_rays, rotate
from fourdiff_core.methods.latent_diffusion.model import Conditioning, LatentDiffusion
from fourdiff_core.methods.threedim.config import ThreeDiMConfig
from fourdiff_core.networks.config import DenoiserConfig
from fourdiff_core.networks.dit import Context, DiT

ORIGIN_OCTAVES, DIRECTION_OCTAVES = 15, 8
RAY_CHANNELS = 3 * (1 + 2 * ORIGIN_OCTAVES) + 3 * (1 + 2 * DIRECTION_OCTAVES)
SCENE_METRES = 8  # origins are divided by this, so that the lowest octave does not wrap around within a room


class ThreeDiM(LatentDiffusion):
    Config = ThreeDiMConfig
    denoiser: TwoFrameDiT

    def __init__(self, config: ThreeDiMConfig) -> None:
        super().__init__(config)
        self.denoiser = TwoFrameDiT(config.denoiser, self.grid, self.autoencoder.channels)

    def condition(self, batch: Batch) -> Conditioning:
        exo = self.autoencoder.moments(batch.exo)[:, : self.autoencoder.channels]
        exo_from_ego = inverted(batch.ego_from_exo)
        exo_from_exo = torch.eye(4, device=exo.device).expand_as(exo_from_ego)
        rays = self._rays(torch.cat([batch.ego_K, batch.exo_K]), torch.cat([exo_from_ego, exo_from_exo]))
        return Conditioning(self.denoiser.prepare_frames(exo, rays))

    def _rays(self, K: Tensor, exo_from_camera: Tensor) -> Tensor:
        """Each latent cell's ray in exo axes, encoded as in NeRF: [2B, RAY_CHANNELS, G, G]."""
        directions = rotate(exo_from_camera[:, :3, :3], pixel_rays(K, self.grid, self.grid, self.config.stride)).mT
        origin = octaves(exo_from_camera[:, None, :3, 3] / SCENE_METRES, ORIGIN_OCTAVES)
        encoded = [origin.expand(-1, self.grid**2, -1), octaves(F.normalize(directions, dim=-1), DIRECTION_OCTAVES)]
        return torch.cat(encoded, dim=-1).mT.unflatten(2, (self.grid, self.grid))


class TwoFrameDiT(DiT):
    """Along the batch, all ego frames come first and then all exo frames."""

    def __init__(self, config: DenoiserConfig, grid: int, latent_channels: int) -> None:
        super().__init__(replace(config, cross_attention="plain"), grid, latent_channels, RAY_CHANNELS, config.width)
        self.frames = nn.Parameter(torch.randn(2, 1, 1, config.width) * 0.02)  # tells the two apart

    def prepare_frames(self, exo: Tensor, rays: Tensor) -> Context:
        """Its tokens are the two frames' poses, followed by the exo latent: [3B, M, width]."""
        poses = (self.embed_prior(self._patches(rays)).unflatten(0, (2, -1)) + self.frames).flatten(0, 1)
        return Context(torch.cat([poses, self.embed_latent(self._patches(exo))]), [])

    def forward(self, noisy: Tensor, time: Tensor, context: Context) -> Tensor:
        count = len(noisy)
        poses, exo = context.tokens.split([2 * count, count])
        x = torch.cat([self.embed_latent(self._patches(noisy)), exo]) + self.positions
        # As 3DiM's FiLM layers do, every token is modulated by its frame's noise level and by its own ray.
        condition = self._embedded(torch.cat([time, torch.zeros_like(time)])) + F.silu(poses)
        for block in self.blocks:
            other = F.layer_norm(x, x.shape[-1:]).roll(count, dims=0)
            x = block(x, condition, block.cross_attention.kv_cache(other, None))
        return self._unembedded(x[:count], condition[:count])
