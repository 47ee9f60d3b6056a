"""The `small` preset, and a model that is given measured depth."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from fourdiff_core.hub import HubFiles
from fourdiff_core.methods.plus.model import _mirrored
from fourdiff_core.methods.plus.prior import Scene, render
from fourdiff_platform.cli import main
from fourdiff_platform.io.locations import Location
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.runs.promotion import Choice
from fourdiff_platform.runs.run import Run
from fourdiff_platform.serving.model_watcher import ModelWatcher
from fourdiff_platform.sources.rooms.takes import film
from helpers.browser import Tab, chromium
from helpers.models import CPU, resolve
from helpers.servers import serving
from helpers.sources import write_store

SPLITS = "train", "train", "val", "test"
PAIRS = [pair for room, split in enumerate(SPLITS) for pair in film(0, room, 0, split, 32, 2, 2)]
NO_VGG = "--model.draft.lpips-weight", "0", "--validation.metric", "psnr"
SMALL = "--preset", "small", "--local", "--model.size", "32", *NO_VGG
STORED = "--model.depth.network", "stored"
QUICK = "--local", "--no-lpips", "--no-dists", "--no-clip"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """As a capture of unknown scale is, with no wearer."""
    return str(write_store(tmp_path_factory.mktemp("capture"), PAIRS, in_metres=False).location)


@pytest.fixture(scope="module")
def run(store):
    main(["train", *SMALL, *STORED, "--data", store, "--steps", "2", "--name", "stored"])
    return Run.find("stored")


def prior_psnr(run):
    return json.loads((run.location / "report/metrics.json").read())["scores"]["prior"]["all"]["psnr"]


def test_stored_depth_is_used_everywhere_and_asked_for_where_it_is_missing(run, store, fourdiff, tmp_path):
    assert not run.config.model.finds_pose()
    fourdiff(
        "train", *SMALL, *STORED, "--data", store, "--steps", 2, "--name", "stored-paper", "--model.method", "4diff"
    )
    for name in ("stored", "stored-paper"):
        assert "given the store's own depth" in " ".join(fourdiff("evaluate", name, *QUICK).split())
        assert prior_psnr(Run.find(name)) > 19
    fourdiff("predict", "stored", "--take", PAIRS[-1].take, "--out", tmp_path)

    (tmp_path / "exo.png").write_bytes(PAIRS[0].exo)
    assert "--exo-depth" in fourdiff("predict", "stored", "--exo", tmp_path / "exo.png", "--exo-fov", 76, code=1)
    assert "which a video lacks" in fourdiff("predict", "stored", "--exo", tmp_path / "ego.mp4", code=1)
    flat = write_store(tmp_path / "flat", [pair._replace(exo_depth=None) for pair in PAIRS]).location
    assert "has no depth" in fourdiff("train", *SMALL, *STORED, "--data", flat, code=1)
    assert "needs measured depth" in fourdiff("evaluate", "stored", *QUICK, "--data", flat, code=1)


def test_the_page_asks_for_the_depth_and_its_examples_bring_their_own(run, tmp_path):
    (tmp_path / "exo.png").write_bytes(PAIRS[0].exo)
    (tmp_path / "depth.png").write_bytes(PAIRS[0].exo_depth)
    watcher = ModelWatcher(Location.of(tmp_path), Choice(str(run.location)))
    with serving(watcher) as url, chromium() as browser, Tab(browser, url) as tab:
        tab.example()
        tab.choose(tmp_path / "exo.png")
        expect(tab["problem"]).to_contain_text("Choose the depth file of exo.png")
        tab["clear"].click()
        tab.page.get_by_label("Depth", exact=True).set_input_files(tmp_path / "depth.png")
        with tab.finishing():
            for x, y in [(0.5, 0.4), (0.6, 0.5)]:
                tab.page.mouse.click(*tab.at("photo", x, y))
        expect(tab["command"]).to_contain_text("--exo-depth depth.png")


def test_pretrained_depth_is_estimated_once_for_each_image_and_is_not_saved(store, fourdiff, monkeypatch, tmp_path):
    calls = []

    class Counting(torch.nn.Linear):
        def __init__(self):
            super().__init__(1, 1)

        def forward(self, image, focal, area):
            calls.append(image.sum().item())
            return 2 + image.mean(0)

    monkeypatch.setattr("fourdiff_core.networks.zoedepth.ZoeDepth", Counting)
    monkeypatch.setattr(HubFiles, "missing", lambda self: [])
    monkeypatch.setattr(HubFiles, "download", lambda self: None)
    fourdiff("train", *SMALL, "--data", store, "--steps", 8, "--checkpoint-every", 4, "--name", "zoe")
    # Eight training images and four for validation. One more use of the first checks each checkpoint.
    assert sorted(Counter(calls).values())[:-1] == [1] * 11
    fourdiff("export", "zoe", tmp_path / "export")
    assert b"zoe." not in (tmp_path / "export/model.safetensors").read_bytes()


def test_a_mirrored_pair_has_the_mirrored_prior():
    config = resolve({"preset": "small", "data": "unused", "model.size": 32}).model
    batch = decode(PAIRS[:2], config, [0, 1]).to(CPU)
    mirrored = _mirrored(batch, torch.tensor([True, False]))
    plain, turned = (
        render(Scene(x, x.exo_depth[:, None], torch.tensor(0.2), torch.tensor(3.5)), config.lookup).colour
        for x in (batch, mirrored)
    )
    assert np.array_equal(mirrored.ego[0], batch.ego[0].flip(-1)) and torch.equal(turned[1], plain[1])
    assert (turned[0] - plain[0].flip(-1)).abs().mean() < 0.002 < 0.02 < (turned[0] - plain[0]).abs().mean()
