"""Mistakes are refused at once, with their remedy."""

import os

import pytest
import torch

from fourdiff_core.training.engine import TrainingEngine
from helpers.models import resolve, room_pairs, tiny_model
from helpers.servers import python
from helpers.sources import write_store


def test_the_paper_preset_is_the_paper():
    config = resolve({"preset": "paper"})
    model = config.model
    assert (config.batch_size, config.optimizer.lr, config.optimizer.depth_lr) == (128, 1e-4, 1e-5)
    assert (model.size, model.encoder.network, model.depth.network, model.autoencoder) == (256, "dinov2", "dpt", "sd")
    assert (model.diffusion.objective, model.diffusion.train_steps, model.diffusion.sample_steps) == ("noise", 1000, 20)


@pytest.mark.parametrize("steps", [300, 2400, 9000])
def test_a_new_run_decays_its_rate_over_its_own_steps(steps):
    def last_share(**more):
        config = resolve({"preset": "demo", "steps": steps} | more)
        engine = TrainingEngine(tiny_model(), config.optimizer, torch.float32)
        engine.steps = config.optimizer.warmup_steps
        assert engine.get_learning_rates()[0] > 0.85 * config.optimizer.lr
        engine.steps = steps - 1
        return engine.get_learning_rates()[0] / config.optimizer.lr

    assert last_share() == last_share(init_from="demo") == last_share(preset="fast") == pytest.approx(0.05)
    assert last_share(preset="paper") == 1 and last_share(optimizer={"decay_steps": 2 * steps}) == pytest.approx(
        0.5, 0.01
    )


def test_flags_beat_the_file_which_beats_the_environment_and_the_preset(tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text("preset: tiny\nsteps: 5\nseed: 1\nname: 007\n")
    text = "seed: 2\r\nbatch-size: 2\r\noptimizer:\r\n  lr: 1e-4\r\nmodel.prior.rasterize: no\r\ndata:\r\n"
    (tmp_path / "mine.yaml").write_text(text, "utf-16")
    monkeypatch.setenv("FOURDIFF_CONFIG", str(tmp_path / "site.yaml"))
    config = resolve({"batch_size": "3"}, str(tmp_path / "mine.yaml"))
    assert (config.model.size, config.steps, config.seed, config.batch_size) == (32, 5, 2, 3)
    assert (config.name, config.data, config.optimizer.lr, config.model.prior.rasterize) == ("007", None, 1e-4, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --stpes 5", "Did you mean --steps?"),
        ("train --lr 1e-3", "Did you mean --optimizer.lr?"),
        ("train --model.denoiser.widht=8", "Did you mean --model.denoiser.width?"),
        ("train --preset papr", "Did you mean paper?"),
        ("train --steps many", "Setting steps cannot be 'many'"),
        ("train --batch_size 0", "greater than or equal to 1"),
        ("train --optimizer.lr nan", "optimizer.lr cannot be 'nan'"),
        ("train --model.size 72", "must be a multiple"),
        ("train --model.encoder.network dino", "dinov2, clip, patches or a Hub name"),
        ("train --model.method 4dif", "Did you mean 4diff?"),
        ("train --model.method nowhere:Mine", "Cannot import the method nowhere:Mine"),
        ("train --model.method robust_loss:Robist", "Did you mean Robust?"),
        ("train --model.method robust_loss:Robust --model.delta 0", "model.delta cannot be '0'"),
        ("train --model.method warp_and_fix:WarpAndFix --model.stride 2", "does not take --model.stride"),
        ("train --name ../elsewhere", "no slash"),
        ("train --workers 9", "cannot share a batch of 8"),
        ("train --preset paper", "needs --data"),
        ("train --data nowhere", "fourdiff ingest SOURCE"),
        ("train --data gs://bucket/store", "s3:// URI"),
        ("train --config nothing.yaml", "no config file"),
        ("export nothing out", "There is no run"),
        ("ingest nothing store", "There is nothing at"),
    ],
)
def test_a_mistake_is_named(fourdiff, arguments, message):
    assert message in fourdiff(*arguments.split(), code=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  denoiser:\n    layer: 2", "Did you mean model.denoiser.layers?"),
        ("steps: 1\nsteps: 2", "steps is set twice"),
        ("optimizer.lr: 1\noptimizer: {lr: 2}", "optimizer.lr is set twice"),
        ("steps: [1", "not valid YAML"),
        ("", "must hold settings"),
        ("- steps", "must hold settings"),
    ],
)
def test_a_mistake_in_a_file_is_named(fourdiff, tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    assert message in fourdiff("train", "--config", tmp_path / "config.yaml", code=1)


def test_a_refusal_loads_neither_torch_nor_ray():
    code = """
import contextlib, sys
from fourdiff_platform.cli import main
for arguments in ["--help", "train --stpes 5", "train --steps 0", "train --data nowhere", "demo --data nowhere"]:
    with contextlib.suppress(SystemExit):
        main(arguments.split())
print(*sys.modules)
"""
    assert not {"torch", "ray"} & set(python(code).splitlines()[-1].split())


def test_more_than_the_store_or_the_cluster_has_is_refused(cluster, fourdiff, tmp_path, home):
    write_store(tmp_path, room_pairs() * os.cpu_count())
    command = "train", "--preset", "tiny", "--data", tmp_path, "--name", "refused"
    assert f"Pass --batch-size {4 * os.cpu_count()} or less" in fourdiff(*command, "--batch-size", 9999, code=1)
    workers = os.cpu_count() + 1
    assert "this cluster can give" in fourdiff(*command, "--workers", workers, "--batch-size", workers, code=1)
    assert not (home / "runs/refused/run.json").exists()


def test_a_dry_run_shows_the_plan_and_leaves_nothing(cluster, fourdiff, tmp_path, monkeypatch):
    write_store(tmp_path / "store", room_pairs())
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path / "home"))
    output = fourdiff("train", "--preset", "tiny", "--data", tmp_path / "store", "--dry-run")
    assert all(text in output for text in ("lr: 0.004", "Resources: 1 x", "20 of 20", "can be written"))
    assert not list((tmp_path / "home/runs").iterdir())
