"""A pair store as a torch Dataset, for training or scoring with your own code."""

import io
import os
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from fourdiff_core.config import Framing, ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.settings import build
from fourdiff_platform.io.home import store_location
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.store.identity import labels_of
from fourdiff_platform.store.manifest import SPLITS, Manifest
from fourdiff_platform.store.shards import Split

TENSORS = ("exo", "ego", "exo_K", "ego_K", "ego_from_exo", "exo_depth", "ego_mask")


class PairDataset(Dataset[dict[str, Any]]):
    """Each item is a dict with the tensors of a `Batch` for one pair, and with that pair's labels.

    Images are framed as training frames them, at `size`, which defaults to the side of the stored ego images. Every
    item has every key, so torch's default collation works: depth is 0 where unknown, and a missing mask is all true.
    """

    def __init__(
        self, store: str | os.PathLike[str], split: str = "train", size: int | None = None, framing: Framing = "squeeze"
    ) -> None:
        if split not in SPLITS:
            raise InputError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
        self.split = Split(Manifest.open(store_location(os.fspath(store))), split).required()
        self.labels = labels_of(self.split, np.arange(len(self.split)))
        if size is None:
            size = min(1024, *Image.open(io.BytesIO(self.split.pairs(np.array([0]))[0].ego)).size)
        self.config = build(ModelConfig, {"size": size, "framing": framing})

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        """A DataLoader calls this, so that a batch's pairs are read together."""
        rows = np.array([range(len(self))[index] for index in indices])
        batch = decode(self.split.pairs(rows), self.config, []).to(torch.device("cpu"))
        tensors = {name: getattr(batch, name) for name in TENSORS}
        if batch.ego_mask is None:
            tensors["ego_mask"] = torch.ones_like(batch.exo[:, 0], dtype=torch.bool)
        labels = self.labels.take(rows).to_pylist()
        return [{name: x[at] for name, x in tensors.items()} | label for at, label in enumerate(labels)]
