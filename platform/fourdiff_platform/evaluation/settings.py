"""What an evaluation measures, and on which pairs."""

from dataclasses import dataclass
from typing import Literal

from fourdiff_core.config import MAX_VIEWS, Solver
from fourdiff_core.metrics.names import CLIP_SIDE, METRICS
from fourdiff_core.settings import setting

SMALL_CLIP_PAIRS = 32


@dataclass(frozen=True)
class EvaluationSettings:
    split: Literal["train", "val", "test"] = setting("test", "The split to score.")
    pairs: int = setting(0, "Score only this many, spread evenly over the split; 0 is all.", ge=0)
    lpips: bool = setting(True, "Score LPIPS, which downloads VGG16 (0.5 GB).")
    dists: bool = setting(True, "Score DISTS, which uses VGG16 too.")
    clip: bool = setting(True, "Score CLIP, which downloads ViT-L/14 (1.7 GB).")
    clip_pairs: int | None = setting(
        None,
        f"Score CLIP on only this many of the pairs; 0 is all. By default all, or {SMALL_CLIP_PAIRS} for images under "
        f"{CLIP_SIDE} px, where CLIP would take far longer than everything else.",
        ge=0,
    )
    seed: int = setting(0, "Each pair's noise comes from this, its take, its camera and its frame.", ge=0, lt=2**32)
    steps: int | None = setting(
        None, "Sampling steps. By default the model's. For plus, 0 gives the draft.", ge=0, le=1000
    )
    views: int = setting(
        1, "Exo views of each pair's instant to give the model, where there are so many.", ge=1, le=MAX_VIEWS
    )
    exo_depth: bool = setting(False, "Give the model the store's own depth, in place of its estimate.")
    estimate_pose: bool = setting(False, "Use the pose that the model finds, and report its errors.")
    video: bool = setting(False, "Score whole takes as videos, and their flicker. The store must have depth.")
    solver: Solver | None = setting(None, "ddim or dpm++, for the `noise` objective. By default the model's.")
    batch_size: int = setting(0, "Pairs that a worker holds at once; 0 chooses by device and image size.", ge=0)
    workers: int = setting(0, "The most workers; 0 uses the whole cluster.", ge=0)

    @property
    def metrics(self) -> list[str]:
        return [name for name in METRICS if getattr(self, name, True)]

    def clip_count(self, size: int) -> int:
        """0 means all."""
        if self.clip_pairs is not None:
            return self.clip_pairs
        return SMALL_CLIP_PAIRS if size < CLIP_SIDE else 0
