"""The settings of `fourdiff ingest` for Ego-Exo4D."""

from dataclasses import dataclass
from typing import Literal

from fourdiff_core.settings import setting

PAPER_ACTIVITIES = ("Basketball", "Bike Repair", "Cooking", "Health", "Music")
DOWNSCALED = 448  # the shorter side of the dataset's small videos


@dataclass(frozen=True)
class EgoExo4DSettings:
    fps: float = setting(1.0, "Frames to keep from each second.", gt=0, le=30)
    size: int = setting(256, "Side of the ego image.", ge=16, le=1408)
    exo_size: int | None = setting(
        None,
        "Shorter side of the exo image. Default: 448 or --size, whichever is larger, but no more than the video has. "
        "For a listing or a capture, the default is --size.",
        ge=16,
        le=2160,
    )
    activities: tuple[str, ...] = setting(PAPER_ACTIVITIES, "Names of activities, or `all`.")
    splits: tuple[Literal["train", "val", "test"], ...] = setting(("train", "val", "test"), "Splits to keep.")
    cameras: Literal["all", "best"] = setting("all", "Every usable GoPro, or each take's `best_exo`.")
    videos: Literal["auto", "448", "full"] = setting("auto", "Which videos to read. `auto` takes whichever are there.")
    include: tuple[str, ...] = setting(
        (), "Only these takes, by name or uid. @FILE reads them from a file, one a line."
    )
    exclude: tuple[str, ...] = setting((), "Not these takes, given in the same way.")

    def exo_side(self, video_side: int) -> int:
        """The shorter side of the exo images from a video with this shorter side."""
        return self.exo_size or min(video_side, max(DOWNSCALED, self.size))
