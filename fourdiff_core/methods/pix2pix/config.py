"""pix2pix's settings. The defaults are those of its own paper."""

from dataclasses import dataclass, field

from fourdiff_core.config import ModelConfig
from fourdiff_core.settings import setting


@dataclass(frozen=True)
class Pix2PixNetworks:
    width: int = setting(64, "Channels of the first level of the U-Net and of the PatchGAN.", ge=1, le=512)
    l1_weight: float = setting(100.0, "Of the L1 loss, against the adversarial one.", ge=0)


@dataclass(frozen=True)
class Pix2PixConfig(ModelConfig):
    method: str = "pix2pix"
    pix2pix: Pix2PixNetworks = field(default_factory=Pix2PixNetworks)

    def __post_init__(self) -> None:
        self.require_size(minimum=32, multiple_of=16, because="the U-Net's stride")
