"""Commands as a user runs them."""

import subprocess
import sys
from pathlib import Path


def fourdiff(*words: object, folder: str | Path | None = None, succeeds: bool = True) -> None:
    python("-m", "fourdiff_platform", *words, folder=folder, succeeds=succeeds)


def python(*words: object, folder: str | Path | None = None, succeeds: bool = True) -> None:
    done = subprocess.run([sys.executable, *map(str, words)], cwd=folder, capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
