import re

import pytest
import torch

from fourdiff_core.training import gradient_check
from fourdiff_platform.training import examination
from helpers.sources import write_office_listing

DOCTOR = "doctor", "--preset", "tiny", "--local", "--name", "examined"


def test_it_times_steps_and_leaves_no_run(trained, fourdiff, home):
    before = set((home / "runs").iterdir())
    output = fourdiff(*DOCTOR, "--steps", 90_000, "--compile", "false")
    rate, hours = (float(re.search(rf"([\d.]+) {unit}", output)[1]) for unit in ("pairs a second", "hours"))
    assert hours == pytest.approx(90_000 * 4 / rate / 3600, rel=0.01) and "Peak memory" in output
    assert len(re.findall(r" ok ", output)) == 6 and set((home / "runs").iterdir()) == before


def test_each_failure_names_its_remedy(trained, fourdiff, hub, monkeypatch):
    output = fourdiff(*DOCTOR, "--validation.metric", "lpips", code=1)
    assert re.search(r"downloads +0 +FAILED", output) and "hf auth login" in output

    monkeypatch.setitem(gradient_check.TOLERANCE, torch.bfloat16, (0, 0))
    assert "Try --precision fp32" in fourdiff(*DOCTOR, "--precision", "bf16", code=1)
    monkeypatch.setattr(examination.shutil, "disk_usage", lambda folder: type("Usage", (), {"free": 1000}))
    assert "Make room" in fourdiff(*DOCTOR, code=1)


def test_bf16_passes_on_real_images_whose_depth_gradient_is_ill_conditioned(samples, fourdiff, tmp_path):
    write_office_listing(samples, tmp_path / "office")
    fourdiff("ingest", tmp_path / "office/pairs.jsonl", "office-doctor", "--size", 64)
    flags = "--data", "office-doctor", "--model.size", 64, "--precision", "bf16"
    assert re.search(r"step +0 +ok", fourdiff(*DOCTOR, *flags))
