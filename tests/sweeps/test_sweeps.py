"""Ray Tune over Ray Train, with real workers."""

import json
import os
import signal
import threading

import psutil
import pytest

from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runs.sweep_state import SweepState
from helpers.servers import fourdiff_process, wait_for

TINY = "--preset", "tiny", "--device", "cpu", "--test.lpips", "false", "--test.dists", "false", "--test.clip", "false"
COMPARISON = """
variants:
  short: {}
  wild: {optimizer.lr: 1e30, checkpoint_every: 1}
  long: {steps: 300, checkpoint_every: 100, model.method: pix2pix}
"""


def test_a_comparison_outlasts_a_failed_trial_and_resumes_after_an_interruption(trained, home, fourdiff, tmp_path):
    (tmp_path / "three.yaml").write_text(COMPARISON)
    command, folder = ("sweep", tmp_path / "three.yaml", *TINY, "--name", "three"), home / "sweeps/three"
    with fourdiff_process(tmp_path / "log", *command) as process:
        process.wait_for_text("short-seed0 finished")
        process.wait_for_text("wild-seed0 failed")
        process.wait_until(lambda: any(folder.glob("trials/long-seed0/log.jsonl")))
        os.killpg(process.child.pid, signal.SIGINT)
        assert "The same command continues" in process.finish(130)
    assert "has no winner yet" in fourdiff("export", "three", tmp_path / "early", code=1)
    assert 0 < (saved := Run.find(str(folder / "trials/long-seed0")).last_step()) < 300
    assert "started with other settings" in fourdiff(*command, "--batch-size", 2, code=1)
    short = Location.of(folder / "trials/short-seed0").stamps(recursive=True)

    output = fourdiff(*command, "--wandb.project", "tests")
    assert short.items() <= Location.of(folder / "trials/short-seed0").stamps(recursive=True).items()
    long = Run.find(str(folder / "trials/long-seed0"))
    assert saved in [line["step"] for line in read_log(long)] and long.last_step() == 300
    assert long.config.wandb.group == "three" and len(list(folder.glob("trials/long-seed0/wandb/offline-run-*"))) == 1
    assert "| wild | failed |" in (folder / "tables/scores.md").read_text() and "diverged" in output
    assert len(list(home.glob("data/rooms-tiny/cache/depth-unet-*"))) == 1

    scores = {
        name: Run.find(str(folder / "trials" / name)).checkpoint().scores for name in ("short-seed0", "long-seed0")
    }
    assert Run.find("three").name == max(scores, key=lambda name: scores[name]["psnr"])
    assert "Promoted" in fourdiff("promote", "three") and "sweeps/three" in (home / "promoted.json").read_text()
    (home / "promoted.json").unlink()
    assert "name of a sweep" in fourdiff("train", "--preset", "tiny", "--name", "three", code=1)
    assert any(line.split()[:3] == ["three", "(sweep)", "finished"] for line in fourdiff("runs").splitlines())

    (tmp_path / "one.yaml").write_text("variants: {again: {}}")
    command = "sweep", tmp_path / "one.yaml", *TINY, "--name", "single", "--reuse", "three"
    assert "Copied again-seed0" in fourdiff(*command) and "Evaluate" not in fourdiff(*command)
    first, second = (json.loads((home / f"sweeps/{name}/metrics.json").read_text()) for name in ("three", "single"))
    assert second["scores"]["again"]["all"] == pytest.approx(first["scores"]["short"]["all"])


def test_stopped_and_killed_trials_give_their_resources_back_and_a_search_resumes(trained, home, fourdiff, tmp_path):
    """Each trial takes every CPU, so a trial that kept any would leave the next one waiting for ever."""
    import ray

    (tmp_path / "rates.yaml").write_text("search: {optimizer.lr: {low: 1e-7, high: 1e-2, log: true}}")
    budget = "--steps", 300, "--checkpoint-every", 50, "--seed", 2, "--at-once", 1, "--test.pairs", 2
    command, folder = ("sweep", tmp_path / "rates.yaml", *TINY, *budget, "--name", "rates"), home / "sweeps/rates"

    def kill_the_third_trials_driver():
        wait_for(lambda: any(folder.glob("trials/search-2/checkpoints/*")), 400)
        (writer,) = folder.glob("trials/search-2/writers/*.json")
        psutil.Process(json.loads(writer.read_text())["pid"]).kill()

    threading.Thread(target=kill_the_third_trials_driver, daemon=True).start()
    fourdiff(*command, "--trials", 3)
    state = SweepState.open(Location.of(folder))
    assert [record.state for record in state.trials.values()] == ["finished", "stopped", "failed"]
    assert Run.open(state.folder("search-1")).last_step() < 300 and state.winner == "search-0"
    assert [file.parent.name for file in folder.glob("trials/*/samples.parquet")] == ["search-0"]
    page, rate = (folder / "report.html").read_text(), state.trials["search-0"].values["optimizer.lr"]
    assert f"is search-0, with optimizer.lr {rate:.3g}." in page and "PSNR by optimizer.lr" in page

    earlier = {name: (state.folder(name) / "checkpoints").stamps(recursive=True) for name in ("search-0", "search-1")}
    fourdiff(*command, "--trials", 3)
    resumed = SweepState.open(Location.of(folder))
    assert [record.state for record in resumed.trials.values()][:2] == ["finished", "stopped"]
    assert resumed.trials["search-2"].values == state.trials["search-2"].values and not resumed.trials["search-2"].error
    assert earlier == {name: (state.folder(name) / "checkpoints").stamps(recursive=True) for name in earlier}
    wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 20)
    family = psutil.Process().children(recursive=True)
    controllers = [process for process in family if process.is_running() and "TrainContr" in process.name()]
    assert psutil.wait_procs(controllers, timeout=20)[1] == []
