"""Which metrics there are, and what each needs. Needs no torch."""

from collections.abc import Iterable

from fourdiff_core.hub import HubFiles
from fourdiff_core.networks.pretrained import CLIP, VGG16

METRICS = ("lpips", "dists", "clip", "psnr", "ssim")
POSE_ERRORS = ("head_cm", "gaze_deg")  # these are reported as medians
FLICKER = "flicker"
CLIP_SIDE = 224
_WEIGHTS = {"lpips": VGG16, "dists": VGG16, "clip": CLIP}


def lower_is_better(metric: str) -> bool:
    return metric.startswith(("lpips", "dists", FLICKER, *POSE_ERRORS))


def metric_weights(metrics: Iterable[str]) -> dict[str, HubFiles]:
    return {metric: _WEIGHTS[metric] for metric in metrics if metric in _WEIGHTS}
