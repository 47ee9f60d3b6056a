"""One pose of the wearer from what several calibrated cameras each make of it."""

import torch
import torch.nn.functional as F
from torch import Tensor

ALONG_THE_RAY = 0.05  # a camera's weight on how far away a head is, beside 1 on its direction


def fused_pose(first_from_ego: Tensor, cameras: Tensor, trust: Tensor, spread: Tensor) -> Tensor:
    """[B, 4, 4], from V estimates [B, V, 4, 4] by cameras at `cameras` [B, V, 3], all in the first one's axes.

    The eyes are triangulated, and the rotations averaged. `trust` [B, V] weighs a view, and `spread` [B, V] is the
    error to expect of its rotation.
    """
    poses, trust = first_from_ego.double(), trust.double()[..., None, None]
    eyes = poses[..., :3, 3:]
    offset = eyes - cameras[..., None]
    ray = F.normalize(offset, dim=-2)
    precision = torch.eye(3).to(poses) - (1 - ALONG_THE_RAY) * ray * ray.mT
    precision = precision * trust / offset.square().sum(-2, keepdim=True)
    fused = poses[:, 0].clone()
    fused[:, :3, 3:] = torch.linalg.solve(precision.sum(1), (precision @ eyes).sum(1))
    fused[:, :3, :3] = nearest_rotation((poses[..., :3, :3] * trust / spread[..., None, None].square()).sum(1))
    return fused.to(first_from_ego)


def nearest_rotation(matrices: Tensor) -> Tensor:
    U, _, Vh = torch.linalg.svd(matrices)
    return torch.cat([U[..., :2], U[..., 2:] * torch.linalg.det(U @ Vh)[..., None, None]], dim=-1) @ Vh
