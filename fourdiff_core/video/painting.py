"""The frames of a video as a model makes them, before they are steadied."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.config import ModelConfig
from fourdiff_core.methods.method import Prediction
from fourdiff_core.methods.plus.config import PlusConfig
from fourdiff_core.methods.zero_shot.config import ZeroShotConfig
from fourdiff_core.pipeline import Pipeline
from fourdiff_core.video.background import Background

SAMPLES, SLOW_SAMPLES = 12, 5  # frames that the background is made from; fewer for zero-shot's slow depth


class Painted(NamedTuple):
    """One frame, on the CPU."""

    ego: Tensor  # [3, S, S]
    ego_K: Tensor
    ego_from_exo: Tensor  # of the first view
    seen: Tensor | None  # [S, S]; None if this frame cannot be aligned with others
    inverse_depth: Tensor | None  # [S, S]


def can_steady(config: ModelConfig) -> bool:
    """The paper's models make each frame alone, as the paper has them."""
    return isinstance(config, PlusConfig | ZeroShotConfig) and config.framing == "squeeze"


def background_of(pipeline: Pipeline, count: int, read: Callable[[list[int]], Batch]) -> Background | None:
    """Of a video of `count` frames, of which `read` gives any. None for a model that has no use for one."""
    if not can_steady(pipeline.config):
        return None
    samples = SLOW_SAMPLES if isinstance(pipeline.config, ZeroShotConfig) else SAMPLES
    return Background(pipeline, read(np.unique(np.linspace(0, count - 1, samples).round().astype(int)).tolist()))


def paint(
    pipeline: Pipeline, batch: Batch, first_frame: int, background: Background | None, steps: int | None
) -> tuple[Prediction, list[Painted]]:
    """Of consecutive frames, from the one numbered `first_frame`."""
    given, fixed = background.applied(batch, first_frame) if background else (batch, [False] * len(batch))
    prediction, frames = pipeline.predict(given, steps), []
    ego, _, prior = prediction.cpu()
    for i, cameras in enumerate(zip(batch.ego_K.cpu(), batch.ego_from_exo.cpu(), strict=True)):
        frame = Painted(ego[i].clone(), *cameras, None, None)  # a view would be pickled with its whole batch
        if fixed[i] and prior and prior.inverse_depth is not None:
            frame = frame._replace(seen=prior.coverage[i] > 0.5, inverse_depth=prior.inverse_depth[i].half())
        frames.append(frame)
    return prediction, frames


def frames_at_once(device: torch.device, size: int) -> int:
    return max(1, (16 if device.type == "cuda" else 1) * 256**2 // size**2)
