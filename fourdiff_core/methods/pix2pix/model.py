"""The pix2pix baseline (Isola et al., CVPR 2017): a U-Net against a 70-pixel PatchGAN. It is not told the pose.

Its batch norm over one image is instance norm, which is used here at any batch size.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from fourdiff_core.batch import Batch
from fourdiff_core.methods.method import Loss, Method, Prediction
from fourdiff_core.methods.pix2pix.config import Pix2PixConfig
from fourdiff_core.noise import PairRandom

DROPOUT_LEVELS = 3


class Pix2Pix(Method):
    Config = Pix2PixConfig
    config: Pix2PixConfig

    def __init__(self, config: Pix2PixConfig) -> None:
        super().__init__(config)
        width = config.pix2pix.width
        halvings = (config.size & -config.size).bit_length() - 1  # 8 at 256 px, down to one pixel
        self.generator = Generator([min(2**level, 8) * width for level in range(halvings)])
        self.discriminator = nn.Sequential(
            nn.Conv2d(6, width, 4, 2, 1),
            _leaky(width, 2 * width, stride=2),
            _leaky(2 * width, 4 * width, stride=2),
            _leaky(4 * width, 8 * width, stride=1),
            _leaky(8 * width, 1, stride=1, normalized=False),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, 0, 0.02)

    def loss(self, batch: Batch) -> Loss:
        """Both players' losses in one sum, in which each player's weights get the gradient of its own loss alone."""
        assert batch.ego is not None
        exo, ego = batch.exo * 2 - 1, batch.ego * 2 - 1
        fake = self.generator(exo, PairRandom(batch.seeds, exo.device))
        true_pair, fake_pair = torch.cat([exo, ego], dim=1), torch.cat([exo, fake], dim=1)
        fixed = {name: p.detach() for name, p in self.discriminator.named_parameters()}
        generator_loss = _bce_with_real(functional_call(self.discriminator, fixed, fake_pair))
        real_logits, fake_logits = self.discriminator(true_pair), self.discriminator(fake_pair.detach())
        discriminator_loss = (_bce_with_real(real_logits) + _bce_with_real(-fake_logits)) / 2
        per_pair = (
            generator_loss + self.config.pix2pix.l1_weight * (fake - ego).abs().mean((1, 2, 3)) + discriminator_loss
        )
        return Loss(per_pair)

    @torch.no_grad()
    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        return Prediction(self.generator(batch.exo * 2 - 1, PairRandom(batch.seeds, batch.exo.device)) / 2 + 0.5)


class Generator(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        last = len(widths) - 2
        inner = (_leaky(a, b, 2, normalized=level < last) for level, (a, b) in enumerate(pairwise(widths)))
        self.down = nn.ModuleList([nn.Conv2d(3, widths[0], 4, 2, 1), *inner])
        self.up = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(a * (2 if level else 1), b, 4, 2, 1, bias=False), _norm(b))
            for level, (a, b) in enumerate(pairwise(widths[::-1]))
        )
        self.output = nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(2 * widths[0], 3, 4, 2, 1))
        # Only levels of the full width drop out, which a small image has fewer of.
        self.dropouts = min(DROPOUT_LEVELS, widths.count(widths[-1]) - 2)

    def forward(self, x: Tensor, random: PairRandom) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(x := down(x))
        for level, (up, skip) in enumerate(zip(self.up, skips[-2::-1], strict=True)):
            x = up(x)
            if 0 < level <= self.dropouts:  # the model's only noise, so it stays on at inference
                x = (2 * x).where(random.normal(x.shape[1:]) > 0, 0)
            x = torch.cat([x, skip], dim=1)
        return self.output(x).float().tanh()


def _leaky(inputs: int, outputs: int, stride: int, normalized: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 4, stride, 1, bias=not normalized)
    return nn.Sequential(nn.LeakyReLU(0.2), convolution, _norm(outputs) if normalized else nn.Identity())


def _norm(channels: int) -> nn.Module:
    return nn.GroupNorm(channels, channels)


def _bce_with_real(logits: Tensor) -> Tensor:
    """The binary cross-entropy against the label "real" for every patch."""
    return F.softplus(-logits.float()).mean((1, 2, 3))
