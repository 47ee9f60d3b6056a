"""Several exo views, through the sampler and every command."""

import io
import json

import av
import numpy as np
import pytest
import requests
import torch
from PIL import Image
from safetensors.torch import load_file

from fourdiff_platform import load
from fourdiff_platform.io.locations import Location
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.loader.sampler import Sampler
from fourdiff_platform.runs.promotion import Choice
from fourdiff_platform.runs.run import Run
from fourdiff_platform.serving.model_watcher import ModelWatcher
from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.instants import Instants
from fourdiff_platform.store.shards import Split
from helpers.clients import grey_levels_apart
from helpers.models import room_pairs, tiny_config
from helpers.servers import serving
from helpers.sources import write_store

PLUS = "--preset", "tiny", "--model.method", "plus"
PIXELS_ALONE = "--local", "--no-lpips", "--no-dists", "--no-clip"
VIEWS = list(film(0, 3, 0, "test", 48, 3, 1))


@pytest.fixture(scope="module")
def plus(trained):
    from fourdiff_platform.cli import main

    main(["demo", "--preset", "tiny", "--local", "--name", "plus"])
    return Run.find("plus")


@pytest.mark.parametrize("seed", range(3))
def test_the_sampler_gives_distinct_views_of_one_instant_whatever_the_ranks(tmp_path, seed):
    random, pair = np.random.default_rng(seed), room_pairs()[0]
    labels = [(f"take{take}", frame) for take in range(9) for frame in range(3) for _ in range(random.integers(1, 6))]
    labels = [labels[at] for at in random.permutation(len(labels))]
    split = Split(write_store(tmp_path, [pair._replace(take=take, frame=frame) for take, frame in labels]), "train")
    sampler = Sampler(split.row_groups, 4, seed, Instants.of(split), max_views=4)
    whole = sampler.get_view_rows(range(60), range(4))
    assert {views.shape[1] for views in whole} == {1, 2, 3, 4}
    assert np.array_equal(
        [views[:, 0] for views in whole], Sampler(split.row_groups, 4, seed).get_rows(range(60), range(4))
    )
    for rows in (rows for views in whole for rows in views):
        assert {labels[row] for row in rows} == {labels[rows[0]]}
        assert len(set(rows)) == min(len(rows), labels.count(labels[rows[0]]))
    for all_slots, some in zip(whole[25:], sampler.get_view_rows(range(25, 60), range(1, 3)), strict=True):
        assert np.array_equal(all_slots[1:3], some)


def test_a_repeat_or_a_pair_with_another_ego_image_is_not_a_view():
    rows = [VIEWS[0], VIEWS[1], VIEWS[0], room_pairs()[0]]
    batch = decode(rows, tiny_config(model__method="plus").model, [0], views=4)
    assert batch.views.present.tolist() == [[True, True, False, False]] and batch.views.image.shape[-2:] == (48, 72)


def test_a_run_on_ray_is_continued_exactly(plus, fourdiff):
    assert plus.config.model.method == "plus"
    fourdiff(
        "train", *PLUS, "--name", "halves", "--steps", 7, "--optimizer.decay-steps", 20, "--optimizer.warmup-steps", 2
    )
    fourdiff("train", "--name", "halves", "--steps", 20, "--local")
    last = (load_file(f"{Run.find(x).checkpoint('last').location}/live.safetensors") for x in ("plus", "halves"))
    torch.testing.assert_close(*last, rtol=0, atol=0)


def test_evaluate_gives_more_views_or_the_draft(plus, fourdiff, home):
    fourdiff("evaluate", "plus", *PIXELS_ALONE, "--views", 3)
    assert "36 of 36 pairs have fewer" in fourdiff("evaluate", "plus", *PIXELS_ALONE, "--views", 5, "--steps", 0)
    folders = "report", "report-views3", "report-steps0-views5"
    one, three, draft = (json.loads((home / "runs/plus" / x / "metrics.json").read_text()) for x in folders)
    priors = [x["scores"]["prior"]["all"]["psnr"] for x in (one, three, draft)]
    assert priors[0] + 0.3 < priors[1] == pytest.approx(priors[2], abs=0.01) and draft["protocol"]["sample_steps"] == 0
    assert "takes one exo view" in fourdiff("evaluate", "tiny", "--views", 2, code=1)
    assert "steps must be from 1" in fourdiff("evaluate", "tiny", "--steps", 0, code=1)


def test_python_the_command_and_the_server_give_one_picture_from_several_views(plus, fourdiff, tmp_path):
    Ks, poses = [x.exo_K.tolist() for x in VIEWS], [x.ego_from_exo.tolist() for x in VIEWS]
    photographs = [Image.open(io.BytesIO(x.exo)) for x in VIEWS]
    expected = load("plus")(photographs, Ks, poses, seed=4).ego
    assert expected != load("plus")(photographs[0], Ks[0], poses[0], seed=4).ego

    flags = []
    for number, view in enumerate(VIEWS):
        (tmp_path / f"{number}.png").write_bytes(view.exo)
        flags += ["--exo", tmp_path / f"{number}.png", "--ego-from-exo", poses[number]]
    fourdiff("predict", "plus", *flags, "--exo-K", Ks[0], "--seed", 4, "--out", tmp_path)
    assert np.array_equal(Image.open(tmp_path / "ego.png"), expected)
    assert "once for each --exo" in fourdiff("predict", "plus", *flags[:-2], "--exo-fov", 70, code=1)

    with serving(ModelWatcher(Location.of(tmp_path), Choice(str(plus.location)))) as url:

        def post(path="translate", **changes):
            fields = {"exo_K": json.dumps(Ks), "ego_from_exo": json.dumps(poses)} | changes
            return requests.post(f"{url}/v1/{path}", fields, files=[("exo", x.exo) for x in VIEWS], timeout=60)

        assert grey_levels_apart(post(seed=4).content, expected) < 1 and post("preview").json()["prior"]
        assert post(ego_from_exo=json.dumps(poses[:2])).json()["detail"].startswith("ego_from_exo must be a list of 3")


def test_videos_from_several_views(plus, fourdiff, tmp_path):
    def generated(file):
        with av.open(file) as video:
            return np.array([frame.to_ndarray(format="rgb24")[:, 384:640] for frame in video.decode(video=0)], int)

    for views in (1, 3):
        fourdiff("predict", "plus", "--take", "room0-00000_0", "--views", views, "--out", tmp_path / f"{views}.mp4")
    assert np.abs(generated(tmp_path / "1.mp4") - generated(tmp_path / "3.mp4")).mean() > 2
    view = "--exo", tmp_path / "1.mp4", "--trajectory", [np.eye(4).tolist()] * 3
    assert "Wrote 3 frames" in fourdiff("predict", "plus", *view, *view, "--exo-fov", 70, "--out", tmp_path / "own.mp4")
    fourdiff("predict", "plus", "--pairs", 2, "--views", 2, "--out", tmp_path / "pairs")


def test_the_demo_of_the_other_layout_and_one_that_began_as_4diff(trained, fourdiff):
    fourdiff("demo", "--preset", "tiny", "--local", "--layout", "around", "--steps", 4)
    assert Run.find("demo-around").manifest().settings["layout"] == "around"
    assert "is finished" in fourdiff("demo", "--name", "tiny", "--local")


def test_fine_tuning_takes_the_method_of_its_parent(plus, fourdiff):
    fourdiff("train", "--preset", "tiny", "--local", "--name", "plus-tuned", "--init-from", "plus", "--steps", 2)
    assert Run.find("plus-tuned").config.model.method == "plus"
