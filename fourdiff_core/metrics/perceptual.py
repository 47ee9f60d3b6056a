"""Scores that compare a network's features. Each has `features` of images, and `compare` of two such lists."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn

from fourdiff_core.hub import wants_pretrained
from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.metrics.names import CLIP_SIDE
from fourdiff_core.networks import pretrained
from fourdiff_core.networks.encoders import TIMM_NAMES, timm_vit
from fourdiff_core.networks.onednn import use_onednn

VGG_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # torchvision's numbers for the convolutions
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class VGG16:
    def __init__(self, device: torch.device) -> None:
        tensors = _load_vgg_features(device) if wants_pretrained("frozen") else _make_random_vgg_features(device)

        def get_layer(index: int) -> tuple[Tensor, Tensor]:
            weight = tensors[f"features.{index}.weight"].contiguous(memory_format=torch.channels_last)
            return weight, tensors[f"features.{index}.bias"]

        self.stages = [[get_layer(index) for index in stage] for stage in VGG_STAGES]

    def __call__(self, image: Tensor, pool: Any) -> list[Tensor]:
        """Each stage's last activations."""
        x = _standardised(image, IMAGENET_MEAN, IMAGENET_STD).contiguous(memory_format=torch.channels_last)
        outputs: list[Tensor] = []
        for stage in self.stages:
            x = pool(x) if outputs else x
            for weight, bias in stage:
                x = F.conv2d(x, weight, bias, padding=1).relu_()
            outputs.append(x)
        return outputs


class LPIPS:
    """Zhang et al., CVPR 2018: version 0.1 on VGG16, with the authors' channel weights."""

    def __init__(self, device: torch.device) -> None:
        self.vgg = VGG16(device)
        weights = _shipped_with("lpips", "weights/v0.1/vgg.pth", device)
        self.weights = [weights[f"lin{stage}.model.1.weight"] for stage in range(len(VGG_STAGES))]

    def features(self, image: Tensor) -> list[Tensor]:
        stages = self.vgg(image, nn.MaxPool2d(2))
        return [x / (torch.linalg.vector_norm(x, dim=1, keepdim=True) + 1e-10) for x in stages]

    def compare(self, image: list[Tensor], truth: list[Tensor], mask: Tensor | None) -> Tensor:
        stages = zip(image, truth, self.weights, strict=True)
        errors = [_average(((a - b).square() * weight).sum(1, keepdim=True), mask) for a, b, weight in stages]
        return torch.cat(errors, dim=1).sum((1, 2, 3))


class DISTS:
    """Ding et al., TPAMI 2020, with the authors' weights. Images are compared at their own size."""

    def __init__(self, device: torch.device) -> None:
        self.vgg = VGG16(device)
        weights = _shipped_with("DISTS_pytorch", "weights.pt", device)
        total = weights["alpha"].sum() + weights["beta"].sum()
        self.alpha, self.beta = weights["alpha"] / total, weights["beta"] / total
        line = torch.tensor([0.25, 0.5, 0.25], device=device)
        self.window = line[:, None] * line

    def features(self, image: Tensor) -> list[Tensor]:
        return [image, *self.vgg(image, self._l2_pool)]

    def _l2_pool(self, x: Tensor) -> Tensor:
        window = self.window.repeat(x.shape[1], 1, 1, 1)
        return (F.conv2d(x.square(), window, stride=2, padding=1, groups=x.shape[1]) + 1e-12).sqrt()

    def compare(self, image: list[Tensor], truth: list[Tensor], mask: Tensor | None) -> Tensor:
        textures, structures = [], []
        for a, b in zip(image, truth, strict=True):
            mean_a, mean_b = _average(a, mask), _average(b, mask)
            a, b = a - mean_a, b - mean_b
            textures.append((2 * mean_a * mean_b + 1e-6) / (mean_a.square() + mean_b.square() + 1e-6))
            structures.append((2 * _average(a * b, mask) + 1e-6) / (_average(a * a + b * b, mask) + 1e-6))
        return 1 - (self.alpha * torch.cat(textures, dim=1) + self.beta * torch.cat(structures, dim=1)).sum((1, 2, 3))


class CLIPScore:
    """100 times the cosine between two images' embeddings by OpenAI's ViT-L/14."""

    def __init__(self, device: torch.device) -> None:
        self.vit = (
            timm_vit(TIMM_NAMES["clip"], pretrained.CLIP, {}, img_size=CLIP_SIDE, num_classes=768).to(device).eval()
        )
        use_onednn(self.vit)

    def features(self, image: Tensor) -> list[Tensor]:
        # CLIP's own preprocessing resizes 8-bit images with Pillow, whose rounding shows in the score.
        resized = [Image.fromarray(x).resize((CLIP_SIDE,) * 2, Image.Resampling.BICUBIC) for x in to_pixels(image)]
        pixels = torch.from_numpy(np.array(resized)).to(image.device).permute(0, 3, 1, 2) / 255
        return [self.vit(_standardised(pixels, self.vit.pretrained_cfg["mean"], self.vit.pretrained_cfg["std"]))]

    def compare(self, image: list[Tensor], truth: list[Tensor], mask: Tensor | None) -> Tensor:
        return 100 * F.cosine_similarity(image[0].double(), truth[0].double())


def _load_vgg_features(device: torch.device) -> dict[str, Tensor]:
    with safe_open(pretrained.VGG16.download(), "pt", str(device)) as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names if name.startswith("features.")}


def _make_random_vgg_features(device: torch.device) -> dict[str, Tensor]:
    from torchvision.models.vgg import cfgs, make_layers

    return make_layers(cfgs["D"]).to(device).state_dict(prefix="features.")


def _standardised(image: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    # By channel, because a tensor of these constants would be a blocking copy to the device.
    return torch.stack([(x - m) / s for x, m, s in zip(image.unbind(1), mean, std, strict=True)], dim=1)


def _average(x: Tensor, mask: Tensor | None) -> Tensor:
    """Over the image, with each place weighted by its share inside the mask: [B, C, H, W] -> [B, C, 1, 1]."""
    if mask is None:
        return x.mean((2, 3), keepdim=True)
    inside = F.adaptive_avg_pool2d(mask[:, None].float(), (x.shape[2], x.shape[3]))
    return (x * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True).clamp(min=1e-9)


def _shipped_with(package: str, file: str, device: torch.device) -> dict[str, Tensor]:
    """Without importing the package, which would load torchvision.

    The files are in torch's first format, which it reads only by unpickling. They are as trusted as the package's code.
    """
    spec = find_spec(package)
    assert spec and spec.origin
    tensors = torch.load(Path(spec.origin).parent / file, "cpu", weights_only=False)
    return {name: tensor.to(device) for name, tensor in tensors.items()}
