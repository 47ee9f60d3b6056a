"""The model that a replica serves. It follows the choice in storage, but only to one that is seen to work."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from fourdiff_core.card import CARD_FILE, WEIGHTS_FILE
from fourdiff_core.config import MAX_VIEWS
from fourdiff_core.errors import FourdiffError
from fourdiff_core.inputs.cameras import intrinsics
from fourdiff_core.methods import is_outside
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT
from fourdiff_core.pipeline import Pipeline
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.promotion import Choice, to_serve
from fourdiff_platform.serving.examples import examples_for

POLL_SECONDS, RETRY_SECONDS = 2.0, 60.0
log = logging.getLogger("ray.serve")


@dataclass(frozen=True, eq=False)
class Served:
    pipeline: Pipeline
    version: tuple[object, ...]
    description: dict[str, Any]
    examples: list[dict[str, Any]]
    located: dict[object, np.ndarray] = field(default_factory=dict)  # kept photographs, by this model's depth


class ModelWatcher:
    def __init__(
        self,
        root: Location,
        pinned: Choice | None = None,
        device: torch.device | None = None,
        meanwhile: Choice | None = None,
    ) -> None:
        """`meanwhile` is served until something is trained or promoted."""
        self.root, self.pinned, self.device, self.meanwhile = root, pinned, device, meanwhile
        self.served: Served | None = None
        self.problem: str | None = None
        self.broken: dict[tuple[object, ...], tuple[float, str]] = {}  # when each failed, and why
        self.refresh()

    def watch(self) -> None:
        def loop() -> None:
            while True:
                began = time.monotonic()
                self.refresh()
                time.sleep(min(max(POLL_SECONDS, 10 * (time.monotonic() - began)), 30))

        threading.Thread(target=loop, daemon=True).start()

    def refresh(self) -> None:
        problems = []
        try:
            for choice in [self.pinned] if self.pinned else to_serve(self.root, self.meanwhile):
                try:
                    self._serve(choice)
                    break
                except Exception as error:
                    problems.append(f"{choice.source} cannot be served: {error}")
                if self.served:
                    break
        except Exception as error:
            problems.append(str(error))
        if problems and problems[0] != self.problem:
            log.warning("%s%s", problems[0], " An earlier model is serving." if self.served else "")
        self.problem = problems[0] if problems else None

    def _serve(self, choice: Choice) -> None:
        model = choice.model(self.root)
        stamps = ((folder / name).stamp() for folder in model.locations for name in (CARD_FILE, WEIGHTS_FILE))
        version = (str(model), model.trusted, *stamps)
        if self.served and self.served.version == version:
            return
        failed_at, reason = self.broken.get(version, (-RETRY_SECONDS, ""))
        if time.monotonic() - failed_at < RETRY_SECONDS:
            raise FourdiffError(reason)
        try:
            pipeline, grey = model.pipeline(self.device), Image.new("RGB", (64, 64), "grey")
            depth = np.ones(grey.size) if pipeline.config.needs_depth() else None
            trial = pipeline.prepare(grey, intrinsics(70, grey.size), np.eye(4), exo_depth=depth)
            if not (tried := pipeline.predict(trial, steps=1)).ego.isfinite().all():
                raise FourdiffError("Its output is not finite.")
        except Exception as error:
            self.broken = {key: x for key, x in self.broken.items() if time.monotonic() - x[0] < RETRY_SECONDS}
            self.broken[version] = time.monotonic(), str(error)
            raise
        card, sampling, examples = pipeline.card, pipeline.config.sampling(), []
        with suppress(FourdiffError):
            examples = examples_for(model)
            if card.method == ZERO_SHOT:  # the first photograph should not wait for the detector to load
                pipeline.find_wearer(grey)
        description = {
            **{name: value for name, value in card.training.items() if name != "seen"},
            "source": choice.name,
            "checkpoint": str(model),
            "method": card.method,
            "outside_code": is_outside(card.method),
            "size": pipeline.config.size,
            "ego_K": card.ego_K,
            "sample_steps": sampling and sampling.steps,
            "max_views": MAX_VIEWS if pipeline.config.training_views() else 1,
            "has_depth": pipeline.model.has_depth,
            "needs_depth": pipeline.config.needs_depth(),
            "finds_pose": pipeline.config.finds_pose(),
            "has_prior": tried.prior is not None,
        }
        self.served = Served(pipeline, version, description, examples)
        log.warning("Serving %s.", model)
