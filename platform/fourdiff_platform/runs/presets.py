"""Named starting points, as changes to the defaults. The defaults are the paper's."""

from typing import Any

_DEMO: dict[str, Any] = {
    "steps": 2400,
    "batch_size": 8,
    "checkpoint_every": 800,
    "validation.pairs": 96,
    "validation.metric": "psnr",
    "model.size": 64,
    "model.autoencoder": "pixels",
    "model.stride": 4,
    "model.encoder.network": "patches",
    "model.depth.network": "unet",
    "model.depth.fit_steps": 3000,
    "model.prior.radius": 1.75,
    "model.prior.points_per_pixel": 4,
    "model.prior.feature_channels": 8,
    "model.denoiser.width": 64,
    "model.denoiser.layers": 2,
    "model.denoiser.heads": 2,
    "model.denoiser.patch": 1,
    "model.diffusion.objective": "flow_image",
    "model.diffusion.shift": 20,
    "model.diffusion.sample_steps": 4,
    "model.pix2pix.width": 16,
    "model.gnt.width": 32,
    "model.gnt.layers": 2,
    "model.gnt.encoder_blocks": 1,
    "model.gnt.rays": 64,
    "model.gnt.samples": 12,
    "model.gnt.near": 0.8,
    "model.gnt.far": 6,
    "model.views": 3,
    "model.lookup.ray_steps": 16,
    "model.lookup.max_slope": 0.1,
    "model.draft.width": 32,
    "model.draft.fold": 2,
    "model.draft.levels": 3,
    "model.holes.width": 16,
    "model.holes.blocks": 1,
    "model.holes.sample_steps": 1,
    "optimizer.lr": 4e-3,
    "optimizer.depth_lr": 1e-4,
    "optimizer.beta2": 0.95,
    "optimizer.warmup_steps": 50,
    "optimizer.decay_steps": 2400,
    "optimizer.clip_norm": 1,
    "optimizer.ema_decay": 0.99,
}

_TINY = _DEMO | {
    "steps": 20,
    "optimizer.decay_steps": 20,
    "batch_size": 4,
    "checkpoint_every": 10,
    "log_every": 5,
    "validation.pairs": 4,
    "model.size": 32,
    "model.depth.width": 4,
    "model.depth.fit_steps": 10,
    "model.denoiser.width": 24,
    "model.denoiser.layers": 1,
    "model.denoiser.patch": 2,
    "model.diffusion.sample_steps": 2,
    "model.pix2pix.width": 4,
    "model.gnt.width": 8,
    "model.draft.width": 8,
    "model.holes.width": 4,
    "model.gnt.samples": 4,
    "optimizer.warmup_steps": 2,
}

# benchmarks/recipe.py measures this at demo size, with a rate and a length that suit that size.
FAST_RECIPE: dict[str, Any] = {
    "model.depth.frozen": True,
    "model.diffusion.objective": "flow_image",
    "model.diffusion.times": "logit_normal",
    "model.diffusion.shift": 5,
    "model.diffusion.sample_steps": 4,
    "optimizer.beta2": 0.95,
    "optimizer.clip_norm": 1,
}
_FAST = FAST_RECIPE | {
    "steps": 100_000,
    "optimizer.lr": 4e-4,
    "optimizer.warmup_steps": 2000,
    "optimizer.decay_steps": 100_000,
    "optimizer.ema_decay": 0.999,
}

_PLUS_RECIPE = {
    "model.depth.frozen": True,
    "optimizer.lr": 5e-4,
    "optimizer.beta2": 0.95,
    "optimizer.warmup_steps": 500,
    "optimizer.decay_steps": 100_000,
    "optimizer.clip_norm": 1,
    "optimizer.ema_decay": 0.999,
}
_PLUS = _PLUS_RECIPE | {"model.method": "plus", "steps": 100_000}

# For a few hundred real frames. The other methods get the demo's networks, on as many tokens as there.
_SMALL = _DEMO | {
    "model.method": "plus",
    "steps": 1500,
    "batch_size": 4,
    "checkpoint_every": 300,
    "validation.pairs": 48,
    "validation.metric": "lpips",
    "model.size": 128,
    "model.stride": 8,
    "model.encoder.patch": 16,
    "model.depth.network": "zoe",
    "model.depth.frozen": True,
    "model.lookup.ray_steps": 32,
    "model.lookup.tolerance": 0.15,
    "model.lookup.antialias": True,
    "model.lookup.reflects": True,
    "model.draft.width": 48,
    "model.draft.fold": 4,
    "model.draft.lpips_weight": 3.0,
    "model.draft.lpips_crop": 64,
    "model.draft.mirrors": True,
    "model.gnt.near": 0.5,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "fast": _FAST,
    "plus": _PLUS,
    "small": _SMALL,
    "demo": _DEMO,
    "tiny": _TINY,
}

# Where a method needs other settings than 4DIFF. A baseline has its own paper's at paper size, and the better of two
# at demo size.
_PAPER_SIZE = {
    "pix2pix": {"optimizer.lr": 2e-4, "optimizer.beta1": 0.5},
    "gnt": {"optimizer.lr": 5e-4},
    "plus": _PLUS_RECIPE | {"model.pose.width": 64},
}
_DEMO_SIZE = {"pix2pix": {"optimizer.lr": 2e-3, "optimizer.beta1": 0.5}, "gnt": {"optimizer.lr": 5e-3}}
_SMALL_PLUS = {
    "model.depth.network": "folded",
    "model.depth.frozen": True,
    "optimizer.lr": 2e-3,
    "optimizer.muon": True,
    "model.draft.sharpening": 0.5,
}
_BY_METHOD: dict[str, dict[str, dict[str, Any]]] = {
    "demo": _DEMO_SIZE
    | {
        "plus": _SMALL_PLUS
        | {"steps": 2700, "checkpoint_every": 900, "model.depth.width": 32, "model.depth.fit_steps": 4000}
        | {"model.pose.width": 32}
    },
    "tiny": _DEMO_SIZE | {"plus": _SMALL_PLUS | {"model.pose.width": 4}},
    "small": _DEMO_SIZE | {"plus": {"optimizer.lr": 2e-3, "optimizer.muon": True, "model.pose.width": 32}},
}


def method_values(preset: str, method: str) -> dict[str, Any]:
    """What a preset sets for this method alone."""
    return _BY_METHOD.get(preset, _PAPER_SIZE).get(method, {})


# The settings of the rooms that a preset trains on when it is given no store.
BUILT_IN_ROOMS: dict[str, dict[str, Any]] = {
    "demo": {},
    "tiny": {"size": 32, "train_rooms": 8, "val_rooms": 2, "test_rooms": 2},
}

# What `fourdiff demo --layout around` changes.
AROUND_ROOMS: dict[str, Any] = {"layout": "around", "exo_size": 128}
AROUND: dict[str, Any] = {"steps": 4500, "checkpoint_every": 1500, "model.views": 4}
