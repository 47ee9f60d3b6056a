"""`plus`: its prior against closed forms and true depth, and its promises about views and seeds."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fourdiff_core.batch import Batch, Views
from fourdiff_core.geometry.filling import push_pull
from fourdiff_core.geometry.raymarching import EgoRays, first_hit
from fourdiff_core.hub import HubFiles
from fourdiff_core.inputs.cameras import intrinsics, look_at
from fourdiff_core.methods.plus.prior import Scene, render
from fourdiff_core.methods.plus.sharpening import sharpened
from fourdiff_core.metrics import psnr
from fourdiff_core.metrics.perceptual import VGG_STAGES
from fourdiff_core.networks.pretrained import VGG16
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.evaluation.evaluate import footnote
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.sources.rooms.takes import film
from helpers.models import CPU, tiny_config, tiny_model

CONFIG = tiny_config(model__method="plus")
INSTANTS = [list(film(0, room, 0, "train", 64, 3, 1)) for room in range(4)]
K = torch.tensor(intrinsics(70, (64, 64)), dtype=torch.float32)[None]


def batch_of(order, config=CONFIG.model, instants=INSTANTS):
    rows = [instant[camera] for instant in instants for camera in order]
    return decode(rows, config, list(range(len(instants))), views=len(order)).to(CPU)


def hits(depth, ego_from_exo):
    rays = EgoRays.of(K, 64, K, 64, torch.tensor(ego_from_exo, dtype=torch.float32)[None])
    return first_hit(rays, 1 / depth[None, None], torch.tensor(0.01), torch.tensor(100.0), 32, 0.1).view(64, 64)


@pytest.mark.parametrize("seed", range(8))
def test_rays_meet_a_plane_where_geometry_says_however_near_it_is(seed):
    random = np.random.default_rng(seed)
    normal = np.array([*random.uniform(-0.4, 0.4, 2), 1]) / 4  # the plane is normal . x = 1
    v, u = np.indices((64, 64)) + 0.5
    rays = np.stack([u, v, np.ones_like(u)], axis=-1) @ np.linalg.inv(K[0].numpy()).T
    depth, target = 1 / (rays @ normal), random.integers(26, 38, 2)
    share = [0.99, 0.9, 0.5, 0.01][seed % 4]  # of the way from the exo camera to the plane
    ends = (
        [*(target + random.uniform(-0.3, 0.3, 2)), depth[target[1], target[0]] * share],
        [*target + 0.5, depth[target[1], target[0]]],
    )
    pose = look_at(K[0].numpy(), *ends)
    exo_from_ego = np.linalg.inv(pose)
    expected = (rays @ exo_from_ego[:3, :3].T @ normal) / (1 - normal @ exo_from_ego[:3, 3])
    found = hits(torch.tensor(depth, dtype=torch.float32), pose).numpy()
    assert (found[24:40, 24:40] > 0).all() and (found > 0).mean() > 0.6
    assert np.quantile(np.abs(found / expected - 1)[found > 0], 0.95) < 5e-3


def test_nothing_is_stretched_across_an_edge():
    depth = torch.full((64, 64), 4.0)
    depth[:, :32] = 2
    pose = np.eye(4)
    pose[0, 3] = -0.6  # a step to the right shows what the near wall hid
    found = hits(depth, pose)
    met = 1 / found[found > 0]
    assert ((met - 2).abs().minimum((met - 4).abs()) < 0.05).all() and (found[:, 20:24] == 0).all()


def test_filling_keeps_what_is_known_and_stays_within_it():
    generator = torch.Generator().manual_seed(0)
    values, known = (
        torch.rand(2, 3, 24, 40, generator=generator) + 1,
        torch.rand(2, 1, 24, 40, generator=generator) < 0.02,
    )
    filled = push_pull(values, known.float())
    assert torch.equal(filled * known, values * known) and filled.min() > 0.9 and filled.max() <= 2


def prior_of(order, change=lambda depth: depth):
    config = replace(CONFIG.model, size=64)
    batch = batch_of(order, config)
    depth = torch.stack([batch_of([camera], config).exo_depth for camera in order], dim=1)
    return render(Scene(batch, change(depth), torch.tensor(0.2), torch.tensor(3.5)), config.lookup), batch


def test_with_true_depth_the_prior_is_the_ego_view_and_more_views_see_more():
    (one, batch), (three, _) = prior_of([0]), prior_of([0, 1, 2])
    assert one.seen.mean() > 0.6 and three.seen.mean() > 0.9
    for prior in (one, three):
        assert psnr(prior.colour, batch.ego, prior.seen[:, 0] > 0).mean() > 26


def test_the_wearer_stays_out_of_their_own_view_when_their_depth_is_overestimated():
    prior, _ = prior_of([1], lambda depth: depth * 1.2)
    assert (1 / prior.inverse_depth).min() > 0.8


def test_the_order_of_the_views_and_the_rest_of_the_batch_do_not_matter():
    model = tiny_model(model__method="plus")
    first = model.predict(batch_of([0, 1, 2])).ego
    for order in itertools.permutations(range(3)):
        torch.testing.assert_close(model.predict(batch_of(order)).ego, first, atol=1e-4, rtol=0)
    one, smaller = batch_of([0])[:1], batch_of([0, 1], instants=[list(film(0, 9, 0, "train", 40, 2, 1))])
    together = model.predict(Batch.join([one, smaller, batch_of([0, 1, 2])[:1]])).ego
    for row, alone in enumerate([model.predict(one).ego, model.predict(smaller).ego, first]):
        assert (together[row] - alone[0]).abs().mean() < 1e-4
    assert (first[0] - together[0]).abs().mean() > 0.01 and isinstance(one.views, Views)


def test_seeds_differ_only_in_the_holes_and_no_steps_give_the_draft():
    model, batch = tiny_model(model__method="plus"), batch_of([0])
    first, second = (model.predict(replace(batch, seeds=[seed] * 4, ego=None), 3) for seed in (0, 1))
    draft, seen = model.predict(batch, 0).ego, (first.prior.coverage > 0)[:, None].expand_as(batch.ego)
    assert torch.equal(draft, sharpened(model.draft(batch)[2].image, CONFIG.model.draft.sharpening).clamp(0, 1))
    for sample in (first, second):
        torch.testing.assert_close(sample.ego[seen], draft[seen], atol=1e-6, rtol=0)
    assert (first.ego - second.ego)[~seen].abs().mean() > 1e-5


@pytest.mark.parametrize("frozen", [True, False])
def test_every_weight_learns_and_the_draft_improves_on_its_prior(frozen):
    model, batch = tiny_model(model__method="plus", model__depth__frozen=frozen), batch_of([0, 1])
    torch.nn.init.normal_(model.depth.network.output.weight, 0, 0.01)
    model.loss(batch).per_pair.sum().backward()
    missing = [
        name
        for name, p in model.named_parameters()
        if p.requires_grad and not (p.grad is not None and p.grad.isfinite().all())
    ]
    assert missing == [] and model.depth.log_s.requires_grad != frozen
    engine = TrainingEngine(model, replace(CONFIG.optimizer, decay_steps=0), torch.float32)
    for _ in range(40):
        engine.train_step([batch], 1 / 4)
    prediction = model.predict(batch)
    assert psnr(prediction.ego, batch.ego).mean() > psnr(prediction.prior.inpainted, batch.ego).mean() + 1


def test_sharpening_steepens_an_edge_with_no_halo_and_leaves_a_clean_one():
    blurred = (0.2 + 0.6 * torch.sigmoid(torch.arange(-15.5, 16))).expand(1, 3, 32, 32)
    clean = 0.2 + 0.6 * blurred.round()
    result = sharpened(blurred, 0.5)
    assert psnr(result, clean) > psnr(blurred, clean) and 0.1999 < result.min() < result.max() < 0.8001
    torch.testing.assert_close(sharpened(clean, 0.5), clean)


def test_lpips_can_be_trained_on_and_is_then_declared_but_not_saved(tmp_path, monkeypatch):
    weights, inputs = {}, 3
    for stage, width in zip(VGG_STAGES, (64, 128, 256, 512, 512), strict=True):
        for number in stage:  # VGG16's shapes. The low biases leave places where every feature is 0.
            weights[f"features.{number}.weight"] = torch.randn(width, inputs, 3, 3) * (2 / 9 / inputs) ** 0.5
            weights[f"features.{number}.bias"], inputs = torch.full((width,), -1.0), width
    save_file(weights, tmp_path / "vgg")
    monkeypatch.setattr(HubFiles, "download", lambda self: tmp_path / "vgg")
    plain, model = (tiny_model(model__method="plus", model__draft__lpips_weight=x) for x in (0, 1))
    without, loss = (x.loss(batch_of([0])[:1]).per_pair for x in (plain, model))
    loss.backward()
    assert loss > without and all(p.grad.isfinite().all() for p in model.drafter.parameters())
    assert model.own_weights().keys() == plain.own_weights().keys() and model.config.downloads() == [VGG16]
    protocol = {"run": "mine", "synthetic": False, "pairs": 1, "clip_pairs": 0, "split": "test", "size": 32}
    assert "LPIPS" in footnote(protocol, protocol | {"trained_on_lpips": model.config.trained_on_lpips()})
