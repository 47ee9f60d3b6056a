"""Which fourdiff this is, as runs, exports and sweeps record it."""

import hashlib
import json
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import fourdiff_core
import fourdiff_platform

Software = dict[str, str | None]


@cache
def this_software() -> Software:
    """Ray's copies of a checkout have no git history, so a hash of the source stands beside the commit."""
    digest = hashlib.sha256()
    for package in (fourdiff_core, fourdiff_platform):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(file.read_bytes())
    return {"version": fourdiff_core.__version__, "commit": _commit(), "source": digest.hexdigest()[:12]}


def with_this_software(earlier: list[Software]) -> list[Software]:
    return earlier if this_software() in earlier else [*earlier, this_software()]


def label(software: Software) -> str:
    details = [f"{name} {value[:12]}" for name in ("commit", "source") if (value := software.get(name))]
    return f"{software['version']} ({', '.join(details)})" if details else str(software["version"])


def mixed_versions_note(used: Iterable[Software]) -> str:
    """Two commits with the same source are one version."""
    distinct = {(software["version"], software.get("source")): label(software) for software in used}
    if len(distinct) < 2:
        return ""
    return f"These models were trained by different versions of fourdiff: {'; '.join(distinct.values())}."


UNRECORDED: Software = {"version": "0.2.0 or earlier", "commit": None, "source": None}


def _commit() -> str | None:
    root = Path(fourdiff_core.__path__[0]).parent
    with suppress(OSError, subprocess.CalledProcessError, PackageNotFoundError):
        if (root / ".git").exists():
            return subprocess.check_output(
                ["git", "rev-parse", "HEAD"], cwd=root, text=True, stderr=subprocess.DEVNULL
            ).strip()
        if Path(str((installed := distribution("fourdiff")).locate_file(""))) == root:  # pip notes a git URL's commit
            return json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    return None
