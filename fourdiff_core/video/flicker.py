"""Flicker: how much a video's frames differ from each other once the head's true motion is taken out."""

from dataclasses import replace

import torch
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.geometry.filling import completed_depth
from fourdiff_core.geometry.raymarching import sample
from fourdiff_core.methods.plus.config import LookupConfig
from fourdiff_core.methods.plus.prior import Scene
from fourdiff_core.video.painting import Painted
from fourdiff_core.video.steadying import carried

TOLERANCE = 0.05  # a point whose depth differs by a larger share between the frames was hidden, or has moved
CHANGE = 12 / 255  # so has a point whose true colour differs by more, unless the measured depth is wrong there
LEAST_PIXELS = 0.02  # of the image, which must be aligned for a frame to have a score


class Flicker:
    """It is given a take's frames in order."""

    def __init__(self, head_radius: float) -> None:
        self.head_radius = head_radius
        self.last: tuple[Painted, Tensor] | None = None

    @torch.no_grad()
    def __call__(self, truth: Batch, images: Tensor) -> Tensor:
        """[N], in grey levels of 255, for N videos' pictures [N, 3, S, S] of one instant. NaN for the first frame.

        `truth` is that instant, with its ego image, all of its views and their measured depth.
        """
        assert truth.ego is not None
        images = torch.cat([truth.ego, images])
        inverse_depth = self._true_inverse_depth(truth)
        frame = Painted(images[0], truth.ego_K[0], truth.ego_from_exo[0], None, inverse_depth)
        last, self.last = self.last, (frame, images)
        if last:
            places, inside, nearer = carried(frame, last[0])
            past = sample(last[1].flatten(0, 1)[None], places, "bicubic").view_as(images).clamp(0, 1)
            change = (images - past).abs().mean(1)
            aligned = inside & (inverse_depth > 0) & ((nearer - 1).abs() < TOLERANCE) & (change[0] < CHANGE)
            if aligned.float().mean() >= LEAST_PIXELS:
                return 255 * change[1:, aligned].mean(1)
        return images.new_full((len(images) - 1,), torch.nan)

    def _true_inverse_depth(self, truth: Batch) -> Tensor:
        """[S, S] of the ego view: the nearest surface that any exo camera measured, or 0."""
        assert truth.views is not None and truth.views.given_depth is not None
        measured = truth.views.given_depth
        depth, found = completed_depth(measured, lambda: torch.ones_like(measured)), [torch.zeros_like(measured[0, 0])]
        for number in (truth.views.present[0] & measured[0].flatten(1).any(1)).nonzero()[:, 0].tolist():
            own, radius = depth[:, number : number + 1], depth.new_tensor(self.head_radius)
            scene = Scene(replace(truth, views=truth.views.view(number)), own, radius, own.median())
            inverse_depth, hit = scene.ego_depth(LookupConfig())
            found.append((inverse_depth * hit)[0, 0])
        return torch.stack(found).amax(0)
