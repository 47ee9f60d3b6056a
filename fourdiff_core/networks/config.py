"""The settings of the networks that methods are built from. Needs no torch."""

from dataclasses import dataclass
from typing import Literal

from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles, is_hub_name, network_files
from fourdiff_core.networks.pretrained import CLIP, DINOV2, DPT_LARGE, ZOEDEPTH
from fourdiff_core.settings import setting

VIT_STRIDE = 16  # pixels of the model's image along the side of a ViT's token, whatever that ViT's own patch is


@dataclass(frozen=True)
class EncoderConfig:
    network: str = setting(
        "dinov2",
        "The frozen encoder (Table 3c): dinov2, clip, a timm ViT by its Hub name, or patches, which are raw pixels.",
        hub_name=True,
    )
    patch: int = setting(8, "Pixels along a token's side, for `patches` only.", ge=1)

    def __post_init__(self) -> None:
        _check_network("model.encoder.network", self.network, ("dinov2", "clip", "patches"))

    @property
    def stride(self) -> int:
        return self.patch if self.network == "patches" else VIT_STRIDE

    def weights(self) -> HubFiles | None:
        if is_hub_name(self.network):
            return network_files(self.network, "config.json", "model.safetensors")
        return {"dinov2": DINOV2, "clip": CLIP}.get(self.network)

    def channels(self) -> int:
        if self.network == "patches":
            return 3 * self.patch**2 + 2
        return self.timm_config()["num_features"] if is_hub_name(self.network) else 1024

    def timm_config(self) -> dict:
        saved = network_files(self.network, "config.json").read_json("config.json")
        if not {"architecture", "num_features"} <= saved.keys():
            raise InputError(f"{self.network} is not a timm model. Name a ViT such as timm/vit_small_patch16_224.dino.")
        return saved


@dataclass(frozen=True)
class DepthConfig:
    network: str = setting(
        "dpt",
        "dpt (MiDaS), zoe (ZoeDepth), a transformers depth model's Hub name, unet or folded, which are small and need "
        "no download, or stored, which is no network but the measured depth that comes with each image.",
        hub_name=True,
    )
    pretrained: bool = setting(
        True, "Start from the network's published weights, or fit the U-Net to the store's depth first (Table 3b)."
    )
    frozen: bool = setting(False, "Train only the depth's scale s and shift t, not the depth network.")
    width: int = setting(16, "Channels of the U-Net's first level.", ge=4, le=512)
    fit_steps: int = setting(1000, "Steps that pretrain the U-Net.", ge=1)

    def __post_init__(self) -> None:
        _check_network("model.depth.network", self.network, ("dpt", "zoe", "unet", "folded", "stored"))
        if self.network == "zoe" and not (self.frozen and self.pretrained):
            raise InputError("model.depth.network zoe is only used as it was published: set model.depth.frozen true.")

    @property
    def stride(self) -> int:
        return 32 if self.network == "dpt" else 16

    @property
    def is_fitted(self) -> bool:
        """Whether it is pretrained on the store's own depth, having no published weights."""
        return self.pretrained and self.network in ("unet", "folded")

    @property
    def is_stored(self) -> bool:
        return self.network == "stored"

    @property
    def short_name(self) -> str:
        return "hub" if is_hub_name(self.network) else self.network

    def frozen_weights(self) -> dict[str, HubFiles]:
        """A checkpoint names ZoeDepth, and holds any other network."""
        return {"depth": ZOEDEPTH} if self.network == "zoe" else {}

    def weights(self) -> HubFiles | None:
        if is_hub_name(self.network):
            return network_files(self.network, "config.json", "preprocessor_config.json", "model.safetensors")
        return {"dpt": DPT_LARGE, "zoe": ZOEDEPTH}.get(self.network)


@dataclass(frozen=True)
class DenoiserConfig:
    width: int = setting(768, "Channels of a token.", ge=4)
    layers: int = setting(12, "Transformer blocks.", ge=1)
    heads: int = setting(12, "Attention heads.", ge=1)
    patch: int = setting(2, "Latent cells along a token's side.", ge=1)
    cross_attention: Literal["rotary", "plain", "none"] = setting("rotary", "Attention to exo features (Table 3a).")

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 4 or self.width < 3 * self.heads:
            raise InputError(
                f"model.denoiser.width ({self.width}) must be a multiple of 4 and of model.denoiser.heads "
                f"({self.heads}), with at least 3 channels a head."
            )


def _check_network(name: str, value: str, own: tuple[str, ...]) -> None:
    if value not in own and not is_hub_name(value):
        raise InputError(f"{name} must be {', '.join(own)} or a Hub name such as user/repo, not {value!r}.")
