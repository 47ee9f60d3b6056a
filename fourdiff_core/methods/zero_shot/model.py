"""`zero-shot`: estimate each view's depth in metres, render each view from the ego camera, and blend them."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.batch import Batch, Views
from fourdiff_core.errors import InputError
from fourdiff_core.geometry.filling import completed_depth
from fourdiff_core.methods.method import Loss, Method, Prediction, frozen
from fourdiff_core.methods.prior import Prior
from fourdiff_core.methods.zero_shot.blending import blend
from fourdiff_core.methods.zero_shot.config import ZeroShotConfig
from fourdiff_core.methods.zero_shot.warping import warp
from fourdiff_core.networks.zoedepth import ZoeDepth
from fourdiff_core.view_cache import ViewCache


class ZeroShot(Method):
    Config = ZeroShotConfig
    has_static_predict = False

    def __init__(self, config: ZeroShotConfig) -> None:
        super().__init__(config)
        self.depth = frozen(ZoeDepth())
        self._estimate = ViewCache(partial(_estimate, self.depth))  # the pairs of an instant share their views

    def loss(self, batch: Batch) -> Loss:
        raise InputError("zero-shot has nothing to train. `plus` is the method that learns to improve on it.")

    @torch.no_grad()
    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        """One pair and one view at a time, since each has its own scale."""
        assert batch.views is not None
        depths, pictures, size = [], [], self.config.size
        for pair in batch.split(1):
            assert pair.views is not None
            views = [pair.views.view(number) for number in pair.views.present[0].nonzero()[:, 0].tolist()]
            own = [self.depth_of(view) for view in views]
            pictures.append(blend([warp(replace(pair, views=view), x) for view, x in zip(views, own, strict=True)]))
            depths.append(own[0])
        colour, seen, inverse_depth = map(torch.cat, zip(*pictures, strict=True))
        colour = F.interpolate(colour, size, mode="bilinear", antialias=True)
        seen = F.adaptive_avg_pool2d(seen, size).round()
        inverse_depth = F.interpolate(inverse_depth, size, mode="nearest-exact")[:, 0]
        return Prediction(colour, torch.cat(depths), Prior(colour * seen, seen[:, 0], colour, inverse_depth))

    @property
    def has_depth(self) -> bool:
        return True

    def depth_of(self, view: Views) -> Tensor:
        given = None if view.given_depth is None else view.given_depth[0]
        return completed_depth(given, lambda: self._estimate(replace(view, given_depth=None)))

    def prior_at(self, batch: Batch, depth: Tensor) -> Prior | None:
        return self.predict(batch).prior


def _estimate(network: ZoeDepth, view: Views) -> Tensor:
    """From the photograph in its own shape, since the network knows nothing of squeezed ones."""
    (width, height), size = view.image_size[0, 0].int().tolist(), view.exo.shape[-1]
    depth = network(view.image[0, 0, :, :height, :width], view.exo_K[0, 0, 1, 1] / size)
    return 1 / F.interpolate(1 / depth[None, None], size, mode="bilinear", antialias=True)[0]
