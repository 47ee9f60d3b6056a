"""What the dense and the sparse rasterizer share. A fragment is one point's contribution to one pixel."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Fragments(Protocol):
    def composite(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Blend per-point features [B, C, N] into an image [B, C, size, size] and its coverage [B, size, size]."""

    def compute_mixing_matrix(self, cells: int, tokens: int) -> Tensor:
        """Return [B, cells², tokens²]: the fraction of each ego cell that each exo token covers.

        Compositing is linear, so multiplying by this matrix renders wide features without holding them per pixel.
        The points must be the pixels of an exo image of the ego image's size.
        """


class ProjectedPoints(NamedTuple):
    """Discs of `radius` pixels in a square image of side `size`."""

    u: Tensor  # [B, N], in pixels
    v: Tensor
    z: Tensor  # [B, N], positive
    keep: Tensor  # [B, N]
    size: int
    radius: float

    def compute_in_view_mask(self) -> Tensor:
        """Return [B, N], true for the kept points whose discs may reach the image."""
        low, high = -self.radius, self.size + self.radius
        return self.keep & (self.u > low) & (self.u < high) & (self.v > low) & (self.v < high)

    def sort_by_depth(self, point_index: Tensor) -> Tensor:
        """Order indices into B * N from near to far. Equal depths keep their order."""
        # Positive floats order as their bits do, and integers get a radix sort.
        depth = self.z.flatten().index_select(0, point_index)
        depth_bits = depth.view(torch.int32 if depth.dtype == torch.float32 else torch.int64)
        return point_index.index_select(0, depth_bits.argsort(stable=True))

    def compute_windows(self, point_index: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pixels around P points, as indices into B * size², and whether each disc covers them.

        Both tensors are [P, window, window].
        """
        size, radius = self.size, self.radius
        window = torch.arange(math.ceil(2 * radius), device=point_index.device)

        def compute_axis(position: Tensor) -> tuple[Tensor, Tensor]:
            position = position.detach().flatten().index_select(0, point_index)[:, None]
            index = (position - 0.5 - radius).floor() + 1 + window
            return index.int(), (index + 0.5 - position).square().where((index >= 0) & (index < size), math.inf)

        column, du2 = compute_axis(self.u)
        row, dv2 = compute_axis(self.v)
        image_index = (point_index // self.u.shape[1]).int()[:, None]
        pixel_index = ((image_index * size + row) * size)[:, :, None] + column[:, None, :]
        return pixel_index, dv2[:, :, None] + du2[:, None, :] < radius**2


def compute_transparency(du: Tensor, dv: Tensor, radius: float) -> Tensor:
    """Return 1 - alpha of a disc, at the offset (du, dv) from its centre."""
    return ((du * du + dv * dv) / radius**2).clamp(0.001, 1).sqrt()


def compute_cell_index(pixel_index: Tensor, size: int, cells: int) -> Tensor:
    """Map pixels of a size x size image to the cells of a cells x cells grid over it."""
    return pixel_index // size * cells // size * cells + pixel_index % size * cells // size
