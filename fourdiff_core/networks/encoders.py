"""The frozen feature encoder f: images [B, 3, S, S] -> tokens [B, grid², channels]."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles, wants_pretrained
from fourdiff_core.networks.attention import prefers_plain_attention
from fourdiff_core.networks.config import VIT_STRIDE, EncoderConfig

TIMM_NAMES = {
    "dinov2": "vit_large_patch14_dinov2.lvd142m",
    "clip": "vit_large_patch14_clip_quickgelu_224.openai",  # without `quickgelu` it loads, but is another network
}


def timm_vit(architecture: str, weights: HubFiles | None, published: dict[str, Any], **arguments: Any) -> Any:
    """With random weights if `weights` is None. `published` is what its repository says of its inputs."""
    import timm

    source = {"file": str(weights.download()), "custom_load": False} if weights else {}
    return timm.create_model(
        architecture, pretrained=bool(weights), pretrained_cfg_overlay=published | source, **arguments
    )


class ViTEncoder(nn.Module):
    """A timm ViT, run at whatever size gives it one token for each 16 x 16 pixels of the model's image."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: EncoderConfig, size: int) -> None:
        super().__init__()
        architecture, published, arguments, patch = _describe(config)
        self.side = size // VIT_STRIDE * patch
        weights = config.weights() if wants_pretrained("frozen") else None
        self.vit = timm_vit(architecture, weights, published, **arguments | {"img_size": self.side, "num_classes": 0})
        self.attention_layers: list[Any] = [layer for layer in self.vit.modules() if hasattr(layer, "fused_attn")]
        statistics: Any = self.vit.pretrained_cfg
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(statistics[key])[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        for layer in self.attention_layers:
            layer.fused_attn = not prefers_plain_attention(image)
        image = F.interpolate(image, self.side, mode="bicubic", antialias=True)
        return self.vit.forward_features((image - self.mean) / self.std)[:, self.vit.num_prefix_tokens :]


def _describe(config: EncoderConfig) -> tuple[str, dict[str, Any], dict[str, Any], int]:
    """The network's architecture, input statistics, constructor arguments and patch size."""
    import timm

    if config.network in TIMM_NAMES:
        return TIMM_NAMES[config.network], {}, {}, 14
    saved = config.timm_config()
    architecture, arguments = saved["architecture"], saved.get("model_args", {})
    if not timm.is_model(architecture):
        raise InputError(f"timm {timm.__version__} does not know {architecture}, of {config.network}. Upgrade timm.")
    with torch.device("meta"):
        outline: Any = timm.create_model(architecture, **arguments)
    if not hasattr(outline, "num_prefix_tokens"):
        raise InputError(f"{config.network} is not a ViT. Name one, such as timm/vit_small_patch16_224.dino.")
    published = {name: saved["pretrained_cfg"][name] for name in ("mean", "std")}
    return architecture, published, arguments, outline.patch_embed.patch_size[0]


class PatchEncoder(nn.Module):
    """Each patch's own pixels and its position: features with no weights to download."""

    def __init__(self, patch: int) -> None:
        super().__init__()
        self.patch = patch

    def forward(self, image: Tensor) -> Tensor:
        patches = F.pixel_unshuffle(image * 2 - 1, self.patch)
        line = torch.linspace(-1, 1, patches.shape[-1], device=image.device)
        position = torch.stack(torch.meshgrid(line, line, indexing="xy")).expand(len(image), -1, -1, -1)
        return torch.cat([patches, position], dim=1).flatten(2).mT


def build_encoder(config: EncoderConfig, size: int) -> nn.Module:
    return PatchEncoder(config.patch) if config.network == "patches" else ViTEncoder(config, size)
