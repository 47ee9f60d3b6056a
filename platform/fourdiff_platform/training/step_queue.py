"""The results of steps that a GPU may not have finished, and the flags that all ranks must agree on."""

from collections import deque
from collections.abc import Iterator

import torch
import torch.distributed as dist

from fourdiff_core.devices import upload
from fourdiff_core.runtime.transfers import HostCopy
from fourdiff_core.training.engine import StepMetrics, StepResult
from fourdiff_platform.training.ranks import Ranks

# The host reads a step's result only once it has queued this many more, so the GPU's queue never empties for a read.
# This also bounds the batches in flight, and every rank sees a flag at the same step.
GPU_STEPS_IN_FLIGHT = 4


class StepQueue:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.steps_in_flight = 0 if ranks.device.type == "cpu" else GPU_STEPS_IN_FLIGHT
        self.should_stop = False  # whether any rank had been asked to, as of the last popped step
        self.should_report = False
        self._pending: deque[tuple[int, list[str], HostCopy]] = deque()

    def push(self, step: int, metrics: StepMetrics, stop_requested: bool, report_due: bool) -> None:
        """Queue the all-reduce of the loss and of this rank's flags, and a copy of the results to the host."""
        flags = upload(torch.tensor([float(stop_requested), float(report_due)]), self.ranks.device)
        values = torch.cat([flags, metrics.values])
        if self.ranks.size > 1:
            dist.all_reduce(values[:3])
        self._pending.append((step, metrics.log_names, HostCopy([values])))

    def pop_finished(self, wait: bool) -> Iterator[tuple[int, StepResult]]:
        """Yield the steps beyond those that may be in flight, or with `wait` all. The loss is the ranks' mean."""
        while len(self._pending) > (0 if wait else self.steps_in_flight):
            step, log_names, copy = self._pending.popleft()
            (values,) = copy.wait()
            self.should_stop |= bool(values[0])
            self.should_report = bool(values[1])
            result = StepMetrics(values[2:], log_names).read()
            yield step, result._replace(loss=result.loss / self.ranks.size)
