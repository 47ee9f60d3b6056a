"""Data, training, evaluation and serving for fourdiff_core, on Ray. docs/python.md describes these names."""

from typing import TYPE_CHECKING

from fourdiff_core.lazy import lazy_names

if TYPE_CHECKING:
    from fourdiff_platform.api import evaluate, load, train
    from fourdiff_platform.loader.dataset import PairDataset

__all__ = ["PairDataset", "evaluate", "load", "train"]
__getattr__ = lazy_names(__name__, {"PairDataset": "loader.dataset", "evaluate": "api", "load": "api", "train": "api"})
