"""Files written by release 0.3.0 give the images and the losses that they gave then."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

from helpers.golden import MODELS, RUNS, predict_golden_image, resume_golden_run
from helpers.paths import ROOT

RELEASE = ROOT / "tests/golden/release-0.3.0"


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    directory = shutil.copytree(RELEASE, tmp_path / "release")
    monkeypatch.setenv("FOURDIFF_HOME", str(directory / "home"))
    return directory


@pytest.mark.parametrize("name", MODELS)
def test_stored_model_predicts_the_recorded_image(release_directory, name):
    actual = np.asarray(predict_golden_image(release_directory, name), int)
    expected = np.asarray(Image.open(RELEASE / f"expected/{name}.png"))
    assert np.abs(actual - expected).mean() < 0.1


@pytest.mark.parametrize("name", RUNS)
def test_resumed_run_logs_the_recorded_losses(release_directory, name, capfd):
    expected = json.loads((RELEASE / "expected/next_steps.json").read_text())[name]
    assert resume_golden_run(name) == [pytest.approx(line, rel=1e-3) for line in expected]
    assert ("using the stored features" in capfd.readouterr().out) == (name == "cached")


def test_plus_checkpoint_has_a_pose_head_and_muon_state():
    with safe_open(next(RELEASE.glob("home/runs/plus/checkpoints/*/optimizer.safetensors")), "pt") as file:
        names = file.keys()
    assert {name.partition(".")[0] for name in names if name.endswith("/momentum_buffer")} == {"drafter", "pose"}


def test_stored_files_are_complete(release_directory, fourdiff):
    assert "is complete" in fourdiff("cache", "--preset", "tiny", "--local", "--data", "capture", "--features")
    fourdiff("inspect", "capture", "--verify")
    assert {entry["name"] for entry in json.loads(fourdiff("runs", "--json"))} == {"plus", "cached", "rates"}
