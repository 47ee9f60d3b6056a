"""A user's photograph with its camera and perhaps its depth, checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from fourdiff_core.batch import Views
from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import FARTHEST, checked_intrinsics, checked_pose, first_from_each, intrinsics
from fourdiff_core.inputs.images import Window, exo_window
from fourdiff_core.inputs.photographs import assumed_field_of_view, field_of_view, origin_of, upright_rgb


@dataclass(frozen=True)
class Shot:
    pixels: np.ndarray  # uint8 [H, W, 3], upright
    K: np.ndarray
    depth: np.ndarray | None  # of the whole image at any resolution, 0 where unknown

    @classmethod
    def of(cls, exo: object, exo_K: ArrayLike | None, exo_depth: ArrayLike | None) -> Self:
        if not isinstance(exo, Image.Image):
            raise InputError(f"exo must be a PIL image, not {type(exo).__name__}. Use PIL.Image.open or .fromarray.")
        image = upright_rgb(exo, copy=False)
        if exo_K is None:
            exo_K = intrinsics(field_of_view(image) or assumed_field_of_view(image.size), image.size)
        K = checked_intrinsics(exo_K, "exo_K", image.size, origin_of(image))
        return cls(np.array(image), K, None if exo_depth is None else _checked_depth(exo_depth, image.size))

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], len(self.pixels)

    def framed(self, ego_from_exo: np.ndarray, config: ModelConfig) -> Views:
        return self.view(exo_window(*self.size, self.K, ego_from_exo, config.framing), ego_from_exo, config.size)

    def view(self, window: Window, ego_from_exo: np.ndarray, size: int) -> Views:
        view = window.view(self.pixels, self.K, ego_from_exo, size)
        if self.depth is None:
            return view
        return replace(view, given_depth=window.samples(self.depth, size, self.size)[None, None])


def shots_of(exo: Any, exo_K: Any, exo_depth: Any) -> list[Shot]:
    """Of one photograph, or of a list of them with lists of the rest."""
    if not isinstance(exo, list | tuple):
        return [Shot.of(exo, exo_K, exo_depth)]
    rest = for_each_view(exo_K, "exo_K", len(exo)), for_each_view(exo_depth, "exo_depth", len(exo))
    return [Shot.of(*row) for row in zip(exo, *rest, strict=True)]


def for_each_view(value: Any, name: str, count: int) -> list[Any]:
    if value is None:
        return [None] * count
    if not isinstance(value, Sequence | np.ndarray | torch.Tensor) or len(value) != count:
        raise InputError(f"{name} must be a list of {count} matrices, one for each exo image.")
    return list(value)


def _checked_depth(value: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    depth = np.asarray(value).squeeze()
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise InputError(
            f"exo_depth must be an array [height, width] of float metres, not {depth.dtype} of shape "
            f"{list(depth.shape)}. Divide millimetres by 1000."
        )
    if abs(depth.shape[1] / depth.shape[0] * size[1] / size[0] - 1) > 0.02:
        raise InputError(
            f"exo_depth is {depth.shape[1]} x {len(depth)}, which cannot cover the upright image, of {size[0]} x "
            f"{size[1]}. It may have any resolution, but must show the same view."
        )
    depth = np.where((depth > 0) & (depth < FARTHEST) & (np.abs(depth - 65.535) > 1e-4), depth, 0).astype(np.float32)
    if not depth.any():
        raise InputError("exo_depth is unknown everywhere: it has no finite value over 0. Leave it out.")
    return depth


def rig_of(exo_from_world: Any, count: int) -> list[np.ndarray] | None:
    """first_from_exo of each view, from where calibrated cameras stand in any one set of axes."""
    if exo_from_world is None:
        return None
    given = for_each_view(exo_from_world, "exo_from_world", count)
    return first_from_each([checked_pose(pose, "exo_from_world") for pose in given])
