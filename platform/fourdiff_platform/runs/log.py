"""A run's `log.jsonl`, its sample sheets and its workers' output. A failure to write them cannot stop training."""

import json
import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fourdiff_platform.io.terminal import warn
from fourdiff_platform.runs.dashboards import Dashboard, TensorBoard, WeightsAndBiases
from fourdiff_platform.runs.run import Run

WRITE_SECONDS = 10
CLOSE_SECONDS = 20
MAX_OUTPUT_BYTES = 2 << 20  # the end of each worker's output is kept


def read_log(run: Run) -> list[dict[str, Any]]:
    """The lines that can be read. A copy that was cut short ends in half of one."""
    lines = []
    with suppress(FileNotFoundError):
        for text in (run.location / "log.jsonl").read().splitlines():
            with suppress(ValueError):
                if isinstance(line := json.loads(text), dict) and "step" in line:
                    lines.append(line)
    return lines


class RunLog:
    def __init__(self, run: Run) -> None:
        self.run, self.lines, self.written = run, read_log(run), 0.0
        self.files = _Background("The log could not be written")
        self.dashboards: dict[Dashboard, _Background] = {TensorBoard(run): _Background("TensorBoard's file failed")}
        if run.config.wandb.project:
            self.dashboards[WeightsAndBiases(run)] = _Background("Weights & Biases failed, and training goes on")
        self.output: dict[int, bytes] = {}
        self.unwritten: set[int] = set()

    def rewind(self, step: int) -> None:
        """Forgets steps that are about to be taken again."""
        self.lines = [line for line in self.lines if line["step"] <= step]
        for dashboard, thread in self.dashboards.items():
            thread.do(partial(dashboard.rewind, step))

    def add(self, values: dict[str, Any], sheet: bytes | None = None) -> None:
        line = {name: value if math.isfinite(value) else None for name, value in values.items()}
        self.lines.append(line)
        for dashboard, thread in self.dashboards.items():
            thread.do(partial(dashboard.add, line, sheet))
        if sheet:
            self.files.do(lambda: (self.run.location / "samples" / f"{line['step']:09d}.png").write(sheet))
        self._write(now=bool(sheet))

    def add_output(self, rank: int, text: bytes) -> None:
        self.files.do(partial(self._append, rank, text))
        self._write()

    def close(self) -> None:
        self._write(now=True)
        self.files.finish()
        for dashboard, thread in self.dashboards.items():
            thread.do(dashboard.close)
            thread.finish()

    def _write(self, now: bool = False) -> None:
        if now or time.monotonic() - self.written > WRITE_SECONDS:
            self.written = time.monotonic()
            self.files.do(self._write_files)

    def _append(self, rank: int, text: bytes) -> None:
        if rank not in self.output:
            self.output[rank] = b""
            with suppress(FileNotFoundError):
                self.output[rank] = (self.run.location / f"workers/rank-{rank}.log").read()
        self.output[rank] = (self.output[rank] + text)[-MAX_OUTPUT_BYTES:]
        self.unwritten.add(rank)

    def _write_files(self) -> None:
        # Whole files, because S3 cannot append.
        if self.lines:
            (self.run.location / "log.jsonl").write("".join(json.dumps(x) + "\n" for x in self.lines[:]).encode())
        while self.unwritten:
            rank = self.unwritten.pop()
            (self.run.location / f"workers/rank-{rank}.log").write(self.output[rank])


class _Background:
    """Runs jobs in order on a thread that the process does not wait for. A failure is a warning, given once."""

    def __init__(self, complaint: str) -> None:
        self.complaint: str | None = complaint
        self.jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def do(self, job: Callable[[], object]) -> None:
        self.jobs.put(job)

    def finish(self) -> None:
        self.jobs.put(None)
        self.thread.join(CLOSE_SECONDS)

    def _work(self) -> None:
        while job := self.jobs.get():
            try:
                job()
            except Exception as error:
                if self.complaint:
                    warn(f"{self.complaint}: {error}")
                self.complaint = None
