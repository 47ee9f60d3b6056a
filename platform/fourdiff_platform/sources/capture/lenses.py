"""A capture's lenses, and the pinhole view that each is stored as. Pixel centres are at +0.5, for the makers too."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

WIDEST = np.tan(np.radians(60))  # half of the view, along its longer side, that is kept of a distorted image


@dataclass(frozen=True)
class Lens:
    """The models `radial` and `fisheye` have k1, k2, k3, k4, p1 and p2. With `colmap`, pycolmap projects."""

    width: float
    height: float
    focal: tuple[float, float]
    centre: tuple[float, float]
    model: Literal["pinhole", "radial", "fisheye", "colmap"] = "pinhole"
    parameters: tuple[float, ...] = ()
    colmap_model: str = ""

    def project(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Rays (x, y, 1) -> [..., 2], in shares of the image's width and height."""
        size = np.array([self.width, self.height])
        if self.model == "colmap":
            import pycolmap

            camera = pycolmap.Camera(model=self.colmap_model, params=self.parameters)
            rays = np.stack([x, y, np.ones_like(x)], axis=-1)
            return camera.img_from_cam(rays.reshape(-1, 3)).reshape(*x.shape, 2) / size
        if self.model == "fisheye":
            radius = np.hypot(x, y).clip(1e-9)
            x, y = x * np.arctan(radius) / radius, y * np.arctan(radius) / radius
        if self.model != "pinhole":
            k1, k2, k3, k4, p1, p2 = self.parameters
            r2 = x * x + y * y
            radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
            x, y = (
                x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
                y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
            )
        return (np.stack([x, y], axis=-1) * self.focal + self.centre) / size

    def intrinsics(self, size: tuple[int, int] = (1, 1)) -> np.ndarray:
        """K of its pinhole view, in an image of `size`."""
        (fx, fy), (cx, cy) = np.multiply(self.focal, zoom(self)), self.centre
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) * [[size[0] / self.width], [size[1] / self.height], [1]]


@lru_cache(maxsize=256)
def zoom(lens: Lens) -> float:
    """The factor on the focal length that gives the widest pinhole view with no empty pixel.

    It widens a narrow view by steps, since a lens's polynomial folds back into the image far outside it.
    """
    if lens.model == "pinhole":
        return 1.0
    size, along, ones = np.array([lens.width, lens.height]), np.linspace(0, 1, 9), np.ones(9)
    border = np.stack([np.r_[along, along, 0 * ones, ones], np.r_[0 * ones, ones, along, along]], axis=-1)
    widest = (size / 2 / lens.focal).max() / WIDEST
    zooms = np.geomspace(4 * max(1, widest), max(widest, 0.25), 200)
    places = lens.project(*np.moveaxis((border * size - lens.centre) / lens.focal / zooms[:, None, None], -1, 0))
    reach = np.linalg.norm(places * size - lens.centre, axis=-1)
    fits = ((places >= 0) & (places <= 1)).all((1, 2)) & (np.diff(reach, axis=0, prepend=0) > 0).all(1)
    return float(zooms[max(0, np.cumprod(fits).sum() - 1)])


@lru_cache(maxsize=8)
def places_in(lens: Lens, size: tuple[int, int]) -> np.ndarray:
    """[H, W, 2]: where each pixel of the pinhole view is in the lens's image, in shares of its sides."""
    K = lens.intrinsics(size)
    x, y = np.meshgrid(*((np.arange(size[axis]) + 0.5 - K[axis, 2]) / K[axis, axis] for axis in (0, 1)))
    return np.nan_to_num(lens.project(x, y)).astype(np.float32)
