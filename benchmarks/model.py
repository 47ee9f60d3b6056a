"""The model's parts, a training step and an inference, at paper size with random weights.

It needs only fourdiff_core, downloads nothing, and runs on the GPU if there is one.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import plain_model
from benchmarks.scene import scene
from benchmarks.timing import report, side_by_side
from fourdiff_core import FourDiffConfig, Pipeline, rotary_attention, splat
from fourdiff_core.batch import Batch
from fourdiff_core.card import ModelCard
from fourdiff_core.config import OptimizerConfig
from fourdiff_core.devices import default_device
from fourdiff_core.hub import random_weights
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.networks.config import DenoiserConfig
from fourdiff_core.networks.dit import DiT
from fourdiff_core.runtime.compiling import select_compile_options
from fourdiff_core.runtime.precision import autocast, choose_dtype, precast
from fourdiff_core.training.engine import TrainingEngine
from helpers.plain import nine_product_attention, plain_splat, rodrigues

DEVICE = default_device()
MIXED = choose_dtype("auto", DEVICE)
COMPILES = "options" in (select_compile_options(DEVICE) or {})  # with Inductor
NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
DTYPES = dict.fromkeys([MIXED, torch.float32])
FEW_STEPS = 4


def compare(title: str, contenders: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    def finished(run: Callable[[], object]) -> None:
        run()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()

    seconds = side_by_side({name: partial(finished, run) for name, run in contenders.items()}, repeats)
    report(title, seconds)
    return seconds


def time_splat(batch: Batch, repeats: int) -> None:
    size = batch.exo.shape[-1]

    def run(render: Callable[..., tuple[torch.Tensor, torch.Tensor]]) -> None:
        inputs = batch.exo.clone().requires_grad_(), batch.exo_depth.clone().requires_grad_()
        render(*inputs, batch.exo_K, batch.ego_K, batch.ego_from_exo, size)[0].sum().backward()

    def run_static() -> None:
        with patch("fourdiff_core.geometry.splatting.requires_static_shapes", return_value=True):
            run(splat)

    contenders = {"fourdiff": partial(run, splat), "plain: top-k for each row of pixels": partial(run, plain_splat)}
    if DEVICE.type == "cpu":
        contenders["fourdiff, with a GPU's static shapes"] = run_static
    compare(f"Splat of {len(batch)} images at {size} px, forward and backward", contenders, 3 * repeats)


def time_attention(batch: Batch, repeats: int) -> None:
    queries, keys = F.normalize(torch.randn(2, len(batch), 256, 3, device=DEVICE), dim=-1)

    def backward(attention: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> None:
        torch.autograd.grad(attention(*inputs), inputs, inputs[0].detach())

    def plain(*inputs: torch.Tensor) -> torch.Tensor:
        return nine_product_attention(*inputs, rodrigues(keys[:, None], queries[:, :, None]).to(inputs[0].dtype))

    ours = partial(rotary_attention, query_dirs=queries, key_dirs=keys)
    attentions = {"scaled_dot_product_attention, not rotated": F.scaled_dot_product_attention, "fourdiff": ours}
    attentions |= {"fourdiff, compiled": torch.compile(ours, dynamic=False)} if COMPILES else {}
    attentions |= {"plain: nine products": plain}
    for dtype in DTYPES:
        inputs = [torch.randn(len(batch), 12, 256, 64, device=DEVICE, dtype=dtype).requires_grad_() for _ in range(3)]
        contenders = {name: partial(backward, attention, inputs) for name, attention in attentions.items()}
        compare(
            f"One layer's attention, {len(batch)} pairs, {NAMES[dtype]}, forward and backward", contenders, 10 * repeats
        )


def time_denoiser(batch: Batch, repeats: int) -> None:
    from diffusers import DiTTransformer2DModel

    ours = DiT(DenoiserConfig(cross_attention="none"), 32, 4, 4, 0).to(DEVICE)
    theirs = DiTTransformer2DModel(num_attention_heads=12, attention_head_dim=64, num_layers=12).to(DEVICE).eval()
    noisy, time = torch.randn(len(batch), 4, 32, 32, device=DEVICE), torch.full((len(batch),), 500, device=DEVICE)

    def run(network: torch.nn.Module, dtype: torch.dtype) -> None:
        with autocast(DEVICE, dtype):
            output = (
                ours(noisy, time, ours.prepare(noisy, None, None)) if network is ours else theirs(noisy, time, time)[0]
            )
        output.square().mean().backward()
        network.zero_grad()

    for dtype in DTYPES:
        contenders = {"fourdiff": partial(run, ours, dtype), "diffusers' DiT-B/2": partial(run, theirs, dtype)}
        compare(f"DiT-B/2 alone, {len(batch)} pairs, {NAMES[dtype]}, forward and backward", contenders, 2 * repeats)


def build(batch: Batch) -> FourDiff:
    torch.manual_seed(0)
    with random_weights():
        model = FourDiff(FourDiffConfig()).to(DEVICE).eval()
    with torch.no_grad():
        for parameter in (p for p in model.denoiser.parameters() if not p.any()):
            parameter.normal_(0, 0.02)  # a new denoiser outputs zeros, which would hide a difference from plain
        model.depth.set_scale(0.01, 0.28, 3.0)  # a random depth network would put the points out of view
        same = plain_model.loss(model, batch[:1]), model.loss(batch[:1]).per_pair[0]
    torch.testing.assert_close(*same, rtol=1e-3, atol=0)
    return model


def time_inference(batch: Batch, repeats: int) -> None:
    model, one = build(batch), batch[:1]
    contenders: dict[str, Callable[[], object]] = {}
    for dtype in DTYPES:
        precision = NAMES[dtype]
        pipeline = Pipeline(model, ModelCard.of(model.config, [], {}), DEVICE, precision)
        contenders[f"fourdiff, {precision}, 20 steps"] = partial(pipeline.predict, one)
        contenders[f"fourdiff, {precision}, {FEW_STEPS} steps"] = partial(pipeline.predict, one, FEW_STEPS)
    compare("One image", contenders | {"plain, fp32, 20 steps": partial(plain_model.predict, model, one)}, repeats)


def time_training(batch: Batch, repeats: int) -> None:
    model = build(batch)
    with torch.no_grad():
        cached = replace(batch, moments=model.autoencoder.moments(batch.ego).half())
        cached = replace(cached, features=model.encoder(batch.exo).half())
        all_cached = replace(cached, disparity=model.depth.network(batch.exo).half())
    engine = TrainingEngine(model, OptimizerConfig(1e-6, 1e-7), MIXED)
    plain = torch.optim.Adam(engine.parameters.values(), lr=1e-7)
    plain.state = engine.optimizer.state  # one set of moments, so that both fit in memory

    def step(engine: TrainingEngine, dtype: torch.dtype, pairs: Batch) -> None:
        engine.dtype = dtype
        engine.train_step([pairs], 1 / len(batch))

    def plain_step() -> None:
        plain_model.loss(model, batch).backward()
        plain.step()
        plain.zero_grad()
        for name, average in engine.ema.items():
            average.lerp_(engine.parameters[name].detach(), 1e-4)

    ours = f"fourdiff, {NAMES[MIXED]}"
    contenders = {f"fourdiff, {NAMES[dtype]}": partial(step, engine, dtype, cached) for dtype in DTYPES}
    contenders[f"{ours}, no cache"] = partial(step, engine, MIXED, batch)
    title = f"A training step of {len(batch)} pairs, with latents and features cached"
    seconds = compare(title, contenders | {"plain, fp32": plain_step}, repeats)
    describe_step(engine, cached, seconds[ours])

    model.depth.network.requires_grad_(False)
    precast(MIXED, *model.frozen_networks().values())
    plain.state = engine.optimizer.state = {}
    engine = TrainingEngine(model, engine.config, MIXED)
    seconds = compare(
        "The same, with depth frozen and cached", {ours: partial(step, engine, MIXED, all_cached)}, repeats
    )
    describe_step(engine, all_cached, seconds[ours])


def describe_step(engine: TrainingEngine, batch: Batch, seconds: float) -> None:
    with FlopCounterMode(display=False) as counter:
        with autocast(DEVICE, MIXED):
            loss = engine.model.loss(batch[:1]).per_pair.sum()
        loss.backward()
    engine.optimizer.zero_grad()
    square = torch.randn(2048 * (4 if DEVICE.type == "cuda" else 1), device=DEVICE, dtype=MIXED).diag() + 1
    product = side_by_side({"peak": lambda: (square @ square)[0, 0].item()}, 5)["peak"]
    work, peak = counter.get_total_flops(), 2 * len(square) ** 3 / product
    weights = sum(p.numel() for p in engine.parameters.values())
    print(f"  {work / 1e9:.0f} GFLOP a pair; {weights / 1e6:.0f} million weights are trained.")
    print(
        f"  {work * len(batch) / seconds / peak:.0%} of a large matrix product's {peak / 1e9:.0f} GFLOP/s.", flush=True
    )


PARTS = {
    "splat": time_splat,
    "attention": time_attention,
    "denoiser": time_denoiser,
    "inference": time_inference,
    "training": time_training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--batch-size", type=int, default=4, help="The paper's, for each GPU.")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    batch = Batch(seeds=list(range(options.batch_size)), **scene(options.batch_size, 256)).to(DEVICE)
    print(f"torch {torch.__version__} on {DEVICE}, {torch.get_num_threads()} threads")
    for part in options.parts:
        PARTS[part](batch, options.repeats)


if __name__ == "__main__":
    main()
