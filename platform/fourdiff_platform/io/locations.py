"""Files on a local disk or on S3, behind one interface that waits out an outage."""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import pyarrow as pa
from pyarrow import fs

from fourdiff_core.errors import FourdiffError, InputError, Outage
from fourdiff_core.formats import parse_versioned
from fourdiff_platform.io import s3

CHUNK = 8 << 20
_RAY_UPLOAD = re.compile(r"/session_[^/]+/runtime_resources/")


class StorageError(FourdiffError):
    """The disk or the object store failed. It says nothing about the data, so it is never recorded as bad data."""


class StorageOutage(StorageError, Outage):
    """S3 did not answer in time."""


@dataclass(frozen=True)
class Location:
    """An absolute path or an `s3://` URI. A missing file raises FileNotFoundError; other failures, StorageError."""

    uri: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> Self:
        text = os.fspath(text)
        if text.startswith("s3://"):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise InputError(f"Cannot open {text}: give a local path or an s3:// URI.")
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, relative: str) -> Self:
        scheme = "" if self.is_local else "s3://"
        return type(self)(scheme + os.path.normpath(f"{self.path}/{relative}"))

    @property
    def is_local(self) -> bool:
        return not self.uri.startswith("s3://")

    @property
    def path(self) -> str:
        return self.uri.removeprefix("s3://")

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        return s3.filesystem(self.path.partition("/")[0])

    def patiently[T](self, action: Callable[[], T], patience: float | None = None) -> T:
        """Runs `action`, again and again while S3 does not answer, for up to FOURDIFF_S3_PATIENCE seconds."""
        if patience is None:
            patience = float(os.environ.get("FOURDIFF_S3_PATIENCE", 900))
        deadline, pause = time.monotonic() + patience, 0.2
        while True:
            try:
                return action()
            except FileNotFoundError:
                raise
            except OSError as error:
                if self.is_local or error.errno:
                    raise StorageError(
                        f"Cannot use {self}: {error}. Check the disk's space and permissions."
                    ) from error
                if s3.is_refusal(error):
                    raise StorageError(f"S3 refused {self}: {error}\nCheck the bucket and the AWS keys.") from error
                if time.monotonic() > deadline:
                    raise StorageOutage(
                        f"S3 did not answer for {self} within {patience:g} s: {error}\n"
                        "Check the network and AWS_ENDPOINT_URL, then run the same command again."
                    ) from error
            time.sleep(pause)
            pause = min(2 * pause, 5)

    def reach(self) -> Self:
        """Fails within seconds if the bucket cannot be read: at a command's start, that is a mistake, not an outage."""
        if not self.is_local:
            self.patiently(lambda: self.filesystem.get_file_info(self.path), patience=3)
        return self

    def lasting(self) -> Self:
        """Refuses Ray's copy of a job's working directory, which Ray deletes after the job."""
        if self.is_local and _RAY_UPLOAD.search(os.path.realpath(self.path)):
            raise StorageError(
                f"{self} is in Ray's temporary copy of --working-dir, so it would vanish after the job. Give an "
                "absolute path or an s3:// URI."
            )
        return self

    def contains(self, other: Location) -> bool:
        return f"{other}/".startswith(f"{self.uri.rstrip('/')}/")

    def size(self) -> int | None:
        """Of a file; None for a folder or for nothing."""
        info = self.patiently(lambda: self.filesystem.get_file_info(self.path))
        return info.size if info.is_file else None

    def stamp(self) -> str | None:
        """Of a file: changes whenever it is written."""
        info = self.patiently(lambda: self.filesystem.get_file_info(self.path))
        return _stamp(info) if info.is_file else None

    def modified(self) -> float:
        """Of a file, in seconds since 1970; 0 if it is missing."""
        return (self.patiently(lambda: self.filesystem.get_file_info(self.path)).mtime_ns or 0) / 1e9

    def stamps(self, recursive: bool = False) -> dict[Location, str]:
        return {self / name: _stamp(info) for name, info in self._list(recursive) if info.is_file}

    def files(self, recursive: bool = False) -> dict[str, int]:
        """Sizes by relative path, sorted. A missing folder is empty."""
        return {name: info.size for name, info in self._list(recursive) if info.is_file}

    def folders(self) -> list[str]:
        return [name for name, info in self._list(False) if info.type == fs.FileType.Directory]

    def _list(self, recursive: bool) -> list[tuple[str, fs.FileInfo]]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = self.patiently(lambda: self.filesystem.get_file_info(selector))
        named = [(info.path[len(self.path) + 1 :], info) for info in found if not info.path.endswith(".partial")]
        return sorted(named, key=lambda entry: entry[0])

    def read_with[T](self, reader: Callable[[pa.NativeFile], T]) -> T:
        def attempt() -> T:
            with self.filesystem.open_input_file(self.path) as file:
                return reader(file)

        return self.patiently(attempt)

    def read(self) -> bytes:
        return self.read_with(lambda file: file.read())

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise InputError(f"{self} is not valid JSON: {error}") from None

    def read_versioned(self, supported: int, *keys: str) -> dict[str, Any]:
        return parse_versioned(self.read(), self, supported, *keys)

    def open(self) -> io.BufferedReader:
        """For reading a large file in pieces. An outage in the middle is waited out."""
        return io.BufferedReader(_Reader(self), 1 << 18 if self.is_local else CHUNK)

    def sha256(self) -> str:
        with self.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def write(self, data: bytes) -> None:
        """The file appears whole or not at all."""
        self._write(lambda: io.BytesIO(data))

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1, allow_nan=False).encode())

    def copy_from(self, source: Location) -> None:
        self._write(source.open)

    def _write(self, open_source: Callable[[], BinaryIO]) -> None:
        def to_s3() -> None:
            with open_source() as source:
                s3.upload(source, self.path)

        def to_disk() -> None:
            partial = Path(f"{self.path}.{uuid.uuid4().hex[:8]}.partial")
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                with open_source() as source, partial.open("wb") as target:
                    shutil.copyfileobj(source, target, CHUNK)
                    target.flush()
                    os.fsync(target.fileno())
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

        self.lasting().patiently(to_disk if self.is_local else to_s3)

    @contextmanager
    def on_this_disk(self) -> Iterator[Path]:
        """The file itself, or a temporary copy of it."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="fourdiff-") as folder:
            copy = Path(folder, self.name)

            def download() -> None:
                with self.open() as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target, CHUNK)

            Location.of(copy).patiently(download)
            yield copy

    def check_writable(self) -> None:
        """That files can be written and read back in this folder."""
        probe = self / f".{uuid.uuid4().hex}.probe"
        probe.write(b"probe")
        probe.read()
        probe.patiently(lambda: probe.filesystem.delete_file(probe.path))

    def remove(self) -> None:
        """A file or a whole folder, if it is there."""

        def attempt() -> None:
            kind = self.filesystem.get_file_info(self.path).type
            if kind != fs.FileType.NotFound:
                (self.filesystem.delete_file if kind == fs.FileType.File else self.filesystem.delete_dir)(self.path)

        with suppress(FileNotFoundError):  # somebody else was quicker
            self.patiently(attempt)


def _stamp(info: fs.FileInfo) -> str:
    return f"{info.size} bytes at {info.mtime_ns}"


def concurrently[T, U](function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`map` for functions that wait on storage."""
    with ThreadPoolExecutor(s3.REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


class _Reader(io.RawIOBase):
    def __init__(self, location: Location) -> None:
        self.location, self.position = location, 0
        self.file = location.patiently(lambda: location.filesystem.open_input_file(location.path))
        self.length = self.file.size()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.length)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self.length - self.position)
        if count <= 0:
            return 0
        data = self.location.patiently(lambda: self.file.read_at(count, self.position))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
