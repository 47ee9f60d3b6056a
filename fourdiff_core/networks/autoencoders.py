"""The frozen map between images [B, 3, S, S] and the grid [B, C, G, G] that is diffused."""

from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from fourdiff_core.hub import wants_pretrained
from fourdiff_core.networks.pretrained import SD_VAE


class StableDiffusionVAE(nn.Module):
    channels = 4
    bounded = False
    SCALE = 0.18215  # gives the latents unit variance

    def __init__(self) -> None:
        from diffusers import AutoencoderKL

        super().__init__()
        vae: Any = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
        self.vae = vae
        if wants_pretrained("frozen"):
            vae.load_state_dict(_with_current_names(load_file(SD_VAE.download())))
        self.to(memory_format=torch.channels_last)

    def moments(self, image: Tensor) -> Tensor:
        """The latent's mean and deviation, [B, 2C, G, G]."""
        mean, log_variance = self.vae.encode(image * 2 - 1).latent_dist.parameters.float().chunk(2, dim=1)
        return torch.cat([mean, (log_variance.clamp(-30, 20) / 2).exp()], dim=1) * self.SCALE

    def decode(self, latent: Tensor) -> Tensor:
        return (self.vae.decode(latent / self.SCALE).sample.float() / 2 + 0.5).clamp(0, 1)


def _with_current_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The published file names its attention layers as diffusers did in 2022."""
    for old, new in {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}.items():
        weights = {name.replace(f".{old}.", f".{new}."): tensor for name, tensor in weights.items()}
    return weights


class FoldedPixels(nn.Module):
    """Pixel-space diffusion: each stride x stride block of pixels, in [-1, 1], is one cell."""

    bounded = True

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.channels = 3 * stride**2

    def moments(self, image: Tensor) -> Tensor:
        """The mean alone: nothing is random."""
        return F.pixel_unshuffle(image * 2 - 1, self.stride)

    def decode(self, latent: Tensor) -> Tensor:
        return (F.pixel_shuffle(latent, self.stride) / 2 + 0.5).clamp(0, 1)
