"""Carrying the picture from each frame to the next, so that what was invented stays the same when the head turns."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor

from fourdiff_core.geometry.dilation import dilated
from fourdiff_core.geometry.raymarching import EgoRays, sample
from fourdiff_core.video.painting import Painted

SEEN_SECONDS, INVENTED_SECONDS = 0.1, 0.4  # in which a pixel that a camera sees, or does not, forgets its past
NEARER = 1.3  # what was this many times nearer in the last frame has moved away
MOST_GAIN = 3  # on fine detail. It goes with the square of what is lacking, since coarser detail was lost too.
SURPRISE = 0.1  # of a colour's range. A pixel that is this far from its past shows something that moves.


class Steadier:
    """It is given the frames in order, and keeps only the last."""

    def __init__(self) -> None:
        self.last: tuple[Painted, Tensor, float] | None = None  # with where things moved in it, and its time

    @torch.inference_mode()
    def __call__(self, frame: Painted, time: float) -> Tensor:
        """The picture [3, S, S]."""
        last, self.last = self.last, None
        if frame.seen is None:
            return frame.ego
        if not last:
            self.last = frame, torch.zeros_like(frame.seen), time
            return frame.ego
        ego, moving = _blended(frame, *last[:2], time - last[2])
        self.last = frame._replace(ego=ego), moving, time
        return _as_sharp(ego, frame.ego)


def carried(frame: Painted, last: Painted) -> tuple[Tensor, Tensor, Tensor]:
    """Where each pixel of `frame` was in `last` [1, 1, S², 2], whether that is inside it [S, S], and how many times
    nearer than this pixel the thing was that `last` shows there [S, S].
    """
    assert frame.inverse_depth is not None and last.inverse_depth is not None
    size, now_from_last = frame.ego.shape[-1], frame.ego_from_exo @ last.ego_from_exo.inverse()
    rays = EgoRays.of(last.ego_K[None], size, frame.ego_K[None], size, now_from_last[None])
    places, expected = rays.project(frame.inverse_depth.float().view(1, 1, -1))
    found = sample(last.inverse_depth.float()[None, None], places, "nearest")
    return places, (places.abs() < 1 - 1 / size).all(-1).view(size, size), (found[0] / expected).view(size, size)


def _blended(frame: Painted, last: Painted, was_moving: Tensor, seconds: float) -> tuple[Tensor, Tensor]:
    assert frame.seen is not None
    places, inside, nearer = carried(frame, last)
    past = sample(last.ego[None], places, "bicubic").view_as(frame.ego).clamp(0, 1)
    # Where a camera sees, the past may only choose among the colours that are around there now. So it leaves no trail.
    allowed = past.clamp(-dilated(-frame.ego), dilated(frame.ego))
    surprising = frame.seen & inside & ((past - allowed).abs().amax(0) > SURPRISE)
    moving = dilated(surprising)  # with its outline, where either colour is allowed
    has_left = (sample(was_moving.float()[None, None], places).view_as(inside) > 0) | (nearer > NEARER)
    is_kept = ~frame.seen & ~has_left
    seen_share, invented_share = (math.exp(-seconds / x) for x in (SEEN_SECONDS, INVENTED_SECONDS))
    share = torch.where(is_kept, invented_share, seen_share) * (inside & ~moving)
    return frame.ego.lerp(past.where(is_kept, allowed), share), moving


def _as_sharp(image: Tensor, model: Tensor) -> Tensor:
    """Blending blurs, so fine detail is strengthened wherever `image` has less of it than `model`."""
    (detail, has), (_, should_have) = _detail(image), _detail(model)
    return image.addcmul(detail, (should_have / has).square().clamp(1, MOST_GAIN) - 1).clamp(0, 1)


def _detail(image: Tensor) -> tuple[Tensor, Tensor]:
    """What a slight blur takes from [3, S, S], and its mean size [S, S] nearby. torch takes ten times as long."""
    detail = np.stack([x - cv2.GaussianBlur(x, (3, 3), 0, borderType=cv2.BORDER_REPLICATE) for x in image.numpy()])
    nearby = cv2.blur(np.abs(detail).mean(0), (9, 9), borderType=cv2.BORDER_CONSTANT) + 1e-4
    return torch.from_numpy(detail), torch.from_numpy(nearby)
