"""A video or a photograph with no pose, through the commands and the server.

A model this small finds nobody, so its pose head is replaced by one that reads the frame's number from a corner.
"""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import requests
import torch
from playwright.sync_api import expect

from fourdiff_core.methods.method import Sighting
from fourdiff_core.methods.plus.model import Plus
from fourdiff_platform.io.locations import Location
from fourdiff_platform.prediction import workers
from fourdiff_platform.runs.promotion import Choice
from fourdiff_platform.serving.model_watcher import ModelWatcher
from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.pairs import decode_image, encode_image
from helpers.browser import Tab, chromium
from helpers.clients import export, without_downloads
from helpers.servers import serving
from helpers.sources import write_store
from helpers.videos import record, watch

FRAMES, HIDDEN = 70, range(30, 36)
PAIRS = list(film(0, 0, 0, "test", 32, 1, FRAMES))
EYES = np.linalg.inv([pair.ego_from_exo for pair in PAIRS])
QUICK = "--local", "--no-lpips", "--no-dists", "--no-clip"


def numbered(pair):
    image = decode_image(pair.exo)
    image[:8, :8] = 20 + 3 * pair.frame
    return image


def sight(self, views):
    """It is 10 cm too far to the right."""
    frames = ((255 * views.image[..., 2:6, 2:6].mean((2, 3, 4)).flatten() - 20) / 3).round().long().clamp(0, FRAMES - 1)
    poses = torch.tensor(EYES, dtype=torch.float32)[frames]
    poses[:, 0, 3] += 0.1
    confidence = torch.tensor([0.1 if frame in HIDDEN else 0.9 for frame in frames.tolist()])
    return Sighting(poses, confidence, torch.ones(len(frames)))


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(Plus, "sight", sight)
    return export(tmp_path / "model", model__method="plus")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return record(tmp_path_factory.mktemp("video") / "exo.mp4", [numbered(pair) for pair in PAIRS], crf="0")


def test_the_wearer_is_tracked_and_the_trajectory_repeats_the_video_on_ray(
    model, video, fourdiff, tmp_path, cluster, monkeypatch
):
    command = "predict", model, "--exo", video, "--exo-fov", 76
    assert "in 64 of the 70 frames" in fourdiff(*command, "--out", tmp_path / "here.mp4")
    keyframes = json.loads((trajectory := tmp_path / "here.trajectory.json").read_text())
    heads = np.linalg.inv([keyframe["ego_from_exo"] for keyframe in keyframes])[:, :3, 3]
    assert np.abs(heads - EYES[:, :3, 3] - [0.1, 0, 0]).max() < 0.04

    fourdiff(*command, "--trajectory", trajectory, "--no-steady", "--out", tmp_path / "alone.mp4")
    monkeypatch.setattr(workers, "repays_ray", lambda pixels: True)
    assert "Predict 2/2" in fourdiff(*command, "--trajectory", trajectory, "--out", tmp_path / "ray.mp4")
    here, on_ray, alone = (
        watch(tmp_path / f"{name}.mp4")[0][:, :, 384:].astype(int) for name in ("here", "ray", "alone")
    )
    assert np.abs(on_ray - here).mean((1, 2, 3)).max() < 1 < np.abs(alone - here).mean()  # frame 64 starts a task


def test_frames_of_which_the_footage_shows_nothing_are_counted(model, fourdiff, tmp_path):
    poses = np.tile(np.eye(4), (5, 1, 1))
    poses[2:4] = np.diag([-1, 1, -1, 1])
    np.save(trajectory := tmp_path / "poses.npy", poses)
    video = record(tmp_path / "exo.mp4", [decode_image(PAIRS[0].exo)] * 5)
    output = fourdiff("predict", model, "--exo", video, "--exo-fov", 76, "--trajectory", trajectory, "--out", tmp_path)
    assert "nothing of 2 of the 5 frames, of which the first is at 0.08 s" in output


def test_a_video_that_cannot_be_tracked_is_refused(model, fourdiff, video, tmp_path, monkeypatch):
    out = "--exo-fov", 76, "--out", tmp_path / "out.mp4"
    hidden = record(tmp_path / "hidden.mp4", [numbered(PAIRS[32])] * 3, crf="0")
    assert "Found nobody" in fourdiff("predict", model, "--exo", hidden, *out, code=1)
    assert "--head does not go with a video" in fourdiff(
        "predict", model, "--exo", video, "--head", "1,1", *out, code=1
    )
    assert "--exo-from-world for each" in fourdiff("predict", model, "--exo", video, "--exo", video, *out, code=1)
    without_downloads(monkeypatch)
    assert "Found nobody" in fourdiff("predict", "zero-shot", "--exo", hidden, *out, code=1)
    assert not list(tmp_path.glob("out*"))


def test_zero_shot_follows_a_person_who_looks_at_one_point(fourdiff, tmp_path, monkeypatch):
    class Bright(torch.nn.Module):
        def forward(self, photograph):
            columns = np.flatnonzero(np.asarray(photograph)[24, :, 0] > 128) / photograph.width
            return columns[0], 0.3, columns[-1], 1.0

    class BrightIsNear(torch.nn.Linear):
        def __init__(self):
            super().__init__(1, 1)

        def forward(self, image, focal):
            return torch.where(image[0] > 0.5, 1.0, 4.0)

    without_downloads(monkeypatch)
    monkeypatch.setattr("fourdiff_core.placing.PersonDetector", Bright)
    monkeypatch.setattr("fourdiff_core.methods.zero_shot.model.ZoeDepth", BrightIsNear)
    images = np.full((17, 48, 72, 3), 60, np.uint8)
    for number, image in enumerate(images):
        image[14:, 10 + 2 * number : 24 + 2 * number] = 250
    video = record(tmp_path / "walk.mp4", images)
    fourdiff("predict", "zero-shot", "--exo", video, "--exo-fov", 60, "--target", "36,8", "--out", tmp_path)
    keyframes = json.loads((tmp_path / "ego.trajectory.json").read_text())
    poses = np.linalg.inv([keyframe["ego_from_exo"] for keyframe in keyframes])
    assert poses[0, 0, 3] < -0.2 and poses[-1, 0, 3] > 0.1 and (np.diff(poses[:, 0, 3]) > 0).all()
    looked_at = poses[:, :2, 3] + poses[:, :2, 2] * (4 - poses[:, 2:3, 3]) / poses[:, 2:3, 2]
    assert np.abs(looked_at - [0, 4 * (8 - 24) / 62.35]).max() < 0.1


def test_evaluate_scores_the_estimated_pose_and_the_flicker(model, fourdiff, tmp_path):
    pairs = [pair._replace(exo=encode_image(numbered(pair))) for pair in PAIRS[:8]]
    write_store(tmp_path / "store", [*pairs[::-1], *(pair._replace(split="train", take="t") for pair in pairs[:2])])
    command = "evaluate", model, *QUICK, "--data", tmp_path / "store"

    def scores(*flags):
        fourdiff(*command, *flags, "--out", tmp_path / "report")
        found = json.loads((tmp_path / "report/metrics.json").read_text())["scores"]
        return {row: subsets["all"] for row, subsets in found.items()}

    plain, posed, video = scores(), scores("--estimate-pose"), scores("--video")
    assert posed["model"]["head_cm"] == pytest.approx(10, abs=0.01) and posed["model"]["gaze_deg"] < 0.1
    assert posed["true_pose"]["psnr"] == pytest.approx(plain["model"]["psnr"]) != posed["model"]["psnr"]
    distances = np.linalg.norm(EYES[:8, :3, 3] - EYES[:2, :3, 3].mean(0), axis=1)
    assert posed["mean_pose"]["head_cm"] == pytest.approx(100 * np.median(distances), abs=0.01)

    assert video["model"]["flicker"] < video["single_frames"]["flicker"] and video["truth"].keys() == {"flicker"}
    rows = pq.read_table(tmp_path / "report/samples.parquet").to_pylist()
    assert {row["frame"] for row in rows if row["row"] == "model" and row["flicker"] is None} == {0}
    assert "Flicker" in (tmp_path / "report/report.html").read_text()
    assert "has no pose head" in fourdiff(
        "evaluate", export(tmp_path / "paper"), *command[2:], "--estimate-pose", code=1
    )


def test_the_server_returns_the_pose_that_it_found_and_the_page_starts_with_it(model, tmp_path):
    (file := tmp_path / "exo.png").write_bytes(encode_image(numbered(PAIRS[5])))
    with serving(ModelWatcher(Location.of(tmp_path), Choice(str(model)))) as url, chromium() as browser:
        plain, full = (
            requests.post(f"{url}/v1/translate", fields, files={"exo": file.read_bytes()}, timeout=60)
            for fields in ({}, {"seen": True})
        )
        pose = np.array(json.loads(plain.headers["Fourdiff-Ego-From-Exo"]))
        assert np.linalg.inv(pose)[:3, 3] == pytest.approx(EYES[5, :3, 3] + [0.1, 0, 0], abs=1e-4)
        assert full.json()["confidence"] == pytest.approx(0.9) and full.json()["ego_from_exo"] == pose.tolist()
        with Tab(browser, url) as tab:
            tab.choose(file)
            tab.finished()
            expect(tab["head"]).to_be_visible()
            expect(tab["remarks"]).to_contain_text("confidence of 90%")
            assert tab.pose() == pytest.approx(pose)
