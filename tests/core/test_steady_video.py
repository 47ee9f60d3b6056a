"""The parts of a steady video, on a wall whose views are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from fourdiff_core import Batch, Pipeline, intrinsics
from fourdiff_core.card import ModelCard
from fourdiff_core.inputs.shots import Shot
from fourdiff_core.methods.zero_shot.config import ZeroShotConfig
from fourdiff_core.methods.zero_shot.model import ZeroShot
from fourdiff_core.video.flicker import Flicker
from fourdiff_core.video.painting import Painted, background_of, paint
from fourdiff_core.video.steadying import Steadier
from helpers import wall

SIDE = 64
EGO_K = intrinsics(40, (SIDE, SIDE))
HERE, RED = wall.camera(), (255, 0, 0)
TURN = [wall.camera((0.01 * frame, 0, 0.5), (0, 0.5 * frame, 0)) for frame in range(12)]


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def view(pose):
    return tensor(wall.photograph(pose, 4 * EGO_K * [[1], [1], [0.25]], (4 * SIDE,) * 2).reduce(4)).movedim(2, 0) / 255


def painted(image, pose, seen):
    inverse_depth = 1 / tensor(wall.depth(pose, EGO_K, (SIDE, SIDE)))
    return Painted(image, tensor(EGO_K), tensor(pose), torch.full((SIDE, SIDE), seen), inverse_depth)


def steadied(images, seen):
    steadier = Steadier()
    return [steadier(painted(x, pose, seen), at / 30) for at, (x, pose) in enumerate(zip(images, TURN, strict=True))]


class RedIsNear(torch.nn.Linear):
    """In place of ZoeDepth."""

    calls = 0

    def __init__(self):
        super().__init__(1, 1)

    def forward(self, image, focal):
        self.calls += 1
        return torch.where(image[0] - image[1] > 0.7, 1.5, wall.DISTANCE)


@pytest.fixture
def pipeline(monkeypatch):
    monkeypatch.setattr("fourdiff_core.methods.zero_shot.model.ZoeDepth", RedIsNear)
    model = ZeroShot(ZeroShotConfig(size=SIDE))
    return Pipeline(model, ModelCard.of(model.config, EGO_K.tolist(), {}), copy=False)


def framed(pipeline, photograph, pose, depth=None):
    return pipeline.batch_of(Shot.of(photograph, wall.K, depth).framed(pose, pipeline.config), EGO_K, 0)


def test_flicker_is_the_change_that_the_heads_motion_does_not_explain(pipeline):
    flicker, scores = Flicker(0), []
    for number, pose in enumerate(TURN[:4]):
        truth = framed(pipeline, wall.photograph(HERE), pose, wall.depth(HERE).astype(np.float32))
        truth = replace(truth, ego=view(pose)[None])
        scores.append(flicker(truth, torch.stack([view(pose), view(pose) + number % 2 * 20 / 255, view(TURN[0])])))
    right, blinking, frozen = torch.stack(scores[1:]).mean(0)
    assert scores[0].isnan().all() and right < 1 and blinking == pytest.approx(20, abs=0.5) and frozen > 8 * right


def test_what_was_invented_stays_in_its_place_when_the_head_turns():
    inventions = [view(TURN[0]), *torch.rand(11, 3, 1, 1, generator=torch.manual_seed(0)).expand(11, 3, SIDE, SIDE)]
    last = steadied(inventions, seen=False)[-1]

    def likeness(pose):
        pair = torch.stack([last, view(pose)])[:, 0, 16:-16, 16:-16].flatten(1)
        return torch.corrcoef(pair)[0, 1]

    assert likeness(TURN[-1]) > 0.95 and likeness(TURN[0]) < 0.5


def test_a_moving_hand_leaves_no_trail():
    images = [view(pose) for pose in TURN]
    for number, image in enumerate(images):
        image[:, 24:40, 4 * number : 4 * number + 12] = tensor(RED)[:, None, None] / 255
    for image, result in zip(images, steadied(images, seen=True), strict=True):
        assert (result - image).abs().max() < 0.1


def test_a_fixed_camera_shows_what_the_wearer_now_hides_and_seldom_estimates_depth(pipeline):
    def frame(number):
        """The wearer walks past, 1.5 m from the camera."""
        photograph, x = wall.photograph(HERE), 0.6 * number / 63 - 0.3
        middle = round(240 + wall.K[0, 0] * x / 1.5)
        photograph.paste(RED, (middle - 22, 160, middle + 22, 360))
        return framed(pipeline, photograph, wall.camera((x, 0, 1.5)))

    background = background_of(pipeline, 64, lambda numbers: Batch.join([frame(number) for number in numbers]))
    steady = [paint(pipeline, frame(number), number, background, None)[0] for number in range(17, 24)][-1]
    assert pipeline.model.depth.calls == 5 + 1
    alone, truth = pipeline.predict(frame(23)), view(wall.camera((0.6 * 23 / 63 - 0.3, 0, 1.5)))
    assert alone.prior.coverage.mean() < 0.8 and steady.prior.coverage.mean() > 0.97
    assert (steady.ego - truth).abs().mean() < 0.5 * (alone.ego - truth).abs().mean()


def test_a_camera_that_has_moved_gets_no_background(pipeline):
    background = background_of(pipeline, 1, lambda numbers: framed(pipeline, wall.photograph(HERE), HERE))
    moved = framed(pipeline, Image.new("RGB", wall.SIZE, "white"), HERE)
    prediction, (frame,) = paint(pipeline, moved, 0, background, None)
    assert frame.seen is None and prediction.ego.min() > 0.95
