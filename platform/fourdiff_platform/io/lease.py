"""One writer at a time for a run or a store, on any storage.

Each writer puts down its own file and then looks for others'. Disks and S3 both list what has just been written, so
of two that start together at least one sees the other. Writers that see each other step back, and try again after
random pauses, so that one of them goes on.
"""

import contextlib
import os
import random
import socket
import threading
import time
import uuid
from typing import Any, Self

import psutil

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_platform.io.locations import Location, StorageError

RENEW_SECONDS = 10
EXPIRY_SECONDS = 90
TRIES, MAX_PAUSE_SECONDS = 12, 0.3


class Lease:
    def __init__(self, owner: Location) -> None:
        self.owner = owner
        self.file = owner / "writers" / f"{uuid.uuid4().hex}.json"
        self.released, self.lost = threading.Event(), threading.Event()
        self.renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        for _ in range(TRIES):
            self._sign(holds=False)
            if not (rivals := self._rivals()):
                self._sign(holds=True)
                self.renewer.start()
                return self
            self.file.remove()
            if any(rival.get("holds", True) for rival in rivals):
                break
            time.sleep(random.SystemRandom().uniform(0, MAX_PAUSE_SECONDS))
        raise FourdiffError(
            f"{self.owner} is being written by process {rivals[0]['pid']} on {rivals[0]['host']}. Stop that one, or "
            f"choose another name. If its machine is gone, try again in {EXPIRY_SECONDS} s."
        )

    def _rivals(self) -> list[dict[str, Any]]:
        """The other writers that are alive. The files of dead ones are removed."""
        rivals = []
        for name, writer in _writers(self.owner).items():
            if not _is_alive(writer):
                (self.owner / "writers" / name).remove()
            elif name != self.file.name:
                rivals.append(writer)
        return rivals

    def __exit__(self, *exception: object) -> None:
        self.released.set()
        self.renewer.join(3)
        with contextlib.suppress(StorageError, FileNotFoundError):  # it expires by itself
            self.file.patiently(lambda: self.file.filesystem.delete_file(self.file.path), patience=0)

    def check(self) -> None:
        if self.lost.is_set():
            raise FourdiffError(f"Another process took over {self.owner} while this one could not reach it. Stopping.")

    def _sign(self, holds: bool) -> None:
        me = psutil.Process()
        process = {"host": _host(), "pid": me.pid, "started": me.create_time()}
        self.file.write_json(process | {"renewed": time.time(), "holds": holds})

    def _renew(self) -> None:
        while not self.released.wait(RENEW_SECONDS):
            with contextlib.suppress(StorageError):
                if self.file.size() is None:
                    self.lost.set()
                    return
                self._sign(holds=True)


def is_being_written(owner: Location) -> bool:
    return any(_is_alive(writer) for writer in _writers(owner).values())


def _writers(owner: Location) -> dict[str, Any]:
    writers = {}
    for name in (owner / "writers").files():
        with contextlib.suppress(FileNotFoundError, InputError):  # one that has just left, or a damaged file
            writers[name] = (owner / "writers" / name).read_json()
    return writers


def _host() -> str:
    """Containers can share a host name without sharing process ids, so the id namespace is part of it."""
    namespace = "/proc/self/ns/pid"
    return socket.gethostname() + (f"/{os.stat(namespace).st_ino}" if os.path.exists(namespace) else "")


def _is_alive(writer: dict[str, Any]) -> bool:
    if writer["host"] != _host():
        return time.time() - writer["renewed"] < EXPIRY_SECONDS
    try:
        process = psutil.Process(writer["pid"])
        return abs(process.create_time() - writer["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
