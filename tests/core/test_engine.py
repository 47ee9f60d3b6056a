import math
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

from fourdiff_core.config import OptimizerConfig
from fourdiff_core.devices import check_kernels
from fourdiff_core.errors import FourdiffError
from fourdiff_core.runtime.precision import autocast, choose_dtype, precast
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_core.training.micro_batches import fixed_bytes, pairs_that_fit
from fourdiff_core.training.muon import Muon
from helpers.models import CPU, DEVICES, room_batch, tiny_config, tiny_model

BATCH = room_batch(tiny_config().model)
PAPER = OptimizerConfig()


def make_engine(dtype=torch.float32, config=PAPER):
    return TrainingEngine(tiny_model(), config, dtype)


def snapshot(engine):
    return {part: {name: x.clone() for name, x in tensors.items()} for part, tensors in engine.tensors().items()}


def test_adams_first_step_shows_the_papers_two_rates():
    ours = make_engine()
    before = {name: p.detach().clone() for name, p in ours.parameters.items()}
    ours.train_step([BATCH], 1 / 4)
    for name, rate in {"depth.network.output.bias": 1e-5, "depth.log_s": 1e-4, "denoiser.output.bias": 1e-4}.items():
        assert (ours.parameters[name] - before[name]).abs().max().item() == pytest.approx(rate, rel=0.02)


def test_accumulating_gives_the_whole_batchs_gradient():
    whole, pieces = make_engine(), make_engine()
    assert whole.train_step([BATCH], 1 / 4).read().loss == pytest.approx(
        pieces.train_step(BATCH.split(3), 1 / 4).read().loss, rel=1e-5
    )
    torch.testing.assert_close(snapshot(whole)["optimizer"], snapshot(pieces)["optimizer"], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_restored_learner_takes_exactly_the_same_steps(dtype):
    first, second = make_engine(dtype, tiny_config().optimizer), make_engine(dtype, tiny_config().optimizer)
    losses = [first.train_step([BATCH], 1 / 4).read().loss for _ in range(8)]
    assert losses[-1] < losses[0]
    for part, tensors in snapshot(first).items():
        second.restore(part, {name: x.contiguous() for name, x in tensors.items()})
    second.restore_scalars(first.scalars())
    assert first.train_step([BATCH], 1 / 4).read() == second.train_step([BATCH], 1 / 4).read()
    torch.testing.assert_close(snapshot(first), snapshot(second), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("changes", [{}, {"model__method": "plus", "model__draft__width": 16}], ids=["adam", "muon"])
def test_non_finite_step_changes_only_the_loss_scale(dtype, changes, device):
    model = tiny_model(**changes).to(device)
    engine = TrainingEngine(model, tiny_config(**changes).optimizer, dtype)
    batch = room_batch(model.config)
    while not engine.train_step([batch], 1 / 4).read().applied:
        assert engine.steps < 20
    assert bool(engine.muon.matrices) == bool(changes)
    before = snapshot(engine)
    scale = engine.scaler.get_scale()
    result = engine.train_step([replace(batch, ego=batch.ego * math.nan)], 1 / 4).read()
    assert not result.applied and engine.scaler.get_scale() == (scale / 2 if dtype == torch.float16 else 1)
    torch.testing.assert_close(snapshot(engine), before, rtol=0, atol=0)


def test_the_average_lags_and_is_given_back():
    ours = make_engine()
    start = ours.model.denoiser.output.bias.detach().clone()
    ours.train_step([BATCH], 1 / 4)
    live = ours.model.denoiser.output.bias.detach().clone()
    with ours.averaged() as model:
        torch.testing.assert_close(model.denoiser.output.bias, 0.1 * start + 0.9 * live, atol=1e-7, rtol=0)
    assert torch.equal(ours.model.denoiser.output.bias, live)


def test_casting_ahead_gives_what_autocast_gives():
    model = tiny_model()
    with autocast(CPU, torch.bfloat16):
        before = model.predict(BATCH).ego
    precast(torch.bfloat16, model.denoiser)
    with autocast(CPU, torch.bfloat16):
        assert torch.equal(model.predict(BATCH).ego, before)


def test_the_pairs_that_fit_follow_the_memory():
    small, large = (pairs_that_fit(make_engine(), BATCH[:1], budget) for budget in (10**8, 10**9))
    assert (
        pairs_that_fit(make_engine(), BATCH[:1], 1) == 1 and small > 1 and large == pytest.approx(10 * small, rel=0.1)
    )


def test_the_estimate_counts_ddps_buckets_and_their_16_bit_copies():
    ours = make_engine()
    alone, trained = fixed_bytes(ours), sum(p.nbytes for p in ours.parameters.values())
    ours.module = Mock(spec=DistributedDataParallel)
    assert fixed_bytes(ours) - alone == pytest.approx(1.5 * trained, abs=1)


@pytest.mark.parametrize(
    ("capability", "dtype", "has_kernels"),
    [((7, 0), torch.float16, False), ((7, 5), torch.float16, True), ((8, 9), torch.bfloat16, True)],
)
def test_precision_and_kernels_follow_the_card(monkeypatch, capability, dtype, has_kernels):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "sm_120", "compute_120"])
    assert choose_dtype("auto", torch.device("cuda")) == dtype
    if has_kernels:
        check_kernels(torch.device("cuda"))
    else:
        with pytest.raises(FourdiffError, match=r"no kernels for Tesla V100 \(sm_70\)"):
            check_kernels(torch.device("cuda"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_gpu_follows_the_cpu(dtype):
    cpu, gpu = make_engine(), TrainingEngine(tiny_model().cuda(), PAPER, dtype)
    for _ in range(3):
        assert gpu.train_step([BATCH], 1 / 4).read().loss == pytest.approx(
            cpu.train_step([BATCH], 1 / 4).read().loss, rel=0.05
        )


@pytest.mark.parametrize("shape", [(32, 64, 3, 3), (96, 40), (48, 48)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    """That one works in bf16, which is all that they may differ by."""
    torch.manual_seed(0)
    weight = torch.zeros(shape).to(memory_format=torch.channels_last if len(shape) == 4 else torch.contiguous_format)
    ours, matrix = Muon([weight]), torch.zeros(shape).flatten(1)
    theirs = torch.optim.Muon([matrix], lr=0.01, weight_decay=0, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        weight.grad = torch.randn_like(weight)
        matrix.grad = weight.grad.flatten(1).clone()
        ours.step(0.01)
        theirs.step()
    assert (weight.flatten(1) - matrix).norm() < 0.03 * matrix.norm() and weight.grad is None
