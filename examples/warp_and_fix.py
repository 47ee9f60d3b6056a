"""A method of its own: move the exo image by its depth, and let a small network mend the result. Run it from here:

fourdiff train --model.method warp_and_fix:WarpAndFix --model.width 48 --name warp
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fourdiff_core import Batch, Loss, Method, ModelConfig, Prediction, setting, splat


@dataclass(frozen=True)
class WarpConfig(ModelConfig):
    width: int = setting(32, "Channels of the network.", ge=1)
    default_depth: float = setting(3.0, "Metres, for pixels whose depth is not known.", gt=0)


class WarpAndFix(Method):
    Config = WarpConfig
    config: WarpConfig
    uses_stored_depth = True

    def __init__(self, config: WarpConfig) -> None:
        super().__init__(config)
        self.encoder = nn.Sequential(nn.Conv2d(4, config.width, 5, padding=2), nn.ReLU(), nn.Dropout2d(0.1))
        self.decoder = nn.Conv2d(config.width, 3, 5, padding=4, dilation=2)

    def render(self, batch: Batch) -> tuple[Tensor, Tensor]:
        # A batch from a store has depth. A photograph that is sent to the server has none.
        depth = torch.zeros_like(batch.exo[:, 0]) if batch.exo_depth is None else batch.exo_depth
        depth = depth.where(depth > 0, self.config.default_depth)
        warped, coverage = splat(batch.exo, depth, batch.exo_K, batch.ego_K, batch.ego_from_exo, self.config.size)
        return warped + self.decoder(self.encoder(torch.cat([warped, coverage[:, None]], dim=1))), coverage

    def loss(self, batch: Batch) -> Loss:
        image, coverage = self.render(batch)
        assert batch.ego is not None
        return Loss((image - batch.ego).abs().mean((1, 2, 3)), logs={"holes": 1 - coverage.mean((1, 2))})

    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        return Prediction(self.render(batch)[0])
