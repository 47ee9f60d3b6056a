"""Every metric of several rows of images against one truth, with no image put through a network twice."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fourdiff_core.errors import InputError
from fourdiff_core.metrics.names import METRICS
from fourdiff_core.metrics.perceptual import DISTS, LPIPS, CLIPScore
from fourdiff_core.metrics.pixels import check_images, psnr, ssim

NETWORKS = {"lpips": LPIPS, "dists": DISTS, "clip": CLIPScore}
MAX_CACHED_BYTES = 256 << 20  # of each metric's features


class Scorer:
    """An instant's cameras share one truth, and a validation meets the same truths again, so features are kept."""

    def __init__(self) -> None:
        self.networks: dict[str, _FeatureCache] = {}

    def load(self, metrics: Collection[str], device: torch.device) -> None:
        """Fetches the metrics' networks now, which otherwise happens at their first use."""
        for metric in metrics:
            if metric not in METRICS:
                raise InputError(f"There is no metric {metric!r}. Give a list of some of {', '.join(METRICS)}.")
            if metric in NETWORKS and metric not in self.networks:
                self.networks[metric] = _FeatureCache(NETWORKS[metric](device))

    @torch.no_grad()
    def __call__(
        self, rows: Mapping[str, Tensor], truth: Tensor, metrics: Collection[str], mask: Tensor | None = None
    ) -> dict[str, dict[str, Tensor]]:
        """{row: {metric: [B]}}. With a mask, each metric has a `_masked` form, which nothing outside it can change."""
        scores: dict[str, dict[str, Tensor]] = {row: {} for row in rows}
        for image in rows.values():
            check_images(image, truth, mask)
        self.load(metrics, truth.device)
        with _exactly(truth.device):
            for suffix, region in ({"": None} if mask is None else {"": None, "_masked": mask}).items():
                for metric in metrics:
                    against = self._against(metric, _black_outside(truth, region), region)
                    for row, image in rows.items():
                        scores[row][metric + suffix] = against(_black_outside(image, region))
        return scores

    def _against(self, metric: str, truth: Tensor, mask: Tensor | None) -> Any:
        if metric not in NETWORKS:
            return lambda image: {"psnr": psnr, "ssim": ssim}[metric](image, truth, mask)
        network = self.networks[metric]
        features = network.features(truth, keep=True)
        return lambda image: network.metric.compare(network.features(image, _all_alike(image)), features, mask)


class _FeatureCache:
    def __init__(self, metric: Any) -> None:
        self.metric = metric
        self.kept: dict[bytes, list[Tensor]] = {}  # the least recently used first

    def features(self, images: Tensor, keep: bool) -> list[Tensor]:
        if not keep:
            return self.metric.features(images)
        keys = [hashlib.sha256(image).digest() for image in images.contiguous().cpu().numpy()]
        found = {key: self.kept.pop(key) for key in set(keys) & self.kept.keys()}
        if new := {key: index for index, key in enumerate(keys) if key not in found}:
            stages = self.metric.features(images[list(new.values())])
            found |= {key: [x[index : index + 1].clone() for x in stages] for index, key in enumerate(new)}
        self.kept |= found
        for key in list(self.kept)[: -max(1, MAX_CACHED_BYTES // sum(x.nbytes for x in found[keys[0]]))]:
            del self.kept[key]
        return [torch.cat(stage) for stage in zip(*(found[key] for key in keys), strict=True)]


def _black_outside(image: Tensor, mask: Tensor | None) -> Tensor:
    return image.float() if mask is None else image.float().where(mask[:, None], 0)


def _all_alike(images: Tensor) -> bool:
    """As the mean image is."""
    return len(images) > 1 and bool((images == images[:1]).all())


@contextmanager
def _exactly(device: torch.device) -> Iterator[None]:
    """In true fp32: neither autocast nor the TF32 that cuDNN's convolutions default to."""
    with torch.autocast(device.type, enabled=False), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
