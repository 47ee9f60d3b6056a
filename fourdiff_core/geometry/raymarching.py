"""Where each ego ray first meets the surface that an exo camera's depth map describes.

A ray's image in the exo camera is a straight line, along which the ray's inverse depth and that of any plane are both
linear. So it is enough to step along that line, and to interpolate between the two steps around a crossing. Every ego
pixel asks for itself, which is why a surface stays closed however near it is. No size depends on the scene.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .cameras import inverted, pixel_rays, rotate


class EgoRays(NamedTuple):
    """The point at z-depth d along each of P ego rays is `direction * d + origin`, which is (x w, y w, w).

    There w is its z-depth in the exo camera, and x and y run from -1 to 1 across the exo image.
    """

    direction: Tensor  # [N, 3, P]
    origin: Tensor  # [N, 3, 1]

    @classmethod
    def of(cls, exo_K: Tensor, exo_size: int, ego_K: Tensor, ego_size: int, ego_from_exo: Tensor) -> EgoRays:
        exo_from_ego = inverted(ego_from_exo)
        K = _centred(exo_K, exo_size)
        direction = rotate(rotate(K, exo_from_ego[:, :3, :3]), pixel_rays(ego_K, ego_size, ego_size))
        return cls(direction, rotate(K, exo_from_ego[:, :3, 3:]))

    @staticmethod
    def origin_of(exo_K: Tensor, exo_size: int, ego_from_exo: Tensor) -> Tensor:
        return rotate(_centred(exo_K, exo_size), inverted(ego_from_exo)[:, :3, 3:])

    def project(self, inverse_depth: Tensor) -> tuple[Tensor, Tensor]:
        """Ego inverse depths [N, K, P] -> places in the exo image [N, K, P, 2], and exo inverse depths [N, K, P].

        A point behind the exo camera lands far outside its image.
        """
        x, y, w = (
            torch.addcmul(a[:, None], b[:, None], inverse_depth)
            for a, b in zip(self.direction.unbind(1), self.origin.unbind(1), strict=True)
        )
        scale = 1 / w.clamp(min=1e-6)
        return torch.stack([(x * scale).where(w > 0, 2), y * scale], dim=-1), inverse_depth * scale


def _centred(K: Tensor, size: int) -> Tensor:
    return torch.cat([K[:, :2] * (2 / size) - K[:, 2:], K[:, 2:]], dim=1)


def sample(values: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """values [N, C, H, W] at places [N, K, P, 2] -> [N, C, K, P]."""
    return F.grid_sample(values, places, mode, padding_mode="border", align_corners=False)


def first_hit(rays: EgoRays, surface: Tensor, near: Tensor, far: Tensor, steps: int, max_slope: float) -> Tensor:
    """The ego inverse depth [N, P] at which each ray enters `surface`, or 0. Differentiable in the surface.

    `surface` [N, 1, S, S] is the exo image's inverse depth. Where it changes by more than `max_slope` of itself from
    one pixel to the next, it is an edge with nothing between its two sides, and a ray passes through.
    """
    start, stop, crosses_view = _inside_view(rays, near, far)
    stride = (stop - start) / (steps - 1)  # of x, y, the exo inverse depth, and that times the ego depth: [N, P, 4]
    with torch.no_grad():
        count = torch.arange(steps, device=surface.device)[:, None]
        places = torch.addcmul(start[:, None, :, :2].flatten(2), stride[:, None, :, :2].flatten(2), count)
        found = sample(surface, places.unflatten(2, (-1, 2)))[:, 0]
        in_front = torch.addcmul(start[:, None, :, 2].contiguous(), stride[:, None, :, 2].contiguous(), count) > found
        pixels = (stride[:, None, :, :2].norm(dim=-1) * (surface.shape[-1] / 2)).clamp(1e-3, 1)
        is_smooth = (found[:, 1:] - found[:, :-1]).abs_() < found[:, 1:] * (max_slope * pixels)
        # The largest of a falling count is the first crossing, and is quicker to find than an argmax.
        falling = (steps - 1 - count[:-1]).to(torch.uint8)
        first = ((in_front[:, :-1] & ~in_front[:, 1:] & is_smooth).view(torch.uint8) * falling).amax(1)
    before = torch.addcmul(start, stride, (steps - 1 - first.float()).clamp(max=steps - 2)[..., None])
    ends = torch.stack([before, before + stride], dim=1)
    gap = ends[..., 2] - sample(surface, ends[..., :2])[:, 0]
    hit = torch.addcmul(before, stride, (gap[:, 0] / (gap[:, 0] - gap[:, 1]).clamp(min=1e-6)).clamp(0, 1)[..., None])
    return (hit[..., 2] / hit[..., 3]).where((first > 0) & crosses_view, 0)


def _inside_view(rays: EgoRays, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Both ends [N, P, 4] of the part of each ray that the exo camera could see, and whether there is such a part."""

    def sides(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
        return torch.stack([w - x, w + x, w - y, w + y, w])

    slope, offset = sides(*rays.direction.unbind(1)), sides(*rays.origin.unbind(1))
    offset = torch.cat([offset[:4], offset[4:] - near])
    meets = -offset / slope.where(slope.abs() > 1e-9, 1e-9)
    enters, leaves = (
        meets.where(slope > -1e-9, 0).amax(0).maximum(near),
        meets.where(slope <= -1e-9, far).amin(0).minimum(far),
    )

    def end(depth: Tensor) -> Tensor:
        x, y, w = torch.addcmul(rays.origin, rays.direction, depth[:, None]).unbind(1)
        return torch.stack([x, y, torch.ones_like(w), depth], dim=-1) / w.maximum(near)[..., None]

    return end(enters.minimum(far)), end(leaves.maximum(near)), enters < leaves
