"""GNT's settings. The defaults are those of its own paper."""

from dataclasses import dataclass, field

from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.settings import setting


@dataclass(frozen=True)
class GNTNetwork:
    width: int = setting(64, "Channels of a point's token, and of the encoder's first stage.", ge=4, multiple_of=4)
    layers: int = setting(8, "Pairs of a view transformer and a ray transformer.", ge=1)
    encoder_blocks: int = setting(6, "The most residual blocks in a stage of the encoder; 6 is ResNet-34.", ge=1, le=6)
    rays: int = setting(32, "Rays trained on for each pair: 4,096 in a batch of 128.", ge=1)
    samples: int = setting(192, "Points along a ray.", ge=2)
    near: float = setting(0.3, "Depth of the first point, in the store's units.", gt=0)
    far: float = setting(12.0, "Depth of the last.", gt=0)

    def __post_init__(self) -> None:
        if self.near >= self.far:
            raise InputError(f"model.gnt.near ({self.near}) must be less than model.gnt.far ({self.far}).")


@dataclass(frozen=True)
class GNTConfig(ModelConfig):
    method: str = "gnt"
    gnt: GNTNetwork = field(default_factory=GNTNetwork)

    def __post_init__(self) -> None:
        self.require_size(minimum=32, multiple_of=16, because="the U-Net's stride")
