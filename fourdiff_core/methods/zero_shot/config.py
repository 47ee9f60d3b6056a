"""The settings of `zero-shot`."""

from dataclasses import dataclass

from fourdiff_core.config import MAX_VIEWS, ModelConfig
from fourdiff_core.hub import HubFiles
from fourdiff_core.networks.pretrained import ZOEDEPTH

ZERO_SHOT = "zero-shot"
EGO_FOV = 60  # degrees, by default. A wider view would be mostly outside an ordinary photograph.


@dataclass(frozen=True)
class ZeroShotConfig(ModelConfig):
    method: str = ZERO_SHOT
    size: int = 512

    def frozen_weights(self) -> dict[str, HubFiles]:
        return {"depth": ZOEDEPTH}

    def training_views(self) -> int:
        return MAX_VIEWS
