"""Who goes through a video's frames: this process, or Ray's workers."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fourdiff_platform.io.terminal import Bar
from fourdiff_platform.prediction.footage import Recording, StoredTake
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.runtime.connection import is_external
from fourdiff_platform.runtime.cpus import count_available_cpus
from fourdiff_platform.runtime.parallel_map import WORKER_CPUS, map_with_model

if TYPE_CHECKING:
    from fourdiff_core.pipeline import Pipeline

SMALL_JOB = 2000 * 64**2  # generated pixels, below which starting Ray would cost more than it could save
TASK_FRAMES = 64


class Workers:
    def __init__(self, model: SavedModel, footage: Recording | StoredTake) -> None:
        self.model, self.locations, count = model, [*model.locations, *footage.locations], len(footage.times)
        self.tasks = [range(count)[start : start + TASK_FRAMES] for start in range(0, count, TASK_FRAMES)]
        self.on_ray = is_external() or repays_ray(count * model.config.size**2)

    def map[Result](self, title: str, start: Callable[[Pipeline], Callable[[range], Result]]) -> Iterator[Result]:
        """Each worker calls `start` once, for the function that it applies to its frames. Results come in order."""
        if not self.on_ray:
            work = start(self._pipeline)
            with Bar(title, self.tasks[-1].stop) as bar:
                for frames in self.tasks:
                    yield work(frames)
                    bar.update(frames.stop, "frames")
            return
        model = self.model

        def load(device: Any) -> Callable[[range], Result]:
            return start(model.pipeline(device))

        yield from map_with_model(title, load, self.tasks, cluster_for(*self.locations), in_order=True)

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self.model.pipeline()


def repays_ray(pixels: int) -> bool:
    """On this machine. With room for only one worker, Ray would add its own work and share none."""
    import torch

    workers = torch.cuda.device_count() or count_available_cpus() // WORKER_CPUS
    return workers > 1 and pixels > SMALL_JOB
