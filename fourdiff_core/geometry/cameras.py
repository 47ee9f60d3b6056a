"""Pinhole cameras: x right, y down, z forward; pixel (0, 0) covers [0, 1] x [0, 1].

Products are written as broadcasts, not matmuls, so that neither autocast nor TF32 can round them.
"""

import torch
from torch import Tensor


def pixel_rays(K: Tensor, height: int, width: int, stride: float = 1.0) -> Tensor:
    """Rays with z = 1 through the centres of a grid of `stride`-pixel cells: [B, 3, 3] -> [B, 3, height * width]."""
    v = (torch.arange(height, device=K.device, dtype=K.dtype)[:, None] + 0.5) * stride
    u = (torch.arange(width, device=K.device, dtype=K.dtype) + 0.5) * stride
    K = K[..., None, None]
    y = (v - K[:, 1, 2]) / K[:, 1, 1]
    x = (u - K[:, 0, 2] - K[:, 0, 1] * y) / K[:, 0, 0]
    return torch.stack([x, y.expand_as(x), torch.ones_like(x)], dim=1).flatten(2)


def unproject(depth: Tensor, K: Tensor, stride: float = 1.0) -> Tensor:
    """z-depth [B, H, W] -> points in the camera's axes [B, 3, H * W]."""
    return pixel_rays(K, depth.shape[1], depth.shape[2], stride) * depth.flatten(1)[:, None]


def rotate(matrix: Tensor, points: Tensor) -> Tensor:
    """[B, 3, 3] times [B, 3, N]."""
    x, y, z = points.split(1, dim=1)
    return matrix[:, :, 0:1] * x + matrix[:, :, 1:2] * y + matrix[:, :, 2:3] * z


def transform(a_from_b: Tensor, points: Tensor) -> Tensor:
    """[B, 4, 4] applied to points [B, 3, N] in b."""
    return rotate(a_from_b[:, :3, :3], points) + a_from_b[:, :3, 3:]


def inverted(a_from_b: Tensor) -> Tensor:
    """b_from_a, for rigid transforms [B, 4, 4]."""
    rotation = a_from_b[:, :3, :3].mT
    return torch.cat([torch.cat([rotation, -rotate(rotation, a_from_b[:, :3, 3:])], dim=2), a_from_b[:, 3:]], dim=1)


def octaves(x: Tensor, count: int) -> Tensor:
    """NeRF's encoding of coordinates: [..., C] -> [..., C * (1 + 2 * count)]."""
    angles = (x[..., None] * 2.0 ** torch.arange(count, device=x.device)).flatten(-2)
    return torch.cat([x, angles.sin(), angles.cos()], dim=-1)
