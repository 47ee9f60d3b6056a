"""A researcher's own method, through every command."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file

from fourdiff_core import Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.errors import InputError
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform import load
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.models import room_batch, room_pairs, tiny_config, tiny_model
from helpers.paths import ROOT
from helpers.sources import write_store

TINY = "train", "--preset", "tiny", "--local"
PIXELS_ALONE = "--local", "--no-lpips", "--no-dists", "--no-clip"
BATCH = room_batch(tiny_config().model)


def saved(name, part="model"):
    return load_file(f"{Run.find(name).checkpoint('last').location}/{part}.safetensors")


def test_the_first_example_changes_one_loss_in_under_20_lines_and_fine_tunes_from_4diff(trained, fourdiff):
    assert len([line for line in (ROOT / "examples/robust_loss.py").read_text().splitlines() if line]) < 20
    losses = []
    for name, flags in {"plain": [], "robust": ["--model.method", "robust_loss:Robust", "--model.delta=50"]}.items():
        fourdiff(*TINY, "--name", name, "--init-from", "tiny", "--steps", 1, *flags)
        losses.append(read_log(Run.find(name))[0]["loss"])
    assert losses[1] == pytest.approx(losses[0] / 2)  # below delta, Huber's loss is half of the square


def test_the_second_example_gets_stored_depth_and_logs_its_term(trained, fourdiff, tmp_path, capfd):
    flags = "--model.method", "warp_and_fix:WarpAndFix", "--model.width", 8, "--name", "warp"
    fourdiff(*TINY, *flags)
    assert 0 < read_log(Run.find("warp"))[0]["holes"] < 0.6 and saved("warp")["encoder.0.weight"].shape[0] == 8
    assert "Channels of the network" in fourdiff("train", *flags[:2], "--help")
    fourdiff("evaluate", "warp", *PIXELS_ALONE, "--out", tmp_path / "with")
    test = [pair._replace(split="test") for pair in room_pairs(3)]
    write_store(tmp_path / "deep", test)
    write_store(tmp_path / "flat", [pair._replace(exo_depth=None) for pair in room_pairs() + test])
    scores = []
    for store in ("deep", "flat"):
        fourdiff("evaluate", "warp", *PIXELS_ALONE, "--data", tmp_path / store, "--out", tmp_path / "out")
        scores.append(json.loads((tmp_path / "out/metrics.json").read_text())["scores"]["model"]["all"]["psnr"])
    assert scores[0] > scores[1] + 0.5
    assert "has none" in fourdiff(*TINY, *flags[:2], "--data", tmp_path / "flat", code=1)


def test_dropout_batch_norm_tied_and_frozen_weights_train_resume_and_predict(trained, fourdiff):
    flags = "--model.method", "odd_methods:Odd", "--optimizer.decay-steps", 20, "--optimizer.warmup-steps", 2
    fourdiff(*TINY, *flags, "--name", "odd-calm")
    fourdiff(*TINY, *flags, "--name", "odd", "--steps", 10)
    halfway = saved("odd")
    assert "Resuming at step 10" in fourdiff("train", "--local", "--name", "odd", "--steps", 20)
    torch.testing.assert_close(saved("odd"), saved("odd-calm"), rtol=0, atol=0)

    weights = saved("odd")
    assert not torch.equal(weights["encoder.0.weight"], halfway["encoder.0.weight"])
    assert torch.equal(weights["tied.weight"], weights["depth.weight"]) and "blur.0.weight" not in weights
    assert weights["encoder.1.num_batches_tracked"] == 20
    line = read_log(Run.find("odd"))[0]
    assert line["double"] == pytest.approx(2 * line["loss"])
    pipeline = load("odd")
    assert torch.equal(pipeline.predict(BATCH).ego, pipeline.predict(BATCH).ego)
    assert "one value for each pair" in fourdiff(*TINY, *flags, "--name", "scalar", "--model.fault", "scalar", code=1)


def test_a_subclass_replaces_the_denoiser_or_the_encoder_and_a_stale_cache_is_not_used(
    trained, fourdiff, home, tmp_path
):
    store = shutil.copytree(home / "data/rooms-tiny", tmp_path / "store")
    fourdiff("cache", "--preset", "tiny", "--local", "--features", "--data", store)
    for name, weight in {"OtherDenoiser": "denoiser.gate", "TunedEncoder": "encoder.1.weight"}.items():
        fourdiff(*TINY, "--model.method", f"odd_methods:{name}", "--name", name, "--data", store, "--steps", 5)
        assert saved(name, "optimizer")[f"{weight}/exp_avg"].any()


@pytest.mark.parametrize("method", ["4diff", "odd_methods:Odd"])
def test_a_pipeline_leaves_the_callers_model_alone(method):
    model = tiny_model(model__method=method).train()
    before = {name: (p.requires_grad, p.dtype) for name, p in model.named_parameters()}
    pipeline = Pipeline(model, ModelCard.of(model.config, [], {}), precision="bf16")
    assert torch.equal(pipeline.predict(BATCH).ego, pipeline.predict(BATCH).ego)
    assert model.training and before == {name: (p.requires_grad, p.dtype) for name, p in model.named_parameters()}
    assert TrainingEngine(model, tiny_config().optimizer, torch.float32).train_step([BATCH], 1 / 4).read().applied


def test_outside_code_is_run_only_when_it_is_trusted(trained, fourdiff, tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copy(ROOT / "examples/robust_loss.py", tmp_path / "theirs.py")
    fourdiff(*TINY, "--model.method", "theirs:Robust", "--name", "theirs", "--steps", 1)
    foreign_run = shutil.copytree(home / "runs/theirs", tmp_path / "elsewhere/runs/theirs")
    del sys.modules["theirs"]
    fourdiff("export", "theirs", tmp_path / "export")
    fourdiff("runs")
    for model in (tmp_path / "export", foreign_run, *foreign_run.glob("checkpoints/*")):
        for command in (["evaluate"], ["predict"], ["promote"], ["serve"], ["compare", "tiny"]):
            assert "--trust-code" in fourdiff(*command, model, code=1)
    with pytest.raises(InputError, match="trust_code=True"):
        Pipeline.from_pretrained(tmp_path / "export")
    assert "theirs" not in sys.modules

    assert type(Pipeline.from_pretrained(tmp_path / "export", trust_code=True).model).__name__ == "Robust"
    fourdiff("evaluate", tmp_path / "export", "--trust-code", *PIXELS_ALONE)
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path / "serving"))
    fourdiff("promote", tmp_path / "export", "--trust-code")
    watcher = ModelWatcher(Location.of(tmp_path / "serving"))
    assert watcher.served.description["method"] == "theirs:Robust"
    card = tmp_path / "export/model.json"
    card.write_text(card.read_text().replace("theirs:Robust", "antigravity:Robust"))
    watcher.refresh()
    assert "--trust-code" in watcher.problem


def test_predict_never_gets_the_target_in_validation_or_evaluation(trained, fourdiff, monkeypatch):
    from odd_methods import OtherDenoiser

    targets = []

    def record_target(self, batch, steps=None, predict=OtherDenoiser.predict):
        targets.extend([batch.ego, batch.moments])
        return predict(self, batch, steps)

    monkeypatch.setattr(OtherDenoiser, "predict", record_target)
    fourdiff(*TINY, "--model.method", "odd_methods:OtherDenoiser", "--name", "no-leak", "--steps", 1)
    validation_count = len(targets)
    fourdiff("evaluate", "no-leak", "--local", "--pairs", 2, "--no-lpips", "--no-dists", "--no-clip")
    assert 0 < validation_count < len(targets) and all(target is None for target in targets)
