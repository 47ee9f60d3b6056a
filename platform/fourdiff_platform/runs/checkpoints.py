"""Saving a training engine's state without holding up training, and restoring it."""

import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError

from fourdiff_core.card import ModelCard
from fourdiff_core.export import load_tensors, save_model, save_tensors
from fourdiff_core.runtime.transfers import HostCopy
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.io.locations import Location, StorageError
from fourdiff_platform.runs.run import CHECKPOINT_FORMAT, RECORD_FILE, Checkpoint, Run

PARTS = ("model", "live", "optimizer")
KEEP_LAST = 2  # so that there is one to go back to


class _Upload(NamedTuple):
    done: Future[None]
    staged: Future[Path]
    merit: float


class CheckpointWriter:
    """Training waits only for a copy to host memory. One thread writes it to disk, and another uploads it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.stager, self.uploader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.uploads: list[_Upload] = []

    def save(self, engine: TrainingEngine, card: ModelCard, record: dict[str, Any]) -> None:
        """Start saving the engine's state. `check` raises whatever fails afterwards."""
        if self.uploads:
            self.uploads[-1].staged.result()  # so that host memory holds one checkpoint at most
        merit = self.run.merit(record["validation"])
        self._drop_overtaken(merit)
        directory = self.run.checkpoint_folder(engine.steps)
        copies = {part: (list(x), HostCopy(list(x.values()))) for part, x in engine.tensors().items()}
        record = {
            "format": CHECKPOINT_FORMAT,
            "step": engine.steps,
            **record,
            "learner": engine.scalars(),
            "config": asdict(self.run.config),
            "data": self.run.data.fingerprint,
            "frozen": card.frozen,
        }
        staged = self.stager.submit(_write_files, copies, card, directory)
        done = self.uploader.submit(lambda: self._commit(staged.result(), directory, record))
        self.uploads.append(_Upload(done, staged, merit))

    def check(self, wait: bool = False) -> None:
        """Raises what an upload raised."""
        while self.uploads and (wait or self.uploads[0].done.done()):
            self.uploads.pop(0).done.result()

    def _drop_overtaken(self, merit: float) -> None:
        """Of those still queued behind a slow upload, only one that may be the best is worth its disk."""
        best = max(self.uploads, key=lambda upload: upload.merit, default=None)
        for upload in self.uploads[1:]:
            if (upload is not best or upload.merit <= merit) and upload.done.cancel():
                self.uploads.remove(upload)
                shutil.rmtree(upload.staged.result())

    def _commit(self, staged: Path, folder: Location, record: dict[str, Any]) -> None:
        try:
            files = {path.name: Location.of(path) for path in sorted(staged.iterdir())}
            hashes = {name: file.sha256() for name, file in files.items()}
            if not folder.is_local:
                _remove(folder)  # a damaged checkpoint of the same step
            for name, file in files.items():
                if folder.is_local:
                    file.patiently(partial(_sync, file.path))
                else:
                    (folder / name).copy_from(file)
            (folder / RECORD_FILE).write_json(record | {"files": hashes})
        finally:
            if not folder.is_local:
                shutil.rmtree(staged)
        self._prune(folder)

    def _prune(self, newest: Location) -> None:
        whole = self.run.checkpoints()
        keep = {checkpoint.location for checkpoint in (*whole[-KEEP_LAST:], self.run.best_of(whole))}
        for name in (newest / "..").folders():
            if (folder := newest / ".." / name) not in keep and name < newest.name:
                _remove(folder)


def _write_files(copies: dict[str, tuple[list[str], HostCopy]], card: ModelCard, directory: Location) -> Path:
    """Write each part's named tensors into `directory`, or into a temporary one if that is on S3, and return it."""
    staged = Path(directory.path if directory.is_local else tempfile.mkdtemp(prefix="fourdiff-checkpoint-"))
    try:
        shutil.rmtree(staged, ignore_errors=True)  # what an attempt that died left half-written
        staged.mkdir(parents=True, exist_ok=True)
        for part, (names, copy) in copies.items():
            tensors = dict(zip(names, copy.wait(), strict=True))
            if part == "model":
                save_model(staged, card, tensors)
            else:
                save_tensors(tensors, staged / f"{part}.safetensors")
    except (OSError, SafetensorError) as error:
        shutil.rmtree(staged, ignore_errors=True)
        raise StorageError(
            f"Cannot write a checkpoint to {staged}: {error}. Free some space, then run the same command again."
        ) from error
    return staged


def _remove(folder: Location) -> None:
    (folder / RECORD_FILE).remove()  # first, so that what is left of it never counts as a checkpoint
    folder.remove()


def _sync(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def restore(
    engine: TrainingEngine,
    checkpoint: Checkpoint,
    fetch: Callable[[Checkpoint, str], AbstractContextManager[Path]] = Checkpoint.fetched,
) -> None:
    for part in PARTS:
        with fetch(checkpoint, f"{part}.safetensors") as file:
            engine.restore(part, load_tensors(file))
    engine.restore_scalars(checkpoint.record["learner"])
