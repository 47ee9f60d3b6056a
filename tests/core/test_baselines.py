from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fourdiff_core import Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.export import save_model
from fourdiff_core.hub import random_weights
from fourdiff_core.methods import build_method, model_config
from fourdiff_core.methods.gnt import model as gnt
from fourdiff_core.metrics import psnr
from fourdiff_core.noise import PairRandom
from fourdiff_core.training.engine import TrainingEngine
from helpers.models import room_batch, tiny_config, tiny_model
from helpers.plain import project

METHODS = ["3dim", "pix2pix", "gnt"]
BATCH = room_batch(tiny_config().model)


@pytest.mark.parametrize("method", METHODS)
def test_each_trains_every_weight_and_treats_each_pair_alone(method):
    model = tiny_model(model__method=method)
    together = model.loss(BATCH).per_pair
    together.sum().backward()
    assert [name for name, p in model.named_parameters() if p.requires_grad and not p.grad.any()] == []
    torch.testing.assert_close(together[2:3], model.loss(BATCH[2:3]).per_pair, rtol=1e-4, atol=0)
    blind = replace(BATCH, ego=None, exo_depth=None)
    torch.testing.assert_close(model.predict(BATCH).ego[2:3], model.predict(blind[2:3]).ego, atol=2e-3, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_each_learns_and_its_export_gives_the_same_pictures(method, tmp_path):
    config = tiny_config(model__method=method, model__pix2pix__width=8, optimizer__lr=4e-3)
    torch.manual_seed(0)
    engine = TrainingEngine(build_method(config.model), config.optimizer, torch.float32)
    before = psnr(engine.model.predict(BATCH).ego, BATCH.ego).mean()
    for step in range(60):
        engine.train_step([replace(BATCH, seeds=[4 * step + i for i in range(4)])], 1 / 4)
    with engine.averaged() as model:
        expected = model.predict(BATCH).ego
    assert psnr(expected, BATCH.ego).mean() > before + 2
    save_model(tmp_path, ModelCard.of(config.model, [], {}), engine.tensors()["model"])
    torch.testing.assert_close(Pipeline.from_pretrained(tmp_path, "cpu", "fp32").predict(BATCH).ego, expected)


@pytest.mark.parametrize(("method", "uses_pose"), [("3dim", True), ("gnt", True), ("pix2pix", False)])
def test_what_each_is_conditioned_on(method, uses_pose):
    model = tiny_model(model__method=method)
    first = model.predict(BATCH).ego
    assert torch.equal(first, model.predict(replace(BATCH, ego_from_exo=BATCH.ego_from_exo.flip(0))).ego) != uses_pose
    assert not torch.equal(first, model.predict(replace(BATCH, exo=BATCH.exo.flip(0))).ego)


def test_paper_sizes_are_those_of_the_baselines_own_papers():
    with torch.device("meta"), random_weights():
        pix2pix, two_frames, nerf = (build_method(model_config({"method": m})) for m in ("pix2pix", "3dim", "gnt"))
        assert pix2pix.discriminator(torch.empty(1, 6, 256, 256)).shape == (1, 1, 30, 30)

    def millions(module):
        return round(sum(p.numel() for p in module.parameters()) / 1e6, 1)

    assert (millions(pix2pix.generator), millions(pix2pix.discriminator), pix2pix.generator.dropouts) == (54.4, 2.8, 3)
    assert len(two_frames.denoiser.blocks) == 12 and two_frames.denoiser.positions.shape == (256, 768)
    assert len(nerf.layers) == 8 and millions(nerf.features) == 8.9


def test_pix2pixs_one_loss_gives_each_player_the_gradient_of_its_own():
    model = tiny_model(model__method="pix2pix")
    model.loss(BATCH).per_pair.mean().backward()
    exo, ego = BATCH.exo * 2 - 1, BATCH.ego * 2 - 1
    fake = model.generator(exo, PairRandom(BATCH.seeds, exo.device))

    def judged(image, label):
        logits = model.discriminator(torch.cat([exo, image], 1))
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    losses = {
        model.generator: judged(fake, 1) + 100 * F.l1_loss(fake, ego),
        model.discriminator: (judged(ego, 1) + judged(fake.detach(), 0)) / 2,
    }
    for player, loss in losses.items():
        expected = torch.autograd.grad(loss, list(player.parameters()))
        torch.testing.assert_close([p.grad for p in player.parameters()], expected, rtol=1e-3, atol=1e-4)


def test_gnt_samples_the_exo_image_along_each_rays_epipolar_line(monkeypatch):
    model, batch, sampled = tiny_model(model__method="gnt"), BATCH[:1], []
    sample = F.grid_sample
    monkeypatch.setattr(gnt.F, "grid_sample", lambda x, where, **k: sampled.append(where) or sample(x, where, **k))
    model.predict(batch)
    settings = model.config.gnt
    depth = 1 / (1 / settings.near + (1 / settings.far - 1 / settings.near) * 2.5 / settings.samples)
    exo_from_ego = batch.ego_from_exo[0].inverse()
    uv, points = project(torch.full((32, 32), depth), batch.ego_K[0], batch.exo_K[0], exo_from_ego)
    ahead = points[:, 2] > 0.1
    torch.testing.assert_close((torch.cat(sampled, 1)[0, :, 2] + 1)[ahead] * 16, uv[ahead], rtol=1e-3, atol=1e-2)
    assert ahead.sum() > 500
