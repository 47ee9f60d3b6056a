"""Which pairs a capture gives, and that its splits do not leak."""

import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from fourdiff_platform.sources.capture import pairing
from fourdiff_platform.sources.capture.pairing import Cameras, choose_sources
from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.capture.splitting import split_captures, split_frames
from fourdiff_platform.sources.capture.survey import GRID
from helpers.alignment import on_walls, pinhole_rays
from helpers.captures import HIGH, LOW, SIZE, K, film, lens_fields, pose, read, save, walk, write_transforms

SMALL = K / [[6], [6], [1]]


def laps(count, seed):
    """One and a half times round the room, so that the camera comes back to where it has been."""
    noise = np.random.default_rng(seed).normal(size=(count, 5))
    angles = np.linspace(0, 3 * np.pi, count)
    return [
        pose(1.5 * np.array([np.sin(a), 0, np.cos(a)]) + 0.03 * n[:3], np.degrees(a) + 180 + 4 * n[3], 4 * n[4])
        for a, n in zip(angles, noise, strict=True)
    ]


def overlap(target, source):
    """Nothing hides anything in an empty box."""
    points = on_walls(target, pinhole_rays(SMALL, 24, 16), LOW, HIGH)
    x, y, z = np.moveaxis((points - source[:3, 3]) @ source[:3, :3] @ K.T, -1, 0)
    return ((z > 0) & (x > 0) & (x < SIZE[0] * z) & (y > 0) & (y < SIZE[1] * z)).mean()


@pytest.mark.parametrize("seed", range(2))
def test_pairs_obey_their_settings_and_no_split_is_near_another(tmp_path, capsys, seed):
    poses = laps(120, seed)
    write_transforms(tmp_path, poses, pinhole_rays(SMALL, 24, 16))
    settings = {"min_overlap": (0.4, 0.6)[seed], "min_baseline": (0.15, 0.08)[seed], "sources": 2 + seed}
    pairs, dropped = read(tmp_path, **settings, val_share=0.1, test_share=0.15)
    depth = float(capsys.readouterr().out.split("depth is ")[1].split()[0])
    assert depth == pytest.approx(np.median([film(x, pinhole_rays(SMALL, 24, 16))[1] for x in poses]), rel=0.1)

    used = {"train": set(), "val": set(), "test": set()}
    for pair in pairs:
        source = int(Path(pair.camera).stem)
        used[pair.split] |= {pair.frame, source}
        assert overlap(poses[pair.frame], poses[source]) > settings["min_overlap"] - 0.08
        assert np.linalg.norm(pair.ego_from_exo[:3, 3]) > 0.99 * settings["min_baseline"] * depth
    assert used["train"] and used["test"] and "near a held-out frame" in {drop.reason for drop in dropped}
    for ones, others in itertools.combinations(used.values(), 2):
        for one, other in itertools.product(ones, others):
            between = np.linalg.inv(poses[one]) @ poses[other]
            assert np.linalg.norm(between[:3, 3]) > 0.07 * depth or between[2, 2] < np.cos(np.radians(20))

    assert max(Counter((pair.take, pair.frame) for pair in pairs).values()) == settings["sources"]
    assert len({(pair.take, pair.frame) for pair in pairs}) == len({pair.frame for pair in pairs})
    assert len({(pair.take, pair.split) for pair in pairs}) == len({pair.take for pair in pairs})


def cameras_of(poses, depths):
    poses, lens = np.array(poses), K / [[SIZE[0]], [SIZE[1]], [1]]
    grids = np.ones((len(poses), GRID, GRID)) * np.reshape(depths, (-1, 1, 1))
    return Cameras(poses[:, :3, 3], poses[:, :3, :3], np.tile(lens, (len(poses), 1, 1)), grids)


def test_a_view_from_behind_or_through_a_wall_is_no_source():
    poses = [pose((0, 0, 0)), pose((0.25, 0, 0)), pose((0, 0, 2), yaw=180), pose((0, 0, -0.5))]
    assert choose_sources(cameras_of(poses, [1, 1, 1, 0.3]), np.arange(4), CaptureSettings())[0] == [1]
    assert choose_sources(cameras_of(poses, [1, 1, 1, 1.5]), np.arange(4), CaptureSettings())[0] == [3, 1]


def test_a_slow_video_finds_its_sources_with_bounded_work_for_each_frame(monkeypatch):
    tried, is_seen = [], pairing._is_seen
    monkeypatch.setattr(pairing, "_is_seen", lambda rays, *rest: tried.append(len(rays)) or is_seen(rays, *rest))
    poses = np.tile(np.eye(4), (1500, 1, 1))
    poses[:, 0, 3] = np.arange(1500) / 1000  # hundreds of frames are too near each target
    chosen = choose_sources(cameras_of(poses, 1), np.arange(1500), CaptureSettings())
    assert len(chosen) == 1500 and max(tried) <= pairing.CANDIDATES


def test_splits_have_their_shares_at_any_size():
    random = np.random.default_rng(0)
    for count in [*range(1, 30), *random.integers(30, 3000, 30)]:
        val, test = random.choice([0, 0.1, 0.25, 0.5], 2)
        settings = CaptureSettings(val_share=val, test_share=test)
        found = Counter(split_frames(count, settings))
        assert found.total() == count and abs(found["test"] - test * count) + abs(found["val"] - val * count) <= 1
        found = Counter(split_captures([str(number) for number in range(count)], settings).values())
        assert found.total() == count and (found["train"] or val + test == 1)
        assert count < 3 or (bool(found["val"]), bool(found["test"])) == (val > 0, test > 0)


def test_a_folder_is_split_by_capture_and_brought_to_one_scale(tmp_path):
    for name, scale in (("a", 1), ("b", 30), ("c", 0.1)):
        contents = write_transforms(tmp_path / name, walk(), depth=False)
        for frame in contents["frames"]:
            frame["transform_matrix"] = (np.array(frame["transform_matrix"])[:3] * [1, 1, 1, scale]).tolist()
        save(tmp_path / name, contents)
    (tmp_path / "notes").mkdir()
    pairs, _ = read(tmp_path, val_share=0.1, test_share=0.15)
    labels = {(pair.take, pair.scene, pair.split) for pair in pairs}
    assert [sorted(x) for x in zip(*labels, strict=True)] == [list("abc"), list("abc"), ["test", "train", "val"]]
    first, *others = ([pair.ego_from_exo for pair in pairs if pair.scene == name] for name in "abc")
    np.testing.assert_allclose(others, [first, first], atol=1e-4)


@pytest.mark.parametrize("maker", ["nerfstudio", "NeRF"])
def test_the_splits_that_a_capture_lists_are_kept(tmp_path, maker):
    poses = [pose((0.6 * number - 1.8, 0, 0)) for number in range(6)]
    contents = write_transforms(tmp_path, [*poses, pose((-1.78, 0, 0))])
    members = {"train": [2, 3, 4, 6], "test": [0, 1]}
    for split, numbers in members.items():
        if maker == "NeRF":
            frames = [contents["frames"][number] for number in numbers]
            (tmp_path / f"transforms_{split}.json").write_text(json.dumps(lens_fields() | {"frames": frames}))
            (tmp_path / "transforms.json").unlink(missing_ok=True)
        else:
            contents[f"{split}_filenames"] = [f"./images/{number}.png" for number in numbers]
            save(tmp_path, contents)
    pairs, _ = read(tmp_path)
    assert {(x.split, x.frame) for x in pairs} == {("test", 0), ("test", 1), ("train", 2), ("train", 3), ("train", 4)}
    assert {pair.split for pair in read(tmp_path, listed_splits=False)[0]} == {"train"}
