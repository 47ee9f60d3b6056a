"""The prior of `plus`: the ego view's depth from all exo views, and its colour looked up in their stored images."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.batch import Batch, Views
from fourdiff_core.geometry.cameras import rotate
from fourdiff_core.geometry.dilation import dilated
from fourdiff_core.geometry.filling import push_pull
from fourdiff_core.geometry.raymarching import EgoRays, first_hit, sample
from fourdiff_core.methods.plus.config import LookupConfig

DEPTH_RANGE = 30  # rays are followed from the typical depth divided by this to the typical depth times this
REFLECTIONS = 3  # how far the exo image is continued, in halves of its side from its middle
HEAD, SHOULDERS, TORSO = 0.6, 1.2, 4  # half of the head's width, half of the shoulders', and the height, in head radii


class Lookup(NamedTuple):
    """What each view shows at some depth along each ego ray."""

    colour: Tensor  # [B, V, 3, S, S]
    behind: Tensor  # [B, V, 1, S, S], by what share of its depth the point lies behind what that camera sees
    inside: Tensor  # [B, V, 1, S, S], true if the view is there and the point is in its image


class Scene:
    """A batch's views with their estimated depth [B, V, S, S], ready to be asked about points on the ego rays.

    With `maybe_nobody`, a wearer is left out only where the depth shows a head at the ego camera's place.
    """

    def __init__(
        self, batch: Batch, depth: Tensor, head_radius: Tensor, typical_depth: Tensor, maybe_nobody: bool = False
    ) -> None:
        assert batch.views is not None
        self.views, self.size, self.typical_depth = batch.views, depth.shape[-1], typical_depth
        views, ego_K = (
            self.views,
            batch.ego_K.repeat_interleave(depth.shape[1], dim=0, output_size=len(depth) * depth.shape[1]),
        )
        self.rays = EgoRays.of(views.exo_K.flatten(0, 1), self.size, ego_K, self.size, views.ego_from_exo.flatten(0, 1))
        self.ego_K = ego_K
        self.surface = 1 / depth.flatten(0, 1)[:, None]
        self.near = head_radius.maximum(typical_depth / DEPTH_RANGE)
        self.wearer = wearer_pixels(views, self.surface, head_radius, maybe_nobody)
        # The wearer hides what is behind them, wherever their depth was estimated to be.
        self.occluders = self.surface.detach().where(~self.wearer, 1.3 / self.rays.origin[:, 2:, None].clamp(min=1e-6))

    def ego_depth(self, config: LookupConfig) -> tuple[Tensor, Tensor]:
        """The inverse depth [B, 1, S, S] with its holes filled, and the share of the views that gave it."""
        far = self.typical_depth * DEPTH_RANGE
        hits = first_hit(
            self.rays, self.surface.where(~self.wearer, 0), self.near, far, config.ray_steps, config.max_slope
        )
        hits = self._by_view(hits[:, None])
        known = ((hits > 0) & self.views.present[..., None, None, None]).float()
        count = known.sum(1)
        mean = (hits * known).sum(1) / count.clamp(min=1)
        filled = push_pull(mean, count.clamp(max=1), self.favouring_background(mean, config))
        return filled.where(filled > 0, 1 / self.typical_depth), count / self.views.present.sum(1)[:, None, None, None]

    def look_up(self, inverse_depth: Tensor, config: LookupConfig) -> Lookup:
        places, exo_inverse_depth = self.rays.project(self._for_each_view(inverse_depth))
        with torch.no_grad():
            behind = (sample(self.occluders, places)[:, :, 0] / exo_inverse_depth).clamp(1e-3, 1e3).log()
            inside = self._by_view((places.abs() < 1).all(-1)) & self.views.present[..., None, None, None]
        if config.antialias:
            grid = places.clamp(-REFLECTIONS, REFLECTIONS).view(-1, self.size, self.size, 2).permute(0, 3, 1, 2)
            places = F.interpolate(grid, scale_factor=2.0, mode="bilinear").permute(0, 2, 3, 1)
        if config.reflects:
            places = ((places.clamp(-REFLECTIONS, REFLECTIONS) - 1) % 4 - 2).abs() - 1
        colour = (
            F.avg_pool2d(self._colour(places, "bilinear"), 2) if config.antialias else self._colour(places, "bicubic")
        )
        return Lookup(self._by_view(colour), self._by_view(behind), inside)

    def disagreement(self, inverse_depths: Tensor, weight: Tensor) -> Tensor:
        """How far the views' colours are from their weighted mean, at each of some depths [B, K, S, S]."""
        if weight.shape[1] == 1:
            return torch.zeros_like(inverse_depths)
        colour = self._colour(self.rays.project(self._for_each_view(inverse_depths))[0], "bilinear")
        colour, weight = colour.view(*weight.shape[:2], 3, *inverse_depths.shape[1:]), weight[:, :, None]
        return ((colour - (colour * weight).sum(1, keepdim=True)).abs_() * weight).sum((1, 2))

    def towards_cameras(self, weight: Tensor) -> Tensor:
        """[B, 2, S, S]: how a pixel would move in the ego image if its depth were wrong, averaged over the views."""
        views = self.views
        centre = rotate(self.ego_K, views.ego_from_exo.flatten(0, 1)[:, :3, 3:])[..., None] / (
            self.size * self.typical_depth
        )
        line = (torch.arange(self.size, device=centre.device) + 0.5) / self.size
        pixels = torch.stack(torch.meshgrid(line, line, indexing="xy")) * self.size
        return (
            4 * (self._by_view(centre[:, :2] - pixels * centre[:, 2:]) * weight).sum(1) / weight.sum(1).clamp(min=1e-6)
        )

    def favouring_background(self, inverse_depth: Tensor, config: LookupConfig) -> Tensor:
        """A hole beside an edge is hidden by the near side, and so belongs to the far one."""
        return (inverse_depth.detach() * self.typical_depth).clamp(0.2, 5) ** -config.background_bias

    def _colour(self, places: Tensor, mode: str) -> Tensor:
        image, size = self.views.image.flatten(0, 1), self.views.image_size.flatten(0, 1)[:, None, None]
        share = torch.stack([size[..., 0] / image.shape[-1], size[..., 1] / image.shape[-2]], dim=-1)
        return sample(image, torch.addcmul(share - 1, places.clamp(-1, 1), share), mode)

    def _for_each_view(self, x: Tensor) -> Tensor:
        """[B, K, S, S] -> [B V, K, S²]."""
        return x.flatten(2)[:, None].expand(-1, self.views.present.shape[1], -1, -1).flatten(0, 1)

    def _by_view(self, x: Tensor) -> Tensor:
        """[B V, C, S²] -> [B, V, C, S, S]."""
        return x.reshape(*self.views.present.shape, -1, self.size, self.size)


class SharpPrior(NamedTuple):
    colour: Tensor  # [B, 3, S, S], with its holes filled
    seen: Tensor  # [B, 1, S, S], 1 where some camera sees the pixel
    inverse_depth: Tensor  # [B, 1, S, S]
    hit: Tensor  # [B, 1, S, S], the share of the views whose surface the ray met
    lookup: Lookup
    weight: Tensor  # [B, V, 1, S, S], each view's share of the colour
    texture: Tensor | None  # [B, 3, S, S], what the reflection adds to the smooth fill of the holes


def render(scene: Scene, config: LookupConfig) -> SharpPrior:
    inverse_depth, hit = scene.ego_depth(config)
    lookup = scene.look_up(inverse_depth, config)
    sees = (lookup.inside & (lookup.behind.abs() < config.tolerance)).float()
    seen = sees.amax(1)
    weight = sees / sees.sum(1, keepdim=True).clamp(min=1)
    colour = push_pull((lookup.colour * weight).sum(1), seen, scene.favouring_background(inverse_depth, config))
    texture = None
    if config.reflects:
        present = scene.views.present[..., None, None, None]
        texture = 0.5 * (1 - seen) * ((lookup.colour * present).sum(1) / present.sum(1) - colour)
        colour = colour + texture
    return SharpPrior(colour.clamp(0, 1), seen, inverse_depth, hit, lookup, weight, texture)


def wearer_pixels(views: Views, surface: Tensor, radius: Tensor, maybe_nobody: bool) -> Tensor:
    """The exo pixels [B V, 1, S, S] of the wearer's head and torso, of which the pose says where they are.

    Estimated depth often puts them a little too far away, which would be in front of their own eyes. `surface`
    [B V, 1, S, S] is the inverse depth.
    """
    size, K = surface.shape[-1], views.exo_K.flatten(0, 1)
    eye = EgoRays.origin_of(K, size, views.ego_from_exo.flatten(0, 1))
    cleared = torch.zeros_like(surface, dtype=torch.bool)
    if views.cleared is not None:
        cleared = F.interpolate(views.cleared.flatten(0, 1)[:, None].float(), size, mode="nearest-exact") > 0
    x, y, distance = eye[..., None, None].unbind(1)
    line = (torch.arange(size, device=surface.device) + 0.5) * (2 / size) - 1
    # From the eye, across and down the image, in lengths at the eye's distance.
    across = (line * distance - x) * (size / 2) / K[:, None, :1, :1]
    down = (line[:, None] * distance - y) * (size / 2) / K[:, None, 1:2, 1:2]
    head = across.square() + down.square() < (HEAD * radius).square()
    torso = (across.abs() < SHOULDERS * radius) & (down > HEAD * radius) & (down < TORSO * radius)
    behind = 1 / (surface * distance)  # depth, as a multiple of the eye's
    body = (head | (torso & (behind < 1.25))) & (surface * (distance - radius) < 1) & (distance > radius)
    if maybe_nobody:
        above = (across.square() + down.square() < (2 * HEAD * radius).square()) & (down < 0) & ~head
        stands_out = (behind < 2.2) & (1.15 * behind < _mean(behind, above))
        body &= _mean(cleared | (body & ((behind < 1.35) | stands_out)), head) > 0.4
    # Resizing blends the depth of the outline with the background's, which leaves specks in front of the eyes.
    return (body | (dilated(body) & (behind < 1.35))) & ~cleared


def _mean(values: Tensor, inside: Tensor) -> Tensor:
    return (values * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True).clamp(min=1)
