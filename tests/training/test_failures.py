"""What goes wrong during a run: which failures are tried again, and what the user is told."""

import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file

from fourdiff_core.errors import InputError, Outage
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runtime import parallel_map
from fourdiff_platform.runtime.connection import dataset_of
from fourdiff_platform.training import attempts, stragglers
from fourdiff_platform.training.journal import Journal
from fourdiff_platform.training.logger import Stage
from fourdiff_platform.training.stragglers import Heartbeat, Stragglers

TINY = "train", "--preset", "tiny", "--device", "cpu"
ODD = *TINY, "--model.method", "odd_methods:Odd", "--model.fault"


def live(name):
    return load_file(f"{Run.find(name).checkpoint('last').location}/live.safetensors")


def spoil(file):
    file.write_bytes(file.read_bytes()[:-4] + b"oops")


def test_an_exception_in_the_model_ends_the_run_at_once_with_its_traceback_and_output(trained, fourdiff, home):
    output = fourdiff(*ODD, "raise", "--name", "raises", "--workers", 2, code=1)
    assert "Rank 1 failed" in output and "return 1 / 0" in output and "An attempt failed" not in output
    assert "ZeroDivisionError" in (home / "runs/raises/error.txt").read_text()
    text = (home / "runs/raises/workers/rank-1.log").read_text()
    assert "printed by Python" in text and "written by a C library" in text
    with pytest.raises(ZeroDivisionError):  # for a debugger
        fourdiff(*ODD, "raise", "--name", "raises", "--local")


def test_a_hung_rank_is_named_and_then_replaced_and_reports_reach_ray_train(trained, fourdiff, tmp_path, monkeypatch):
    reports, handle = [], Journal.handle
    monkeypatch.setattr(stragglers, "LATE_SECONDS", 5)
    monkeypatch.setattr(Journal, "handle", lambda self, x: reports.append(x.get("metrics")) or handle(self, x))
    flags = "--model.marker", tmp_path / "hung", "--checkpoint-every", 5, "--wait-minutes", 0.15
    output = " ".join(fourdiff(*ODD, "hang", "--name", "hangs", "--workers", 2, *flags).split())
    assert "is late: it is computing the loss at step 8, in loss (" in output and "Warning: No progress" in output
    assert "Rank 1 on" in output and "Rank 0 on" not in output and "Resuming at step 5" in output
    logged = {line["step"]: line["val_psnr"] for line in read_log(Run.find("hangs")) if "val_psnr" in line}
    assert {x["step"]: x["val_psnr"] for x in reports if x and "double" in x} == logged and len(logged) == 4


def test_the_late_rank_is_the_one_that_is_silent_or_furthest_back():
    def stalled(*stages, silent=None):
        watch = Stragglers(0)
        for now in (1, 35):
            for rank, stage in enumerate(stages):
                if now == 1 or rank != silent:
                    watch.hear(Heartbeat(rank, f"node{rank}", 7, stage, 30, "f"), now)
            assert now == 35 or watch.warning(29) is None
        return watch.warning(35), watch.warning(40)

    waiting = Stage.SHARING_GRADIENTS
    assert stalled(waiting, Stage.READING_DATA, waiting) == (
        "No progress for 34 s. Rank 1 on node1 is late: it is reading data at step 7, in f.",
        None,
    )
    assert "Rank 2 on node2 is late: it does not answer" in stalled(waiting, waiting, waiting, silent=2)[0]
    assert "Every rank is sharing gradients" in stalled(waiting, waiting)[0]


def test_running_out_of_memory_halves_the_micro_batch(trained, fourdiff):
    output = fourdiff(*ODD, "memory", "--model.marker", 2, "--name", "tight", "--steps", 2)
    assert "Going on with 2 pairs at a time" in output and Run.find("tight").last_step() == 2
    output = fourdiff(*ODD, "memory", "--model.marker", 0, "--name", "tighter", "--local", code=1)
    assert "Going on with 1 pair at a time" in output and "out of memory with one pair" in output


def test_a_failed_download_is_tried_again_by_a_trainer_and_by_a_scorer(trained, fourdiff, tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_PAUSE_SECONDS", 0)
    output = fourdiff(*ODD, "outage", "--model.marker", tmp_path / "once", "--name", "flaky", "--local")
    assert "An attempt failed; going back to step 0. The weights did not download" in output and "Finished" in output

    monkeypatch.setattr(parallel_map, "DOWNLOAD_PAUSES", (0, 0))
    errors = [InputError("no such file"), Outage("no answer"), Outage("no answer")]

    def download():
        raise errors.pop()

    with pytest.raises(InputError):
        parallel_map.through_download_outages(download)


def test_a_metrics_network_is_loaded_before_the_first_step(trained, fourdiff, monkeypatch):
    from fourdiff_core.hub import HubFiles
    from fourdiff_core.metrics import scorer

    def unavailable(device):
        raise Outage("VGG16 did not download.")

    monkeypatch.setattr(HubFiles, "download", lambda self: None)
    monkeypatch.setitem(scorer.NETWORKS, "lpips", unavailable)
    output = fourdiff(*TINY, "--local", "--name", "vgg", "--validation.metric", "lpips", "--max-failures", 0, code=1)
    assert "VGG16 did not download" in output and "Starting at step" not in output


@pytest.mark.parametrize(
    ("file", "steps", "mode"),
    [
        ("optimizer.safetensors", 25, []),
        ("checkpoint.json", 25, ["--local"]),
        ("model.safetensors", 25, ["--local"]),
        ("live.safetensors", 20, ["--local"]),
    ],
)
def test_a_run_goes_back_from_a_damaged_checkpoint_by_itself(trained, fourdiff, home, file, steps, mode):
    names = [f"{kind}-{file}" for kind in ("spoilt", "sound")]
    for name in names:
        shutil.copytree(trained, home / "runs" / name, ignore=shutil.ignore_patterns("wandb"))
    spoil(home / "runs" / names[0] / "checkpoints/000000020" / file)
    output = fourdiff(*TINY, "--name", names[0], "--steps", steps, *mode)
    assert f"000000020/{file}" in output and "Resuming at step 10" in output
    fourdiff(*TINY, "--name", names[1], "--steps", steps, "--local")
    torch.testing.assert_close(live(names[0]), live(names[1]), rtol=0, atol=0)
    spoilt, sound = ([line["step"] for line in read_log(Run.find(name))] for name in names)
    assert spoilt == sound and not Run.find(names[0]).damaged_checkpoints()


@pytest.mark.parametrize("file", ["live.safetensors", "checkpoint.json"])
def test_a_run_with_no_whole_checkpoint_is_not_started_again_over_its_log(trained, fourdiff, home, file):
    folder = shutil.copytree(trained, home / f"runs/lost-{file}", ignore=shutil.ignore_patterns("wandb"))
    for path in folder.glob(f"checkpoints/*/{file}"):
        spoil(path)
    for _ in range(2):
        assert "Restore" in fourdiff(*TINY, "--name", folder.name, "--steps", 30, "--local", code=1)
    assert (folder / "log.jsonl").read_bytes() == (trained / "log.jsonl").read_bytes()


def test_ray_data_never_gives_up_for_lack_of_output(cluster):
    assert dataset_of([1]).map(lambda row: row).context.execution_no_progress_timeout_s == -1
    assert sys.modules["ray"].data.DataContext.get_current().execution_no_progress_timeout_s > 0  # the caller's own
