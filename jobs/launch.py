"""Runs a `fourdiff` command with the code in this folder's checkout, not with a copy that may be installed."""

import sys
from pathlib import Path


def launch(command: str) -> None:
    root = Path(__file__).resolve().parent.parent
    sys.path[:0] = [str(root), str(root / "platform")]
    from fourdiff_platform.cli import main

    main([command, *sys.argv[1:]])
