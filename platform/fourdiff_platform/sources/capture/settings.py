"""The settings of `fourdiff ingest` for a capture."""

from dataclasses import dataclass

from fourdiff_core.settings import setting


@dataclass(frozen=True)
class CaptureSettings:
    size: int = setting(256, "Larger ego images are reduced to this shorter side.", ge=16, le=1408)
    exo_size: int | None = setting(None, "The same for exo images. Default: --size.", ge=16, le=2160)
    metric: bool | None = setting(None, "Whether lengths are metres. By default, only with a sensor's depth.")
    sources: int = setting(3, "Exo views for each target.", ge=1, le=16)
    min_overlap: float = setting(0.4, "The share of a target that each of its sources must see.", gt=0, le=1)
    min_baseline: float = setting(
        0.2, "The least distance from a target to its sources, as a share of the scene's typical depth.", ge=0, le=10
    )
    val_share: float = setting(0.1, "The share of frames, or of captures, held out for validation.", ge=0, le=1)
    test_share: float = setting(0.15, "The same for the test split.", ge=0, le=1)
    gap: float = setting(
        0.1, "Frames this near a held-out one, as a share of the typical depth, are not trained on.", gt=0, le=10
    )
    listed_splits: bool = setting(True, "Keep the splits that a single capture's own files give.")
    depth_unit: float | None = setting(
        None, "The length of one unit of the depth files. Default: the file's integer_depth_scale, or 0.001.", gt=0
    )
    images: str = setting("images", "The folder of a COLMAP model's images, relative to the capture.")

    def __post_init__(self) -> None:
        if self.val_share + self.test_share > 1:
            raise ValueError("--val-share and --test-share add up to more than 1. Lower one of them.")
