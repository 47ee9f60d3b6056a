"""Where the ego camera and the further exo cameras are, when the user does not give their poses."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from fourdiff_core.batch import Views
from fourdiff_core.errors import InputError
from fourdiff_core.geometry.filling import completed_depth
from fourdiff_core.geometry.fusing import fused_pose
from fourdiff_core.inputs.cameras import UP, checked_point, estimate_up, look_at
from fourdiff_core.inputs.images import Window, window_around
from fourdiff_core.inputs.shots import Shot
from fourdiff_core.inputs.visibility import scene_points, share_in_view
from fourdiff_core.inputs.wearer import SURE, Wearer, a_step_forward, at_the_head, at_the_pose
from fourdiff_core.methods.method import Method
from fourdiff_core.networks.detr import PersonDetector
from fourdiff_core.runtime.precision import autocast
from fourdiff_core.view_cache import ViewCache

LEAST_AHEAD = 0.02  # of the photograph, which a person who is found must be able to see
LEVELLING_SIZE = 64  # pixels of depth along a side that are enough to find which way is up
NOBODY = "Found nobody in the photograph"


class Placer:
    def __init__(self, model: Method, dtype: torch.dtype, ego_K: ArrayLike) -> None:
        self.model, self.config, self.dtype, self.ego_K = model, model.config, dtype, np.array(ego_K)
        self.depth = ViewCache(partial(_depth, model, dtype))

    def look_at(self, shot: Shot, head: ArrayLike, target: ArrayLike) -> np.ndarray:
        """ego_from_exo, level with the floor. A point that has no depth gets the model's."""
        size, sides = self.config.size, shot.size
        points = {name: checked_point(point, name, sides) for name, point in (("head", head), ("target", target))}
        window = window_around(*sides, points["head"][0], points["head"][1], self.config.framing)
        if (depth := self._depth_in(shot, window)) is None:
            for name in (name for name, point in points.items() if len(point) == 2):
                raise InputError(f"{name} needs a depth, as [u, v, z]: this model does not estimate any.")
            return look_at(shot.K, points["head"], points["target"], UP)
        # A head is a few pixels, which depth networks blur into the wall. The shoulders under it are as near.
        for name, reach in (("head", max(1, size // 64)), ("target", 0)):
            points[name].append(_nearest(depth, window, points[name], reach))
        side = min(size, LEVELLING_SIZE)
        up = estimate_up(Window(0, 0, size, size).samples(depth, side).numpy(), window.intrinsics(shot.K, side).numpy())
        return look_at(shot.K, points["head"][:3], points["target"][:3], up)

    def on_the_scene(self, shot: Shot, point: list[float], at_least: float = 0) -> list[float]:
        """A pixel as [u, v, z], with the depth of what it shows."""
        if (depth := self._depth_in(shot, whole := Window(0, 0, *shot.size))) is None:
            return [*point[:2], max(at_least, *point[2:], 1e-3)]
        return [*point[:2], max(at_least, _nearest(depth, whole, point, 0))]

    def pose_of(self, shot: Shot, wearer: Wearer) -> np.ndarray:
        return self.look_at(shot, *wearer[:2]) if wearer.ego_from_exo is None else wearer.ego_from_exo

    def find_wearer(self, shots: list[Shot], rig: list[np.ndarray] | None = None) -> Wearer:
        """By the model's pose head, from all the views that `rig` places; or else by a detector, in the first."""
        shot, whole = shots[0], Window(0, 0, *shots[0].size)
        if self.config.finds_pose():
            poses, confidence = self.sight(self.whole_views(shots, rig))
            if confidence >= SURE:
                return at_the_pose(poses[0].double().numpy(), confidence.item(), shot.K, shot.size)
            nobody = a_step_forward(self._depth_in(shot, whole), shot.size, NOBODY)
            return nobody._replace(confidence=confidence.item())
        depth, size = self._depth_in(shot, whole), self.config.size
        if not (box := self.detector(Image.fromarray(shot.pixels))):
            return a_step_forward(depth, shot.size, NOBODY)
        wearer = at_the_head(box, depth, shot.K, shot.size)
        if depth is not None:  # somebody against a wall, or printed on it, would see nothing
            points, pose = scene_points(depth, whole.intrinsics(shot.K, size).numpy()), look_at(shot.K, *wearer[:2])
            if share_in_view(points, pose, self.ego_K, size) < LEAST_AHEAD:
                return a_step_forward(depth, shot.size, "The photograph shows too little beyond its person")
        return wearer

    def whole_views(self, shots: list[Shot], rig: list[np.ndarray] | None) -> Views:
        """What `sight` takes. The first camera stands in for the ego camera."""
        placed = zip(shots, rig or [np.eye(4)], strict=False)
        views = [shot.view(Window(0, 0, *shot.size), pose, self.config.size) for shot, pose in placed]
        return Views.join(views, axis=1)

    @torch.no_grad()
    def sight(self, views: Views) -> tuple[Tensor, Tensor]:
        """The pose head's ego_from_exo [B, 4, 4] of each pair's first view, and its confidence [B], on the CPU.

        The views' own poses are used only to tell where the cameras stand from each other.
        """
        with autocast(self.model.device, self.dtype):
            found = self.model.sight(views.to(self.model.device))
        exo_from_ego, confidence, spread = (x.cpu().double().unflatten(0, views.present.shape) for x in found)
        first_from_exo, confidence = rig_in(views), confidence * views.present.cpu()
        best = confidence.amax(1, keepdim=True)
        trust = (confidence + 1e-9).where(confidence >= best.clamp(max=SURE), 0)
        fused = fused_pose(first_from_exo @ exo_from_ego, first_from_exo[..., :3, 3], trust, spread)
        return fused.inverse().float(), best[:, 0].float()

    def locate(self, shot: Shot, first: Views, number: int) -> np.ndarray:
        """first_from_exo of a further photograph, by the details that the two share."""
        from fourdiff_core.inputs.matching import locate

        depth = self.depth(first) if first.given_depth is None else first.given_depth[0]
        whole = shot.view(Window(0, 0, *shot.size), np.eye(4), self.config.size)
        if (shot_from_first := locate(first, depth[0].numpy(), whole)) is None:
            raise InputError(
                f"exo number {number} shares too few details with the first photograph to be located. Take it from "
                "nearer to the first, or give its ego_from_exo, or each camera's exo_from_world."
            )
        return np.linalg.inv(shot_from_first)

    @cached_property
    def detector(self) -> PersonDetector:
        return PersonDetector().to(self.model.device)

    def _depth_in(self, shot: Shot, window: Window) -> np.ndarray | None:
        if not self.model.has_depth and shot.depth is None:
            return None
        return self.depth(shot.view(window, np.eye(4), self.config.size))[0].numpy()


def rig_in(views: Views) -> Tensor:
    """first_from_exo [B, V, 4, 4], in float64 on the CPU."""
    poses = views.ego_from_exo.cpu().double()
    return poses[:, :1].inverse() @ poses


def with_pose(views: Views, ego_from_first: Tensor) -> Views:
    """The same cameras around another ego camera [B, 4, 4]."""
    return replace(views, ego_from_exo=(ego_from_first.cpu().double()[:, None] @ rig_in(views)).to(views.ego_from_exo))


def _nearest(depth: np.ndarray, window: Window, point: list[float], reach: int) -> float:
    place = (np.array(point[:2]) - window[:2]) * len(depth) / window[2:]
    column, row = place.astype(int).clip(0, len(depth) - 1)
    return float(depth[max(0, row - reach) : row + 6 * reach + 1, max(0, column - reach) : column + reach + 1].min())


@torch.no_grad()
def _depth(model: Method, dtype: torch.dtype, view: Views) -> Tensor:
    """[1, S, S] on the CPU, of one view: the user's own where it has any, and elsewhere the model's estimate."""
    if not model.has_depth:
        assert view.given_depth is not None
        given = view.given_depth[0]
        return completed_depth(given, lambda: torch.ones_like(given))
    with autocast(model.device, dtype):
        return model.depth_of(view.to(model.device)).float().cpu()
