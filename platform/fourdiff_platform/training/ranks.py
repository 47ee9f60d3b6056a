"""A worker's place among the others, and the little that they tell each other besides gradients."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from fourdiff_platform.runs.run import Checkpoint


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    node: int = 0
    local_rank: int = 0
    local_size: int = 1

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def mean(self, values: list[float]) -> list[float]:
        if self.size == 1:
            return values
        dist.all_reduce(sums := torch.tensor(values, device=self.device))
        return (sums / self.size).tolist()

    @contextmanager
    def fetched_once_a_node(self, checkpoint: Checkpoint, name: str) -> Iterator[Path]:
        """The node's first rank fetches and checks the file, and its neighbours read that copy."""
        with ExitStack() as stack:
            path = stack.enter_context(checkpoint.fetched(name)) if self.local_rank == 0 else None
            yield next(file for node, file in self.gather((self.node, path)) if node == self.node and file)
            self.gather(None)  # the copy must stay until all have read it
