"""What the driver asks of the workers in one attempt, and the ways in which an attempt can fail."""

from dataclasses import dataclass
from typing import Any

from fourdiff_core.errors import FourdiffError, Outage
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.runs.run import Checkpoint, Run
from fourdiff_platform.store.cache import Cache
from fourdiff_platform.store.instants import Instants
from fourdiff_platform.store.manifest import Manifest


@dataclass(frozen=True)
class Resources:
    """Of each worker."""

    gpu: bool
    cpus: int

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": 1} if self.gpu else {"CPU": self.cpus}


@dataclass(frozen=True)
class Job:
    run: Run
    manifest: Manifest
    caches: list[Cache]
    resources: Resources
    instants: Instants | None = None  # of the training pairs, for a method that takes several views
    initial: SavedModel | None = None  # weights to start from
    resume: Checkpoint | None = None
    max_micro_batch: int | None = None  # after an attempt that ran out of memory
    stream_controller: Any = None  # of the attempt's Ray Dataset; None in the calling process


class WorkersLost(Outage):
    """A worker or its node died or hung."""


class OutOfMemory(FourdiffError):
    """Another attempt may fit, with a smaller micro-batch."""


class Interrupted(KeyboardInterrupt):
    """Training stopped because it was asked to."""

    def __init__(self, signal_number: int) -> None:
        self.exit_code = 128 + signal_number
