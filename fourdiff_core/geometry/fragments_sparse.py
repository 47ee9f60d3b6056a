"""The rasterizer for eager execution on a CPU. It skips points out of view and empty slots, so its shapes vary."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from .fragments import ProjectedPoints, compute_cell_index, compute_transparency


class SparseFragments(NamedTuple):
    """A list of F fragments, ordered by pixel and then by depth."""

    pixel_index: Tensor  # [F], into B * size²
    point_index: Tensor  # [F], into B * N
    weight: Tensor  # [F]
    batch_size: int
    size: int

    @classmethod
    def from_points(cls, points: ProjectedPoints, points_per_pixel: int) -> Self:
        pixel_index, point_index, depth_rank = _select_nearest(points, points_per_pixel)
        size = points.size
        du = points.u.flatten().index_select(0, point_index) - (pixel_index % size + 0.5)
        dv = points.v.flatten().index_select(0, point_index) - (pixel_index // size % size + 0.5)
        transparency = compute_transparency(du, dv, points.radius)

        # The transmittance is a product over the fragments in front: a difference of two running sums of logarithms.
        # The sum runs through the whole batch, so it needs float64.
        logs = transparency.log().double()
        running_sum = logs.cumsum(0) - logs
        front_index = torch.arange(len(pixel_index), device=pixel_index.device) - depth_rank
        transmittance = (running_sum - running_sum.index_select(0, front_index)).to(transparency.dtype).exp()
        return cls(pixel_index.long(), point_index, (1 - transparency) * transmittance, len(points.u), size)

    def composite(self, features: Tensor) -> tuple[Tensor, Tensor]:
        zeros = self.weight.new_zeros(self.batch_size * self.size**2)

        def sum_by_pixel(values: Tensor) -> Tensor:
            return zeros.scatter_add(0, self.pixel_index, values).view(self.batch_size, self.size, self.size)

        # A channel at a time: torch's one-dimensional gathers are several times as fast as its row gathers.
        channels = [self.weight * x.flatten().index_select(0, self.point_index) for x in features.unbind(1)]
        return torch.stack([sum_by_pixel(x) for x in channels], dim=1), sum_by_pixel(self.weight)

    def compute_mixing_matrix(self, cells: int, tokens: int) -> Tensor:
        pixels = torch.arange(self.size**2, device=self.weight.device)
        cell, token = (compute_cell_index(pixels, self.size, count) for count in (cells, tokens))
        image_index = torch.arange(self.batch_size, device=pixels.device)[:, None]
        row = ((image_index * cells**2 + cell) * tokens**2).flatten().index_select(0, self.pixel_index)
        entry = row + token.repeat(self.batch_size).index_select(0, self.point_index)
        matrix = self.weight.new_zeros(self.batch_size * cells**2 * tokens**2)
        return matrix.scatter_add(0, entry, self.weight * (cells / self.size) ** 2).view(-1, cells**2, tokens**2)


def _select_nearest(points: ProjectedPoints, points_per_pixel: int) -> tuple[Tensor, ...]:
    """Return the pixel, the point and the depth rank within the pixel of each fragment."""
    point_index = points.sort_by_depth(_find_true_indices(points.compute_in_view_mask()))
    pixel_index, covers = points.compute_windows(point_index)

    # The sort is stable, so a pixel's points stay in the order of their depths.
    hit_index = _find_true_indices(covers)
    pixel_index, order = pixel_index.flatten().index_select(0, hit_index).sort(stable=True)
    point_index = point_index.index_select(0, hit_index.index_select(0, order) // covers.shape[1:].numel())
    del hit_index, order, covers
    counts = torch.bincount(pixel_index)
    starts = (counts.cumsum(0) - counts).index_select(0, pixel_index)
    depth_rank = torch.arange(len(pixel_index), device=pixel_index.device) - starts
    nearest = _find_true_indices(depth_rank < points_per_pixel)
    return tuple(index.index_select(0, nearest) for index in (pixel_index, point_index, depth_rank))


def _find_true_indices(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]
