"""A model as a function from a photograph and a pose to the wearer's view."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from fourdiff_core.batch import Batch, Views
from fourdiff_core.card import ModelCard, hub_export, zero_shot_card
from fourdiff_core.config import Precision, Solver, check_steps, check_views
from fourdiff_core.devices import default_device
from fourdiff_core.errors import InputError
from fourdiff_core.export import load_model
from fourdiff_core.hub import is_hub_name
from fourdiff_core.inputs.cameras import checked_intrinsics, checked_pose
from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.inputs.shots import Shot, for_each_view, rig_of, shots_of
from fourdiff_core.inputs.wearer import Wearer
from fourdiff_core.methods import build_method
from fourdiff_core.methods.method import Method, Prediction
from fourdiff_core.methods.prior import HOLE
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT
from fourdiff_core.placing import Placer
from fourdiff_core.remarks import SYNTHETIC, pose_remarks
from fourdiff_core.runtime.cuda_graphs import GraphedSampler
from fourdiff_core.runtime.precision import autocast, choose_dtype, precast

Photographs = Image.Image | Sequence[Image.Image]


@dataclass(frozen=True)
class Translation:
    ego: Image.Image
    prior: Image.Image | None  # black in its holes; None for a model without rasterisation
    depth: np.ndarray | None  # z-depth of the exo image as the model framed it, [size, size]
    seen: np.ndarray | None  # [size, size], true where a camera saw the pixel and false where it was filled in
    ego_from_exo: np.ndarray  # of the first view
    remarks: list[str]
    confidence: float | None = None  # that there is a wearer, if the model's pose head looked for one


class Pipeline:
    def __init__(
        self,
        model: Method,
        card: ModelCard,
        device: str | torch.device | None = None,
        precision: Precision = "auto",
        cuda_graphs: bool | None = None,
        copy: bool = True,
    ) -> None:
        """It works on a copy of `model`. With `copy=False` it takes the model over, which can then not be trained."""
        self.device = torch.device(device) if device else default_device()
        self.dtype = choose_dtype(precision, self.device)
        self.model = model = (deepcopy(model) if copy else model).to(self.device).eval()
        self.card, self.config = card, model.config
        self.placer = Placer(model, self.dtype, card.ego_K)
        if cuda_graphs is None:  # a graph would freeze whatever an external method computes on the host
            cuda_graphs = model.is_built_in
        uses_graphs = cuda_graphs and model.has_static_predict and self.device.type == "cuda"
        self.sampler: Method | GraphedSampler = GraphedSampler(model) if uses_graphs else model
        if model.is_built_in:
            precast(self.dtype, model)

    @classmethod
    def from_pretrained(
        cls,
        folder: str | Path,
        device: str | torch.device | None = None,
        precision: Precision = "auto",
        cuda_graphs: bool | None = None,
        solver: Solver | None = None,
        trust_code: bool = False,
    ) -> Self:
        """Loads "zero-shot", or an export from a folder or the Hub's "user/repo", onto the GPU if there is one.

        An export of a method from outside the package imports that method's module, and so needs `trust_code`.
        """
        if folder == ZERO_SHOT:
            card = zero_shot_card()
            return cls(build_method(card.config(folder)), card, device, precision, copy=False)
        path = Path(folder).expanduser()
        if isinstance(folder, str) and not path.exists() and is_hub_name(folder):
            path = hub_export(folder).download().parent
        return cls(*load_model(path, solver, trust_code), device, precision, cuda_graphs, copy=False)

    def __call__(
        self,
        exo: Photographs,
        exo_K: ArrayLike | None = None,
        ego_from_exo: ArrayLike | None = None,
        ego_K: ArrayLike | None = None,
        seed: int = 0,
        steps: int | None = None,
        exo_depth: Any = None,
        exo_from_world: Any = None,
    ) -> Translation:
        """The arguments are those of `prepare`. `steps` defaults to the model's."""
        batch, wearer = self._prepare(exo, exo_K, ego_from_exo, ego_K, seed, exo_depth, exo_from_world)
        result = self.translation(batch, self.predict(batch, steps))
        if SYNTHETIC in result.remarks:
            warnings.warn(SYNTHETIC, stacklevel=2)
        return (
            replace(result, confidence=wearer.confidence, remarks=[wearer.note, *result.remarks]) if wearer else result
        )

    def prepare(
        self,
        exo: Photographs,
        exo_K: ArrayLike | None = None,
        ego_from_exo: ArrayLike | None = None,
        ego_K: ArrayLike | None = None,
        seed: int = 0,
        exo_depth: Any = None,
        exo_from_world: Any = None,
    ) -> Batch:
        """Checks and frames one input. For several views, give lists as `exo`, `exo_K`, `ego_from_exo`, `exo_depth`.

        `exo_K` is in pixels of `exo` once upright, and defaults to what its EXIF says or else to a phone's. `ego_K` is
        in pixels of the output, and defaults to the training data's. `exo_depth` is in metres, and 0 where unknown.
        Without a pose, the first view starts where `find_wearer` says. A further view without one is placed by
        `exo_from_world`, which lists the poses of calibrated cameras, or else is located against the first.
        """
        return self._prepare(exo, exo_K, ego_from_exo, ego_K, seed, exo_depth, exo_from_world)[0]

    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        """Tensors in, tensors out, for any number of framed inputs."""
        check_steps(self.config, steps)
        with autocast(self.device, self.dtype):
            return self.sampler.generate(batch.to(self.device), steps)

    def translation(self, batch: Batch, prediction: Prediction) -> Translation:
        """The first pair's prediction as images and arrays."""
        ego, depth, prior = prediction
        return Translation(
            Image.fromarray(to_pixels(ego[0])),
            None if prior is None else Image.fromarray(to_pixels(prior.colour[0])),
            None if depth is None else depth[0].cpu().numpy(),
            None if prior is None else (prior.coverage[0] >= HOLE).cpu().numpy(),
            batch.ego_from_exo[0].double().numpy(),
            self.remarks(batch, prediction),
        )

    def remarks(self, batch: Batch, prediction: Prediction) -> list[str]:
        """Sentences for the user about the first pair. Raises InputError for a pose that cannot be right."""
        remarks = pose_remarks(batch, prediction, generates=self.config.method != ZERO_SHOT)
        if batch.given_depth is not None and not (self.model.has_depth or self.model.uses_stored_depth):
            remarks.append("This model uses no depth, so yours only places the head and the target.")
        return [SYNTHETIC, *remarks] if self.card.training.get("synthetic") else remarks

    def look_at(
        self, exo: Image.Image, exo_K: ArrayLike | None, head: ArrayLike, target: ArrayLike, exo_depth: Any = None
    ) -> np.ndarray:
        """ego_from_exo for a wearer at `head` who looks at `target`, level with the floor.

        Each is a pixel (u, v) of the upright photograph, whose depth the model estimates, or (u, v, z) with a depth.
        """
        return self.placer.look_at(self._shots(exo, exo_K, exo_depth)[0], head, target)

    def find_wearer(
        self, exo: Photographs, exo_K: Any = None, exo_depth: Any = None, exo_from_world: Any = None
    ) -> Wearer:
        """A head and a target for `look_at`, in the first photograph. With nobody in view, a short step forward.

        A model with a pose head gives the whole pose and a confidence too. Others take the largest person.
        """
        shots = self._shots(exo, exo_K, exo_depth)
        return self.placer.find_wearer(shots, rig_of(exo_from_world, len(shots)))

    def preview(self, batch: Batch) -> Prediction:
        """The depth and the prior of one prepared input, on the CPU, with no ego image."""
        nothing, views = torch.empty(0), batch.views or Views.of_squares(batch)
        if not self.model.has_depth:
            return Prediction(nothing)
        is_settled = batch.given_depth is not None and bool(batch.given_depth.all())
        depth = batch.given_depth if is_settled else self.placer.depth(views.view(0))
        assert depth is not None
        with torch.no_grad(), autocast(self.device, self.dtype):
            prior = self.model.prior_at(batch.to(self.device), depth.to(self.device))
        return Prediction(nothing, depth, prior).cpu()

    def batch_of(self, views: Views, ego_K: np.ndarray, seed: int) -> Batch:
        """Of one pair's framed views."""
        depth = None if views.given_depth is None else views.given_depth[:, 0]
        return Batch(
            exo=views.exo[:, 0],
            exo_K=views.exo_K[:, 0],
            ego_K=torch.tensor(ego_K, dtype=torch.float32)[None],
            ego_from_exo=views.ego_from_exo[:, 0],
            seeds=[int(seed)],
            exo_depth=depth if self.model.uses_stored_depth else None,
            given_depth=depth,
            views=views if self.config.training_views() else None,
        )

    def _prepare(
        self,
        exo: Photographs,
        exo_K: Any,
        ego_from_exo: Any,
        ego_K: Any,
        seed: int,
        exo_depth: Any,
        exo_from_world: Any,
    ) -> tuple[Batch, Wearer | None]:
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
            raise InputError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")
        shots, size = self._shots(exo, exo_K, exo_depth), self.config.size
        given = (
            for_each_view(ego_from_exo, "ego_from_exo", len(exo)) if isinstance(exo, list | tuple) else [ego_from_exo]
        )
        first, *others = (None if pose is None else checked_pose(pose, "ego_from_exo") for pose in given)
        ego_K = np.array(self.card.ego_K) if ego_K is None else checked_intrinsics(ego_K, "ego_K", (size, size))
        rig, wearer = rig_of(exo_from_world, len(shots)), None
        if first is None:
            first = self.placer.pose_of(shots[0], wearer := self.placer.find_wearer(shots, rig))
        parts = [self._view(shots[0], first)]
        for number, (shot, pose) in enumerate(zip(shots[1:], others, strict=True), 1):
            if pose is None:
                pose = first @ (rig[number] if rig else self.placer.locate(shot, parts[0], number + 1))
            parts.append(self._view(shot, pose))
        return self.batch_of(Views.join(parts, axis=1), ego_K, seed), wearer

    def _shots(self, exo: Photographs, exo_K: Any, exo_depth: Any) -> list[Shot]:
        if isinstance(exo, list | tuple):
            check_views(self.config, len(exo))
        shots = shots_of(exo, exo_K, exo_depth)
        if self.config.needs_depth() and any(shot.depth is None for shot in shots):
            raise InputError(
                "exo_depth is needed for each photograph, since this model was trained with measured depth "
                "(model.depth.network stored) and estimates none. On the command line, that is --exo-depth."
            )
        return shots

    def _view(self, shot: Shot, pose: np.ndarray) -> Views:
        view = shot.framed(pose, self.config)
        # Other depth is estimated by the model itself, which does so for a whole batch at once.
        is_settled_here = self.config.method == ZERO_SHOT or (shot.depth is not None and self.model.has_depth)
        return replace(view, given_depth=self.placer.depth(view)[None]) if is_settled_here else view
