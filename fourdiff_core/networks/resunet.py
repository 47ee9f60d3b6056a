"""GNT's image encoder: three stages of a ResNet with instance norm, and a decoder back to a quarter of the image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

RESNET34_BLOCKS = (3, 4, 6)


class ResUNet(nn.Module):
    def __init__(self, width: int, outputs: int, max_blocks: int) -> None:
        super().__init__()
        widths = [width, width, 2 * width, 4 * width]  # at strides 2, 4, 8 and 16
        self.stem = nn.Sequential(_conv(3, width, 7, stride=2), nn.ReLU())
        self.stages = nn.ModuleList(
            nn.Sequential(Residual(a, b, stride=2), *(Residual(b, b) for _ in range(min(blocks, max_blocks) - 1)))
            for a, b, blocks in zip(widths, widths[1:], RESNET34_BLOCKS, strict=False)
        )
        self.up = nn.ModuleList([_conv(4 * width, 2 * width), _conv(2 * width, width)])
        self.join = nn.ModuleList([_conv(4 * width, 2 * width), _conv(2 * width, width)])
        self.output = nn.Conv2d(width, outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        x = levels.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = F.elu(up(F.interpolate(x, scale_factor=2.0, mode="bilinear")))
            x = F.elu(join(torch.cat([x, levels.pop()], dim=1)))
        return self.output(x)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(_conv(inputs, outputs, stride=stride), nn.ReLU(), _conv(outputs, outputs))
        self.shortcut = _conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.branch(x) + self.shortcut(x))


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(outputs, outputs))
