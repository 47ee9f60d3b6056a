"""3D-aware rotary cross-attention (Eq. 5 and 6), exactly, in three matrix products.

R[m, n] is the shortest rotation from key n's direction to query m's. Give each direction a right-handed frame
(e1, e2, n). In those frames R leaves n alone and turns the tangent plane by an angle phi[m, n], so for each triple

    q^T R k = qn kn + cos(phi) (q1 k1 + q2 k2) + sin(phi) (q2 k1 - q1 k2).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class RotaryTables(NamedTuple):
    """All that Eq. 5 needs of the geometry; shared by every head, layer and sampling step."""

    query_frames: Tensor  # [B, M, 3, 3], rows e1, e2, n
    key_frames: Tensor  # [B, N, 3, 3]
    cos: Tensor  # [B, 1, M, N]
    sin: Tensor  # [B, 1, M, N]


def rotary_attention(q: Tensor, k: Tensor, v: Tensor, query_dirs: Tensor, key_dirs: Tensor) -> Tensor:
    """softmax(q^T R k / sqrt(d)) v, with R acting on consecutive triples of channels; leftovers are not rotated.

    q [B, heads, M, d], k and v [B, heads, N, d], unit vectors [B, M, 3] and [B, N, 3] -> [B, heads, M, d].
    """
    if query_dirs.shape != (len(q), q.shape[2], 3) or key_dirs.shape != (len(k), k.shape[2], 3):
        raise ValueError(
            f"q {list(q.shape)} and k {list(k.shape)} need one direction a token, [B, M, 3] and [B, N, 3], "
            f"not {list(query_dirs.shape)} and {list(key_dirs.shape)}"
        )
    tables = rotary_tables(query_dirs, key_dirs)
    return attend(q, in_frames(k, tables.key_frames), v, tables)


def rotary_tables(query_dirs: Tensor, key_dirs: Tensor) -> RotaryTables:
    """The frames and the angles between them, for directions [B, M, 3] and [B, N, 3]."""
    a, b = _quaternion(query_dirs), _quaternion(key_dirs)
    # phi is the twist of the quaternion between two frames. Its half-angle terms vanish linearly as directions
    # become opposite, where the terms of cos(phi) itself vanish quadratically and drown in rounding.
    (aw, ax, ay, az), (bw, bx, by, bz) = a[:, None, :, None].unbind(-1), b[:, None, None].unbind(-1)
    c = aw * bw + ax * bx + ay * by + az * bz
    s = aw * bz - az * bw + ay * bx - ax * by
    # Opposite directions have no one shortest rotation. Every phi gives a half turn; take 0.
    defined = c * c + s * s > 1e-12
    c, s = c.where(defined, 1), s.where(defined, 0)
    norm = c * c + s * s
    return RotaryTables(_frame(a), _frame(b), (c * c - s * s) / norm, 2 * c * s / norm)


def in_frames(x: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Splits [B, heads, L, d] into its tangent parts (all x1, then all x2) and the parts that R leaves alone.

    Both are [B, heads, channels, L]: with the tokens last, each product below runs along memory.
    """
    rotated = x.shape[-1] // 3 * 3
    triples, rest = x.mT.contiguous().split([rotated, x.shape[-1] - rotated], dim=2)
    a, b, c = triples.unflatten(2, (-1, 3)).unbind(3)
    axes = frames.permute(2, 3, 0, 1).to(x.dtype).contiguous()[:, :, :, None, None]
    x1, x2, xn = ((a * axis[0]).addcmul(b, axis[1]).addcmul(c, axis[2]) for axis in axes)
    return torch.cat([x1, x2], dim=2), torch.cat([xn, rest], dim=2)


def attend(q: Tensor, keys: tuple[Tensor, Tensor], v: Tensor, tables: RotaryTables) -> Tensor:
    """Eq. 5 and 6, for keys that `in_frames` has already split."""
    q_tangent, q_fixed = in_frames(q * q.shape[-1] ** -0.5, tables.query_frames)
    k_tangent, k_fixed = keys
    q1, q2 = q_tangent.split([q.shape[-1] // 3] * 2, dim=2)
    scores = q_fixed.mT @ k_fixed
    scores.addcmul_(tables.cos.to(scores.dtype), q_tangent.mT @ k_tangent)
    scores.addcmul_(tables.sin.to(scores.dtype), torch.cat([q2, -q1], dim=2).mT @ k_tangent)
    return scores.softmax(-1) @ v


def _quaternion(direction: Tensor) -> Tensor:
    """Some rotation (w, x, y, z) that takes +z to each direction, by whichever formula is far from its pole."""
    x, y, z = F.normalize(direction.to(torch.promote_types(direction.dtype, torch.float32)), dim=-1).unbind(-1)
    zero = torch.zeros_like(z)
    ahead, behind = torch.stack([1 + z, -y, x, zero], -1), torch.stack([-y, 1 - z, zero, x], -1)
    return F.normalize(torch.where(z[..., None] >= 0, ahead, behind), dim=-1)


def _frame(quaternion: Tensor) -> Tensor:
    """Where the rotation takes the three axes, as rows."""
    w, x, y, z = quaternion.unbind(-1)
    e1 = [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)]
    e2 = [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)]
    n = [2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)]
    return torch.stack(e1 + e2 + n, dim=-1).unflatten(-1, (3, 3))
