"""Dynamic batching. A batch is whatever has gathered while the last one ran, so a lone request never waits.

`serve.batch` would put requests for different models or step counts in one batch, and fail them together.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import torch

from fourdiff_core.batch import Batch
from fourdiff_core.methods.method import Prediction
from fourdiff_core.pipeline import Pipeline

# On a CPU, a larger batch is no faster, and oneDNN keeps 15 MB of kernels for each size of batch that it meets.
PIXELS_AT_ONCE = {"cpu": 8 * 64**2, "cuda": 16 * 256**2}
SMALL = 128  # pixels. Below this, one thread is nearly as fast, and leaves the other cores to HTTP.


class _Waiting(NamedTuple):
    pipeline: Pipeline
    steps: int | None
    apart: object  # None, or something unique for a job that shares its batch with no other
    batch: Batch
    result: Future[Prediction]


class Batcher:
    def __init__(self, threads: int, observe: Callable[[int], None]) -> None:
        self.threads, self.observe = threads, observe
        self.waiting: deque[_Waiting] = deque()
        self.changed = threading.Condition()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def submit(self, pipeline: Pipeline, batch: Batch, steps: int | None, alone: bool = False) -> Future[Prediction]:
        job = _Waiting(pipeline, steps, object() if alone else None, batch, Future())
        with self.changed:
            self.waiting.append(job)
            self.changed.notify()
        return job.result

    def _work(self) -> None:
        while True:
            self._run(self._gather())

    def _gather(self) -> list[_Waiting]:
        """The oldest job, and those that can join it. Jobs whose client has gone are dropped."""
        with self.changed:
            self.changed.wait_for(lambda: self.waiting)
            first = self.waiting[0]
            room = PIXELS_AT_ONCE[first.pipeline.device.type] // first.pipeline.config.size**2
            jobs, left = [], deque[_Waiting]()
            for job in self.waiting:
                if job is first or (job[:3] == first[:3] and len(job.batch) <= room):
                    room -= len(job.batch)
                    jobs.append(job)
                else:
                    left.append(job)
            self.waiting = left
        return [job for job in jobs if job.result.set_running_or_notify_cancel()]

    def _run(self, jobs: list[_Waiting]) -> None:
        if not jobs:
            return
        pipeline, steps, apart, *_ = jobs[0]
        # The number of threads changes how sums are rounded, and `fourdiff predict` uses all cores.
        torch.set_num_threads(1 if pipeline.config.size < SMALL and apart is None else self.threads)
        try:
            prediction = pipeline.predict(Batch.join([job.batch for job in jobs]), steps).cpu()
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
            else:  # one request must not fail another
                for job in jobs:
                    self._run([job])
            return
        self.observe(len(prediction.ego))
        start = 0
        for job in jobs:
            job.result.set_result(prediction.rows(slice(start, start := start + len(job.batch))))
