"""The paper's real networks on real photographs, and what a trained demo model knows. `make test-pretrained`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fourdiff_core import FourDiffConfig
from fourdiff_core.config import OptimizerConfig
from fourdiff_core.export import load_model
from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.methods.prior import render_prior
from fourdiff_core.metrics import psnr
from fourdiff_core.networks import pretrained
from fourdiff_core.networks.autoencoders import StableDiffusionVAE
from fourdiff_core.networks.config import DenoiserConfig, DepthConfig, EncoderConfig
from fourdiff_core.networks.depth import DepthEstimator
from fourdiff_core.networks.encoders import build_encoder
from fourdiff_core.runtime.precision import autocast, choose_dtype
from fourdiff_core.training.depth_start import calibrate
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.io.locations import Location
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.sources.listing.settings import ListingSettings
from fourdiff_platform.sources.listing.source import plan_listing
from fourdiff_platform.store.cache import caches_of
from fourdiff_platform.store.shards import Split
from fourdiff_platform.sweeps.paper import VARIANTS
from helpers.models import CPU, awake
from helpers.sources import read_plan, write_store

pytestmark = pytest.mark.pretrained
DTYPE = choose_dtype("auto", CPU)
NEARBY = [("buddha_00046", "00049"), ("buddha_00028", "00006"), ("buddha_00065", "00049"), ("buddha_00047", "00046")]


@pytest.fixture(scope="module")
def nearby(samples):
    pairs, _ = read_plan(plan_listing(Location.of(samples / "buddha/pairs.jsonl"), ListingSettings()))
    return [next(pair for pair in pairs if (pair.take, pair.camera) == key) for key in NEARBY]


def batch_of(pairs, config):
    return decode(pairs, config, list(range(len(pairs)))).to(CPU)


def show(path, *rows):
    Image.fromarray(to_pixels(torch.cat([torch.cat(list(row), dim=2) for row in rows], dim=1))).save(path)
    print(f"Look at {path}")


@torch.no_grad()
def test_the_networks_are_those_that_their_own_libraries_load(nearby):
    import timm
    from diffusers import AutoencoderKL
    from transformers import DPTForDepthEstimation

    from fourdiff_core.networks.depth import DPT

    image = batch_of(nearby[:1], FourDiffConfig(size=128)).exo
    theirs = DPTForDepthEstimation.from_pretrained(pretrained.DPT_LARGE.repository)(image * 2 - 1).predicted_depth
    torch.testing.assert_close(DPT(True).eval()(image), theirs, atol=1e-3, rtol=1e-4)
    vae = AutoencoderKL.from_pretrained(pretrained.SD_VAE.repository)
    latent = vae.encode(image * 2 - 1).latent_dist
    torch.testing.assert_close(StableDiffusionVAE().moments(image), torch.cat([latent.mean, latent.std], 1) * 0.18215)
    for name in ("dinov2", "clip"):
        config = FourDiffConfig()
        encoder = build_encoder(replace(config.encoder, network=name), config.size)
        features = encoder(batch_of(nearby[:1], config).exo)
        assert features.shape == (1, 256, 1024) and features.isfinite().all()
    assert isinstance(encoder.vit.blocks[0].mlp.act, timm.layers.activations.QuickGELU)


@torch.no_grad()
def test_networks_named_by_their_hub_repositories_are_those_that_their_libraries_load(nearby):
    import timm
    from transformers import AutoModelForDepthEstimation

    image = batch_of(nearby[:1], FourDiffConfig(size=384)).exo
    name = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    theirs = timm.create_model(f"hf-hub:{name}", pretrained=True, img_size=384).eval()
    ours = build_encoder(EncoderConfig(name), 384).eval()
    torch.testing.assert_close(ours(image), theirs.forward_features(image * 2 - 1)[:, 1:], atol=1e-3, rtol=1e-3)
    name = "Intel/zoedepth-nyu-kitti"
    metres = AutoModelForDepthEstimation.from_pretrained(name)(image * 2 - 1).predicted_depth
    torch.testing.assert_close(DepthEstimator(DepthConfig(name)).network(image), 1 / metres, atol=1e-3, rtol=1e-3)


def test_the_prior_lines_up_and_gradients_reach_depth_but_no_frozen_network(nearby, tmp_path):
    model = awake(FourDiff(FourDiffConfig()))
    model.head_radius.zero_()
    batch = batch_of(nearby[1:2], model.config)  # the listing's two nearest cameras
    assert calibrate(model, batch).method == "ego images"
    with torch.no_grad():
        prior, _ = render_prior(batch, model.depth(batch.exo), model.config.prior, 0.0)
    show(tmp_path / "prior.png", [batch.exo[0], prior.colour[0], batch.ego[0], (prior.colour[0] + batch.ego[0]) / 2])
    covered = prior.coverage[0] > 0.5

    def correlation(image):
        return np.corrcoef(image[0][:, covered].flatten(), batch.ego[0][:, covered].flatten())[0, 1]

    print(f"correlation {correlation(prior.colour):.2f}, against {correlation(batch.exo):.2f} unmoved")
    assert covered.float().mean() > 0.5 and correlation(prior.colour) > max(0.6, correlation(batch.exo) + 0.3)

    with autocast(CPU, DTYPE):
        loss = model.loss(batch).per_pair.sum()
    loss.backward()
    assert [
        n for n, p in model.named_parameters() if p.requires_grad and not (p.grad.any() and p.grad.isfinite().all())
    ] == []
    assert model.depth.log_s.grad and model.depth.log_t.grad
    assert all(p.grad is None for p in [*model.encoder.parameters(), *model.autoencoder.parameters()])


def test_a_small_denoiser_overfits_to_the_vaes_own_reconstruction(nearby, tmp_path):
    """The paper's objective and sampler, with the real VAE and DINOv2, at 128 px."""
    torch.manual_seed(0)
    config = FourDiffConfig(
        size=128, depth=DepthConfig("unet", frozen=True, width=4), denoiser=DenoiserConfig(128, 3, 4)
    )
    model, steps = FourDiff(config), 4500
    batch = batch_of(nearby, config)
    calibrate(model, batch)
    with torch.no_grad():
        batch = replace(batch, moments=model.autoencoder.moments(batch.ego), features=model.encoder(batch.exo))
        ceiling = model.autoencoder.decode(batch.moments[:, :4])
    engine = TrainingEngine(
        model, OptimizerConfig(2e-3, beta2=0.95, warmup_steps=50, decay_steps=steps, clip_norm=1), DTYPE
    )
    for step in range(steps):
        engine.train_step([replace(batch, seeds=[4 * step + i for i in range(4)])], 1 / 4)
    with engine.averaged():
        samples = model.predict(replace(batch, seeds=[10**6 + i for i in range(4)])).ego
    show(tmp_path / "overfit.png", batch.ego, ceiling, samples)
    print(
        "to the reconstruction",
        psnr(samples, ceiling),
        "to the truth",
        psnr(samples, batch.ego),
        psnr(ceiling, batch.ego),
    )
    assert psnr(samples, ceiling).min() > 24 and (psnr(ceiling, batch.ego) - psnr(samples, batch.ego)).mean() < 3


def test_cached_latents_are_the_vaes(cluster, fourdiff, nearby, tmp_path):
    pairs = [pair._replace(split="train") for pair in nearby + nearby[::-1]]
    manifest, config = write_store(tmp_path, pairs), FourDiffConfig(size=64)
    fourdiff("cache", "--preset", "paper", "--data", tmp_path, "--model.size", 64, "--precision", "fp32")
    cache = caches_of(manifest.location, config)["moments"]
    cached = torch.from_numpy(cache.unpack(cache.read(Split(manifest, "train"), np.arange(8))))
    with torch.no_grad():
        torch.testing.assert_close(
            cached.float(), StableDiffusionVAE().moments(batch_of(pairs, config).ego), atol=3e-3, rtol=0
        )


@pytest.mark.parametrize("source", ["buddha/pairs.jsonl", "egoexo4d"])
def test_the_paper_preset_trains_through_ray_and_predicts(cluster, fourdiff, samples, tmp_path, source):
    name = source.partition("/")[0]
    fourdiff("ingest", samples / source, name)
    flags = "--batch-size", 2, "--steps", 3, "--validation.pairs", 2, "--log-every", 1
    fourdiff("train", "--preset", "paper", "--data", name, "--name", name, *flags)
    run = Run.find(name)
    first, *_, last, validation = read_log(run)
    assert last["loss"] < first["loss"] and last["s"] != first["s"] and last["t"] != first["t"]
    assert last["coverage"] > 0.05 and 0 < validation["val_lpips"] < 1.2
    fourdiff("predict", name, "--pairs", 1, "--out", tmp_path)
    assert Image.open(next(tmp_path.glob("000-*.png"))).size == (256, 256)
    run.location.remove()  # 6 GB


def test_the_fast_preset_takes_the_same_steps_from_its_caches(cluster, fourdiff, home):
    fourdiff("rooms", "few", "--size", 256, "--train-rooms", 1, "--val-rooms", 1, "--test-rooms", 0, "--frames", 1)
    flags = "--preset", "fast", "--data", "few", "--batch-size", 2, "--steps", 2, "--validation.pairs", 1
    fourdiff("cache", "--features", *flags)
    assert len(list((home / "data/few/cache").iterdir())) == 3
    logs = []
    for cached in (True, False):
        fourdiff("train", *flags, "--name", f"fast-{cached}", "--use-cache", cached, "--log-every", 1)
        run = Run.find(f"fast-{cached}")
        logs.append([line[name] for line in read_log(run)[:2] for name in ("loss", "grad_norm", "coverage")])
        run.location.remove()
    assert logs[0] == pytest.approx(logs[1], rel=0.02) and min(logs[0]) > 0


def test_every_variant_of_the_papers_tables_takes_a_step_at_paper_size(cluster, fourdiff, home):
    """It needs 45 GB of disk."""
    rooms = "--train-rooms", 2, "--val-rooms", 1, "--test-rooms", 1, "--cameras", 1, "--frames", 1
    fourdiff("rooms", "large", "--size", 256, *rooms)
    budget = "--steps", 1, "--batch-size", 1, "--model.diffusion.sample-steps", 1
    fourdiff("sweep", "tables", "--preset", "paper", "--data", "large", "--name", "tables", *budget)
    folder = Location.of(home / "sweeps/tables")
    for variant in VARIANTS:
        step, validation = read_log(Run.open(folder / "trials" / f"{variant}-seed0"))
        assert step["grad_norm"] > 0 and step["skipped_steps"] == 0 and 0 < validation["val_lpips"] < 1.5
    assert "| 4DIFF, in the paper | 0.349 |" in (folder / "tables/table1.md").read().decode()
    (folder / "trials").remove()


def test_the_demo_beats_its_references_and_its_s_and_t_come_back_when_disturbed(cluster, fourdiff, home):
    fourdiff("demo", "--model.method", "4diff")
    scores = json.loads((home / "runs/demo/report/metrics.json").read_text())["scores"]
    model, mean, prior = (scores[row]["unseen"]["psnr"] for row in ("model", "mean_image", "prior"))
    assert model > max(mean + 6, prior)
    assert_s_and_t_come_back(Run.find("demo"))


def assert_s_and_t_come_back(run):
    model, _ = load_model(Path(run.checkpoint().location.path))
    scale = [p.requires_grad_() for p in (model.requires_grad_(False).depth.log_s, model.depth.log_t)]
    trained, split = np.array(model.depth.scale), Split(run.manifest(), "train")
    batches = batch_of(split.pairs(split.sample(1200)), model.config).split(8)
    for factor in (0.75, 1.33):
        model.depth.set_scale(*(trained * factor), model.depth.typical_depth.item())
        optimizer = torch.optim.Adam(scale)
        for step, batch in enumerate(batches):
            optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / len(batches))
            model.loss(batch).per_pair.mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        ratio = np.array(model.depth.scale) / trained
        print(f"s and t times {factor} came back to {ratio.round(3)} of their trained values")
        assert np.abs(np.log(ratio)).max() < abs(np.log(factor)) / 2
