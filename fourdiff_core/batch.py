"""What the model is given."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.devices import upload


@dataclass(frozen=True)
class Views:
    """V exo views of each of B pairs. The first is the pair's own, and a pair with fewer than V repeats it.

    Each view is there twice: as the model's square, and at its stored resolution, of which the square is a resize.
    """

    exo: Tensor  # [B, V, 3, S, S]
    exo_K: Tensor  # [B, V, 3, 3], of the square
    ego_from_exo: Tensor  # [B, V, 4, 4]
    image: Tensor  # [B, V, 3, H, W], with its last row and column repeated up to the size of the batch's largest
    image_size: Tensor  # [B, V, 2], its own width and height
    present: Tensor  # [B, V], false for the repeats
    disparity: Tensor | None = None  # [B, V, S, S]
    given_depth: Tensor | None = None  # [B, V, S, S]
    cleared: Tensor | None = None  # [B, V, S, S], true where a video's background has replaced the wearer

    @classmethod
    def join(cls, parts: list[Self], axis: int = 0) -> Self:
        """Along the pairs, or with `axis=1` along the views."""
        height, width = (max(part.image.shape[side] for part in parts) for side in (-2, -1))
        count = max(part.present.shape[1] for part in parts) if axis == 0 else 0
        padded = [part._padded(count, height, width) for part in parts]
        return cls(**_joined(padded, axis))

    @classmethod
    def of_squares(cls, batch: Batch) -> Self:
        """For a batch that has no views of its own."""
        exo, size = batch.exo[:, None], batch.exo_K.new_tensor(batch.exo.shape[2:]).expand(len(batch), 1, 2)
        return cls(exo, batch.exo_K[:, None], batch.ego_from_exo[:, None], exo, size, size[..., 0] > 0)

    def rows(self, rows: slice) -> Self:
        return _mapped(self, lambda x: x[rows])

    def view(self, number: int) -> Self:
        return _mapped(self, lambda x: x[:, number : number + 1])

    def to(self, device: torch.device) -> Self:
        return _moved(self, device)

    def pad_images(self, multiple: int) -> Self:
        """Pad `image` to a multiple of `multiple` pixels, so that batches have few distinct shapes."""
        height, width = (-(-side // multiple) * multiple for side in self.image.shape[-2:])
        return self._padded(0, height, width)

    def pad_views(self, count: int) -> Self:
        """Add absent views up to `count`."""
        return self._padded(count, *self.image.shape[-2:])

    def _padded(self, count: int, height: int, width: int) -> Self:
        views, (own, own_height, own_width) = self, (self.image.shape[side] for side in (1, -2, -1))
        if (own_height, own_width) != (height, width):
            image = F.pad(self.image.flatten(0, 1), (0, width - own_width, 0, height - own_height), mode="replicate")
            views = replace(self, image=image.unflatten(0, self.present.shape))
        if own < count:
            views = _mapped(views, lambda x: torch.cat([x, *[x[:, :1]] * (count - own)], dim=1))
            views.present[:, own:] = False
        return views


@dataclass(frozen=True)
class Batch:
    """B pairs, framed as the model's squares of side S.

    Images are floats in [0, 1]. A loader may leave them as uint8, a quarter of the size, for `to` to convert.
    """

    exo: Tensor  # [B, 3, S, S]
    exo_K: Tensor  # [B, 3, 3]
    ego_K: Tensor  # [B, 3, 3]
    ego_from_exo: Tensor  # [B, 4, 4]
    seeds: list[int]  # one a pair, so that its noise does not depend on what shares the batch
    ego: Tensor | None = None  # [B, 3, S, S]
    ego_mask: Tensor | None = None  # [B, S, S], true inside the lens
    exo_depth: Tensor | None = None  # [B, S, S], 0 where unknown; for a method with `uses_stored_depth`
    moments: Tensor | None = None  # [B, 2C, G, G], cached mean and deviation of the ego latent
    features: Tensor | None = None  # [B, N, F], cached output of the frozen encoder
    disparity: Tensor | None = None  # [B, S, S], cached output of a frozen depth network
    given_depth: Tensor | None = None  # [B, S, S], the user's own, which replaces the estimate where it is over 0
    views: Views | None = None  # for a method that takes several views

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: slice) -> Self:
        views = self.views and self.views.rows(rows)
        return replace(_mapped(self, lambda x: x[rows]), seeds=self.seeds[rows], views=views)

    @classmethod
    def join(cls, batches: list[Self]) -> Self:
        first = batches[0]
        views = first.views and Views.join([batch.views for batch in batches if batch.views])
        return replace(
            first, seeds=[seed for batch in batches for seed in batch.seeds], views=views, **_joined(batches)
        )

    def split(self, size: int) -> list[Self]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def to(self, device: torch.device) -> Self:
        return replace(_moved(self, device), views=self.views and self.views.to(device))

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are present, by field. Those of `views` are named "views.FIELD"."""
        view_tensors = _tensors(self.views) if self.views else {}
        return _tensors(self) | {f"views.{name}": tensor for name, tensor in view_tensors.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], seeds: Any) -> Self:
        """Invert `get_tensors`."""
        fields: dict[str, Any] = {name: x for name, x in tensors.items() if "." not in name}
        view_fields = {name.removeprefix("views."): x for name, x in tensors.items() if "." in name}
        return cls(**fields, seeds=seeds, views=Views(**view_fields) if view_fields else None)


def _moved(fields: Any, device: torch.device) -> Any:
    return _mapped(fields, lambda x: upload(x, device) / 255 if x.dtype == torch.uint8 else upload(x, device))


def _tensors(fields: Any) -> dict[str, Tensor]:
    values = {field.name: getattr(fields, field.name) for field in dataclasses.fields(fields)}
    return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def _joined(parts: list[Any], axis: int = 0) -> dict[str, Any]:
    """A depth that only some of the parts have is unknown in the others."""

    def tensor(part: Any, name: str) -> Tensor:
        if (value := getattr(part, name)) is None and name.endswith("_depth"):
            return torch.zeros_like(part.exo[..., 0, :, :], dtype=torch.float32)
        return value

    names = {name for part in parts for name in _tensors(part)}
    return {name: _cat([tensor(part, name) for part in parts], axis) for name in names}


def _cat(tensors: list[Tensor], axis: int) -> Tensor:
    """The images of views stay as they were decoded, with their colours last, which makes joining them a plain copy."""
    if tensors[0].ndim == 5:
        return torch.cat([x.movedim(2, -1) for x in tensors], axis).movedim(-1, 2)
    return torch.cat(tensors, axis)


def _mapped(fields: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return replace(fields, **{name: change(x) for name, x in _tensors(fields).items()})
