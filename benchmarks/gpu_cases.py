"""The presets' models with random weights, and batches shaped as the loader's, from fourdiff_core alone."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.scene import scene
from fourdiff_core.batch import Batch, Views
from fourdiff_core.config import ModelConfig
from fourdiff_core.methods import build_method, model_config
from fourdiff_core.methods.method import Method

_DEMO = {
    "size": 64,
    "autoencoder": "pixels",
    "stride": 4,
    "encoder": {"network": "patches"},
    "depth": {"network": "unet", "fit_steps": 3000},
    "prior": {"radius": 1.75, "points_per_pixel": 4, "feature_channels": 8},
    "denoiser": {"width": 64, "layers": 2, "heads": 2, "patch": 1},
    "diffusion": {"objective": "flow_image", "shift": 20, "sample_steps": 4},
}
# tests/core/test_gpu_benchmark.py checks these against the platform's presets.
MODEL_SETTINGS: dict[str, dict[str, Any]] = {
    "tiny": _DEMO
    | {
        "size": 32,
        "depth": {"network": "unet", "width": 4, "fit_steps": 10},
        "denoiser": {"width": 24, "layers": 1, "heads": 2, "patch": 2},
        "diffusion": {"objective": "flow_image", "shift": 20, "sample_steps": 2},
    },
    "demo": _DEMO,
    "small": {
        "method": "plus",
        "size": 128,
        "views": 3,
        "depth": {"network": "zoe", "frozen": True, "fit_steps": 3000},
        "lookup": {"ray_steps": 32, "max_slope": 0.1, "tolerance": 0.15, "antialias": True, "reflects": True},
        "draft": {"width": 48, "levels": 3, "lpips_weight": 3.0, "lpips_crop": 64, "mirrors": True},
        "holes": {"width": 16, "blocks": 1, "sample_steps": 1},
        "pose": {"width": 32},
    },
    "plus": {"method": "plus", "depth": {"frozen": True}, "pose": {"width": 64}},
    "fast": {
        "depth": {"frozen": True},
        "diffusion": {"objective": "flow_image", "times": "logit_normal", "shift": 5, "sample_steps": 4},
    },
    "paper": {},
}
OPTIMIZER_SETTINGS: dict[str, dict[str, Any]] = {
    preset: {"clip_norm": float(preset != "paper"), "muon": preset == "small"} for preset in MODEL_SETTINGS
}
STORED_SHAPE = 1.75, 3.11  # of a GoPro image, in the model's sides: 448 x 796 at 256 px


def build_model(preset: str, device: torch.device) -> Method:
    """Call it under `random_weights`. The depth's scale keeps the points in view."""
    torch.manual_seed(0)
    with device:
        model = build_method(model_config(MODEL_SETTINGS[preset]))
    assert model.depth_estimator is not None
    model.depth_estimator.set_scale(0.01, 0.28, 3.0)
    return model


def make_batch(config: ModelConfig, pair_count: int, view_count: int = 1, cached: bool = True) -> Batch:
    """Return a batch on the host. With `cached`, it has the output of each frozen pretrained network."""
    fields = scene(pair_count, config.size)
    del fields["exo_depth"]
    for name in ("exo", "ego"):
        fields[name] = (fields[name] * 255).byte().contiguous(memory_format=torch.channels_last)
    for part, cacheable in config.cacheable().items():
        if cached and cacheable.weights:
            fields[part] = torch.rand(pair_count, *cacheable.shape).half()
    if "moments" in fields:
        del fields["ego"]
    batch = Batch(seeds=list(range(pair_count)), **fields)
    if not config.training_views():
        return batch
    height, width = (round(side * config.size) for side in STORED_SHAPE)
    view = Views(
        exo=batch.exo[:, None],
        exo_K=batch.exo_K[:, None],
        ego_from_exo=batch.ego_from_exo[:, None],
        image=F.interpolate(batch.exo, (height, width))[:, None],
        image_size=torch.tensor([width, height], dtype=torch.float32).expand(pair_count, 1, 2),
        present=torch.ones(pair_count, 1, dtype=torch.bool),
        disparity=None if batch.disparity is None else batch.disparity[:, None],
    )
    return replace(batch, disparity=None, views=Views.join([view] * view_count, axis=1))
