"""A GPU idles whenever the host has waited for it, until the host has queued new work. So a step must never wait."""

import json
import os
import sys

import pytest

from helpers.paths import ROOT, SAMPLES
from helpers.servers import Process

# The model's settings, the precision, and what the batch has from the cache.
CASES = [
    ({"method": "4diff"}, "bf16", ["moments", "features"]),
    ({"method": "4diff"}, "fp16", []),
    ({"method": "plus", "depth.frozen": True, "pose.width": 64}, "bf16", []),
]


def test_a_step_never_waits_for_the_gpu(tmp_path):
    if not (pretend := SAMPLES.parent / "pretend_cuda").is_dir():
        pytest.skip(f"the pretend device is not at {pretend}")
    cases = [dict(zip(("settings", "precision", "cached"), case, strict=True)) for case in CASES]
    command = [sys.executable, "-P", ROOT / "tests/helpers/count_host_waits.py", json.dumps(cases)]
    with Process(command, tmp_path / "log", env=os.environ | {"PYTHONPATH": f"{pretend}:{ROOT / 'tests'}"}) as process:
        counts = [json.loads(line) for line in process.finish().splitlines() if line.startswith("{")]
    assert counts == [{}] * len(CASES)
