"""An LRU cache for results that are computed from images, keyed by the images' content and device."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from torch import Tensor

from fourdiff_core.batch import Views

CACHED_VIEWS = 8


@dataclass(frozen=True)
class _Key:
    digest: bytes
    compute: Callable[[], Tensor] = field(compare=False)


class ContentCache:
    """A copy of it starts empty, so that a copied model never returns the original's results."""

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self._look_up = lru_cache(max_size)(lambda key: key.compute())

    def __reduce__(self) -> tuple[Any, ...]:
        return ContentCache, (self.max_size,)

    def get_or_compute(self, inputs: Iterable[Tensor | None], compute: Callable[[], Tensor]) -> Tensor:
        """Return the cached result for `inputs`, or call `compute`. Hashing copies `inputs` to the host."""
        digest = hashlib.sha256()
        for tensor in inputs:
            digest.update(b"None" if tensor is None else f"{tensor.device} {tensor.shape}".encode())
            digest.update(b"" if tensor is None else tensor.contiguous().cpu().numpy().data)
        return self._look_up(_Key(digest.digest(), compute))


class ViewCache:
    """Caches a function of one view's image, intrinsics and given depth, but not of its pose."""

    def __init__(self, function: Callable[[Views], Tensor]) -> None:
        self.function = function
        self.cache = ContentCache(CACHED_VIEWS)

    def __call__(self, view: Views) -> Tensor:
        inputs = view.exo, view.exo_K, view.image_size, view.given_depth
        return self.cache.get_or_compute(inputs, lambda: self.function(view))
