"""Copies of a run's log for TensorBoard and for Weights & Biases."""

import io
import shutil
import tempfile
import time
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np
from PIL import Image

from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.run import Run

UPLOAD_SECONDS = 60


class Dashboard(Protocol):
    def rewind(self, step: int) -> None: ...

    def add(self, line: dict[str, Any], sheet: bytes | None) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    """One event file for each attempt. For a run on S3, which cannot append, it is uploaded again every minute."""

    def __init__(self, run: Run) -> None:
        self.folder = run.location / "tensorboard"
        self.writer: Any = None
        self.uploaded = time.monotonic()

    def rewind(self, step: int) -> None:
        from tensorboardX import SummaryWriter

        self.close()
        self.local = self.folder.path if self.folder.is_local else tempfile.mkdtemp(prefix="fourdiff-tensorboard-")
        self.writer = SummaryWriter(self.local, purge_step=step + 1, filename_suffix=f".{time.time_ns()}")

    def add(self, line: dict[str, Any], sheet: bytes | None) -> None:
        for name, value in line.items():
            if name != "step" and value is not None:
                self.writer.add_scalar(name, value, line["step"])
        if sheet and self.folder.is_local:  # on S3 they would make each upload larger than the last
            self.writer.add_image("samples", np.asarray(Image.open(io.BytesIO(sheet))), line["step"], dataformats="HWC")
        self.writer.flush()
        if time.monotonic() - self.uploaded > UPLOAD_SECONDS:
            self._upload()

    def close(self) -> None:
        if self.writer:
            self.writer.close()
            self.writer = None
            self._upload()
            if not self.folder.is_local:
                shutil.rmtree(self.local)

    def _upload(self) -> None:
        self.uploaded = time.monotonic()
        for name in [] if self.folder.is_local else Location.of(self.local).files():
            (self.folder / name).write((Location.of(self.local) / name).read())


class WeightsAndBiases:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.remote: Any = None

    def rewind(self, step: int) -> None:
        """Its curves are drawn against our own step, which may go back."""

    def close(self) -> None:
        if self.remote:
            self.remote.finish()

    def add(self, line: dict[str, Any], sheet: bytes | None) -> None:
        import wandb

        run = self.run
        if self.remote is None:
            self.remote = wandb.init(
                **asdict(run.config.wandb),
                id=run.id,
                resume="allow",
                name=run.name,
                config=asdict(run.config),
                allow_val_change=True,
                dir=run.location.path if run.location.is_local else tempfile.mkdtemp(prefix="fourdiff-wandb-"),
                settings=wandb.Settings(console="off", quiet=True, init_timeout=30, login_timeout=1),
            )
            self.remote.define_metric("*", step_metric="step")
        self.remote.log(line | ({"samples": wandb.Image(Image.open(io.BytesIO(sheet)))} if sheet else {}))
