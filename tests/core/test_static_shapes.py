"""Meta tensors have no values, so code that runs on them has static shapes and never reads a result on the host."""

from unittest.mock import Mock

import pytest
import torch

from fourdiff_core.batch import Batch, Views
from fourdiff_core.hub import random_weights
from fourdiff_core.methods import BUILT_IN, build_method
from fourdiff_core.runtime.compiling import LossModule
from fourdiff_platform.runs.settings import configure
from helpers.models import tiny_config

META = torch.device("meta")
CASES = {
    **{f"tiny-{method}": {"preset": "tiny", "model.method": method} for method in BUILT_IN},
    "paper": {"preset": "paper"},
    "fast": {"preset": "fast"},
    "plus": {"preset": "plus"},
    "plus-trained-depth": {"preset": "tiny", "model.method": "plus", "model.depth.frozen": False},
    "plus-stored-depth": {"preset": "small", "model.depth.network": "stored"},
    "4diff-stored-depth": {"preset": "tiny", "model.depth.network": "stored"},
}


def make_meta_batch(config, view_count):
    image = torch.empty(2, 3, config.size, config.size, device=META)
    K = torch.empty(2, 3, 3, device=META)
    pose = torch.empty(2, 4, 4, device=META)
    depth = image[:, 0] if config.needs_depth() else None
    views = None
    if config.training_views():
        fields = image, K, pose, image, K[:, 0, :2], K[:, 0, 0] > 0, None, depth
        views = Views(*(None if x is None else torch.stack([x] * view_count, dim=1) for x in fields))
    return Batch(image, K, K, pose, [0, 1], image, given_depth=depth, views=views)


@pytest.mark.parametrize("name", CASES)
def test_loss_backward_and_predict_run_on_the_meta_device(name):
    config = configure(CASES[name]).model
    with random_weights(), META:
        model = build_method(config)
    for view_count in (1, 3) if config.training_views() else (1,):
        batch = make_meta_batch(config, view_count)
        with random_weights():  # a loss may load LPIPS
            model(batch).per_pair.sum().backward()
        assert model.generate(batch, 1).ego.is_meta
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


def test_the_papers_networks_trace_as_one_graph():
    """Without a cache, so that the graph has the VAE, DINOv2 and DPT."""
    config = configure({"preset": "paper", "model.denoiser.layers": 1}).model
    with random_weights(), META:
        loss_module = LossModule(build_method(config))
    batch = make_meta_batch(config, 1)
    torch._dynamo.reset()
    loss_module.compile_loss([batch], {"backend": "eager", "fullgraph": True})
    assert loss_module(batch).per_pair.shape == (2,)


def test_the_meta_device_detects_data_dependent_shapes(monkeypatch):
    monkeypatch.setattr("fourdiff_core.geometry.splatting.requires_static_shapes", Mock(return_value=False))
    with META:
        model = build_method(tiny_config().model)
    with pytest.raises((NotImplementedError, RuntimeError), match="nonzero"):
        model(make_meta_batch(model.config, 1))
