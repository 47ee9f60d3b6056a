"""Finding the wearer: the pose head, the fusion of several views, and the track through a video."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from fourdiff_core import PairRandom, Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.geometry.fusing import fused_pose
from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_core.placing import with_pose
from fourdiff_core.video.tracking import smooth_track
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.sources.rooms.takes import film
from helpers.models import CPU, tiny_model

INSTANTS = [list(film(0, room, 0, "train", 32, 3, 1, exo_size=64)) for room in range(3)]


def errors(found, truth):
    """Metres between the heads, and degrees between the rotations, of two ego_from_exo."""
    difference = np.asarray(found, float) @ np.linalg.inv(truth)
    return np.linalg.norm(difference[:3, 3]), np.degrees(Rotation.from_matrix(difference[:3, :3]).magnitude())


def rigid(turn, place):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(turn, degrees=True).as_matrix(), place
    return pose


@pytest.fixture(scope="module")
def empty_rooms():
    """INSTANTS, with each wearer gone to stand behind the camera."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fourdiff_platform.sources.rooms.behind.filming.wearer", lambda *_: [])
        rooms = [list(film(0, room, 0, "train", 32, 3, 1, exo_size=64)) for room in range(3)]
    return [[pair._replace(ego_from_exo=rigid([0, 0, 0], [0, 0, 2])) for pair in pairs] for pairs in rooms]


@pytest.fixture(scope="module")
def pipeline(empty_rooms):
    """Its pose head knows INSTANTS by heart, and the same rooms when they are empty."""
    model = tiny_model(model__method="plus", model__pose__width=16)
    views = decode([pair for pairs in INSTANTS + empty_rooms for pair in pairs], model.config, [0] * 18).to(CPU).views
    optimizer, steps = torch.optim.Adam(model.pose.parameters()), 250
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps)
    for step in range(steps):
        optimizer.zero_grad()
        model.pose.loss(views, PairRandom(list(range(18 * step, 18 * step + 18)), CPU)).mean().backward()
        optimizer.step()
        schedule.step()
    return Pipeline(model, ModelCard.of(model.config, INSTANTS[0][0].ego_K.tolist(), {}))


def photograph(pair):
    return Image.open(io.BytesIO(pair.exo))


def test_the_pose_is_found_and_returned_and_gives_the_same_picture_when_it_is_passed(pipeline):
    for pair in (pairs[1] for pairs in INSTANTS):
        result = pipeline(photograph(pair), pair.exo_K)
        metres, degrees = errors(result.ego_from_exo, pair.ego_from_exo)
        assert metres < 0.15 and degrees < 10 and result.confidence > 0.5 and "Found the wearer" in result.remarks[0]
        again = pipeline(photograph(pair), pair.exo_K, result.ego_from_exo)
        assert again.confidence is None and np.abs(np.asarray(again.ego, int) - result.ego).max() <= 1
        wearer = pipeline.find_wearer(photograph(pair), pair.exo_K)
        assert wearer.head == pytest.approx(wearer_in_exo(pair.exo_K, result.ego_from_exo), abs=0.06)


def test_it_says_when_nobody_is_in_view(pipeline, empty_rooms):
    results = [pipeline(photograph(pair), pair.exo_K) for pairs in empty_rooms for pair in pairs]
    assert all(result.confidence < 0.5 and "Found nobody" in result.remarks[0] for result in results)


def test_calibrated_views_are_combined_in_any_axes_and_one_that_sees_nobody_is_passed_over(pipeline, empty_rooms):
    pairs, world = INSTANTS[1], rigid([20, -70, 5], [3, -1, 8])
    photographs, Ks = [photograph(pair) for pair in pairs], [pair.exo_K for pair in pairs]
    photographs[0] = photograph(empty_rooms[1][0])
    cameras = [np.linalg.inv(pair.ego_from_exo) @ world for pair in pairs]
    metres, degrees = errors(pipeline(photographs, Ks, exo_from_world=cameras).ego_from_exo, pairs[0].ego_from_exo)
    assert metres < 0.1 and degrees < 10


def test_the_true_pose_does_not_leak_into_the_estimate(pipeline):
    views = decode(INSTANTS[2], pipeline.config, [0], views=3).to(CPU).views
    elsewhere = with_pose(views, torch.from_numpy(rigid([50, 10, 0], [1, 2, 3]))[None])
    torch.testing.assert_close(pipeline.placer.sight(elsewhere), pipeline.placer.sight(views), atol=1e-4, rtol=0)


def test_a_crop_has_no_pose_head_since_the_pose_places_the_crop():
    config = tiny_model(model__method="plus").config
    assert config.finds_pose() and not replace(config, framing="crop").finds_pose()


@pytest.mark.parametrize("seed", range(5))
def test_cameras_that_misjudge_the_distance_still_triangulate_the_head(seed):
    random = np.random.default_rng(seed)
    truth = rigid(random.uniform(-90, 90, 3), random.normal(size=3))
    cameras = truth[:3, 3] + 2 * Rotation.random(rng=random).as_matrix()
    estimates = np.stack([truth @ rigid(turn, 0) for turn in ([9, 0, 0], [-9, 0, 0], [0, 0, 0])])
    estimates[:, :3, 3] += random.choice([-0.15, 0.15], (3, 1)) * (truth[:3, 3] - cameras)  # 30 cm each
    ones = torch.ones(1, 3, dtype=torch.float64)
    fused = fused_pose(torch.from_numpy(estimates)[None], torch.from_numpy(cameras)[None], ones, ones)[0]
    metres, degrees = errors(np.linalg.inv(fused), np.linalg.inv(truth))
    assert metres < 0.02 and degrees < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_a_track_is_smoother_than_its_sightings_and_bridges_gaps_and_wild_ones(seed):
    random, times = np.random.default_rng(seed), np.arange(90) / 30
    truth = np.linalg.inv([rigid([0, 20 * time, 0], [0.3 * time, 0, 2]) for time in times])
    seen = np.stack([rigid(random.normal(0, 2, 3), random.normal(0, 0.02, 3)) @ pose for pose in truth])
    seen[20] = rigid([0, 170, 0], [2, 0, 0])
    frames = np.r_[0:40, 60:90]
    track = smooth_track(times, frames, seen[frames])
    before, after = (np.array([errors(*x) for x in zip(poses, truth, strict=True)]) for poses in (seen, track))
    assert (np.median(after, 0) < 0.7 * np.median(before, 0)).all() and (after[5:-5].max(0) < [0.08, 8]).all()
    assert smooth_track(times[:1], frames[:1], seen[:1]) == pytest.approx(seen[:1])
