"""The code for GPUs, as far as it can be run without one."""

import os
import re
import sys

import pytest
import torch

from fourdiff_core.methods import BUILT_IN
from helpers.clients import export
from helpers.paths import ROOT, SAMPLES
from helpers.servers import BIN, Process, RayCluster, free_port


def test_every_method_steps_validates_resumes_caches_and_predicts_on_a_pretend_gpu(tmp_path):
    if not (pretend := SAMPLES.parent / "pretend_cuda").is_dir():
        pytest.skip(f"the pretend device is not at {pretend}")
    environment = os.environ | {
        "PYTHONPATH": f"{pretend}:{ROOT / 'examples'}:{ROOT / 'tests'}",
        "FOURDIFF_HOME": str(tmp_path),
    }
    command = [sys.executable, "-P", ROOT / "tests/helpers/on_pretend_cuda.py", tmp_path / "pictures"]
    with Process(command, tmp_path / "log", env=environment) as process:
        output = process.finish()
    runs = len(BUILT_IN) + 2
    assert len(re.findall(r"Resuming at step 1: 1 x cuda", output)) == output.count("predicted on cuda:0") == runs
    assert "1 x cuda, float16" in output and "using the stored features" in output and output.count("GPU-hours") == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_that_torch_cannot_use_is_an_error_in_every_job(trained, tmp_path):
    tiny = "--preset", "tiny", "--model.framing", "crop", "--name", "gpu"
    commands = [
        ("train", *tiny),
        ("cache", *tiny, "--features"),
        ("evaluate", "tiny", "--no-lpips", "--no-dists", "--no-clip", "--out", tmp_path / "report"),
        ("serve", export(tmp_path / "model"), "--port", free_port()),
    ]
    with RayCluster(tmp_path, ROOT, "--num-cpus=2", "--num-gpus=1") as nodes:
        for command in commands:
            output = nodes.run(command[0], BIN / "fourdiff", *command).finish(1)
            assert "was given a GPU that torch" in output.partition("Error: ")[2] and "nvidia-smi" in output
            assert "An attempt failed" not in output
