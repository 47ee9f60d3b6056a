"""Pictures for the page to start from, each with its wearer's true head and gaze."""

import base64
import hashlib
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.pairs import Pair, decode_image
from fourdiff_platform.store.shards import Split

COUNT, GAZE_METRES, ROOMS_SEED = 4, 1.5, 2024


def examples_for(model: SavedModel) -> list[dict[str, Any]]:
    """Validation pairs of the model's own store. For the demo's small rooms, or without the store, new rooms."""
    with suppress(InputError):
        manifest = model.run and model.run.manifest()
        if manifest and (not manifest.synthetic or manifest.settings.get("layout") == "around"):
            split = Split(manifest, "val")
            if pairs := split.pairs(split.sample(8 * COUNT)):
                return _first_usable(pairs, model.config.needs_depth())
    rooms = _rooms(192 if model.config.size <= 192 else 384, model.config.needs_depth())
    if model.card.method == ZERO_SHOT:  # its depth of a drawn room has another scale, so it places the points itself
        return [room | {name: room[name][:2] for name in ("head", "target")} for room in rooms]
    return rooms


@cache
def _rooms(size: int, with_depth: bool) -> list[dict[str, Any]]:
    return _first_usable((next(film(ROOMS_SEED, room, 0, "val", size, 1, 1)) for room in range(8 * COUNT)), with_depth)


def _first_usable(pairs: Iterable[Pair], with_depth: bool) -> list[dict[str, Any]]:
    examples = (_example(pair if with_depth else pair._replace(exo_depth=None)) for pair in pairs)
    return list(islice(filter(None, examples), COUNT))


def _example(pair: Pair) -> dict[str, Any] | None:
    height, width, _ = decode_image(pair.exo).shape
    exo_from_ego = np.linalg.inv(pair.ego_from_exo)
    points = (exo_from_ego @ [[0, 0], [0, 0], [0, GAZE_METRES], [1, 1]])[:3].T @ pair.exo_K.T
    points[:, :2] /= points[:, 2:]
    if not ((points > 0) & (points < [width, height, math.inf])).all():
        return None
    return {
        "id": hashlib.sha256(pair.exo).hexdigest(),
        "image": base64.b64encode(pair.exo).decode(),
        "depth": pair.exo_depth and base64.b64encode(pair.exo_depth).decode(),
        "exo_fov": math.degrees(2 * math.atan(width / 2 / pair.exo_K[0, 0])),
        "head": points[0].tolist(),
        "target": points[1].tolist(),
    }
