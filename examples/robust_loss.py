"""4DIFF with another loss. In this folder: `fourdiff train --model.method robust_loss:Robust --model.delta 0.3`."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from fourdiff_core import FourDiff, FourDiffConfig, setting


@dataclass(frozen=True)
class RobustConfig(FourDiffConfig):
    delta: float = setting(0.5, "Errors above this count linearly.", gt=0)


class Robust(FourDiff):
    Config = RobustConfig
    config: RobustConfig

    def denoising_loss(self, output: Tensor, target: Tensor) -> Tensor:
        return F.huber_loss(output, target, reduction="none", delta=self.config.delta).mean((1, 2, 3))
