"""Each way of going faster gives the plain way's result."""

import os
import subprocess
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from fourdiff_core.config import OptimizerConfig
from fourdiff_core.geometry.dilation import dilated
from fourdiff_core.networks.attention import SelfAttention
from fourdiff_core.networks.onednn import use_onednn
from fourdiff_core.runtime.precision import autocast
from fourdiff_core.training.ddp import wrap_in_ddp
from fourdiff_core.training.engine import TrainingEngine
from helpers.models import CPU, room_batch, tiny_config, tiny_model
from helpers.paths import ROOT
from helpers.servers import need

BATCH = room_batch(tiny_config().model)


def gradient(engine):
    return torch.cat([x.flatten() for name, x in engine.tensors()["optimizer"].items() if name.endswith("/exp_avg")])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_compressed_gradients_differ_only_by_their_rounding(dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/meeting", rank=0, world_size=1)
    try:
        whole = TrainingEngine(tiny_model(), OptimizerConfig(), torch.float32)
        halved = TrainingEngine(tiny_model(), OptimizerConfig(), torch.float32)
        halved.module = wrap_in_ddp(halved.loss_module, dtype)
        for engine in (whole, halved):
            engine.train_step([BATCH], 1 / 4)
    finally:
        dist.destroy_process_group()
    assert 0 < (gradient(halved) - gradient(whole)).norm() < 3e-3 * gradient(whole).norm()


def test_cached_disparity_gives_the_frozen_networks_loss():
    model = tiny_model(model__depth__frozen=True)
    cached = replace(BATCH, disparity=model.depth.network(BATCH.exo).half())
    torch.testing.assert_close(model.loss(cached).per_pair, model.loss(BATCH).per_pair, rtol=2e-3, atol=0)
    assert not torch.equal(model.loss(replace(cached, disparity=cached.disparity * 2))[0], model.loss(cached)[0])


@torch.no_grad()
def test_onednn_and_unfused_attention_give_what_torchs_defaults_give(monkeypatch):
    torch.manual_seed(0)
    layer, x = SelfAttention(512, 8), torch.randn(2, 40, 512)
    expected = layer(x)
    with autocast(CPU, torch.bfloat16):
        torch.testing.assert_close(layer(x).float(), expected, atol=5e-3, rtol=0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True})
    use_onednn(layer)
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.pretrained
def test_both_back_ends_match_pytorch3ds_own_renderer():
    need(python := os.environ.get("PYTORCH3D_PYTHON"), "PYTORCH3D_PYTHON names no Python that has PyTorch3D")
    subprocess.run([python, ROOT / "benchmarks/against_pytorch3d.py", "--size=64", "--repeats=1"], check=True)


@pytest.mark.parametrize("reach", [1, 4])
@pytest.mark.parametrize("shape", [(2, 3, 9, 14), (1, 1, 2)])
def test_dilation_is_max_pooling(shape, reach):
    image = torch.randn(shape, generator=torch.manual_seed(0))
    expected = torch.nn.functional.max_pool2d(image, 2 * reach + 1, 1, reach)
    assert dilated(image, reach).equal(expected) and dilated(image > 1, reach).equal(expected > 1)
