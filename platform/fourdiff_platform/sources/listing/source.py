"""A listing's lines as pairs."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import windowed_intrinsics
from fourdiff_core.inputs.exif import Tags
from fourdiff_core.inputs.photographs import upright_rgb
from fourdiff_platform.io.images import open_image, read_depth, read_mask
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.listing.lines import Line, read_listing
from fourdiff_platform.sources.listing.settings import ListingSettings
from fourdiff_platform.sources.plan import IngestPlan, Unit
from fourdiff_platform.store.manifest import SPLITS
from fourdiff_platform.store.pairs import Pair, encode_depth, encode_image, encode_mask
from fourdiff_platform.store.shards import SHARD_ROWS
from fourdiff_platform.store.wearer import suggests_wearer


class _Photograph(NamedTuple):
    stored: bytes
    image: Image.Image  # upright, and of the stored size
    original_size: tuple[int, int]  # upright

    def intrinsics(self, K: np.ndarray) -> np.ndarray:
        return windowed_intrinsics(K, (0, 0, *self.original_size), self.image.size)

    def samples(self, values: np.ndarray) -> np.ndarray:
        """A depth map or a mask at the stored size, by its nearest pixels."""
        return np.asarray(Image.fromarray(values).resize(self.image.size, Image.Resampling.NEAREST))


def plan_listing(listing: Location, settings: ListingSettings) -> IngestPlan:
    lines = read_listing(listing, centred=not settings.off_centre)
    sides = {"exo": settings.exo_size or settings.size, "ego": settings.size}
    units = []
    for split in SPLITS:
        chosen = [line for line in lines if line.labels["split"] == split]
        for start in range(0, len(chosen), SHARD_ROWS):
            part = chosen[start : start + SHARD_ROWS]
            version = hashlib.sha256("".join(line.version for line in part).encode()).hexdigest()
            units.append(Unit(f"{split} {start}", {"lines": version}, partial(_pairs, part, sides)))
    in_metres = any("exo_depth" in line.files for line in lines) if settings.metric is None else settings.metric
    settings = replace(settings, exo_size=sides["exo"], metric=in_metres)
    if settings.wearer and not in_metres:
        raise InputError("--wearer needs lengths in metres, to tell where the head ends. Add --metric if they are.")
    sightings = [(line.matrices["exo_K"], line.exo_size, line.matrices["ego_from_exo"]) for line in lines]
    has_wearer = suggests_wearer(sightings) if settings.wearer is None else settings.wearer
    stored = {"source": "listing", "listing": str(listing), **asdict(settings)}
    return IngestPlan(stored, in_metres, units, has_wearer=has_wearer)


def _pairs(lines: list[Line], sides: dict[str, int]) -> Iterator[Pair]:
    photograph = lru_cache(maxsize=64)(partial(_photograph, sides=sides))  # one image is often in many pairs
    for line in lines:
        try:
            exo, ego = (photograph(line.files[field], field) for field in ("exo", "ego"))
            depth = read_depth(file, "exo_depth", exo.image) if (file := line.files.get("exo_depth")) else None
            mask = read_mask(file, "ego_mask", ego.image) if (file := line.files.get("ego_mask")) else None
        except InputError as error:
            raise InputError(f"{line.where}: {error}") from None
        yield Pair(
            **line.labels,
            exo=exo.stored,
            ego=ego.stored,
            exo_K=exo.intrinsics(line.matrices["exo_K"]),
            ego_K=ego.intrinsics(line.matrices["ego_K"]),
            ego_from_exo=line.matrices["ego_from_exo"],
            exo_depth=None if depth is None else encode_depth(exo.samples(depth)),
            ego_mask=None if mask is None else encode_mask(ego.samples(mask)),
        )


def _photograph(file: Location, field: str, sides: dict[str, int]) -> _Photograph:
    with open_image(file, field) as original:
        image = upright_rgb(original)
        scale = sides[field] / min(image.size)
        if scale >= 1:  # it keeps every bit that it has
            is_plain = original.format == "JPEG" and Tags.of(original).orientation == 1
            as_it_is = is_plain and original.tobytes() == image.tobytes()
            stored = file.read() if as_it_is else encode_image(np.asarray(image), lossless=True)
            return _Photograph(stored, image, image.size)
    reduced = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    return _Photograph(encode_image(np.asarray(reduced)), reduced, image.size)
