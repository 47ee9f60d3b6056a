"""The paper's experiments as studies, and the figures that it prints for them (Cheng et al., ECCV 2024)."""

from fourdiff_platform.runs.settings import Values
from fourdiff_platform.sweeps.study import Study

_NO_ROTARY = {"model.denoiser.cross_attention": "none"}
VARIANTS: dict[str, Values] = {
    "4diff": {},
    "no-rotary": _NO_ROTARY,
    "dit": _NO_ROTARY | {"model.prior.rasterize": False},
    "depth-from-scratch": {"model.depth.pretrained": False},
    "clip-encoder": {"model.encoder.network": "clip"},
    "plain-attention": {"model.denoiser.cross_attention": "plain"},
    "frozen-depth": {"model.depth.frozen": True},
    "3dim": {"model.method": "3dim"},
    "pix2pix": {"model.method": "pix2pix"},
    "gnt": {"model.method": "gnt"},
}

# Table 3a's last row and Table 1's DiT are one model, and the paper gives them one score.
BASELINES = {"pix2pix": "pix2pix", "gnt": "GNT", "dit": "DiT", "3dim": "3DiM", "4diff": "4DIFF"}
ABLATIONS = {
    "4diff": "4DIFF",
    "no-rotary": "(a) No rotary cross-attention",
    "dit": "(a) No rasterisation either",
    "depth-from-scratch": "(b) Depth from scratch",
    "clip-encoder": "(c) CLIP encoder",
    "plain-attention": "Plain cross-attention",
    "frozen-depth": "Frozen depth",
}

# LPIPS, DISTS, CLIP, PSNR and SSIM on Ego-Exo4D-VT.
SCORES = {
    "all": {
        "pix2pix": (0.372, 0.262, 68.85, 15.80, 0.515),
        "gnt": (0.482, 0.392, 63.75, 14.61, 0.538),
        "dit": (0.412, 0.231, 77.98, 15.47, 0.564),
        "3dim": (0.385, 0.226, 78.22, 15.91, 0.575),
        "4diff": (0.349, 0.207, 79.72, 16.65, 0.592),
    },
    "seen": {
        "pix2pix": (0.371, 0.260, 68.68, 15.90, 0.519),
        "gnt": (0.479, 0.390, 63.44, 14.71, 0.542),
        "dit": (0.406, 0.226, 78.74, 15.64, 0.570),
        "3dim": (0.365, 0.217, 78.30, 15.98, 0.583),
        "4diff": (0.316, 0.184, 82.79, 17.09, 0.600),
    },
    "unseen": {
        "pix2pix": (0.376, 0.272, 69.87, 15.23, 0.491),
        "gnt": (0.497, 0.405, 65.60, 13.97, 0.513),
        "dit": (0.440, 0.256, 73.67, 14.86, 0.528),
        "3dim": (0.436, 0.269, 73.26, 14.90, 0.542),
        "4diff": (0.427, 0.246, 76.54, 14.45, 0.508),
    },
}
ABLATION_LPIPS = {"4diff": 0.349, "no-rotary": 0.373, "dit": 0.412, "depth-from-scratch": 0.392, "clip-encoder": 0.366}

_ABLATIONS = {name: VARIANTS[name] for name in ABLATIONS}
_DEPTH_LR = {"optimizer.depth_lr": {"low": 1e-6, "high": 1e-2, "log": True}}
LPIPS_ALONE = {"test.dists": False, "test.clip": False}  # as in Table 3
DEFAULT = "ablations+depth-lr"
STUDIES = (
    Study("ablations", _ABLATIONS, settings=LPIPS_ALONE, tables=(3,)),
    Study("depth-lr", search=_DEPTH_LR, settings=LPIPS_ALONE),
    Study(DEFAULT, _ABLATIONS, _DEPTH_LR, LPIPS_ALONE, tables=(3,)),
    Study("baselines", {name: VARIANTS[name] for name in reversed(BASELINES)}, tables=(1, 2)),
    Study("tables", VARIANTS, tables=(1, 2, 3)),
)
