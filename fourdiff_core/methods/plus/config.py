"""The settings of `plus`. The defaults are for images of 256 px."""

from dataclasses import dataclass, field, replace
from typing import Self

from fourdiff_core.config import MAX_VIEWS, Cacheable, ModelConfig, Sampling
from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles
from fourdiff_core.networks.config import DepthConfig
from fourdiff_core.networks.pretrained import VGG16
from fourdiff_core.settings import setting


@dataclass(frozen=True)
class LookupConfig:
    ray_steps: int = setting(64, "Points at which each ego ray is tested against each view's depth.", ge=2, le=255)
    max_slope: float = setting(0.06, "A larger change of depth between two pixels, as a share, is an edge.", gt=0)
    tolerance: float = setting(0.08, "A camera sees a point that is within this share of its own depth there.", gt=0)
    background_bias: float = setting(2.0, "How strongly holes are filled from their far side; 0 is evenly.", ge=0, le=8)
    stored_resolution: bool = setting(True, "Take colours from the stored exo images, not from the model's squares.")
    antialias: bool = setting(False, "Average four samples for each pixel, since photographs have finer detail.")
    reflects: bool = setting(False, "Give holes a texture, from the exo image continued as in a mirror.")
    head_radius: float = setting(0.2, "Metres around the ego camera that are the wearer's head.", ge=0)


@dataclass(frozen=True)
class DraftConfig:
    width: int = setting(96, "Channels of the U-Net's first level.", ge=2)
    fold: int = setting(4, "Pixels along the side of a block that the networks take as one place.", ge=1)
    levels: int = setting(4, "Levels of the U-Net.", ge=2, le=6)
    corrects_depth: bool = setting(True, "Look the colours up again, at a depth that the U-Net has corrected.")
    ssim_weight: float = setting(0.25, "Of one minus SSIM in the loss, beside the L1 error.", ge=0)
    lpips_weight: float = setting(0.0, "Of LPIPS in the loss. Above 0, training downloads VGG16.", ge=0)
    lpips_crop: int = setting(0, "Take that LPIPS on a random square of this side; 0 is the whole image.", ge=0)
    mirrors: bool = setting(False, "Train on half of the ego images mirrored, which helps where there are few.")
    sharpening: float = setting(0.0, "How much the edges of a finished picture are steepened.", ge=0, le=4)


@dataclass(frozen=True)
class HolesConfig:
    width: int = setting(96, "Channels of the denoiser.", ge=2)
    blocks: int = setting(4, "Its residual blocks.", ge=0)
    shift: float = setting(3.0, "Above 1, training and sampling favour noisier times.", gt=0)
    sample_steps: int = setting(2, "Euler steps for one image; 0 gives the draft.", ge=0, le=1000)


@dataclass(frozen=True)
class PoseConfig:
    width: int = setting(0, "Channels of the head that finds the wearer's pose; 0 leaves it out.", ge=0, multiple_of=4)


@dataclass(frozen=True)
class PlusConfig(ModelConfig):
    method: str = "plus"
    views: int = setting(4, "The most exo views of one training pair. Most steps have one.", ge=1, le=MAX_VIEWS)
    depth: DepthConfig = field(default_factory=DepthConfig)
    lookup: LookupConfig = field(default_factory=LookupConfig)
    draft: DraftConfig = field(default_factory=DraftConfig)
    holes: HolesConfig = field(default_factory=HolesConfig)
    pose: PoseConfig = field(default_factory=PoseConfig)

    def __post_init__(self) -> None:
        self.require_size(multiple_of=self.depth.stride, because="the depth network's stride")
        self.require_size(multiple_of=self.draft.fold * 2 ** (self.draft.levels - 1), because="the draft's stride")
        if 0 < self.draft.lpips_crop < 32:
            raise InputError(f"model.draft.lpips_crop must be 0 or at least 32, not {self.draft.lpips_crop}.")

    @property
    def fits_depth(self) -> bool:
        return self.depth.is_fitted

    def frozen_weights(self) -> dict[str, HubFiles]:
        return self.depth.frozen_weights()

    def downloads(self) -> list[HubFiles]:
        depth = [weights] if self.depth.pretrained and (weights := self.depth.weights()) else []
        return [*depth, VGG16] if self.draft.lpips_weight else depth

    def cacheable(self) -> dict[str, Cacheable]:
        if not (self.depth.frozen and self.depth.pretrained and self.depth.weights()):
            return {}
        return {"disparity": Cacheable(self.depth.short_name, self.depth.weights(), "exo", (self.size, self.size))}

    def sampling(self) -> Sampling:
        return Sampling(self.holes.sample_steps, 1000, "euler", min_steps=0)

    def needs_depth(self) -> bool:
        return self.depth.is_stored

    def finds_pose(self) -> bool:
        return self.pose.width > 0 and self.framing == "squeeze"  # a crop is placed by the pose

    def without_wearer(self) -> Self:
        return replace(self, pose=PoseConfig())

    def trained_on_lpips(self) -> bool:
        return self.draft.lpips_weight > 0

    def training_views(self) -> int:
        return self.views
