"""Stored pairs as the model's batches."""

import io
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fourdiff_core.batch import Batch, Views
from fourdiff_core.config import ModelConfig
from fourdiff_core.inputs.images import Window, ego_window, exo_window
from fourdiff_core.methods.method import Method
from fourdiff_platform.store.pairs import Pair, decode_depth, decode_image, decode_mask

EVERYTHING = ("ego", "exo_depth", "ego_mask")

_decode_mask = lru_cache(maxsize=64)(decode_mask)  # a take has one mask


def parts_for(model: Method, *parts: str) -> list[str]:
    """`parts`, and whatever else this model asks to be given."""
    asked = {"exo_depth": model.uses_stored_depth, "given_depth": model.config.needs_depth()}
    return [*parts, *(part for part, is_asked in asked.items() if is_asked)]


def decode(
    rows: Sequence[Pair], config: ModelConfig, seeds: list[int], parts: Collection[str] = EVERYTHING, views: int = 1
) -> Batch:
    """The exo images and the cameras, with the optional `parts`. A pair without depth gets zeros.

    With several `views`, each pair in `rows` is followed by the other views of its instant.
    """
    pairs, groups = rows[::views], []
    size, count = config.size, len(pairs)

    def blank(name: str, make: Callable[[], Tensor]) -> Tensor | None:
        return make() if name in parts and any(getattr(pair, name) for pair in pairs) else None

    exo = torch.empty(count, size, size, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    ego = blank("ego", lambda: torch.empty_like(exo))
    depth = torch.zeros(count, size, size) if "exo_depth" in parts else None
    mask = blank("ego_mask", lambda: torch.ones(count, size, size, dtype=torch.bool))
    exo_K, ego_K, given = [], [], []
    for i, pair in enumerate(pairs):
        pixels, window = _framed(pair, config)
        if config.training_views():
            own = _view(pair, pixels, window, size, parts)
            others = [
                _view(other, *_framed(other, config), size, parts)
                if _is_another_view(other, pair)
                else replace(own, present=~own.present)
                for other in rows[i * views + 1 : (i + 1) * views]
            ]
            groups.append(Views.join([own, *others], axis=1) if others else own)
            exo[i] = own.exo[0, 0]
        else:
            exo[i] = window.image(pixels, size)
        exo_K.append(window.intrinsics(pair.exo_K, size))
        if depth is not None:
            depth[i] = _depth(pair, window, size)
        if "given_depth" in parts:
            given.append(_depth(pair, window, size))

        if ego is None:
            window = ego_window(*Image.open(io.BytesIO(pair.ego)).size)
        else:
            pixels = decode_image(pair.ego)
            window = ego_window(pixels.shape[1], pixels.shape[0])
            ego[i] = window.image(pixels, size)
        ego_K.append(window.intrinsics(pair.ego_K, size))
        if mask is not None and pair.ego_mask:
            mask[i] = window.samples(_decode_mask(pair.ego_mask), size)
    return Batch(
        exo=exo,
        exo_K=torch.stack(exo_K),
        ego_K=torch.stack(ego_K),
        ego_from_exo=torch.from_numpy(np.stack([pair.ego_from_exo for pair in pairs]).astype(np.float32)),
        seeds=seeds,
        ego=ego,
        ego_mask=mask,
        exo_depth=depth,
        given_depth=torch.stack(given) if given else None,
        views=Views.join(groups) if groups else None,
    )


def _framed(pair: Pair, config: ModelConfig) -> tuple[np.ndarray, Window]:
    pixels = decode_image(pair.exo)
    return pixels, exo_window(pixels.shape[1], pixels.shape[0], pair.exo_K, pair.ego_from_exo, config.framing)


def _depth(pair: Pair, window: Window, size: int) -> Tensor:
    return window.samples(decode_depth(pair.exo_depth), size) if pair.exo_depth else torch.zeros(size, size)


def _view(pair: Pair, pixels: np.ndarray, window: Window, size: int, parts: Collection[str]) -> Views:
    view = window.view(pixels, pair.exo_K, pair.ego_from_exo, size)
    return replace(view, given_depth=_depth(pair, window, size)[None, None]) if "given_depth" in parts else view


def _is_another_view(other: Pair, pair: Pair) -> bool:
    """Not if it only repeats the pair, or if it has the pair's labels and yet another ego image."""
    return other.ego == pair.ego and not (other.exo == pair.exo and (other.ego_from_exo == pair.ego_from_exo).all())
