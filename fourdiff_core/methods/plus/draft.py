"""The draft: a regressor that corrects the prior's depth, looks the colours up again, and completes the holes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.geometry.raymarching import sample
from fourdiff_core.methods.plus.config import DraftConfig, LookupConfig
from fourdiff_core.methods.plus.prior import Scene, SharpPrior
from fourdiff_core.networks.folded_unet import FoldedUNet, conv, silent

SWEEP = (-0.08, -0.03, 0.0, 0.03, 0.08)  # changes of log depth at which the views' colours are compared
PRIOR_CHANNELS = 13 + len(SWEEP)
NEIGHBOURS = [(row, column) for row in range(3) for column in range(3) if (row, column) != (1, 1)]


class Draft(NamedTuple):
    image: Tensor  # [B, 3, S, S]
    features: Tensor  # [B, width, S / fold, S / fold]


class Drafter(nn.Module):
    sweep: Tensor

    def __init__(self, config: DraftConfig, lookup: LookupConfig) -> None:
        super().__init__()
        self.config, width, area = config, config.width, config.fold**2
        self.unet = FoldedUNet(PRIOR_CHANNELS, width, config.fold, config.levels)
        self.geometry = silent(width, 4)  # a change of log depth, the trust in the views, and a flow for the holes
        self.lookup = lookup
        if lookup.reflects:
            self.gains = silent(width, 3)  # of the reflection's coarse part, of its fine part, and of the exposure
        self.embed = nn.Conv2d(7 * area, width, 1)
        self.finish = nn.Sequential(conv(width, width), conv(width, width))
        self.output = silent(width, (4 + len(NEIGHBOURS)) * area, kernel=1)  # a colour, more trust, and a filter
        self.register_buffer("sweep", torch.tensor(SWEEP).exp()[:, None, None], persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, scene: Scene, prior: SharpPrior) -> Draft:
        """Its outputs move, choose and filter colours that the cameras saw, which is easier to learn than colours."""
        fold = self.config.fold
        features = self.unet(self._describe(scene, prior))
        geometry = F.interpolate(self.geometry(features).float().contiguous(), scale_factor=fold, mode="bilinear")
        depth, bias, flow = geometry.split([1, 1, 2], dim=1)
        filled, exposure = _warped(prior.colour, 0.15 * flow), None
        if prior.texture is not None:
            gains = F.interpolate(self.gains(features).float().contiguous(), scale_factor=fold, mode="bilinear")
            coarse_gain, fine_gain, exposure = gains.split(1, dim=1)
            coarse = F.interpolate(F.avg_pool2d(prior.texture, 4), scale_factor=4.0, mode="bilinear")
            filled = _warped(prior.colour - prior.texture, 0.15 * flow)
            filled = filled + (1 + coarse_gain) * coarse + (1 + fine_gain) * (prior.texture - coarse)

        lookup = prior.lookup
        if self.config.corrects_depth:
            lookup = scene.look_up(prior.inverse_depth * (0.2 * depth).tanh().exp(), self.lookup)
        logits = (3 + 2 * bias[:, None] - 25 * lookup.behind.abs().clamp(max=1)).where(lookup.inside, -60)
        weight, trust = logits.softmax(1), logits.logsumexp(1)
        weight = weight.where(lookup.inside, 0)  # where no view is inside, the softmax would count absent ones
        mean = (lookup.colour * weight).sum(1)
        spread = ((lookup.colour - mean[:, None]).abs() * weight).sum((1, 2))[:, None]

        second = 4 * torch.cat(
            [filled.lerp(mean, trust.sigmoid()) - 0.5, (mean - filled) * weight.sum(1), spread], dim=1
        )
        second = F.pixel_unshuffle(second, fold).contiguous(memory_format=torch.channels_last)
        features = self.finish(features + self.embed(second))
        output = F.pixel_shuffle(self.output(features).contiguous(), fold).float()
        change, more_trust, taps = output.split([3, 1, len(NEIGHBOURS)], dim=1)
        image = _filtered(filled.lerp(mean, (trust + 2 * more_trust).sigmoid()), 0.5 * taps)
        if exposure is not None:
            image = image * (1 + 0.25 * exposure)
        return Draft(image + 0.25 * change, features)

    def _describe(self, scene: Scene, prior: SharpPrior) -> Tensor:
        """What the U-Net is told. None of it depends on the order of the views."""
        lookup = prior.lookup
        inside = lookup.inside.float()
        anywhere = inside / inside.sum(1, keepdim=True).clamp(min=1)
        with torch.no_grad():
            costs = scene.disagreement(prior.inverse_depth * self.sweep, prior.weight)
            towards = scene.towards_cameras(prior.weight + 1e-3 * anywhere)
        return torch.cat(
            [
                4 * prior.colour - 2,
                4 * ((lookup.colour * anywhere).sum(1) - prior.colour) * inside.amax(1),
                (anywhere * lookup.behind).sum(1).mul(8).tanh(),
                2 * prior.seen - 1,
                inside.amax(1),
                prior.hit,
                3 * (prior.inverse_depth * scene.typical_depth).log() - 1,
                towards,
                4 * costs.sqrt(),
            ],
            dim=1,
        )


def _warped(image: Tensor, flow: Tensor) -> Tensor:
    """Each pixel takes the colour that `flow` [B, 2, S, S] points to, in halves of the image's side."""
    line = (torch.arange(image.shape[-1], device=image.device) + 0.5) * (2 / image.shape[-1]) - 1
    return sample(image, flow.permute(0, 2, 3, 1) + torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=-1))


def _filtered(image: Tensor, taps: Tensor) -> Tensor:
    """Each pixel moves towards its eight neighbours by its own `taps` [B, 8, S, S]. Negative ones sharpen."""
    size = image.shape[-1]
    # Inductor assumes wrong strides for the backward pass of F.pad's replicate mode on a CPU.
    padded = torch.cat([image[..., :1], image, image[..., -1:]], dim=-1)
    padded = torch.cat([padded[..., :1, :], padded, padded[..., -1:, :]], dim=-2)
    result = image * (1 - taps.sum(1, keepdim=True))
    for tap, (row, column) in zip(taps.split(1, dim=1), NEIGHBOURS, strict=True):
        result = torch.addcmul(result, tap, padded[..., row : row + size, column : column + size])
    return result
