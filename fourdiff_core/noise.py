"""Random numbers that depend only on each pair's seed.

They come from CPU generators, which neither torch.compile nor a CUDA graph can capture. A function therefore runs once
with `RecordingSeeds`, which records the draws that it makes. Afterwards `draw_noise` makes the same draws ahead of each
call, and the function receives them as input tensors through `PredrawnSeeds`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from fourdiff_core.devices import upload


class Draw(NamedTuple):
    distribution: Literal["normal", "uniform"]
    shape: tuple[int, ...]


class NoiseStream(NamedTuple):
    """The draws of one `PairRandom`, in order."""

    salt: int
    draws: list[Draw]


class RecordingSeeds(list[int]):
    """Seeds that record in `streams` every draw that is made from them."""

    def __init__(self, seeds: Sequence[int]) -> None:
        super().__init__(seeds)
        self.streams: list[NoiseStream] = []


class PredrawnSeeds:
    """Replaces `Batch.seeds` with the result of `draw_noise`. It has no seed values, so any other use raises."""

    def __init__(self, pair_count: int, noise: list[list[Tensor]]) -> None:
        self.pair_count = pair_count
        self.remaining_streams = [list(stream) for stream in noise]

    def __len__(self) -> int:
        return self.pair_count


class PairRandom:
    """Random numbers from one CPU generator for each pair: the same on any device and in any batch.

    Args:
        seeds: `Batch.seeds`.
        device: The device of the returned tensors.
        salt: Is combined with each seed. Instances with different salts give independent numbers.
    """

    def __init__(self, seeds: Sequence[int] | PredrawnSeeds, device: torch.device, salt: int = 0) -> None:
        self.device = device
        self._draws: list[Draw] = []
        self._predrawn: list[Tensor] | None = None
        if isinstance(seeds, PredrawnSeeds):
            self._predrawn = seeds.remaining_streams.pop(0)
            return
        self.generators = [torch.Generator().manual_seed(seed ^ salt) for seed in seeds]
        if isinstance(seeds, RecordingSeeds):
            seeds.streams.append(NoiseStream(salt, self._draws))

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        """Return standard normal values [B, *shape]."""
        return self._draw_values(Draw("normal", tuple(shape)))

    def uniform(self, shape: tuple[int, ...] = ()) -> Tensor:
        """Return values [B, *shape] that are uniform in [0, 1)."""
        return self._draw_values(Draw("uniform", tuple(shape)))

    def _draw_values(self, draw: Draw) -> Tensor:
        if self._predrawn is not None:
            values = self._predrawn.pop(0)
            if tuple(values.shape[1:]) != draw.shape:
                raise ValueError(f"PairRandom was recorded with shape {list(values.shape[1:])}, not {draw.shape}.")
            return values
        self._draws.append(draw)
        values = torch.empty(len(self.generators), *draw.shape, pin_memory=torch.device(self.device).type == "cuda")
        fill = Tensor.normal_ if draw.distribution == "normal" else Tensor.uniform_
        for row, generator in zip(values, self.generators, strict=True):
            fill(row, generator=generator)
        return upload(values, self.device)


def draw_noise(streams: list[NoiseStream], seeds: Sequence[int], device: torch.device) -> list[list[Tensor]]:
    """Return, for each recorded stream, the tensors that its draws give for `seeds`."""
    noise = []
    for salt, draws in streams:
        random = PairRandom(seeds, device, salt)
        noise.append([random._draw_values(draw) for draw in draws])
    return noise
