"""Where the spikes of 4DIFF's depth gradient come from, and whether they harm training: `RUN`, of the small 4DIFF.

The run's store must have depth. Training continues from its weights with the paper's optimizer, which does not clip.
"""

import argparse
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fourdiff_core import Batch, FourDiff
from fourdiff_core.config import OptimizerConfig
from fourdiff_core.export import load_model
from fourdiff_core.geometry.cameras import transform, unproject
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.runs.run import Run
from fourdiff_platform.store.shards import Split

BATCH_SIZE = 4
LOW_COVERAGE = 0.2
NEAR_FRACTION = 0.3  # of a point's exo depth


def compute_depth_gradient(model: FourDiff, batch: Batch, detach_low_coverage: bool = False) -> Tensor:
    """Return the loss's gradient with respect to log depth [B, S, S], optionally without that of faint pixels."""
    depth = model.depth(batch.exo).detach().requires_grad_()
    model = deepcopy(model)
    model.depth.forward = lambda *inputs: depth
    render = model._render

    def render_and_mask(*inputs: Tensor) -> tuple:
        prior, H_prior = render(*inputs)
        is_covered = prior.coverage >= LOW_COVERAGE
        prior.colour.register_hook(lambda gradient: gradient * is_covered[:, None])
        prior.coverage.register_hook(lambda gradient: gradient * is_covered)
        return prior, H_prior

    if detach_low_coverage:
        model._render = render_and_mask
    return torch.autograd.grad(model.loss(batch).per_pair.sum(), depth)[0] * depth.detach()


def print_spike_sources(model: FourDiff, batch: Batch) -> None:
    gradient = compute_depth_gradient(model, batch)
    squares = gradient.square().flatten()
    top_fraction = squares.topk(len(squares) // 1000).values.sum() / squares.sum()
    faint_fraction = 1 - compute_depth_gradient(model, batch, True).square().sum() / squares.sum()
    depth = model.depth(batch.exo).detach()
    ego_depth = transform(batch.ego_from_exo, unproject(depth, batch.exo_K))[:, 2].flatten()
    is_near = (ego_depth > 0) & (ego_depth < NEAR_FRACTION * depth.flatten())
    coherence = gradient.sum((1, 2)).abs() / gradient.abs().sum((1, 2)).clamp(min=1e-20)
    print("Of the squared gradient with respect to each pixel's log depth:")
    print(f"  {top_fraction:.0%} is in 0.1% of the pixels.")
    print(f"  {faint_fraction:.0%} comes through ego pixels with a coverage under {LOW_COVERAGE}.")
    print(f"  {squares[is_near].sum() / squares.sum():.0%} is at points under {NEAR_FRACTION} of their exo depth away.")
    print(f"An image's sum of that gradient is {coherence.median():.1%} of its sum of magnitudes.")


def train_depth(
    model: FourDiff, train: Batch, validation: Batch, steps: int, seed: int, max_norm: float
) -> list[float]:
    """Print the result of clipping the depth network's gradient at `max_norm`, and return its unclipped norms."""
    engine = TrainingEngine(model := deepcopy(model), OptimizerConfig(), torch.float32)
    norms = []
    engine.optimizer.register_step_pre_hook(
        lambda *_: norms.append(float(torch.nn.utils.clip_grad_norm_(model.depth.network.parameters(), max_norm)))
    )
    pairs, random = train.split(1), np.random.default_rng(seed)
    for _ in range(steps):
        batch = Batch.join([pairs[index] for index in random.choice(len(pairs), BATCH_SIZE)])
        engine.train_step([replace(batch, seeds=random.integers(2**32, size=BATCH_SIZE).tolist())], 1 / BATCH_SIZE)
    with torch.no_grad():
        error = (model.depth(validation.exo) / validation.exo_depth)[validation.exo_depth > 0].log().abs().mean()
        loss = model.loss(validation).per_pair.mean()
    print(f"  seed {seed}, clipped at {max_norm:.3g}: depth error {error:.2%}, loss {loss:.5f}")
    return norms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    run = Run.find(options.run)
    model, _ = load_model(Path(run.checkpoint("last").location.path))
    assert isinstance(model, FourDiff)
    train, validation = (
        decode(pairs := split.pairs(split.sample(count)), model.config, list(range(len(pairs)))).to(model.device)
        for split, count in ((Split(run.manifest(), "train"), 512), (Split(run.manifest(), "val"), 64))
    )
    print_spike_sources(model, validation)
    print("On validation pairs, before and after further training:")
    train_depth(model, train, validation, 0, 0, np.inf)
    for seed in range(2):
        norms = train_depth(model, train, validation, options.steps, seed, np.inf)
        print(f"    the largest norm is {max(norms) / np.median(norms):.0f} times the median", flush=True)
        train_depth(model, train, validation, options.steps, seed, float(np.median(norms)))


if __name__ == "__main__":
    main()
