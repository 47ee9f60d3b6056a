"""The depth estimator of Eq. 3, and the networks that give it relative disparity."""

import math
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from fourdiff_core.devices import disable_autocast
from fourdiff_core.geometry.filling import completed_depth
from fourdiff_core.hub import wants_pretrained
from fourdiff_core.networks.attention import prefers_plain_attention
from fourdiff_core.networks.config import DepthConfig
from fourdiff_core.networks.folded_unet import FoldedUNet, silent
from fourdiff_core.networks.hub_depth import HubDepth
from fourdiff_core.networks.pretrained import DPT_LARGE
from fourdiff_core.networks.zoedepth import ZoeDisparity
from fourdiff_core.profiling import profile_region

DEPTH_SPREAD = 50  # depth stays within this factor of the data's typical depth


class DepthEstimator(nn.Module):
    """Images [B, 3, S, S] -> z-depth [B, S, S]."""

    typical_depth: Tensor

    def __init__(self, config: DepthConfig) -> None:
        super().__init__()
        pretrained = config.pretrained and wants_pretrained("trained")
        self.network: nn.Module
        if config.network == "unet":
            self.network = UNet(config.width)
        elif config.network == "folded":
            self.network = FoldedDepth(config.width)
        elif config.is_stored:
            self.network = NoEstimate()
        elif config.network == "zoe":
            self.network = ZoeDisparity()
        else:
            self.network = DPT(pretrained) if config.network == "dpt" else HubDepth(config, pretrained)
        if config.frozen:
            self.network.requires_grad_(False)
        # As logarithms, s and t stay positive and Adam moves each by a share of its own size.
        self.log_s = nn.Parameter(torch.tensor(math.log(0.3)))
        self.log_t = nn.Parameter(torch.tensor(math.log(0.1)))
        self.register_buffer("typical_depth", torch.tensor(3.0))
        if config.is_stored:
            self.requires_grad_(False)

    def forward(self, image: Tensor, disparity: Tensor | None = None, given: Tensor | None = None) -> Tensor:
        """`disparity` is the network's cached output, and `given` the user's own depth."""
        with profile_region("depth"):
            return completed_depth(
                given, lambda: self.from_disparity(self.network(image) if disparity is None else disparity.float())
            )

    def train(self, mode: bool = True) -> Self:
        """Always as in evaluation: with dropout or batch statistics, a pair's depth would not be its own."""
        return super().train(False)

    def from_disparity(self, disparity: Tensor) -> Tensor:
        depth = 1 / (self.log_s.exp() * disparity + self.log_t.exp())  # Eq. 3
        return depth.clamp(self.typical_depth / DEPTH_SPREAD, self.typical_depth * DEPTH_SPREAD)

    @property
    def scale(self) -> tuple[float, float]:
        """s and t."""
        return self.log_s.exp().item(), self.log_t.exp().item()

    @torch.no_grad()
    def set_scale(self, s: float, t: float, typical_depth: float) -> None:
        self.log_s.fill_(math.log(s))
        self.log_t.fill_(math.log(t))
        self.typical_depth.fill_(typical_depth)


class DisparityOutput(nn.Conv2d):
    """A last layer that stays in fp32: bf16 would cut the scene into sheets about 2 cm apart at 5 m."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1, kernel_size=1)

    def forward(self, input: Tensor) -> Tensor:
        with disable_autocast(input.device):
            return F.linear(input.movedim(1, -1).float(), self.weight.flatten(1), self.bias).movedim(-1, 1)


class NoEstimate(nn.Module):
    """A flat scene, which leaves the gaps in a measured depth to be filled from the pixels around them."""

    def forward(self, image: Tensor) -> Tensor:
        return torch.ones_like(image[:, 0])


class DPT(nn.Module):
    """MiDaS with DPT-L."""

    def __init__(self, pretrained: bool) -> None:
        from transformers import DPTConfig, DPTForDepthEstimation

        super().__init__()
        config = DPTConfig(
            hidden_size=1024,
            num_hidden_layers=24,
            num_attention_heads=16,
            intermediate_size=4096,
            backbone_out_indices=[5, 11, 17, 23],
            neck_hidden_sizes=[256, 512, 1024, 1024],
        )
        self.dpt = DPTForDepthEstimation(config)
        self.dpt.head.head[4] = output = DisparityOutput(32)
        output.bias = nn.Parameter(torch.ones(1))  # from scratch, the ReLU after it must start alive
        # These reach no output. DDP waits for ever for the gradient of a parameter that asks for one.
        self.dpt.dpt.layernorm.requires_grad_(False)
        self.dpt.neck.fusion_stage.layers[0].residual_layer1.requires_grad_(False)
        if pretrained:
            unused = {name: value.data for name, value in self.dpt.named_parameters() if not value.requires_grad}
            self.dpt.load_state_dict(unused | load_file(DPT_LARGE.download()))
        _put_channels_last(self)
        self.attention: str | None = None

    def forward(self, image: Tensor) -> Tensor:
        if (attention := "eager" if prefers_plain_attention(image) else "sdpa") != self.attention:
            self.dpt.set_attn_implementation(attention)
            self.attention = attention
        return self.dpt(image * 2 - 1).predicted_depth


class UNet(nn.Module):
    """A small stand-in for MiDaS. It sees pixel coordinates too, since a row says much about a floor's depth."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 6 * width]  # at strides 2, 4, 8 and 16
        self.down = nn.ModuleList(
            nn.Sequential(_conv(a, b, stride=2), _conv(b, b)) for a, b in zip([8, *widths[:-1]], widths, strict=True)
        )
        self.scene = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(widths[-1], widths[-1], 1))
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_conv(a, a) for a in widths[:-1])
        self.enlarge = nn.Conv2d(width, 4 * 4, 1, bias=False)
        # The four pixels of a block start alike; otherwise the depth keeps a checkerboard.
        self.enlarge.weight.data = self.enlarge.weight.data[::4].repeat_interleave(4, dim=0)
        self.output = DisparityOutput(4)
        _put_channels_last(self)

    def forward(self, image: Tensor) -> Tensor:
        line = torch.linspace(-1, 1, image.shape[-1], device=image.device)
        x, y = torch.meshgrid(line, line, indexing="xy")
        position = torch.stack([x, y, x * x, y * y, x * y]).expand(len(image), -1, -1, -1)
        levels = [torch.cat([image * 4 - 2, position], dim=1).contiguous(memory_format=torch.channels_last)]
        for down in self.down:
            levels.append(down(levels[-1]))
        h = levels.pop()
        h = h + self.scene(h)
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            h = up(levels.pop() + F.interpolate(narrow(h), scale_factor=2.0))
        return F.softplus(self.output(F.pixel_shuffle(self.enlarge(h), 2)))[:, 0]


class FoldedDepth(nn.Module):
    """Another small stand-in for MiDaS. In the same time on a CPU it learns the rooms' depth better than `UNet`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = FoldedUNet(3, width, fold=2)
        self.output = silent(width, 4).to(memory_format=torch.channels_last)

    def forward(self, image: Tensor) -> Tensor:
        return F.pixel_shuffle(self.output(self.unet(image * 4 - 2)).float(), 2)[:, 0].exp()


def _put_channels_last(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d:  # not DisparityOutput, whose gradient DDP would then find laid out otherwise
            layer.to(memory_format=torch.channels_last)


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(1, outputs), nn.ReLU())
