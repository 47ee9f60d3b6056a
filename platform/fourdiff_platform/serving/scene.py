"""How a request becomes the model's input, with the cameras that it leaves out filled in."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal, Self

import numpy as np
from PIL import Image

from fourdiff_core.batch import Batch
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import checked_intrinsics, checked_point, checked_pose, intrinsics
from fourdiff_core.inputs.photographs import assumed_field_of_view, field_of_view, origin_of
from fourdiff_core.inputs.shots import rig_of
from fourdiff_core.methods.method import Prediction
from fourdiff_core.pipeline import Pipeline
from fourdiff_core.remarks import SYNTHETIC
from fourdiff_platform.serving.forms import View
from fourdiff_platform.serving.limits import KEPT_PHOTOGRAPHS
from fourdiff_platform.serving.model_watcher import Served
from fourdiff_platform.serving.uploads import Photographs, depths_of

POSE_DECIMALS = 6  # a pose that the server finds is rounded before it is used, so the one in the answer repeats it
_BLIND = "The photographs show nothing in that direction from there. Turn back, or move the head."


@dataclass(frozen=True)
class Scene:
    pipeline: Pipeline
    batch: Batch
    exo_fov: list[float]
    poses: list[Any]
    head: list[float] | None
    target: list[float] | None
    notes: list[str]  # what was guessed
    is_example: bool
    confidence: float | None

    @classmethod
    def of(cls, form: View, served: Served, kept: Photographs, seed: int = 0) -> Self:
        given, pipeline, count = form.parsed(), served.pipeline, len(form.exo or form.exo_id)
        if count > served.description["max_views"]:
            raise InputError(f"exo can be given only once to this model, not {count} times. zero-shot takes several.")
        size, ego_K = pipeline.config.size, given["ego_K"]
        if form.ego_fov is not None:
            ego_K = intrinsics(form.ego_fov, (size, size), "ego_fov")
        poses: list[Any] = _for_each(given["ego_from_exo"], "ego_from_exo", count)
        poses = [None if pose is None else checked_pose(pose, "ego_from_exo") for pose in poses]

        exo, notes = kept.of(form), list[str]()
        lenses = zip(exo, _for_each(given["exo_K"], "exo_K", count), cycle(form.exo_fov or [None]), strict=False)
        Ks, fovs = zip(*(_lens(*lens, notes) for lens in lenses), strict=True)
        depths = depths_of(form, exo)
        head, target = (
            None if given[name] is None else checked_point(given[name], name, exo[0].size)
            for name in ("head", "target")
        )
        rig, confidence = rig_of(given["exo_from_world"], count), None
        if poses[0] is None:
            if head is None or target is None:
                wearer = pipeline.find_wearer(exo, Ks, depths, given["exo_from_world"])
                poses[0] = None if target else wearer.ego_from_exo
                head, target, confidence = wearer.head, target or wearer.target, wearer.confidence
                notes.append(wearer.note)
            poses[0] = _rounded(
                pipeline.look_at(exo[0], Ks[0], head, target, depths[0]) if poses[0] is None else poses[0]
            )
        if rig:
            poses = [_rounded(poses[0] @ x) if pose is None else pose for pose, x in zip(poses, rig, strict=True)]

        def prepare() -> Batch:
            return pipeline.prepare(exo, Ks, poses, ego_K, seed, depths)

        if any(pose is None for pose in poses):
            is_repeatable = form.exo_id and not (form.exo_depth or form.exo_K or form.ego_from_exo)
            located = _first_from_each(prepare, served.located if is_repeatable else {}, (*form.exo_id, *fovs))
            poses = [_rounded(poses[0] @ x) if pose is None else pose for pose, x in zip(poses, located, strict=True)]
        is_example = any(example["id"] in form.exo_id for example in served.examples)
        used = [pose.tolist() for pose in poses]
        return cls(pipeline, prepare(), list(fovs), used, head, target, notes, is_example, confidence)

    def remarks(self, prediction: Prediction) -> list[str]:
        """Raises InputError for a pose that sees nothing. Where no matrix was given, none is blamed."""
        try:
            remarks = self.pipeline.remarks(self.batch, prediction)
        except InputError:
            if self.head is None:
                raise
            raise InputError(" ".join(["target is out of sight.", *self.notes, _BLIND])) from None
        if self.head is not None:
            remarks = [f"{_BLIND} This picture is invented." if x.startswith("ego_from_exo") else x for x in remarks]
        return [x for x in dict.fromkeys(self.notes + remarks) if not (self.is_example and x == SYNTHETIC)]


def own_fov(photograph: Image.Image) -> tuple[float, Literal["exif", "assumed"]]:
    fov = field_of_view(photograph)
    return (fov, "exif") if fov else (assumed_field_of_view(photograph.size), "assumed")


def _lens(photograph: Image.Image, K: Any, fov: float | None, notes: list[str]) -> tuple[np.ndarray, float]:
    if K is not None:
        K = checked_intrinsics(K, "exo_K", photograph.size, origin_of(photograph))
        return K, math.degrees(2 * math.atan(photograph.width / 2 / K[0, 0]))
    if fov is None:
        fov, origin = own_fov(photograph)
        if origin == "assumed":
            notes.append(f"No field of view was given or found in EXIF, so {fov:.0f} degrees was assumed.")
    return intrinsics(fov, photograph.size, "exo_fov"), fov


def _first_from_each(prepare: Callable[[], Batch], known: dict[object, np.ndarray], key: object) -> np.ndarray:
    """Matching features is slow, and a drag asks about the same photographs again and again."""
    if (found := known.get(key)) is None:
        views = prepare().views
        assert views is not None
        poses = views.ego_from_exo[0].double().numpy()
        if len(known) >= KEPT_PHOTOGRAPHS:
            known.clear()
        found = known[key] = np.linalg.inv(poses[0]) @ poses
    return found


def _for_each(value: Any, name: str, count: int) -> list[Any]:
    if value is None or count == 1:
        return [value] * count
    if not isinstance(value, list) or len(value) != count:
        raise InputError(f"{name} must be a list of {count} matrices, one for each exo image, or null where unknown.")
    return list(value)


def _rounded(pose: np.ndarray) -> np.ndarray:
    return pose.round(POSE_DECIMALS) + 0.0  # which turns -0.0 into 0.0, as JSON in a browser does
