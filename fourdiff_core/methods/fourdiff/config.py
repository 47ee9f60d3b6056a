"""4DIFF's settings. The defaults are the paper's, and each ablation of its Table 3 is a change to one of them."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from fourdiff_core.config import Cacheable, Solver
from fourdiff_core.hub import HubFiles, is_hub_name
from fourdiff_core.methods.latent_diffusion.config import LatentDiffusionConfig
from fourdiff_core.networks.config import DepthConfig, EncoderConfig
from fourdiff_core.settings import setting


@dataclass(frozen=True)
class PriorConfig:
    rasterize: bool = setting(True, "Render the ego prior. If false, the exo image takes its place (Table 3a).")
    radius: float = setting(2.0, "Radius of a splatted point, in ego pixels.", gt=0, le=16)
    points_per_pixel: int = setting(16, "Nearest points blended into a pixel.", ge=1)
    feature_channels: int = setting(64, "Channels that features are projected to before rendering.", ge=1)
    head_radius: float = setting(0.2, "Metres around the ego camera that are the wearer's head, and dropped.", ge=0)
    backend: Literal["torch", "pytorch3d"] = setting("torch", "What finds each pixel's points in training.")


@dataclass(frozen=True)
class FourDiffConfig(LatentDiffusionConfig):
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    depth: DepthConfig = field(default_factory=DepthConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_size(multiple_of=self.depth.stride, because="the depth network's stride")
        self.require_size(multiple_of=self.encoder.stride, because="the encoder's patch")

    @property
    def exo_tokens(self) -> int:
        """The encoder's tokens along the image's side."""
        return self.size // self.encoder.stride

    @property
    def uses_depth(self) -> bool:
        return self.prior.rasterize or self.denoiser.cross_attention == "rotary"

    @property
    def uses_features(self) -> bool:
        return self.prior.rasterize or self.denoiser.cross_attention != "none"

    @property
    def fits_depth(self) -> bool:
        return self.uses_depth and self.depth.is_fitted

    def needs_depth(self) -> bool:
        return self.uses_depth and self.depth.is_stored

    def frozen_weights(self) -> dict[str, HubFiles]:
        encoder = self.encoder.weights() if self.uses_features else None
        depth = self.depth.frozen_weights() if self.uses_depth else {}
        return super().frozen_weights() | ({"encoder": encoder} if encoder else {}) | depth

    def downloads(self) -> list[HubFiles]:
        return list(dict.fromkeys([*super().downloads(), *filter(None, [self._depth_weights()])]))

    def cacheable(self) -> dict[str, Cacheable]:
        found = super().cacheable()
        if self.uses_features:
            shape = self.exo_tokens**2, self.encoder.channels()
            name = "hub" if is_hub_name(self.encoder.network) else self.encoder.network
            found["features"] = Cacheable(name, self.encoder.weights(), "exo", shape)
        if self.depth.frozen and (weights := self._depth_weights()):
            found["disparity"] = Cacheable(self.depth.short_name, weights, "exo", (self.size, self.size))
        return found

    def for_prediction(self, solver: Solver | None = None) -> Self:
        # Both back ends give the same picture, and PyTorch3D may be missing where the model is used.
        return replace(super().for_prediction(solver), prior=replace(self.prior, backend="torch"))

    def _depth_weights(self) -> HubFiles | None:
        return self.depth.weights() if self.uses_depth and self.depth.pretrained else None
