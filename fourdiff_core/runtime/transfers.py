"""Copies between the host and a GPU that overlap the GPU's computation."""

from functools import cache

import torch
from torch import Tensor

from fourdiff_core.batch import Batch


def upload_batch(batch: Batch, device: torch.device) -> Batch:
    """Return `batch.to(device)`. On a GPU the copy has its own stream, so it overlaps the steps that are queued."""
    if device.type != "cuda":
        return batch.to(device)
    compute_stream = torch.cuda.current_stream(device)
    upload_stream = _get_upload_stream(device)
    with torch.cuda.stream(upload_stream):
        batch = batch.to(device)
    compute_stream.wait_stream(upload_stream)
    for tensor in batch.get_tensors().values():
        tensor.record_stream(compute_stream)
    return batch


@cache
def _get_upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class HostCopy:
    """Contiguous copies of tensors in host memory. On a GPU, construction only queues the copies."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._copies = [
            torch.empty(x.shape, dtype=x.dtype, pin_memory=x.is_cuda).copy_(x.detach(), non_blocking=True)
            for x in tensors
        ]
        self._event = torch.cuda.current_stream().record_event() if any(x.is_cuda for x in tensors) else None

    def wait(self) -> list[Tensor]:
        """Return the copies, once the work that was queued before them has finished."""
        if self._event is not None:
            self._event.synchronize()
        return self._copies
