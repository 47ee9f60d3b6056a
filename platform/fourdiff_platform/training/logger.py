"""How a worker tells the driver what it is doing."""

import time
from collections.abc import Callable
from enum import IntEnum
from typing import Any

Event = dict[str, Any]  # `Journal.handle` and the launchers know its kinds
PROGRESS_SECONDS = 0.5


class Stage(IntEnum):
    """The parts of a step, in order. The rank that is furthest back is the one that the others wait for."""

    STARTING = 0
    COMPILING = 1
    READING_DATA = 2
    COMPUTING_THE_LOSS = 3
    SHARING_GRADIENTS = 4
    VALIDATING = 5
    SAVING = 6
    REPORTING = 7


class Logger:
    """Every rank has one, and only rank 0's events are passed on."""

    def __init__(self, rank: int, emit: Callable[[Event], None], stop_requested: Callable[[], bool]) -> None:
        self.rank, self.emit, self.stop_requested = rank, emit, stop_requested
        self.position: tuple[int, Stage] = 0, Stage.STARTING
        self.ticks = 0  # goes up for as long as this rank gets anywhere
        self._shown = 0.0

    def enter(self, stage: Stage, step: int | None = None) -> None:
        self.position = self.position[0] if step is None else step, stage
        self.ticks += 1

    def send(self, kind: str, **fields: Any) -> None:
        if self.rank == 0:
            self.emit({"kind": kind, **fields})

    def progress(self, title: str, done: int, total: int, note: str) -> None:
        self.ticks += 1
        if done == total or time.monotonic() - self._shown > PROGRESS_SECONDS:
            self._shown = time.monotonic()
            self.send("progress", title=title, done=done, total=total, note=note)

    def report(self, metrics: dict[str, float]) -> None:
        """Hands metrics to the launcher. Every rank calls this at the same steps."""
