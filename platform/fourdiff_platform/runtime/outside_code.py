"""Taking a user's own method to the workers.

Ray's `py_modules` are fixed when the driver connects, which is before the method is known if the caller connected or
has trained another method already. Tune's trials cannot be given their own. So the code travels with the work.
"""

import atexit
import hashlib
import io
import os
import shutil
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fourdiff_core.errors import InputError
from fourdiff_core.methods import outside_modules

MAX_BYTES = 50 << 20
SUFFIXES = (".py", ".json", ".yaml", ".yml", ".toml", ".txt")  # of the files in a package that go with it
_OURS = ("fourdiff_core", "fourdiff_platform", "__main__", "__mp_main__")


@dataclass(frozen=True)
class Shipment[T]:
    """A value with the outside code that it needs. A process that only passes it on imports nothing."""

    archive: bytes | None
    pickled: bytes

    @classmethod
    def of(cls, value: T) -> Self:
        from ray import cloudpickle

        return cls(_archive(_outside_files()), cloudpickle.dumps(value))

    def open(self) -> T:
        from ray import cloudpickle

        if self.archive:
            _install(self.archive)
        return cloudpickle.loads(self.pickled)


def _outside_files() -> dict[str, Path]:
    """Each method's top-level module or package, and those beside it that it imported. Installed ones stay behind."""
    if not outside_modules:
        return {}
    tops = {name: path for name in list(sys.modules) if "." not in name and (path := _path_of(name))}
    roots = {tops[top].parent for module in outside_modules if (top := module.partition(".")[0]) in tops}
    roots = {root for root in roots if root.name not in ("site-packages", "dist-packages")}
    files: dict[str, Path] = {}
    for path in (path for name, path in tops.items() if path.parent in roots and name not in _OURS):
        inside = [file for file in path.rglob("*") if file.suffix in SUFFIXES] if path.is_dir() else [path]
        files |= {str(file.relative_to(path.parent)): file for file in inside if file.is_file()}
    if (size := sum(file.stat().st_size for file in files.values())) > MAX_BYTES:
        raise InputError(
            f"The method's package holds {size >> 20} MB of code and text, and at most {MAX_BYTES >> 20} MB is sent to "
            "the workers. Move its data elsewhere, or install it on every node."
        )
    return files


def _path_of(name: str) -> Path | None:
    spec = getattr(sys.modules[name], "__spec__", None)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.has_location else None


def _archive(files: dict[str, Path]) -> bytes | None:
    if not files:
        return None
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, file in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), file.read_bytes(), zipfile.ZIP_DEFLATED)
    return data.getvalue()


def _install(archive: bytes) -> None:
    name = f"fourdiff-code-{hashlib.sha256(archive).hexdigest()[:16]}-"
    if not any(os.path.basename(folder).startswith(name) for folder in sys.path):
        folder = tempfile.mkdtemp(prefix=name)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        sys.path.insert(0, folder)
