"""The settings of `fourdiff ingest` for a listing."""

from dataclasses import dataclass

from fourdiff_core.settings import setting


@dataclass(frozen=True)
class ListingSettings:
    size: int = setting(256, "Larger ego images are reduced to this shorter side.", ge=16, le=1408)
    exo_size: int | None = setting(None, "The same for exo images. Default: --size.", ge=16, le=2160)
    metric: bool | None = setting(None, "Whether lengths are metres. By default, only if there are depth maps.")
    wearer: bool | None = setting(
        None,
        "Whether the exo images show somebody who wears the ego camera. By default, if half of them have it in view.",
    )
    off_centre: bool = setting(False, "Accept principal points far from the centre, as crops have.")
