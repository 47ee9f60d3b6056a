"""The GNT baseline (Varma et al., ICLR 2023): view and ray transformers over features sampled along epipolar lines.

There is one source view, and attention over one view would do nothing. So the view transformer also gets a learnt
"no view", which is all that is left for a point outside the exo image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.batch import Batch
from fourdiff_core.geometry.cameras import inverted, octaves, pixel_rays, rotate
from fourdiff_core.methods.gnt.config import GNTConfig
from fourdiff_core.methods.method import Loss, Method, Prediction
from fourdiff_core.networks.attention import SelfAttention
from fourdiff_core.networks.resunet import ResUNet
from fourdiff_core.noise import PairRandom

OCTAVES = 10
PLACE_CHANNELS = 2 * 3 * (1 + 2 * OCTAVES)  # a point and its ray's direction
POINTS_AT_ONCE = {"cpu": 1 << 14, "cuda": 1 << 20}


class GNT(Method):
    Config = GNTConfig
    config: GNTConfig

    def __init__(self, config: GNTConfig) -> None:
        super().__init__(config)
        width = config.gnt.width
        self.features = ResUNet(width, width // 2, config.gnt.encoder_blocks)
        self.embed = nn.Sequential(nn.Linear(3 + width // 2, width), nn.ReLU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(Layer(width, placed=number % 2 == 0) for number in range(config.gnt.layers))
        self.norm = nn.LayerNorm(width)
        self.colour = nn.Linear(width, 3)

    def loss(self, batch: Batch) -> Loss:
        """The squared error of randomly chosen rays, whose points are jittered within their strata."""
        assert batch.ego is not None
        gnt, random = self.config.gnt, PairRandom(batch.seeds, batch.exo.device)
        pixels = (random.uniform((1, gnt.rays)) * self.config.size**2).long().expand(-1, 3, -1)
        rays = self._rays(batch).gather(2, pixels)
        colours = self._render(batch, self._source(batch), rays, random.uniform((gnt.rays, gnt.samples)))
        per_pair = (colours - batch.ego.flatten(2).gather(2, pixels)).square().mean((1, 2))
        return Loss(per_pair)

    @torch.no_grad()
    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        source = self._source(batch)
        at_once = max(1, POINTS_AT_ONCE["cpu" if source.is_cpu else "cuda"] // (len(batch) * self.config.gnt.samples))
        colours = [self._render(batch, source, rays, 0.5) for rays in self._rays(batch).split(at_once, dim=2)]
        return Prediction(torch.cat(colours, dim=2).view(batch.exo.shape).clamp(0, 1))

    def _source(self, batch: Batch) -> Tensor:
        features = F.interpolate(self.features(batch.exo * 2 - 1).float(), self.config.size, mode="bilinear")
        return torch.cat([batch.exo * 2 - 1, features], dim=1)

    def _rays(self, batch: Batch) -> Tensor:
        """Of every ego pixel, in exo axes: [B, 3, S²]."""
        return rotate(batch.ego_from_exo[:, :3, :3].mT, pixel_rays(batch.ego_K, self.config.size, self.config.size))

    def _render(self, batch: Batch, source: Tensor, rays: Tensor, jitter: Tensor | float) -> Tensor:
        """rays [B, 3, R] -> their colours [B, 3, R]."""
        gnt = self.config.gnt
        strata = (torch.arange(gnt.samples, device=rays.device) + jitter) / gnt.samples
        depths = 1 / (1 / gnt.near + (1 / gnt.far - 1 / gnt.near) * strata)  # even in disparity
        points = inverted(batch.ego_from_exo)[:, None, None, :3, 3] + rays.mT[:, :, None] * depths[..., None]
        projected = rotate(batch.exo_K, points.flatten(1, 2).mT).mT.view(points.shape)  # [B, R, P, 3]
        where = projected[..., :2] / projected[..., 2:].clamp(min=1e-3) * (2 / self.config.size) - 1
        seen = (projected[..., 2:] > 0) & (where.abs() <= 1).all(-1, keepdim=True)
        view = self.embed(F.grid_sample(source, where, align_corners=False).permute(0, 2, 3, 1)).where(seen, 0)

        along, from_exo = F.normalize(rays.mT, dim=-1)[:, :, None], F.normalize(points, dim=-1)
        angle = torch.cat([F.normalize(along - from_exo, dim=-1), (along * from_exo).sum(-1, keepdim=True)], dim=-1)
        place = octaves(torch.cat([points / gnt.far, along.expand_as(points)], dim=-1), OCTAVES)
        x = view
        for layer in self.layers:
            x = layer(x, view, angle, seen, place)
        return self.colour(self.norm(x).mean(2)).mT.float() + 0.5


class Layer(nn.Module):
    """A view transformer for each point, then a ray transformer along each ray. Tokens are [B, R, P, width]."""

    def __init__(self, width: int, placed: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.across_views, self.view_mlp = ViewAttention(width), _feed_forward(width)
        self.place = _mlp(width + PLACE_CHANNELS, width, width) if placed else None
        self.along_ray, self.ray_mlp = SelfAttention(width, heads=4), _feed_forward(width)

    def forward(self, x: Tensor, view: Tensor, angle: Tensor, seen: Tensor, place: Tensor) -> Tensor:
        x = x + self.across_views(self.norms[0](x), view, angle, seen)
        x = x + self.view_mlp(x)
        if self.place:
            x = self.place(torch.cat([x, place.to(x.dtype)], dim=-1))
        x = x + self.along_ray(self.norms[1](x).flatten(0, 1)).view(x.shape)
        return x + self.ray_mlp(x)


class ViewAttention(nn.Module):
    """Attention by subtraction, with a weight for each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.kv = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.angle, self.score = _mlp(4, width // 4, width), _mlp(width, width // 4, width)
        self.no_view = nn.Parameter(torch.zeros(width))  # its score is zero
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, view: Tensor, angle: Tensor, seen: Tensor) -> Tensor:
        (k, v), offset = self.kv(view).chunk(2, dim=-1), self.angle(angle)
        share = self.score(k - self.q(x) + offset).sigmoid().where(seen, 0)  # the softmax over the two views
        return self.out(self.no_view.to(v.dtype).lerp(v + offset, share))


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _feed_forward(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), _mlp(width, 4 * width, width))
