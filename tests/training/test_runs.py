"""A run's life through the commands, on one shared cluster."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from fourdiff_core import Pipeline
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.images import to_pixels
from fourdiff_platform import PairDataset, evaluate, load, train
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.presets import PRESETS
from fourdiff_platform.runs.run import Run
from fourdiff_platform.store.identity import PairId
from fourdiff_platform.store.pairs import decode_image
from helpers.models import room_pairs
from helpers.servers import python
from helpers.sources import write_store
from robust_loss import Robust

ON_RAY = "train", "--preset", "tiny"
TINY = *ON_RAY, "--local"


def last(name, part):
    return load_file(f"{Run.find(name).checkpoint('last').location}/{part}.safetensors")


def test_a_run_logs_validates_and_says_when_it_is_finished(trained, fourdiff):
    lines = read_log(Run.find("tiny"))
    assert [line["step"] for line in lines] == [5, 10, 10, 15, 20, 20]
    assert {"loss", "lr", "depth_lr", "pairs_per_second", "data_wait", "s", "t", "coverage"} <= lines[0].keys()
    assert len(list(trained.glob("samples/*.png"))) == 2
    best = max(lines[2], lines[5], key=lambda line: line["val_psnr"])
    row = next(line for line in fourdiff("runs").splitlines() if line.startswith("tiny "))
    assert "finished" in row and f"psnr {best['val_psnr']:.4g} at step {best['step']}" in row
    assert "is finished" in fourdiff(*TINY)


def test_a_name_reused_with_other_settings_or_data_shows_the_difference(trained, fourdiff, tmp_path):
    before = (trained / "run.json").read_bytes()
    assert "optimizer.lr: 0.004 -> 0.1" in fourdiff(*TINY, "--optimizer.lr", 0.1, "--steps", 30, code=1)
    fourdiff("rooms", tmp_path / "other", "--size", 32, "--train-rooms", 2, "--val-rooms", 0, "--test-rooms", 0)
    assert "began with other data" in fourdiff(*TINY, "--name", "tiny", "--data", tmp_path / "other", code=1)
    assert (trained / "run.json").read_bytes() == before


def test_an_extended_run_keeps_its_wandb_run(trained, fourdiff, home):
    copy = shutil.copytree(trained, home / "runs/longer", symlinks=True)
    command = *TINY, "--name", "longer", "--wandb.project", "tests", "--steps"
    assert "Resuming at step 20" in fourdiff(*command, 25)
    assert read_log(Run.find("longer"))[:6] == read_log(Run.find("tiny"))
    assert [folder.name.rpartition("-")[2] for folder in copy.glob("wandb/offline-run-*")] == [Run.find("tiny").id] * 2


def test_a_new_run_starts_from_anothers_weights_whatever_becomes_of_wandb(trained, fourdiff, monkeypatch):
    import wandb

    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    flags = "--name", "child", "--init-from", "tiny", "--steps", 1, "--optimizer.lr", 1e-9, "--optimizer.depth-lr", 1e-9
    assert "Weights & Biases failed, and training goes on" in fourdiff(*TINY, *flags, "--wandb.project", "tests")
    parent = load_file(f"{Run.find('tiny').checkpoint().location}/model.safetensors")
    torch.testing.assert_close(last("child", "model"), parent, atol=1e-6, rtol=0)


def test_a_run_that_diverges_stops_and_saves_nothing_of_it(trained, fourdiff):
    output = fourdiff(*TINY, "--name", "wild", "--optimizer.lr", 1e30, "--checkpoint-every", 1, code=1)
    assert "diverged" in output and "optimizer.lr" in output and not Run.find("wild").checkpoints()


def test_a_two_worker_run_resumes_on_one_with_the_same_gradient(trained, fourdiff, home):
    """Five pairs do not divide evenly. Other samples or other noise would give quite another gradient."""
    command = (
        *ON_RAY,
        "--precision",
        "fp32",
        "--batch-size",
        5,
        "--optimizer.clip-norm",
        0,
        "--device",
        "cpu",
        "--steps",
    )
    fourdiff(*command, 6, "--name", "two", "--workers", 2)
    shutil.copytree(home / "runs/two", home / "runs/one")
    before = last("two", "optimizer")
    fourdiff(*command, 7, "--name", "two", "--workers", 2, "--micro-batch-size", 2)
    fourdiff(*command, 7, "--name", "one", "--local")

    def gradient(name):
        after = last(name, "optimizer")
        return torch.cat(
            [(after[k].double() - 0.9 * before[k].double()).flatten() for k in after if k.endswith("/exp_avg")]
        )

    assert (gradient("one") - gradient("two")).norm() < 1e-5 * gradient("one").norm()
    one, two = (Run.find(name).checkpoint("last").scores for name in ("one", "two"))
    assert one == pytest.approx(two, rel=1e-4)


def test_export_predict_and_pipeline_give_one_picture(trained, fourdiff, tmp_path):
    fourdiff("export", "tiny", tmp_path / "model")
    assert sorted(file.name for file in (tmp_path / "model").iterdir()) == ["model.json", "model.safetensors"]
    assert "holds other files" in fourdiff("export", "tiny", tmp_path, code=1)
    pair = room_pairs(size=90)[0]
    (tmp_path / "exo.png").write_bytes(pair.exo)
    (tmp_path / "pose.json").write_text(json.dumps(pair.ego_from_exo.tolist()))
    expected = Pipeline.from_pretrained(tmp_path / "model")(
        Image.fromarray(decode_image(pair.exo)), pair.exo_K, pair.ego_from_exo, seed=3
    )
    flags = "--exo", tmp_path / "exo.png", "--exo-K", pair.exo_K.tolist(), "--ego-from-exo", tmp_path / "pose.json"
    for source in ("tiny", tmp_path / "model"):
        fourdiff("predict", source, *flags, "--seed", 3, "--out", tmp_path / "out")
        np.testing.assert_array_equal(Image.open(tmp_path / "out/ego.png"), expected.ego)
        np.testing.assert_array_equal(np.load(tmp_path / "out/depth.npy"), expected.depth)
    fourdiff("predict", "tiny", "--pairs", 2, "--out", tmp_path / "pairs")
    assert len(list((tmp_path / "pairs").glob("*.png"))) == 3


def test_a_local_run_has_the_weights_of_one_ray_worker_and_needs_no_ray(trained, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)  # this process's ray.init() pointed it at Ray's debugger
    (tmp_path / "debugged.py").write_text(
        "from fourdiff_core import FourDiff\n"
        "class Debugged(FourDiff):\n"
        "    def loss(self, batch):\n"
        "        if not hasattr(self, 'stopped'):\n"
        "            self.stopped = True\n"
        "            print('printed in the loss')\n"
        "            breakpoint()\n"
        "        return super().loss(batch)\n"
    )
    script = (
        "import sys, fourdiff_core.methods.fourdiff.model as m\n"
        "from fourdiff_platform import train\n"
        "calls, plain = [], m.render_prior\n"
        "m.render_prior = lambda *a: calls.append(1) or plain(*a)\n"
        "train(preset='tiny', name='here', local=True)\n"
        "print('patched calls', len(calls) > 20)\n"
        "train(preset='tiny', name='debugged', local=True, steps=1, model={'method': 'debugged:Debugged'})\n"
        "print('ray', 'ray' in sys.modules)"
    )
    output = python(script, cwd=tmp_path, input="p 'pairs', len(batch)\nc\n")
    for text in ("patched calls True", "printed in the loss", "('pairs', 1)", "ray False"):
        assert text in output
    for part in ("model", "live", "optimizer"):
        torch.testing.assert_close(last("here", part), last("tiny", part), rtol=0, atol=0)


def test_tensorboard_reads_what_the_log_holds_on_disk_and_on_s3(trained, fourdiff, bucket, home, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("FOURDIFF_HOME", str(bucket))
    fourdiff(*TINY, "--data", home / "data/rooms-tiny", "--name", "tiny")
    for name in (remote := bucket / "runs/tiny/tensorboard").files():
        (tmp_path / name).write_bytes((remote / name).read())
    for folder, run in ((trained / "tensorboard", trained), (tmp_path, bucket / "runs/tiny")):
        events, lines = EventAccumulator(str(folder)).Reload(), read_log(Run.find(str(run)))
        for name in ("loss", "val_psnr"):
            expected = {line["step"]: line[name] for line in lines if name in line}
            assert {event.step: event.value for event in events.Scalars(name)} == pytest.approx(expected)


def test_a_continued_run_keeps_its_settings_when_its_preset_changes(trained, fourdiff, monkeypatch):
    fourdiff(*TINY, "--name", "kept", "--steps", 2, "--batch-size", 3, "--optimizer.lr", 0.001)
    before = Run.find("kept").config
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"] | {"model.denoiser.width": 48, "log_every": 1})
    assert "Resuming at step 2" in fourdiff("train", "--name", "kept", "--local", "--steps", 3)
    assert "Resuming at step 3" in fourdiff(*TINY, "--name", "kept", "--steps", 4)
    assert Run.find("kept").config == replace(before, steps=4)


def test_init_from_checks_the_hash_the_shapes_and_the_method_before_any_worker(trained, fourdiff, tmp_path):
    command = *ON_RAY, "--name", "never", "--init-from"
    for more in (["--dry-run"], []):
        assert "another model's weights" in fourdiff(*command, "tiny", "--model.denoiser.width", 48, *more, code=1)
        assert "its method is 4diff" in fourdiff(*command, "tiny", "--model.method", "gnt", *more, code=1)
    fourdiff("export", "tiny", tmp_path / "export")
    for folder in (shutil.copytree(trained, tmp_path / "run", symlinks=True), tmp_path / "export"):
        for file in folder.rglob("model.safetensors"):
            file.write_bytes(file.read_bytes()[:-4] + b"oops")
        assert "is not the file that was saved" in fourdiff(*command, folder, "--dry-run", code=1)
        assert "is not the file that was saved" in fourdiff(*command, folder, code=1)


def test_the_depth_network_is_fitted_to_a_store_where_few_pairs_have_depth(fourdiff, tmp_path):
    pairs = [pair._replace(exo_depth=None) for pair in room_pairs(2) * 20] + room_pairs()[:1]
    write_store(tmp_path, pairs)
    output = fourdiff(*TINY, "--data", tmp_path, "--name", "sparse", "--steps", 1)
    assert "Fit depth 10/10" in output and "from scratch" not in output


def test_the_python_functions_do_what_the_commands_do(trained, tmp_path):
    run = train(preset="tiny", name="python", steps=2, optimizer={"lr": 0.002}, model={"method": Robust}, local=True)
    assert (run.last_step(), run.config.optimizer.lr, run.config.model.method) == (2, 0.002, "robust_loss:Robust")
    results = evaluate(run, lpips=False, dists=False, clip=False, local=True, out=tmp_path, save_predictions=True)
    assert results["scores"] == json.loads((tmp_path / "metrics.json").read_text())["scores"]

    dataset = PairDataset("rooms-tiny", "test")
    batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=8)))
    assert len(dataset) == results["pairs"]["all"] and batch["ego"].shape == batch["exo"].shape == (8, 3, 32, 32)
    assert batch["ego_mask"].all() and (batch["exo_depth"] > 0).all() and dataset[-1]["pair"] == len(dataset) - 1
    item = dataset[5]
    name = PairId(item["take"], item["camera"], item["frame"])
    exo = Image.fromarray(to_pixels(item["exo"]))
    ego = load("python")(exo, item["exo_K"], item["ego_from_exo"], seed=name.seed(0)).ego
    assert np.abs(np.asarray(ego, int) - Image.open(tmp_path / f"predictions/{name.stem}.png")).mean() < 1
    with pytest.raises(InputError, match="Did you mean steps"):
        train(stpes=2)
