"""Noticing that a run has gone wrong, before it spends more hours or overwrites a good checkpoint."""

import math

import torch

from fourdiff_core.errors import FourdiffError
from fourdiff_core.training.engine import StepResult

MAX_SKIPPED = 25  # in a row; enough for the fp16 loss scale to fall from its start to below 1
COLLAPSED, MIN_COVERAGE = 0.3, 0.01


class Health:
    def __init__(self, start_coverage: float | None, dtype: torch.dtype) -> None:
        self.start_coverage, self.dtype = start_coverage, dtype
        self.skipped = 0
        self.collapsed = False

    def after_step(self, number: int, step: StepResult) -> None:
        self.skipped = 0 if step.applied else self.skipped + 1
        if self.skipped >= MAX_SKIPPED:
            what = "The gradient of a finite loss" if math.isfinite(step.loss) else "The loss"
            raise self._diverged(f"{what} was not finite for {self.skipped} steps in a row, up to step {number}.")

    def before_checkpoint(self, number: int, figures: list[float]) -> None:
        if not all(map(math.isfinite, figures)):
            raise self._diverged(f"At step {number} the model's output is not finite, so it was not saved.")

    def coverage_warning(self, coverage: float) -> str | None:
        """Once for each collapse."""
        if math.isnan(coverage):
            return None
        if self.start_coverage is None:
            self.start_coverage = coverage
        was, self.collapsed = self.collapsed, coverage < max(MIN_COVERAGE, COLLAPSED * self.start_coverage)
        if was or not self.collapsed:
            return None
        return (
            f"the prior covers {coverage:.1%} of the ego image; it began at {self.start_coverage:.1%}. Points out "
            "of view get no gradient. Lower optimizer.depth_lr, or check the cameras with `fourdiff inspect`."
        )

    def _diverged(self, what: str) -> FourdiffError:
        other = ", or continue this one with --precision fp32" if self.dtype == torch.float16 else ""
        return FourdiffError(
            f"{what} Training has diverged; earlier checkpoints are untouched. Start a new run with --init-from and a "
            f"lower optimizer.lr or an optimizer.clip_norm{other}."
        )
