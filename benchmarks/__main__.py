"""`python -m benchmarks` runs every benchmark, one process each. PYTORCH3D_PYTHON may name a Python with PyTorch3D."""

import os
import subprocess
import sys
from itertools import product

from fourdiff_platform.runtime.allocator import ALLOCATOR

NAMES = ("model", "plus", "recipe", "commands", "ingest", "captures", "stream", "overhead", "contention")
ON_ONE_DEVICE = "benchmarks.model", "benchmarks.plus", "benchmarks.contention"  # no Ray worker sets their allocator
commands = [[sys.executable, "-m", f"benchmarks.{name}"] for name in NAMES]
commands.append([sys.executable, "-m", "fourdiff_platform", "train", "--name", "small-4diff"])
commands.append([sys.executable, "-m", "benchmarks.serving", "small-4diff"])
commands.append([sys.executable, "-m", "fourdiff_platform", "demo", "--layout", "around"])
for name, run in product(("photographs", "video"), ("demo-around", "zero-shot")):
    commands.append([sys.executable, "-m", f"benchmarks.{name}", run])
if python := os.environ.get("PYTORCH3D_PYTHON"):
    commands.append([python, os.path.join(os.path.dirname(__file__), "against_pytorch3d.py")])
for command in commands:
    print("\n$", *command[1:], flush=True)
    subprocess.run(command, env=os.environ | (ALLOCATOR if command[-1] in ON_ONE_DEVICE else {}), check=True)
