"""Each module measures fourdiff beside a plain reference: `python -m benchmarks.NAME`."""

import sys
from pathlib import Path

# The plain references and the generated downloads are the ones that the tests check.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
