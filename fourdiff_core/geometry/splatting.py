"""The differentiable point renderer of Eq. 2 (SynSin's), by sorting instead of a loop over pixels."""

import math

import torch
from torch import Tensor

from fourdiff_core.devices import requires_static_shapes

from .cameras import rotate, transform, unproject
from .fragments import Fragments, ProjectedPoints
from .fragments_dense import DenseFragments, select_by_pytorch3d, select_by_sorting
from .fragments_sparse import SparseFragments

MAX_RADIUS, MAX_SIZE = 32, 8192
MAX_CANDIDATES = 2**28  # pixels that are tested against the points of one image, at 9 bytes each or more
SELECTORS = {"torch": select_by_sorting, "pytorch3d": select_by_pytorch3d}


def splat(
    features: Tensor,
    depth: Tensor,
    exo_K: Tensor,
    ego_K: Tensor,
    ego_from_exo: Tensor,
    size: int,
    radius: float = 2.0,
    points_per_pixel: int = 16,
    backend: str = "torch",
) -> tuple[Tensor, Tensor]:
    """Renders exo pixels into the ego camera. Differentiable in the features, the depth and the cameras.

    features [B, C, H, W], depth [B, H, W], exo_K and ego_K [B, 3, 3], ego_from_exo [B, 4, 4]
    -> image [B, C, size, size], coverage [B, size, size]. Holes are 0. A depth that is not positive is no point.
    With `backend="pytorch3d"`, that package chooses each pixel's points; the result is the same.
    """
    if features.ndim != 4 or depth.shape != features.shape[:1] + features.shape[2:]:
        raise ValueError(
            f"splat takes features [B, C, H, W] and depth [B, H, W], not {list(features.shape)} and {list(depth.shape)}"
        )
    _check_limits(depth.shape, size, radius, points_per_pixel)
    dtype = torch.promote_types(depth.dtype, torch.float32)
    known = (depth > 0) & depth.isfinite()
    points = transform(ego_from_exo.to(dtype), unproject(depth.where(known, 1).to(dtype), exo_K.to(dtype)))
    fragments = rasterize(points, known.flatten(1), ego_K.to(dtype), size, radius, points_per_pixel, backend)
    return fragments.composite(features.flatten(2))


def _check_limits(shape: torch.Size, size: int, radius: float, points_per_pixel: int) -> None:
    batch, height, width = shape
    if radius <= 0 or points_per_pixel < 1:
        raise ValueError(f"radius and points_per_pixel must be positive, not {radius} and {points_per_pixel}")
    if not radius <= MAX_RADIUS:
        raise ValueError(f"radius must be at most {MAX_RADIUS} pixels, not {radius}. For larger discs, lower the size.")
    if not 1 <= size <= MAX_SIZE:
        raise ValueError(f"size must be from 1 to {MAX_SIZE}, not {size}.")
    if batch * size**2 >= 2**31:  # pixels are numbered in 32 bits
        raise ValueError(f"At size {size}, a batch may have {(2**31 - 1) // size**2} images, not {batch}. Split it.")
    if height * width * math.ceil(2 * radius) ** 2 > MAX_CANDIDATES:
        most = math.isqrt(MAX_CANDIDATES // (height * width)) / 2
        raise ValueError(
            f"For {width} x {height} points, radius must be at most {most:g}, not {radius}. Lower it, or reduce the "
            "features and the depth."
        )


def rasterize(
    points: Tensor, keep: Tensor, K: Tensor, size: int, radius: float, points_per_pixel: int, backend: str = "torch"
) -> Fragments:
    """Find each pixel's nearest points and their blend weights.

    Args:
        points: [B, 3, N], in the camera's axes.
        keep: [B, N], false for points to leave out.
        K: [B, 3, 3], the camera's intrinsics.
        size: The side of the image.
        radius: The radius of a point's disc, in pixels.
        points_per_pixel: The number of nearest points that a pixel blends.
        backend: A key of `SELECTORS`.
    """
    if backend not in SELECTORS:
        raise ValueError(f"backend must be one of {', '.join(SELECTORS)}, not {backend!r}")
    x, y, z = rotate(K, points).unbind(1)
    keep = keep & (z > 1e-8)
    z = z.where(keep, 1)
    projected = ProjectedPoints(x / z, y / z, z.detach(), keep, size, radius)
    if backend == "torch" and not requires_static_shapes(points):
        return SparseFragments.from_points(projected, points_per_pixel)
    return DenseFragments.from_selection(projected, *SELECTORS[backend](projected, points_per_pixel))
