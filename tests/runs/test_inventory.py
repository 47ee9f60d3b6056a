"""Listing and deleting, and homes that are damaged, moved or from an earlier release."""

import io
import json
import shutil
import subprocess

import pytest

import fourdiff_core
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs import promotion, run, sweep_state
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.presets import PRESETS
from fourdiff_platform.runs.run import Run
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.paths import ROOT

PIXELS_ALONE = "--local", "--no-lpips", "--no-dists", "--no-clip"


@pytest.fixture
def old_home(tmp_path, monkeypatch):
    """What release 0.2.0 wrote, moved elsewhere: a store, caches, a run, a sweep, a promotion."""
    monkeypatch.setenv(
        "FOURDIFF_HOME", str(folder := shutil.copytree(ROOT / "tests/golden/release-0.2.0", tmp_path / "moved"))
    )
    return folder


def test_a_moved_run_of_the_last_release_goes_on_as_that_release_did(old_home, fourdiff):
    output = fourdiff("train", "--name", "parent", "--steps", 8, "--local")
    assert f"in {old_home}/data/rooms" in output and "using the stored features" in output
    *_, line, validation = read_log(Run.find("parent"))
    assert (line["loss"], validation["val_psnr"]) == pytest.approx((0.2116055, 16.00043), rel=1e-4)
    assert ModelWatcher(Location.of(old_home)).served.description["step"] == 8
    assert "To do: 0" in fourdiff("rooms", "rooms")
    assert "different versions" in fourdiff("compare", "parent", "pair", *PIXELS_ALONE)
    scores = json.loads(next(old_home.glob("reports/*/metrics.json")).read_text())["scores"]
    assert scores["plain-seed0"]["all"]["psnr"] == pytest.approx(15.2987, abs=0.02)
    fourdiff("export", "pair", old_home / "export")
    assert (
        json.loads((old_home / "export/model.json").read_text())["training"]["seen"]["scenes"]
        == Run.find("parent").data.scenes
    )


def test_a_sweep_keeps_its_settings_for_new_trials_when_its_preset_changes(cluster, old_home, fourdiff, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"] | {"model.denoiser.layers": 3, "optimizer.lr": 0.1})
    (old_home / "study.yaml").write_text("variants: {plain: {}, gan: {model.method: pix2pix, model.pix2pix.width: 1}}")
    command = "sweep", old_home / "study.yaml", "--name", "pair"
    fourdiff(*command, "--test.lpips", "false", "--test.dists", "false", "--test.clip", "false", "--seeds", 2)
    for variant in ("plain", "gan"):
        old, new = (Run.find(str(old_home / f"sweeps/pair/trials/{variant}-seed{seed}")) for seed in (0, 1))
        assert new.config.identity == old.config.identity | {"seed": 1} and new.last_step() == 4
    assert "different versions" in (old_home / "sweeps/pair/tables/scores.md").read_text()
    output = fourdiff(*command)
    assert "4 trials to compare" in output and "Evaluate" not in output


def test_each_file_is_checked_against_its_own_format(old_home, fourdiff, monkeypatch):
    monkeypatch.setattr(run, "FORMAT", 2)
    home = Location.of(old_home)
    assert sweep_state.SweepState.open(home / "sweeps/pair").winner and promotion.promoted(home)
    checkpoint = shutil.copytree(old_home / "runs/parent/checkpoints/000000004", old_home / "alone")
    fourdiff("export", checkpoint, old_home / "export")
    assert "has format 1; this fourdiff reads 2" in fourdiff("export", "parent", old_home / "export", code=1)


def test_a_damaged_run_hides_no_other(old_home, fourdiff):
    def copy(name, file, change):
        path = next(shutil.copytree(old_home / "runs/parent", old_home / "runs" / name).glob(file))
        path.write_text(change(path.read_text()))

    copy("cut-record", "checkpoints/*/checkpoint.json", lambda text: text[:40])
    copy("cut-run", "run.json", lambda text: text[:40])
    copy("cut-log", "log.jsonl", lambda text: text[:-10])
    copy("fork", "run.json", lambda text: text.replace('"seed"', '"theirs": 1, "seed"'))
    listed = {item["name"]: item for item in json.loads(fourdiff("runs", "--json"))}
    states = {name: item["state"] for name, item in listed.items() if item["state"] != "finished"}
    assert len(listed) == 6 and states == {"cut-record": "interrupted", "cut-run": "unreadable"}
    size = sum(file.stat().st_size for file in (old_home / "runs/parent").rglob("*") if file.is_file())
    assert (listed["parent"]["store"], listed["parent"]["bytes"]) == (str(old_home / "data/rooms"), size)
    assert "checkpoint.json is damaged" in fourdiff("runs")
    assert "There is no setting 'theirs'" in fourdiff("train", "--name", "fork", code=1)
    fourdiff("evaluate", "cut-log", *PIXELS_ALONE)
    assert "Resuming" in fourdiff("train", "--name", "cut-log", "--steps", 5, "--local")


def test_deleting_asks_first_and_says_what_needs_it(old_home, fourdiff, monkeypatch):
    (store,) = json.loads(fourdiff("stores", "--json"))
    assert store["pairs"] == {"train": 4, "val": 2, "test": 4} and store["used_by"] == ["parent", "pair"]
    for answer in ("", "n\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert "The run parent needs it" in fourdiff("delete", "rooms", code=1)
    assert "There is no run, sweep or store" in fourdiff("delete", old_home, "--yes", code=1)
    assert "is a trial" in fourdiff("delete", old_home / "sweeps/pair/trials/gan-seed0", "--yes", code=1)
    shutil.copytree(old_home / "data/rooms", old_home / "data/parent")
    assert "both a run and a store" in fourdiff("delete", "parent", "--yes", code=1)
    with Lease(Location.of(old_home / "sweeps/pair")):
        assert "is being written" in fourdiff("delete", "pair", "--yes", code=1)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "It is promoted" in fourdiff("delete", "parent", "--kind", "run")
    fourdiff("delete", "rooms", "--yes")
    assert sorted(str(x.relative_to(old_home)) for x in old_home.glob("*/*")) == ["data/parent", "sweeps/pair"]


def test_the_version_names_the_commit(fourdiff):
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout[:12]
    assert f"fourdiff {fourdiff_core.__version__} (" in (output := fourdiff("--version")) and commit in output
