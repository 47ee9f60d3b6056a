"""ZoeDepth (Bhat et al., 2023): depth in metres from one photograph, corrected for the camera that took it."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.devices import disable_autocast, requires_static_shapes
from fourdiff_core.hub import wants_pretrained
from fourdiff_core.networks.pretrained import ZOEDEPTH, load_transformer
from fourdiff_core.view_cache import ContentCache

TRAINING_FOCAL = 518.9 / 480  # of its indoor camera, in image heights. It takes every photograph for that camera's.
PIXELS, STRIDE = 352 * 480, 32  # of its input, whatever the photograph's shape
SQUARE_PIXELS = 352**2  # of its input in a trained model. At 256², it is three times as wrong.
CACHED_SQUARES = 64  # the targets of a capture share their sources, and a user tries many poses of one photograph
MARGIN = 16  # mirrored pixels around the photograph, without which it bends flat surfaces at the border


class ZoeDepth(nn.Module):
    def __init__(self) -> None:
        from transformers import ZoeDepthForDepthEstimation

        super().__init__()
        self.model: Any = load_transformer(ZoeDepthForDepthEstimation, ZOEDEPTH)
        for layer in self.model.modules():
            if hasattr(layer, "generate_relative_position_index"):
                layer.generate_relative_position_index = _RelativePositionIndex(layer)

    def low_precision_parts(self) -> list[nn.Module]:
        """Its heads stay in fp32, since 16 bits would cut the scene into sheets."""
        return [self.model.backbone, self.model.neck]

    def forward(self, image: Tensor, focal: Tensor | float, area: int = PIXELS) -> Tensor:
        """Images [..., 3, H, W] and their vertical focal length in image heights -> z-depth, at another resolution."""
        aspect, model = min(4, max(1 / 4, image.shape[-1] / image.shape[-2])), self.model
        height, width = (STRIDE * round(math.sqrt(area * shape) / STRIDE) for shape in (1 / aspect, aspect))
        pixels = image[None] if image.ndim == 3 else image
        pixels = F.interpolate(pixels, (height - 2 * MARGIN, width - 2 * MARGIN), mode="bilinear", antialias=True)
        pixels = F.pad(pixels * 2 - 1, (MARGIN,) * 4, mode="reflect")
        grid = height // model.patch_size, width // model.patch_size
        levels, bottleneck = model.neck(model.backbone(pixels).feature_maps, *grid)
        with disable_autocast(image.device):
            levels = [level.float() for level in levels]
            relative, features = model.relative_head(levels)
            if len(pixels) == 1 and not requires_static_shapes(pixels):
                depth, _ = model.metric_head(features, bottleneck.float(), levels, relative)
            else:
                depth = _run_all_metric_heads(model.metric_head, features, bottleneck.float(), levels)
        correction = focal * (1 - 2 * MARGIN / height) / TRAINING_FOCAL  # the margin widens the view
        depth = depth[:, 0, MARGIN:-MARGIN, MARGIN:-MARGIN].clamp(min=0.05) * correction
        return depth[0] if image.ndim == 3 else depth


class ZoeDisparity(nn.Module):
    """A model's squares [B, 3, S, S] -> inverse depth [B, S, S]. The fitted scale s stands in for the focal length."""

    def __init__(self) -> None:
        super().__init__()
        if wants_pretrained("frozen"):
            self.zoe = ZoeDepth()
        self.cache = ContentCache(CACHED_SQUARES)

    def forward(self, image: Tensor) -> Tensor:
        if requires_static_shapes(image):  # the cache reads the pixels on the host
            return self._estimate_disparity(image)
        squares = [square.clone() for square in image]
        return torch.stack([self.cache.get_or_compute([x], partial(self._estimate_disparity, x)) for x in squares])

    def _estimate_disparity(self, image: Tensor) -> Tensor:
        """[..., 3, S, S] -> [..., S, S]."""
        disparity = 1 / self.zoe(image, TRAINING_FOCAL, SQUARE_PIXELS)
        disparity = disparity.reshape(-1, 1, *disparity.shape[-2:])
        resized = F.interpolate(disparity, image.shape[-2:], mode="bilinear", antialias=True)
        return resized.view(*image.shape[:-3], *image.shape[-2:])


def _run_all_metric_heads(head: Any, features: Tensor, bottleneck: Tensor, levels: list[Tensor]) -> Tensor:
    """Return depth [B, 1, H, W] from the indoor or the outdoor head, selected for each image on the device.

    The forward pass of transformers selects one head for the whole batch, and reads that choice on the host.
    """
    bottleneck = head.conv2(bottleneck)
    domain = head.mlp_classifier(head.patch_transformer(bottleneck)[:, 0]).argmax(1)
    embeddings = [head.seed_projector(bottleneck), *(f(x) for f, x in zip(head.projectors, levels, strict=True))]
    upsample = partial(F.interpolate, size=features.shape[-2:], mode="bilinear", align_corners=True)
    depths = []
    for name in (configuration["name"] for configuration in head.bin_configurations):
        _, bins = head.seed_bin_regressors[name](bottleneck)  # in metres, since the published bins are not normalized
        for level, attractor in enumerate(head.attractors[name]):
            bins, centres = attractor(embeddings[level + 1], bins, embeddings[level], interpolate=True)
        probabilities = head.conditional_log_binomial[name](features, upsample(embeddings[-1]))
        depths.append((probabilities * upsample(centres)).sum(1))
    return torch.stack(depths, dim=1).take_along_dim(domain[:, None, None, None], dim=1)


class _RelativePositionIndex:
    """Gives a BEiT layer the index into its bias table on the table's device, where transformers gives a CPU tensor."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer

    def __call__(self, window_size: tuple[int, int]) -> Tensor:
        table = self.layer.relative_position_bias_table
        if not requires_static_shapes(table):
            return type(self.layer).generate_relative_position_index(window_size)  # which is cached
        height, width = window_size
        patch = torch.arange(-1, height * width, device=table.device)  # -1 is the class token
        position = patch // width * (2 * width - 1) + patch % width
        offset_count = (2 * height - 1) * (2 * width - 1)
        index = position[:, None] - position + offset_count // 2
        from_class, to_class = patch[:, None] < 0, patch < 0
        return index.where(~(from_class | to_class), offset_count + to_class.long() + (from_class & to_class))
