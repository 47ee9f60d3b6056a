"""`fourdiff predict` for two points of a photograph, and for video."""

import io
import json
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from fourdiff_core import Pipeline, intrinsics
from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.prediction import workers
from fourdiff_platform.prediction.cameras import trajectory
from fourdiff_platform.prediction.footage import Video
from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.pairs import decode_image
from helpers.clients import PAIR, export, grey_levels_apart
from helpers.sources import write_store
from helpers.videos import record, watch

FRAMES = 70
PAIRS = list(film(0, 0, 0, "test", 32, 1, FRAMES))
POSES = np.stack([pair.ego_from_exo for pair in PAIRS])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(tmp_path_factory.mktemp("model"), model__diffusion__objective="flow")  # its noise shows


def panel(frame, index):
    """Of the panels after the exo view, without its title. In grey, since H.264 halves the colours' resolution."""
    return np.asarray(Image.fromarray(frame).convert("L"), int)[30:, 384 + 256 * index :][:, :256]


def enlarged(image):
    return np.asarray(image.resize((256, 256)).convert("L"))[30:]


def test_two_points_give_pipelines_picture_and_their_pose(model, fourdiff, tmp_path):
    (tmp_path / "exo.png").write_bytes(PAIR.exo)
    flags = "--exo", tmp_path / "exo.png", "--exo-fov", 76, "--head", "30,15", "--target", "50,40,3"
    fourdiff("predict", model, *flags, "--out", tmp_path)
    pipeline, photograph, K = (
        Pipeline.from_pretrained(model),
        Image.open(io.BytesIO(PAIR.exo)),
        intrinsics(76, (72, 48)),
    )
    pose = pipeline.look_at(photograph, K, (30, 15), (50, 40, 3))
    np.testing.assert_allclose(json.loads((tmp_path / "ego_from_exo.json").read_text()), pose)
    assert grey_levels_apart((tmp_path / "ego.png").read_bytes(), pipeline(photograph, K, pose).ego) == 0


def test_a_video_has_pipelines_frames_from_one_noise_beside_the_truth(model, fourdiff, tmp_path, cluster, monkeypatch):
    exo = record(tmp_path / "exo.mp4", [decode_image(pair.exo) for pair in PAIRS])
    truth = record(tmp_path / "ego.mkv", [decode_image(pair.ego) for pair in PAIRS])
    np.save(tmp_path / "poses.npy", POSES)
    command = "predict", model, "--exo", exo, "--exo-fov", 76, "--trajectory", tmp_path / "poses.npy", "--seed", 4
    fourdiff(*command, "--truth", truth, "--out", tmp_path / "here.mp4")
    frames, times = watch(tmp_path / "here.mp4")
    assert frames.shape == (FRAMES, 256, 384 + 512, 3) and times == pytest.approx(np.arange(FRAMES) / 25)
    pipeline, inputs, truths = Pipeline.from_pretrained(model), watch(exo)[0], watch(truth)[0]
    for number in (0, 63, 64, 69):
        same, other = (pipeline(Image.fromarray(inputs[number]), PAIRS[0].exo_K, POSES[number], seed=s) for s in (4, 5))
        error, wrong = (np.abs(panel(frames[number], 0) - enlarged(result.ego)).mean() for result in (same, other))
        assert error < 5 and error < wrong / 2
        assert np.abs(panel(frames[number], 1) - enlarged(Image.fromarray(truths[number]))).mean() < 4

    monkeypatch.setattr(workers, "repays_ray", lambda pixels: True)
    assert "Predict 2/2" in fourdiff(*command, "--truth", truth, "--out", tmp_path / "ray.mp4")
    assert np.abs(watch(tmp_path / "ray.mp4")[0].astype(int) - frames).mean() < 1

    (tmp_path / "cut.mp4").write_bytes(exo.read_bytes()[:3000])
    for changes, message in [
        (("--trajectory", json.dumps(POSES[:5].tolist())), "5 poses and the video has 70 frames"),
        (("--trajectory", json.dumps((POSES[:2] * 2).tolist())), "pose 0 must end in"),
        (("--truth", record(tmp_path / "short.mp4", inputs[:3])), "--truth has 3 frames"),
        (("--exo", tmp_path / "cut.mp4"), "is not a whole"),
        (("--out", exo), "would overwrite"),
        (("--head", "1,1"), "--head does not go with --trajectory"),
    ]:
        flags = dict([*zip(command[2::2], command[3::2], strict=True), ("--out", tmp_path / "no.mp4"), changes])
        assert message in fourdiff(*command[:2], *(word for flag in flags.items() for word in flag), code=1)
    assert not (tmp_path / "no.mp4").exists()


@pytest.mark.parametrize(
    ("cores", "gpus", "frames", "on_ray"),
    [(2, 0, 10**5, False), (64, 1, 10**5, False), (16, 0, 10**5, True), (8, 2, 10**5, True), (64, 8, 10, False)],
)
def test_ray_is_started_only_for_a_long_video_and_several_workers(monkeypatch, cores, gpus, frames, on_ray):
    monkeypatch.setattr("os.process_cpu_count", lambda: cores)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    assert workers.repays_ray(frames * 256**2) == on_ray


def test_a_take_becomes_a_video_in_the_order_of_its_frames(model, fourdiff, tmp_path):
    write_store(tmp_path / "store", PAIRS[5::-1])
    command = "predict", model, "--data", tmp_path / "store", "--out", tmp_path, "--take"
    fourdiff(*command, PAIRS[0].take, "--fps", 5)
    frames, times = watch(tmp_path / "ego.mp4")
    assert times == pytest.approx(np.arange(6) / 5)
    for frame, pair in zip(frames, PAIRS, strict=False):
        assert np.abs(panel(frame, 1) - enlarged(Image.open(io.BytesIO(pair.ego)))).mean() < 4
    assert f"Did you mean {PAIRS[0].take}?" in fourdiff(*command, "room0-0000", code=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("phone.mov", {"rotation": -90, "rate": Fraction(30000, 1001)}),
        ("open.mp4", {"x264-params": "open-gop=1:bframes=3:scenecut=0"}),
        ("browser.webm", {"codec": "libvpx-vp9", "deadline": "realtime"}),
        ("old.avi", {"codec": "mpeg4", "qmax": "2"}),
    ],
)
def test_any_stretch_of_videos_as_people_have_them_is_read_upright_and_in_step(tmp_path, name, options):
    images = np.zeros((FRAMES, 32, 48, 3), np.uint8)
    images[:, :16, :24] = (20 + 3 * np.arange(FRAMES))[:, None, None, None]
    footage = Video.open(Location.of(record(tmp_path / name, images, **options)))
    assert footage.size == (48, 32) and len(footage.times) == FRAMES
    for frames in (range(0, 9), range(19, 42), range(58, 70)):
        levels = [frame[4:12, 4:20].mean() for frame in footage.read(frames)]
        assert levels == pytest.approx(images[frames, 0, 0, 0], abs=2.1)


def test_between_keyframes_the_head_moves_straight_and_turns_evenly():
    ends = np.tile(np.eye(4), (2, 1, 1))
    ends[1, :3] = np.column_stack([Rotation.from_euler("y", 80, degrees=True).as_matrix(), [4, 0, 2]])
    keyframes = [{"time": 2 * number, "ego_from_exo": np.linalg.inv(end).tolist()} for number, end in enumerate(ends)]
    quarter = np.linalg.inv(trajectory(json.dumps(keyframes), np.array([0, 0.5, 2]))[1])
    np.testing.assert_allclose(quarter[:3, 3], [1, 0, 0.5], atol=1e-9)
    np.testing.assert_allclose(Rotation.from_matrix(quarter[:3, :3]).as_rotvec(degrees=True), [0, 20, 0], atol=1e-6)
    with pytest.raises(InputError, match="keyframe 1 needs a time"):
        trajectory(json.dumps([keyframes[0], keyframes[1] | {"time": "2"}]), np.array([0, 2]))
