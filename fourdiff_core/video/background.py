"""What fixed cameras see when nobody is in the way, and its use in each frame."""

from dataclasses import replace

import torch
from torch import Tensor

from fourdiff_core.batch import Batch, Views
from fourdiff_core.geometry.dilation import dilated
from fourdiff_core.geometry.filling import push_pull
from fourdiff_core.methods.plus.model import Plus
from fourdiff_core.methods.plus.prior import wearer_pixels
from fourdiff_core.methods.zero_shot.warping import LOOKUP
from fourdiff_core.pipeline import Pipeline
from fourdiff_core.runtime.precision import autocast

CHANGE = 0.06  # of a colour's range, by which a pixel differs if it has moved; a codec's noise is less
STILL_SHARE = 0.5  # of the pixels, which a camera must see unmoved to count as fixed
SPECKS = 0.002  # a smaller share of moved pixels is noise
FAR = 0.8  # the background is what a pixel shows at this quantile of its depths, which passes over a few wild ones
DEPTH_EVERY = 16  # frames between two estimates of moving things' depth, by a network as slow as zero-shot's
FORGET_EVERY = 64  # frames, so that a worker that starts at a multiple of this gives what one process would


class Background:
    """Made from a few frames of the video, so that its size does not depend on the video's length."""

    @torch.no_grad()
    def __init__(self, pipeline: Pipeline, samples: Batch) -> None:
        assert samples.views is not None
        self.model, self.dtype, views = pipeline.model, pipeline.dtype, samples.views.to(pipeline.device)
        self.held: dict[int, tuple[Tensor, Tensor]] = {}  # for each view, an image and its moving things' depth
        depth = torch.stack([self._sample_depths(views.view(v)) for v in range(views.present.shape[1])], dim=1)
        chosen = depth.kthvalue(1 + round(FAR * (len(depth) - 1)), dim=0).indices  # [V, S, S]
        is_chosen = torch.arange(len(depth), device=depth.device)[:, None, None, None] == chosen
        agrees = is_chosen | ~moved(views.exo, (views.exo * is_chosen[:, :, None]).sum(0))  # [N, V, S, S]
        self.depth = depth.where(agrees, torch.nan).nanmedian(0).values
        self.exo = _mean(views.exo, agrees)
        self.image = _mean(views.image, _resized(agrees, views, views.image.shape[-2:]))

    @torch.no_grad()
    def applied(self, batch: Batch, first_frame: int) -> tuple[Batch, list[bool]]:
        """Consecutive frames with the background's depth where nothing moved, and without the wearer where it is known
        what they hide. Also, for each frame, whether its first camera is where it was.
        """
        batch = batch.to(self.model.device)
        views = batch.views
        assert views is not None
        if views.image.shape[1:] != self.image.shape:  # another camera has joined
            return batch, [False] * len(batch)
        moving = _grown(moved(views.exo, self.exo))
        is_fixed = moving.float().mean((2, 3)) < 1 - STILL_SHARE
        moving |= ~is_fixed[..., None, None]
        depth = self._depth(views, moving, is_fixed, first_frame)

        is_plus = isinstance(self.model, Plus)
        radius = self.model.head_radius if isinstance(self.model, Plus) else depth.new_tensor(LOOKUP.head_radius)
        wearer = wearer_pixels(views, 1 / depth.flatten(0, 1)[:, None], radius, not is_plus).view_as(depth)
        eye_depth = views.ego_from_exo.inverse()[..., 2, 3, None, None]
        cleared = _grown(wearer) & moving & is_fixed[..., None, None] & (self.depth > eye_depth + 2 * radius)
        image = self.image.where(_resized(cleared, views, views.image.shape[-2:])[:, :, None], views.image)
        views = replace(views, image=image, given_depth=self.depth.where(cleared, depth), cleared=cleared)
        return replace(batch, views=views), is_fixed[:, 0].tolist()

    def _depth(self, views: Views, moving: Tensor, is_fixed: Tensor, first_frame: int) -> Tensor:
        if estimator := self.model.depth_estimator:
            measured = None if views.given_depth is None else views.given_depth.flatten(0, 1)
            with autocast(self.model.device, self.dtype):
                depth = estimator(views.exo.flatten(0, 1), None, measured).float().view_as(moving)
            return depth.where(moving, self.depth)
        depth = self.depth.expand_as(moving).clone()
        for frame in range(len(moving)):
            for number in range(moving.shape[1]):
                view, here = views.rows(slice(frame, frame + 1)).view(number), moving[frame, number]
                if (first_frame + frame) % FORGET_EVERY == 0:
                    self.held.pop(number, None)
                if view.given_depth is not None or not is_fixed[frame, number]:
                    depth[frame, number] = self._estimate(view).where(here, self.depth[number])
                elif here.float().mean() > SPECKS:
                    held = self._held_depth(view, number, here, is_due=(first_frame + frame) % DEPTH_EVERY == 0)
                    depth[frame, number] = held.where(here, self.depth[number])
        return depth

    def _held_depth(self, view: Views, number: int, moving: Tensor, is_due: bool) -> Tensor:
        """The depth of the moving things when it was last estimated, spread to wherever they may go next."""
        if number not in self.held or (is_due and _differ(view.exo[0, 0], self.held[number][0])):
            depth = self._estimate(view)
            depth = depth * (self.depth[number] / depth)[~moving].median()
            nearer = moving & (depth < 0.9 * self.depth[number])
            known = nearer if nearer.any() else moving
            self.held[number] = view.exo[0, 0], push_pull(depth[None, None], known[None, None].float())[0, 0]
        return self.held[number][1]

    def _sample_depths(self, samples: Views) -> Tensor:
        """[N, S, S] of one camera."""
        depths: list[Tensor] = []
        for number, exo in enumerate(samples.exo[:, 0]):
            same = (depth for depth, other in zip(depths, samples.exo[:, 0], strict=False) if not _differ(exo, other))
            known = next(same, None)
            depths.append(self._estimate(samples.rows(slice(number, number + 1))) if known is None else known)
        return torch.stack(depths)

    def _estimate(self, view: Views) -> Tensor:
        with autocast(self.model.device, self.dtype):
            return self.model.depth_of(view)[0].float()


def moved(images: Tensor, still: Tensor) -> Tensor:
    """[..., 3, S, S] twice -> [..., S, S]."""
    return (images - still).abs().amax(-3) > CHANGE


def _differ(image: Tensor, other: Tensor) -> bool:
    return bool(moved(image, other).float().mean() > SPECKS)


def _grown(mask: Tensor) -> Tensor:
    """[B, V, S, S], by about a 64th of its side."""
    return dilated(mask, max(1, mask.shape[-1] // 128))


def _resized(mask: Tensor, views: Views, shape: torch.Size) -> Tensor:
    """A mask of the squares [B, V, S, S], as one of the stored images [B, V, H, W]."""
    size, (width, height) = mask.shape[-1], views.image_size[..., None].unbind(2)
    rows, columns = (
        ((torch.arange(side, device=mask.device) + 0.5) * size / own).long().clamp(max=size - 1)
        for side, own in zip(shape, (height, width), strict=True)
    )
    return mask.take_along_dim(rows[..., None], 2).take_along_dim(columns[:, :, None], 3)


def _mean(images: Tensor, counts: Tensor) -> Tensor:
    return (images * counts[:, :, None]).sum(0) / counts.sum(0)[:, None].clamp(min=1)
