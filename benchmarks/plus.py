"""`plus` at 256 px with random weights, beside the paper's model: one image, and a training step."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F

from benchmarks import plain_model
from benchmarks.model import DEVICE, MIXED, build, compare
from benchmarks.scene import scene
from fourdiff_core import Pipeline
from fourdiff_core.batch import Batch, Views
from fourdiff_core.card import ModelCard
from fourdiff_core.hub import random_weights
from fourdiff_core.methods.plus.model import Plus
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.runs.settings import configure

PAIRS, REPEATS = 4, 3
STORED = 448, 796  # the height and width of a stored GoPro image


def with_views(batch: Batch, count: int, disparity: torch.Tensor | None = None) -> Batch:
    """Copies of one view cost what different views do."""
    image = F.interpolate(batch.exo, STORED)[:, None]
    size = torch.tensor(STORED[::-1], dtype=torch.float32, device=DEVICE).expand(len(batch), 1, 2)
    present = torch.ones(len(batch), 1, dtype=torch.bool, device=DEVICE)
    cameras = batch.exo_K[:, None], batch.ego_from_exo[:, None]
    view = Views(batch.exo[:, None], *cameras, image, size, present, None if disparity is None else disparity[:, None])
    return replace(batch, views=Views.join([view] * count, axis=1))


def main() -> None:
    batch = Batch(seeds=list(range(PAIRS)), **scene(PAIRS, 256)).to(DEVICE)
    paper, config = build(batch), configure({"preset": "plus", "data": "unused"})
    with random_weights():
        plus = Plus(config.model).to(DEVICE).eval()
    plus.depth.set_scale(0.01, 0.28, 3.0)

    pipeline = Pipeline(plus, ModelCard.of(plus.config, [], {}), DEVICE)
    images = {f"plus, {count} of 4 views": partial(pipeline.predict, with_views(batch[:1], count)) for count in (1, 4)}
    compare("One image", images | {"plain, fp32, 20 steps": partial(plain_model.predict, paper, batch[:1])}, REPEATS)

    with torch.no_grad():
        disparity = paper.depth.network.requires_grad_(False)(batch.exo).half()
        moments, features = paper.autoencoder.moments(batch.ego).half(), paper.encoder(batch.exo).half()
    cached = replace(batch, moments=moments, features=features, disparity=disparity)
    ours, fast = (TrainingEngine(model, config.optimizer, MIXED) for model in (plus, paper))
    steps = {
        f"plus, {count} of 4 views": partial(ours.train_step, [with_views(batch, count, disparity)], 1 / PAIRS)
        for count in (1, 4)
    }
    compare(f"A cached step of {PAIRS} pairs", steps | {"fast": partial(fast.train_step, [cached], 1 / PAIRS)}, REPEATS)


if __name__ == "__main__":
    main()
