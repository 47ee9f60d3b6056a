"""The denoiser of Eq. 4: a diffusion transformer with adaLN-Zero, and cross-attention after each self-attention."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.geometry.rotary import RotaryTables
from fourdiff_core.networks.attention import CrossAttention, KVCache, SelfAttention
from fourdiff_core.networks.config import DenoiserConfig

TIME_CHANNELS = 256


class Context(NamedTuple):
    """The part of the denoiser's work that depends on neither the noise nor the time."""

    tokens: Tensor  # [B, M, width], the embedded prior and positions
    kv_caches: list[KVCache | None]  # one a block


class DiT(nn.Module):
    positions: Tensor

    def __init__(
        self, config: DenoiserConfig, grid: int, latent_channels: int, prior_channels: int, feature_channels: int
    ) -> None:
        super().__init__()
        width, area = config.width, config.patch**2
        self.patch, self.side = config.patch, grid // config.patch
        # One linear layer on [y_t, H_prior] is the sum of one on each; the prior's half then runs once an image.
        self.embed_latent = nn.Linear(latent_channels * area, width)
        self.embed_prior = nn.Linear(prior_channels * area, width, bias=False)
        self.embed_time = nn.Sequential(nn.Linear(TIME_CHANNELS, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.blocks: Any = nn.ModuleList(Block(config, feature_channels) for _ in range(config.layers))
        self.modulation = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, latent_channels * area)

        line = torch.arange(self.side, dtype=torch.float32)
        axes = [_sinusoids(axis.flatten(), width // 2) for axis in torch.meshgrid(line, line, indexing="xy")]
        self.register_buffer("positions", torch.cat(axes, dim=-1), persistent=False)

        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                starts_silent = name.endswith("modulation") or layer is self.output
                (nn.init.zeros_ if starts_silent else nn.init.xavier_uniform_)(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def prepare(self, prior: Tensor, features: Tensor | None, tables: RotaryTables | None) -> Context:
        """prior [B, P, G, G], features [B, N, F]."""
        crosses = [block.cross_attention for block in self.blocks]
        kv_caches = [cross.kv_cache(features, tables) if cross else None for cross in crosses]
        return Context(self.embed_prior(self._patches(prior)) + self.positions, kv_caches)

    def forward(self, noisy: Tensor, time: Tensor, context: Context) -> Tensor:
        """noisy [B, C, G, G], time [B] on a scale of 0 to 1000 -> [B, C, G, G]."""
        x = self.embed_latent(self._patches(noisy)) + context.tokens  # [B, M, width]
        condition = self._embedded(time)
        for block, kv_cache in zip(self.blocks, context.kv_caches, strict=True):
            x = block(x, condition, kv_cache)
        return self._unembedded(x, condition)

    def _embedded(self, time: Tensor) -> Tensor:
        return self.embed_time(_sinusoids(time, TIME_CHANNELS))[:, None]  # [B, 1, width]

    def _unembedded(self, x: Tensor, condition: Tensor) -> Tensor:
        x = self.output(_modulate(x, *self.modulation(condition).chunk(2, dim=-1)))
        return F.pixel_shuffle(x.mT.unflatten(2, (self.side, self.side)), self.patch).float()

    def _patches(self, grid: Tensor) -> Tensor:
        return F.pixel_unshuffle(grid, self.patch).flatten(2).mT.contiguous()


class Block(nn.Module):
    def __init__(self, config: DenoiserConfig, feature_channels: int) -> None:
        super().__init__()
        width, crosses = config.width, config.cross_attention != "none"
        self.self_attention = SelfAttention(width, config.heads)
        self.cross_attention = CrossAttention(width, config.heads, feature_channels) if crosses else None
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.modulation = nn.Linear(width, (9 if crosses else 6) * width)

    def forward(self, x: Tensor, condition: Tensor, kv_cache: KVCache | None) -> Tensor:
        terms = self.modulation(condition).split(x.shape[-1], dim=-1)  # a shift, a scale and a gate for each layer
        x = x + terms[2] * self.self_attention(_modulate(x, *terms[0:2]))
        if self.cross_attention:
            x = x + terms[8] * self.cross_attention(_modulate(x, *terms[6:8]), kv_cache)
        return x + terms[5] * self.mlp(_modulate(x, *terms[3:5]))


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=1e-6), 1 + scale.float())


def _sinusoids(values: Tensor, channels: int) -> Tensor:
    """[L] -> [L, channels]."""
    half = channels // 2
    angles = values[:, None].float() * 10_000 ** (-torch.arange(half, device=values.device) / half)
    return torch.cat([angles.cos(), angles.sin()], dim=-1)
