from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fourdiff_core import FourDiffConfig
from fourdiff_core.hub import random_weights
from fourdiff_core.methods.fourdiff.config import PriorConfig
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.methods.prior import attention_tables, render_prior
from fourdiff_core.metrics import psnr, ssim
from fourdiff_core.training.depth_start import fit_scale
from helpers.models import room_batch, tiny_config, tiny_model
from helpers.plain import project
from helpers.servers import python

VARIANTS = [
    {},
    {"model__denoiser__cross_attention": "none"},
    {"model__denoiser__cross_attention": "plain"},
    {"model__denoiser__cross_attention": "none", "model__prior__rasterize": False},
    {"model__prior__rasterize": False},
    {"model__depth__frozen": True, "model__diffusion__times": "logit_normal"},
    {"model__diffusion__objective": "noise"},
    {"model__diffusion__objective": "flow", "model__framing": "crop"},
]


def test_the_core_loads_no_ray_and_its_geometry_only_torch():
    loaded = python("import sys; from fourdiff_core import *; print(*sys.modules)").split()
    assert not {"ray", "wandb", "boto3", "fourdiff_platform", "transformers", "diffusers"} & set(loaded)
    loaded = python("import sys; from fourdiff_core import splat, rotary_attention; print(*sys.modules)").split()
    assert not {"scipy", "PIL", "safetensors"} & set(loaded)


def test_the_defaults_have_the_papers_shapes():
    with torch.device("meta"), random_weights():
        model = FourDiff(FourDiffConfig())

    def millions(module):
        return round(sum(p.numel() for p in module.parameters()) / 1e6)

    assert (millions(model.encoder), millions(model.depth), millions(model.autoencoder)) == (303, 343, 84)
    assert len(model.denoiser.blocks) == 12 and model.denoiser.positions.shape == (256, 768)
    assert sum(not p.requires_grad for p in model.depth.parameters()) == 6
    assert not any(p.requires_grad for p in [*model.encoder.parameters(), *model.autoencoder.parameters()])


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_each_variant_trains_every_weight_that_asks_and_predicts(changes):
    model = tiny_model(**changes)
    batch = room_batch(model.config)
    model.loss(batch).per_pair.sum().backward()
    assert [name for name, p in model.named_parameters() if p.requires_grad and not p.grad.any()] == []
    together, alone = model.predict(batch).ego, model.predict(batch[2:3]).ego
    assert together.shape == batch.ego.shape
    torch.testing.assert_close(together[2:3], alone, atol=2e-3, rtol=0)


def test_the_model_reads_neither_the_stored_depth_nor_the_answer():
    model = tiny_model()
    batch = room_batch(model.config)
    assert torch.equal(model.predict(batch).ego, model.predict(replace(batch, exo_depth=None, ego=None)).ego)


def test_with_true_depth_the_prior_is_the_ego_view():
    batch = room_batch(tiny_config(model__size=96).model, rooms=2)
    prior, _ = render_prior(batch, batch.exo_depth, PriorConfig(radius=1.5), 0.2)
    covered = prior.coverage > 0.5
    assert covered.float().mean() > 0.4 and psnr(prior.colour, batch.ego, covered).mean() > 22
    with_head, _ = render_prior(batch, batch.exo_depth, PriorConfig(radius=1.5), 0.0)
    assert (with_head.coverage >= prior.coverage - 1e-5).all()


def test_a_key_points_along_the_ego_ray_on_which_its_point_lands():
    batch = room_batch(tiny_config().model)[:1]
    tables = attention_tables(batch, batch.exo_depth, ego_tokens=32, exo_tokens=32)
    uv, points = project(batch.exo_depth[0], batch.exo_K[0], batch.ego_K[0], batch.ego_from_exo[0])
    seen = (points[:, 2] > 0) & ((uv > 0) & (uv < 32)).all(1)
    queries = tables.query_frames[0, (uv[seen].long() * torch.tensor([1, 32])).sum(1), 2]
    assert seen.sum() > 100 and F.cosine_similarity(queries, tables.key_frames[0, seen, 2]).min() > 0.999


@pytest.mark.parametrize(
    ("source", "units", "tolerance"), [("depth", 1, 0.01), ("images", 1, 0.06), ("images", 40, 0.06)]
)
def test_s_and_t_are_found_from_depth_with_outliers_or_from_images_in_any_units(source, units, tolerance):
    torch.manual_seed(0)
    batch = room_batch(tiny_config(model__size=64).model, rooms=2)
    truth = batch.exo_depth * units
    disparity = (1 / batch.exo_depth - 0.12) / 0.02
    batch.ego_from_exo[:, :3, 3] *= units
    sparse = truth * (torch.rand_like(truth) < 0.1) * (1 + 2 * (torch.rand_like(truth) < 0.2))
    batch = replace(batch, exo_depth=sparse if source == "depth" else None, ego=0.6 * batch.ego + 0.1)
    (s, t, _), _ = fit_scale(batch, disparity, 0.2 * units)
    assert (truth * (s * disparity + t)).log().abs().median() < tolerance


def test_psnr_and_ssim_match_scikit_image():
    from skimage import metrics

    truth = room_batch(tiny_config().model).ego
    image = (truth + 0.1 * torch.randn_like(truth)).clamp(0, 1)
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 0}
    for a, b, ours_psnr, ours_ssim in zip(
        truth.numpy(), image.numpy(), psnr(image, truth), ssim(image, truth), strict=True
    ):
        assert ours_psnr == pytest.approx(metrics.peak_signal_noise_ratio(a, b, data_range=1), abs=1e-4)
        assert ours_ssim == pytest.approx(metrics.structural_similarity(a, b, data_range=1, **window), abs=1e-4)
