"""The settings of `fourdiff rooms`."""

from dataclasses import dataclass
from typing import Literal

from fourdiff_core.settings import setting

Layout = Literal["behind", "around"]
DEFAULT_CAMERAS = {"behind": 3, "around": 4}


@dataclass(frozen=True)
class RoomsSettings:
    seed: int = setting(0, "Other seeds give other rooms.", ge=0)
    layout: Layout = setting(
        "behind", "Whether the cameras stand behind a wearer who walks, or around one who works at a table."
    )
    size: int = setting(64, "Side of the ego image.", ge=16, le=1024)
    exo_size: int | None = setting(None, "Height of the exo image, its shorter side. Default: --size.", ge=16, le=1024)
    train_rooms: int = setting(1600, "Training rooms, with one take in each.", ge=1, le=100_000)
    val_rooms: int = setting(32, "Other rooms, for validation.", ge=0, le=10_000)
    test_rooms: int = setting(
        32, "Unseen test rooms. As many training rooms get a second take, as seen ones.", ge=0, le=10_000
    )
    cameras: int | None = setting(None, "Exo cameras in a take. Default: 3 behind, or 4 around.", ge=1, le=16)
    frames: int = setting(3, "Instants in a take.", ge=1, le=10_000)
