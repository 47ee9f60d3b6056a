"""The geometry that conditions the denoiser: the ego prior of Eq. 2, and the directions of Eq. 5."""

from collections.abc import Callable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.geometry.cameras import pixel_rays, rotate, transform, unproject
from fourdiff_core.geometry.fragments import Fragments
from fourdiff_core.geometry.rotary import RotaryTables, rotary_tables
from fourdiff_core.geometry.splatting import rasterize
from fourdiff_core.methods.fourdiff.config import PriorConfig

HOLE = 0.02  # a pixel with less coverage has no colour; dividing by less would blow up the gradient


class Prior(NamedTuple):
    colour: Tensor  # [B, 3, S, S], divided by coverage; black in holes
    coverage: Tensor  # [B, S, S]
    inpainted: Tensor | None = None  # [B, 3, S, S], if the method fills the holes itself, with no training
    inverse_depth: Tensor | None = None  # [B, S, S], of the ego view with its holes filled, if the method knows it

    def filled(self, background: Tensor) -> Tensor:
        if self.inpainted is not None:
            return self.inpainted
        return self.colour.where(self.coverage[:, None] >= HOLE, background)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Prior:
        extras = (None if x is None else change(x) for x in (self.inpainted, self.inverse_depth))
        return Prior(change(self.colour), change(self.coverage), *extras)


def render_prior(
    batch: Batch, depth: Tensor, config: PriorConfig, head_radius: float | Tensor
) -> tuple[Prior, Fragments]:
    """x_prior, and the fragments with which F_prior is rendered."""
    size = depth.shape[-1]
    points = transform(batch.ego_from_exo, unproject(depth, batch.exo_K))  # [B, 3, S²], in ego axes
    beyond_head = points.detach().square().sum(1) >= head_radius**2
    fragments = rasterize(
        points, beyond_head, batch.ego_K, size, config.radius, config.points_per_pixel, config.backend
    )
    colour, coverage = fragments.composite(batch.exo.flatten(2))
    return Prior(colour / coverage.clamp(min=HOLE)[:, None], coverage), fragments


def attention_tables(batch: Batch, depth: Tensor, ego_tokens: int, exo_tokens: int) -> RotaryTables:
    """Queries look along their ego rays, keys from the ego centre to their 3D points; both in exo axes."""
    size = depth.shape[-1]
    exo_from_ego = batch.ego_from_exo[:, :3, :3].mT
    queries = rotate(exo_from_ego, pixel_rays(batch.ego_K, ego_tokens, ego_tokens, size / ego_tokens))
    # Detached, because the angle's gradient has no bound for points straight behind the wearer.
    # The median, because the mean depth of a token across an edge is on neither surface.
    patches = F.pixel_unshuffle(depth.detach()[:, None], size // exo_tokens)
    points = unproject(patches.median(dim=1).values, batch.exo_K, size / exo_tokens)
    keys = points + rotate(exo_from_ego, batch.ego_from_exo[:, :3, 3:])
    return rotary_tables(queries.mT, keys.mT)
