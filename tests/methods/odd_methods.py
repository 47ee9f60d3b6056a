"""Methods from outside the package that misbehave, or that do what the built-in ones never do."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from fourdiff_core import FourDiff, Loss, Method, ModelConfig, Prediction, frozen
from fourdiff_core.errors import Outage
from fourdiff_core.networks.dit import DiT
from odd_sibling import pair_error


@dataclass(frozen=True)
class OddConfig(ModelConfig):
    fault: str = "none"
    marker: str = ""  # a file that a fault which happens only once leaves behind


class Odd(Method):
    """It has dropout, batch statistics, a tied weight, an unused one, a frozen network and a trainable `encoder`."""

    Config = OddConfig

    def __init__(self, config):
        super().__init__(config)
        self.encoder = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Dropout(0.5))
        self.depth = nn.Conv2d(3, 3, 1)
        self.tied, self.unused = self.depth, nn.Linear(1, 1)
        self.blur = frozen(nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.Dropout(0.5)))
        nn.init.constant_(self.blur[0].weight, 1 / 27)
        nn.init.zeros_(self.blur[0].bias)
        self.steps = 0
        if self.happens_once("outage"):
            raise Outage("The weights did not download.")

    def happens_once(self, fault):
        if self.config.fault != fault or Path(self.config.marker).exists():
            return False
        Path(self.config.marker).touch()
        return True

    def loss(self, batch):
        self.steps += self.training
        rank, fault = int(os.environ.get("RANK", 0)), self.config.fault
        if self.steps == 3 and fault == "raise" and rank == int(os.environ.get("WORLD_SIZE", 1)) - 1:
            print("printed by Python")
            os.write(2, b"written by a C library\n")
            return 1 / 0
        if self.steps == 8 and rank == 1 and self.happens_once("hang"):
            time.sleep(3600)
        if self.training and fault == "memory" and len(batch) > int(self.config.marker):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        per_pair = pair_error(self.predict(batch).ego, batch.ego)
        return Loss(per_pair.mean() if fault == "scalar" else per_pair, {"double": 2 * per_pair})

    def predict(self, batch, steps=None):
        return Prediction(self.tied(self.encoder(self.blur(batch.exo))))


class GatedDiT(DiT):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = nn.Parameter(torch.ones(1))

    def forward(self, noisy, time, context):
        return self.gate * super().forward(noisy, time, context)


class OtherDenoiser(FourDiff):
    def build_denoiser(self, prior_channels, feature_channels):
        return GatedDiT(self.config.denoiser, self.grid, self.autoencoder.channels, prior_channels, feature_channels)


class TunedEncoder(FourDiff):
    def __init__(self, config):
        super().__init__(config)
        self.encoder = nn.Sequential(self.encoder, nn.Linear(*[config.encoder.channels()] * 2))
