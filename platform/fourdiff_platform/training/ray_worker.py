"""What each of Ray Train's workers runs around its task: a heartbeat, its output, and what to make of an error."""

import logging
import socket
import sys
import threading
import traceback
from collections import deque
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist

from fourdiff_core.devices import assigned_device
from fourdiff_core.errors import FourdiffError
from fourdiff_platform.runtime.outside_code import Shipment
from fourdiff_platform.runtime.ray_internals import output_files
from fourdiff_platform.training.job import Job, WorkersLost
from fourdiff_platform.training.logger import Event, Logger
from fourdiff_platform.training.monitor import POST_SECONDS
from fourdiff_platform.training.ranks import Ranks
from fourdiff_platform.training.stragglers import Heartbeat

QUIET_RANK_SECONDS = 2  # between the heartbeats of ranks other than 0
MAX_POSTED_BYTES = 1 << 20


def check_device(gpu: bool, monitor: Any) -> None:
    """Before NCCL starts, whose own error would not name the cause."""
    try:
        assigned_device(gpu)
    except FourdiffError as error:
        ray.get(monitor.post.remote([{"kind": "error", "error": FourdiffError(f"On {socket.gethostname()}: {error}")}]))
        raise


def work(task: str, shipment: Shipment[Job], monitor: Any, stream_controller: Any) -> None:
    import ray.train.torch

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)  # it would print every report
    context = ray.train.get_context()
    logger = _RayLogger(context.get_world_rank(), monitor)
    # Ray keeps a placement group until its job ends, so the driver must know it, to free it or to end a hung attempt.
    logger.send("placed", group=ray.util.get_current_placement_group())
    try:
        job = replace(shipment.open(), stream_controller=stream_controller)
        device = ray.train.torch.get_device() if job.resources.gpu else torch.device("cpu")
        if job.resources.gpu:
            torch.cuda.set_device(device)
        torch.set_num_threads(job.resources.cpus)
        place = context.get_node_rank(), context.get_local_rank(), context.get_local_world_size()
        resolve_name(task)(job, Ranks(device, logger.rank, context.get_world_size(), *place), logger)
    except BaseException as error:
        traceback.print_exc()
        logger.emit({"kind": "error", "error": _for_the_driver(error, logger.rank)})
        raise
    finally:
        logger.close()


def _for_the_driver(error: BaseException, rank: int) -> FourdiffError:
    if isinstance(error, FourdiffError):
        return error
    # Gloo's errors are plain RuntimeErrors. Either way, another rank has gone, and its own error is the cause.
    peer_has_gone = isinstance(error, dist.DistError) or (type(error) is RuntimeError and "gloo/" in str(error))
    if peer_has_gone or (
        isinstance(error, ray.exceptions.RayError) and not isinstance(error, ray.exceptions.RayTaskError)
    ):
        return WorkersLost(f"Rank {rank} lost touch with the others: {error}")
    return FourdiffError(f"Rank {rank} failed, and another attempt would only repeat it:\n{traceback.format_exc()}")


class _RayLogger(Logger):
    """A thread posts to the driver, so training never waits for it, and a rank that hangs still says where."""

    def __init__(self, rank: int, monitor: Any) -> None:
        self.pending: deque[Event] = deque()
        super().__init__(rank, self.pending.append, lambda: self.stopping)
        self.monitor, self.stopping = monitor, False
        self.output = [file.open("rb") for file in output_files() if file.exists()]
        for file in self.output:
            file.seek(0, 2)  # the process may have run other work before
        self.training_thread, self.closed = threading.get_ident(), threading.Event()
        self.poster = threading.Thread(target=self._keep_posting, daemon=True)
        self.poster.start()

    def report(self, metrics: dict[str, float]) -> None:
        ray.train.report(metrics)

    def close(self) -> None:
        self.closed.set()
        self.poster.join()
        self._post()

    def _keep_posting(self) -> None:
        self._post()
        while not self.closed.wait(QUIET_RANK_SECONDS if self.rank else POST_SECONDS):
            self._post()

    def _post(self) -> None:
        events = [self.pending.popleft() for _ in range(len(self.pending))]
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if text := b"".join(file.read() for file in self.output):
            events.append({"kind": "output", "rank": self.rank, "text": text[-MAX_POSTED_BYTES:]})
        beat = Heartbeat(self.rank, socket.gethostname(), *self.position, self.ticks, self._frame())
        try:
            self.stopping = ray.get(self.monitor.post.remote([*events, {"kind": "heartbeat", "beat": beat}]))
        except ray.exceptions.RayActorError:  # the driver has gone
            self.stopping = True

    def _frame(self) -> str:
        frame = sys._current_frames()[self.training_thread]
        return f"{frame.f_code.co_name} ({frame.f_code.co_filename}, line {frame.f_lineno})"
