"""`zero-shot` and the user's own depth, on a wall whose views are known exactly.

The two downloaded networks are replaced here. tests/test_pretrained_zero_shot.py runs the real ones.
"""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from fourdiff_core import Batch, Pipeline, intrinsics
from fourdiff_core.card import ModelCard
from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles
from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_core.inputs.wearer import at_the_head
from fourdiff_core.remarks import SYNTHETIC
from helpers import wall
from helpers.alignment import worst_shift
from helpers.models import tiny_model

HERE = wall.camera()
PHOTOGRAPH, EGO_K = wall.photograph(HERE), intrinsics(60, (512, 512))


class FlatDepth(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.distance, self.calls = torch.nn.Parameter(torch.tensor(wall.DISTANCE)), 0

    def forward(self, image, focal):
        self.calls += 1
        return self.distance.expand(24, 32)


class Nobody(torch.nn.Module):
    def forward(self, photograph):
        return None


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr("fourdiff_core.methods.zero_shot.model.ZoeDepth", FlatDepth)
    monkeypatch.setattr("fourdiff_core.placing.PersonDetector", Nobody)
    monkeypatch.setattr(HubFiles, "missing", lambda self: [])
    monkeypatch.setattr(HubFiles, "download", lambda self: None)


@pytest.fixture
def pipeline():
    return Pipeline.from_pretrained("zero-shot")


def small(method="plus", training=None):
    model = tiny_model(model__method=method)
    return Pipeline(model, ModelCard.of(model.config, intrinsics(60, (32, 32)).tolist(), training or {}))


def truth(ego):
    return np.asarray(wall.photograph(ego, EGO_K, (512, 512)))


@pytest.mark.parametrize("seed", range(4))
def test_it_shows_what_a_camera_there_would_and_marks_what_the_photograph_lacks(pipeline, seed):
    random = np.random.default_rng(seed)
    exo = wall.camera(random.uniform(-0.3, 0.3, 3), random.uniform(-15, 15, 3))
    ego = wall.camera(random.uniform(-0.8, 0.8, 3), random.uniform(-15, 15, 3))
    result = pipeline(wall.photograph(exo), wall.K, ego @ np.linalg.inv(exo), exo_depth=wall.depth(exo))
    assert worst_shift(np.asarray(result.ego), truth(ego), result.seen) < 0.5

    v, u = np.indices((512, 512)) + 0.5
    points = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(EGO_K).T
    points = points * wall.depth(ego, EGO_K, (512, 512))[..., None]
    exo_from_ego = exo @ np.linalg.inv(ego)
    pixels = (points @ exo_from_ego[:3, :3].T + exo_from_ego[:3, 3]) @ wall.K.T
    inside = ((pixels[..., :2] > 0) & (pixels[..., :2] < pixels[..., 2:] * wall.SIZE)).all(-1)
    assert (result.seen == inside).mean() > 0.99
    assert f"shows {result.seen.mean():.0%} of this view" in result.remarks[-1]
    assert (
        np.asarray(result.ego)[~result.seen].min(initial=255) > 20 and not np.asarray(result.prior)[~result.seen].any()
    )
    assert pipeline.model.depth.calls == 0


def test_views_are_matched_in_exposure_and_their_order_does_not_matter(pipeline):
    cameras, ego = [wall.camera((-1.2, 0, 0)), wall.camera((1.2, 0, 0))], wall.camera((0, 0, 0.6))
    photographs = [wall.photograph(cameras[0], gain=0.8), wall.photograph(cameras[1], gain=(1.25, 1.25, 1.1))]
    poses = [ego @ np.linalg.inv(camera) for camera in cameras]
    result = pipeline(photographs, [wall.K] * 2, poses)
    ratio = np.asarray(result.ego).mean(0) / truth(ego).mean(0)  # for each column and channel
    assert result.seen.mean() > 0.99 and np.ptp(ratio, axis=0).max() < 0.04
    other_way = pipeline(photographs[::-1], [wall.K] * 2, poses[::-1])
    assert np.abs(np.asarray(result.ego, int) - np.asarray(other_way.ego)).max() <= 1


def test_a_photograph_without_a_pose_is_located_against_the_first(pipeline):
    second, ego = wall.camera((0.8, 0.1, 0.2), (3, 8, 4)), wall.camera((0.3, 0, 0.5))
    batch = pipeline.prepare([PHOTOGRAPH, wall.photograph(second)], [wall.K] * 2, [ego, None])
    assert np.abs(batch.views.ego_from_exo[0, 1].numpy() - ego @ np.linalg.inv(second)).max() < 0.02
    with pytest.raises(InputError, match="number 2 shares too few details"):
        pipeline([PHOTOGRAPH, Image.new("RGB", wall.SIZE, "grey")], None, [ego, None])


def test_a_photograph_alone_starts_a_step_forward_and_its_depth_is_estimated_once(pipeline):
    result = pipeline(PHOTOGRAPH)
    assert np.allclose(result.ego_from_exo, wall.camera((0, 0, 0.5)), atol=1e-3)
    assert result.seen[200:312, 200:312].all()  # no wearer is cut out where there is none
    pipeline(PHOTOGRAPH.copy(), None, wall.camera((0.2, 0, 0.3)))
    assert pipeline.model.depth.calls == 1 and "nobody" in pipeline.find_wearer(PHOTOGRAPH).note


def test_a_person_is_started_from_at_the_eyes_and_is_not_in_their_own_view(pipeline):
    pixels, depth = np.array(PHOTOGRAPH), wall.depth(HERE)
    for part in (np.s_[100:150, 280:320], np.s_[150:360, 255:345]):  # a head and a body, 1.5 m away
        pixels[part], depth[part] = (255, 0, 255), 1.5
    wearer = at_the_head((240 / 480, 100 / 360, 400 / 480, 1.0), depth, wall.K, wall.SIZE)
    assert wearer.head == pytest.approx([300, 125, 1.5], abs=1)
    pose = pipeline.look_at(image := Image.fromarray(pixels), wall.K, wearer.head, wearer.target, depth)
    assert wearer_in_exo(wall.K, pose) == pytest.approx(wearer.head, abs=1e-3)
    ego = np.asarray(pipeline(image, wall.K, pose, exo_depth=depth).ego, int)
    assert (ego[..., 0] - ego[..., 1] > 180).mean() < 0.002


def test_a_person_on_a_poster_is_not_started_from(pipeline):
    pipeline.placer.detector = lambda photograph: (0.4, 0.2, 0.6, 0.8)
    assert "too little beyond" in pipeline.find_wearer(PHOTOGRAPH).note and pipeline(PHOTOGRAPH).seen.mean() > 0.9


OPENGL = np.diag([1.0, -1, -1, 1])


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (wall.camera((0, 0, 1500)), "divide millimetres by 1000"),
        (wall.camera((30, 0, -150)), "centimetres by 100"),
        (np.linalg.inv(wall.camera((0, 0, -4))), "may be exo_from_ego"),
        (OPENGL @ wall.camera((0, 0, 1)), "OpenGL's axes"),
        (wall.camera((0, 0, 0), (0, 90, 0)), "looks away from the scene"),
    ],
)
def test_a_pose_that_sees_nothing_is_refused_with_its_likely_cause(pipeline, pose, cause):
    with pytest.raises(InputError, match=cause):
        pipeline(PHOTOGRAPH, wall.K, pose)


@pytest.mark.parametrize("method", ["4diff", "plus"])
def test_a_trained_model_uses_the_users_depth_and_completes_it(method):
    pipeline, pose = small(method), wall.camera((0.2, 0, 0.5))
    measured = np.full((36, 48), 7.0)
    measured[:, :24] = np.nan
    own, given = (pipeline(PHOTOGRAPH, wall.K, pose, exo_depth=x).depth for x in (None, measured))
    assert (given[:, 16:] == 7).all() and np.median(given[:, :16]) == pytest.approx(7, rel=0.15) and own.max() < 5

    batches = [pipeline.prepare(PHOTOGRAPH, wall.K, pose, exo_depth=x) for x in (None, measured)]
    together = pipeline.predict(Batch.join(batches)).depth.numpy()
    assert np.allclose(together, [own, given], rtol=0.02)


@pytest.mark.parametrize(
    ("depth", "cause"),
    [(np.ones((36, 48), int), "float metres"), (np.ones((48, 36)), "cannot cover"), (np.zeros((36, 48)), "unknown")],
)
def test_a_depth_that_cannot_be_right_is_refused(depth, cause):
    with pytest.raises(InputError, match=cause):
        small()(PHOTOGRAPH, wall.K, HERE, exo_depth=depth)


def test_a_model_without_depth_places_points_by_the_users():
    pose = small("pix2pix").look_at(PHOTOGRAPH, wall.K, [100, 100], [300, 200], wall.depth(HERE))
    assert wearer_in_exo(wall.K, pose) == pytest.approx((100, 100, wall.DISTANCE))


def test_a_model_of_synthetic_rooms_says_so():
    with pytest.warns(UserWarning, match="only synthetic rooms"):
        assert SYNTHETIC in small(training={"synthetic": True})(PHOTOGRAPH, wall.K, HERE).remarks
    assert SYNTHETIC not in small()(PHOTOGRAPH, wall.K, HERE).remarks


def test_the_command_gives_the_pipelines_picture(pipeline, fourdiff, tmp_path):
    PHOTOGRAPH.save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", depth := np.full((90, 120), 2, np.float32))
    said = fourdiff(
        "predict", "zero-shot", "--exo", tmp_path / "a.png", "--exo-depth", tmp_path / "a.npy", "--out", tmp_path
    )
    assert all(
        words in " ".join(said.split()) for words in ("Assuming", "Found nobody", "--head=240,180,0.4", "filled")
    )
    expected = pipeline(PHOTOGRAPH, exo_depth=depth)
    assert np.array_equal(Image.open(tmp_path / "ego.png"), expected.ego)
    assert np.array_equal(Image.open(tmp_path / "seen.png"), expected.seen)
    assert np.allclose(json.loads((tmp_path / "ego_from_exo.json").read_text()), expected.ego_from_exo, atol=1e-6)


def test_it_is_scored_beside_a_run_and_with_the_stores_depth(fourdiff, trained, tmp_path):
    flags = "--local", "--no-lpips", "--no-dists", "--no-clip", "--pairs", 4, "--out", tmp_path

    def psnr(row):
        return json.loads((tmp_path / "metrics.json").read_text())["scores"][row]["all"]["psnr"]

    fourdiff("compare", "zero-shot", trained, *flags)
    flat, mean_image = psnr("zero-shot"), psnr("mean_image")
    assert "store's own depth" in " ".join(
        fourdiff("evaluate", "zero-shot", "--data", "rooms-tiny", "--exo-depth", *flags).split()
    )
    assert psnr("model") > max(flat, mean_image) + 2


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["train", "--model.method", "zero-shot"], "nothing to train"),
        (["export", "zero-shot", "folder"], "no weights of its own"),
        (["evaluate", "zero-shot"], "--data STORE"),
    ],
)
def test_what_it_cannot_do_is_refused(fourdiff, words, remedy):
    assert remedy in " ".join(fourdiff(*words, code=1).split())
