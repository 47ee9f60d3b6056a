"""The rasterizer with static shapes: a table of K slots for each pixel. It never synchronizes with the host."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from .fragments import ProjectedPoints, compute_cell_index, compute_transparency

MAX_SLOTS = 2**28  # in the table of one image


class DenseFragments(NamedTuple):
    """Each pixel's K nearest points, from near to far."""

    point_index: Tensor  # [B, K, size²], into N
    weight: Tensor  # [B, K, size²], 0 in an empty slot
    size: int

    @classmethod
    def from_selection(cls, points: ProjectedPoints, point_index: Tensor, valid_mask: Tensor) -> Self:
        """Compute the blend weights for a selector's `point_index` and `valid_mask`, both [B, K, size²]."""
        size = points.size
        pixels = torch.arange(size**2, device=point_index.device)
        # Empty slots point at different points, so that the backward pass's atomic additions do not contend.
        point_index = point_index.where(valid_mask, pixels % points.u.shape[1])
        du = (_gather_points(points.u, point_index) - (pixels % size + 0.5)).where(valid_mask, points.radius)
        dv = (_gather_points(points.v, point_index) - (pixels // size + 0.5)).where(valid_mask, points.radius)
        transparency = compute_transparency(du, dv, points.radius)  # 1 in an empty slot
        logs = transparency.log()  # the backward pass of cumprod would synchronize
        return cls(point_index, (1 - transparency) * (logs.cumsum(1) - logs).exp(), size)

    def composite(self, features: Tensor) -> tuple[Tensor, Tensor]:
        is_used = self.weight > 0  # an empty slot's point may have a feature that is not finite
        channels = [_gather_points(x, self.point_index).where(is_used, 0) * self.weight for x in features.unbind(1)]
        image = torch.stack([x.sum(1) for x in channels], dim=1)
        return image.unflatten(2, (self.size, self.size)), self.weight.sum(1).unflatten(1, (self.size, self.size))

    def compute_mixing_matrix(self, cells: int, tokens: int) -> Tensor:
        cell = compute_cell_index(torch.arange(self.size**2, device=self.weight.device), self.size, cells)
        entry = cell * tokens**2 + compute_cell_index(self.point_index, self.size, tokens)
        matrix = self.weight.new_zeros(len(self.weight), cells**2 * tokens**2)
        matrix = matrix.scatter_add(1, entry.flatten(1), self.weight.flatten(1) * (cells / self.size) ** 2)
        return matrix.unflatten(1, (cells**2, tokens**2))


def select_by_sorting(points: ProjectedPoints, points_per_pixel: int) -> tuple[Tensor, Tensor]:
    """Return the index of each pixel's nearest points and the mask of filled slots, both [B, K, size²]."""
    batch_size, point_count = points.u.shape
    device = points.u.device
    slot_count = min(points_per_pixel, point_count)
    if slot_count * points.size**2 > MAX_SLOTS:
        raise ValueError(
            f"At size {points.size}, points_per_pixel must be at most {MAX_SLOTS // points.size**2} on a GPU, not "
            f"{points_per_pixel}. Lower it, or render on the CPU."
        )
    pixel_count = batch_size * points.size**2
    by_depth = points.sort_by_depth(torch.arange(batch_size * point_count, device=device))
    pixel_index, covers = points.compute_windows(by_depth)
    covers = covers & points.compute_in_view_mask().flatten().index_select(0, by_depth)[:, None, None]

    # Misses get a key past the last pixel. The sort is stable, so a pixel's points stay in the order of their depths.
    keys, order = pixel_index.where(covers, pixel_count).flatten().sort(stable=True)
    starts = torch.searchsorted(keys, torch.arange(pixel_count + 1, device=device, dtype=keys.dtype))
    positions = starts[:-1].view(batch_size, 1, -1) + torch.arange(slot_count, device=device)[:, None]
    valid_mask = positions < starts[1:].view(batch_size, 1, -1)
    window_area = covers.shape[1] * covers.shape[2]
    return by_depth[order[positions.clamp(max=len(keys) - 1)] // window_area] % point_count, valid_mask


@torch.no_grad()
def select_by_pytorch3d(points: ProjectedPoints, points_per_pixel: int) -> tuple[Tensor, Tensor]:
    """Return what `select_by_sorting` does, from PyTorch3D's rasterizer."""
    from pytorch3d.renderer.points.rasterize_points import rasterize_points
    from pytorch3d.structures import Pointclouds

    # Its screen runs from 1 to -1, and it skips points with a negative z. Its GPU bins drop points when they overflow.
    u, v, z, keep, size, radius = points
    cloud = Pointclouds(torch.stack([1 - 2 * u / size, 1 - 2 * v / size, z.where(keep, -1)], dim=-1).float())
    selected = rasterize_points(cloud, size, 2 * radius / size, points_per_pixel, max_points_per_bin=u.shape[1])[0]
    selected = selected.flatten(1, 2).mT.long()
    return selected % u.shape[1], selected >= 0


def _gather_points(values: Tensor, point_index: Tensor) -> Tensor:
    """Look up values [B, N] at indices [B, K, P]."""
    return values.gather(1, point_index.flatten(1)).view(point_index.shape)
