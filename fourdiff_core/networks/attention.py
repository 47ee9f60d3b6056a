"""The two attention layers of a denoiser block."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.geometry.rotary import RotaryTables, attend, in_frames


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (_split_heads(part, self.heads) for part in self.qkv(x).chunk(3, dim=-1))
        return self.out(_merge_heads(_plain_attention(q, k, v)))


class KVCache(NamedTuple):
    """One layer's keys and values, which do not change from one sampling step to the next."""

    keys: tuple[Tensor, ...]  # whole for plain attention, split by `in_frames` for rotary
    values: Tensor  # [B, heads, N, d]
    tables: RotaryTables | None


class CrossAttention(nn.Module):
    """Ego tokens attend to exo features: by Eq. 5 and 6 when given rotary tables, plainly otherwise."""

    def __init__(self, width: int, heads: int, feature_channels: int) -> None:
        super().__init__()
        self.heads = heads
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(feature_channels, 2 * width)
        self.out = nn.Linear(width, width)

    def kv_cache(self, features: Tensor, tables: RotaryTables | None) -> KVCache:
        k, v = (_split_heads(part, self.heads) for part in self.kv(features).chunk(2, dim=-1))
        return KVCache((k,) if tables is None else in_frames(k, tables.key_frames), v.contiguous(), tables)

    def forward(self, x: Tensor, kv_cache: KVCache) -> Tensor:
        q = _split_heads(self.q(x), self.heads)
        keys, values, tables = kv_cache
        if tables is None:
            return self.out(_merge_heads(_plain_attention(q, keys[0], values)))
        return self.out(_merge_heads(attend(q, (keys[0], keys[1]), values, tables)))


def prefers_plain_attention(x: Tensor) -> bool:
    """On a CPU in bf16, torch's fused attention takes three times as long as two products and a softmax."""
    return x.is_cpu and (x.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu"))


def _plain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if prefers_plain_attention(q):
        return ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """[B, L, heads * d] -> [B, heads, L, d]."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def _merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
