"""A small U-Net for pixels that are folded into blocks, with one attention layer at its coarsest level."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.networks.attention import SelfAttention

HEAD_CHANNELS = 48


class FoldedUNet(nn.Module):
    """[B, inputs, S, S] -> features [B, width, S / fold, S / fold]. It has no normalisation outside its attention."""

    def __init__(self, inputs: int, width: int, fold: int, levels: int = 3) -> None:
        super().__init__()
        self.fold, widths = fold, [(level + 1) * width for level in range(levels)]
        self.stem = nn.Sequential(conv(inputs * fold**2 + 2, width, kernel=1), conv(width, width))
        self.down = nn.ModuleList(nn.Sequential(conv(a, b, stride=2), Residual(b)) for a, b in pairwise(widths))
        self.place = nn.Conv2d(2, widths[-1], 1)
        self.norm, self.attention = (
            nn.LayerNorm(widths[-1]),
            SelfAttention(widths[-1], max(1, widths[-1] // HEAD_CHANNELS)),
        )
        self.middle = Residual(widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(conv(a, a) for a in widths[:-1])
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Tensor) -> Tensor:
        x = F.pixel_unshuffle(image, self.fold)
        x = torch.cat([x, _coordinates(x).expand(len(x), -1, -1, -1)], dim=1)
        levels = [self.stem(x.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        x = x + self.place(_coordinates(x))
        x = self.middle(x + self.attention(self.norm(x.flatten(2).mT)).mT.reshape(x.shape))
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = up(levels.pop() + F.interpolate(narrow(x), scale_factor=2.0))
        return x


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv(width, width), silent(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    return nn.Sequential(layer, nn.LeakyReLU(0.1, inplace=True))  # with no norm, plain ReLUs die at useful rates


def silent(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    """A convolution whose output starts at zero."""
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def _coordinates(x: Tensor) -> Tensor:
    lines = (torch.linspace(-1, 1, side, device=x.device) for side in x.shape[2:])
    return torch.stack(torch.meshgrid(*lines, indexing="ij"))[None]
