"""Captures in each maker's conventions, against pictures rendered afresh through the stored cameras."""

import json
import shutil
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from PIL import Image

from fourdiff_core.errors import InputError
from fourdiff_platform import load
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources import SOURCES
from fourdiff_platform.sources.ingest import ingest
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import decode_depth, decode_image, decode_mask
from fourdiff_platform.store.proof.verdict import QUICK, prove
from helpers import captures
from helpers.alignment import pinhole_rays, worst_shift
from helpers.captures import SIZE, K, film, lens_fields, lens_rays, plan, read, save, walk, write_transforms
from helpers.sources import comparable

POSES = walk()
FOCAL_AND_CENTRE = K[0, 0], K[1, 1], K[0, 2], K[1, 2]
ONE_FOCAL = np.array([[120, 0, 72.0], [0, 120, 48], [0, 0, 1]])
WIDE = np.array([[62, 0, 73.0], [0, 63, 47], [0, 0, 1]])
UNSET = dict.fromkeys(lens_fields())


def check(pairs, poses=POSES, scale=1.0, count=6):
    assert len(pairs) == count
    for pair in pairs:
        exo_pose, ego_pose = poses[int(Path(pair.camera).stem)], poses[pair.frame]
        truth = np.linalg.inv(ego_pose) @ exo_pose
        np.testing.assert_allclose(pair.ego_from_exo[:3], truth[:3] * [1, 1, 1, scale], atol=1e-6, rtol=1e-4)
    for pair in pairs[:2]:
        exo_pose = poses[int(Path(pair.camera).stem)]
        for data, lens, pose in ((pair.ego, pair.ego_K, poses[pair.frame]), (pair.exo, pair.exo_K, exo_pose)):
            image = decode_image(data)
            expected, z = film(pose, pinhole_rays(lens, *image.shape[1::-1]))
            assert worst_shift(image, expected) < 0.12
        if pair.exo_depth:
            depth = decode_depth(pair.exo_depth)
            assert (depth > 0).sum() > 60 and np.quantile(np.abs(depth / z / scale - 1)[depth > 0], 0.9) < 0.03


@pytest.mark.parametrize(
    ("fields", "lens"),
    [
        ({}, ()),
        ({"k1": -0.2, "k2": 0.05, "k3": 0.02, "p1": 0.02, "p2": -0.01}, ([-0.2, 0.05, 0.02, -0.01, 0.02],)),
        ({"distortion_params": [0.15, 0, 0, 0, -0.02, 0.01]}, ([0.15, 0, -0.02, 0.01],)),
        ({"camera_model": "OPENCV_FISHEYE", "k1": 0.05, "k4": 0.01}, ([0.05, 0, 0, 0.01], True)),
        ({"camera_model": "OPENCV_FISHEYE", **lens_fields(WIDE)}, ([0, 0, 0, 0], True, WIDE)),
        ({"is_fisheye": True, "k1": 0.05, "k3": -0.02, "p1": 0}, ([0.05, 0, -0.02, 0], True)),
        (UNSET | {"camera_angle_x": 2 * np.arctan(72 / 120)}, (None, False, ONE_FOCAL)),
        (UNSET | {"y_fov": np.degrees(2 * np.arctan(48 / 120))}, (None, False, ONE_FOCAL)),
        ({name: 4 * value for name, value in lens_fields().items()}, ()),  # the images have been reduced
    ],
)
def test_each_lens_of_a_transforms_file(tmp_path, fields, lens):
    write_transforms(tmp_path, POSES, lens_rays(*lens), **fields)
    pairs, dropped = read(tmp_path, size=80, exo_size=500)
    check(pairs)
    assert not dropped
    assert [decode_image(image).shape[:2] for image in (pairs[0].ego, pairs[0].exo)] == [(80, 120), (96, 144)]


def test_each_frame_may_have_its_own_lens(tmp_path):
    lenses = [K, ONE_FOCAL, K * [[1.1], [1.05], [1]]]
    rays = [lens_rays([0.1 * number, 0, 0, 0], K=lens) for number, lens in enumerate(lenses)]
    contents = write_transforms(tmp_path, POSES, rays)
    for number, frame in enumerate(contents["frames"]):
        frame |= lens_fields(lenses[number]) | {"k1": 0.1 * number, "file_path": f".\\images\\{number}"}
    contents["frames"].reverse()
    save(tmp_path, contents)
    check(read(tmp_path)[0])


@pytest.mark.parametrize(("orientation", "roll"), [(6, -90), (3, 180), (8, 90)])
def test_a_phone_held_on_its_side_is_stored_upright(tmp_path, orientation, roll):
    held = [pose @ captures.pose((0, 0, 0), roll=-roll) for pose in POSES]
    write_transforms(tmp_path, held, lens_rays([0.1, 0, 0.02, 0]), k1=0.1, p1=0.02)
    exif = Image.Exif()
    exif[0x0112] = orientation
    for file in (tmp_path / "images").iterdir():
        Image.open(file).copy().save(file, exif=exif)
    check(read(tmp_path)[0])


@pytest.mark.parametrize(
    ("model", "parameters", "lens", "scale"),
    [
        ("PINHOLE", FOCAL_AND_CENTRE, (), 1),
        ("SIMPLE_RADIAL", (120, 72, 48, -0.15), ([-0.15, 0, 0, 0], False, ONE_FOCAL), 1),
        ("FULL_OPENCV", (*FOCAL_AND_CENTRE, 0.1, 0, 0.02, 0, 0, 0.2, 0, 0), ([0.1, 0, 0.02, 0, 0, 0.2, 0, 0],), 500),
        ("OPENCV_FISHEYE", (*FOCAL_AND_CENTRE, 0.05, 0.01, 0, 0), ([0.05, 0.01, 0, 0], True), 0.001),
    ],
)
def test_a_colmap_model_in_text_and_binary(tmp_path, model, parameters, lens, scale):
    folder = captures.write_colmap(tmp_path, POSES, [model, *SIZE, *parameters], lens_rays(*lens), scale)
    pairs, _ = read(tmp_path)
    first = pairs[0]
    truth = POSES[first.frame][:3, 3] - POSES[int(first.camera[0])][:3, 3]
    kept = np.linalg.norm(first.ego_from_exo[:3, 3]) / np.linalg.norm(truth)
    check(pairs, scale=kept)
    assert first.exo_depth and (kept == pytest.approx(1) if scale == 1 else 0.5 < kept < 1.2)
    assert not plan(tmp_path).in_metres and plan(tmp_path, metric=True).in_metres

    pycolmap.Reconstruction(folder).write_binary(folder)
    for file in folder.glob("*.txt"):
        file.unlink()
    assert comparable(read(folder)[0]) == comparable(pairs)
    (folder / "points3D.bin").unlink()
    with pytest.raises(InputError, match="not a whole COLMAP model"):
        read(tmp_path)


def test_a_colmap_capture_with_its_images_elsewhere(tmp_path):
    captures.write_colmap(tmp_path, POSES, ["PINHOLE", *SIZE, *FOCAL_AND_CENTRE], lens_rays())
    (tmp_path / "images").rename(tmp_path / "input")
    with pytest.raises(InputError, match="--images"):
        read(tmp_path)
    check(read(tmp_path, images="input")[0])
    (tmp_path / "colmap").mkdir()
    (tmp_path / "sparse").rename(tmp_path / "colmap/sparse")  # as nerfstudio keeps it
    for given in (".", "colmap", "colmap/sparse", "colmap/sparse/0"):
        assert len(read(tmp_path / given, images="input")[0]) == 6


@pytest.mark.parametrize("maker", ["nerfstudio", "instant-ngp", "COLMAP"])
def test_masks_hide_targets_and_depth(tmp_path, maker):
    left = np.zeros(SIZE[::-1], np.uint8)
    left[:, :48] = 255
    if maker == "COLMAP":
        captures.write_colmap(tmp_path, POSES, ["PINHOLE", *SIZE, *FOCAL_AND_CENTRE], lens_rays())
    else:
        contents = write_transforms(tmp_path, POSES)
        contents["frames"][1] |= {"mask_path": "mask.png"} if maker == "nerfstudio" else {}
        save(tmp_path, contents)
    file = {"nerfstudio": "mask.png", "instant-ngp": "images/dynamic_mask_1.png", "COLMAP": "masks/1.png.png"}[maker]
    (tmp_path / file).parent.mkdir(exist_ok=True)
    Image.fromarray(left if maker == "instant-ngp" else 255 - left).save(tmp_path / file)
    for pair in read(tmp_path)[0]:
        assert (decode_mask(pair.ego_mask) == (left == 0)).all() if pair.frame == 1 else pair.ego_mask is None
        assert decode_depth(pair.exo_depth)[:, :48].any() == (not pair.camera.endswith("1.png"))


def test_the_unit_of_depth(tmp_path):
    contents = write_transforms(tmp_path, POSES)
    assert plan(tmp_path).in_metres and not plan(tmp_path, metric=False).in_metres
    depths = [np.asarray(Image.open(tmp_path / f"{number}-depth.png")) for number in range(3)]
    for number, frame in enumerate(contents["frames"]):
        np.save(tmp_path / f"{number}.npy", depths[number] / 1000)
        frame["depth_file_path"] = f"{number}.npy"
    save(tmp_path, contents)
    with pytest.raises(InputError, match="--depth-unit 1 for metres"):
        read(tmp_path)
    check(read(tmp_path, depth_unit=1)[0])

    for number, frame in enumerate(contents["frames"]):  # instant-ngp's, and as sparse as COLMAP's points
        points = np.zeros_like(depths[number])
        points[1::7, 1::7] = 5 * depths[number][1::7, 1::7]
        Image.fromarray(points).save(tmp_path / f"{number}-depth.png")
        frame |= {"depth_file_path": None, "depth_path": f"{number}-depth.png"}
    save(tmp_path, contents | {"integer_depth_scale": 0.0002})
    pairs, _ = read(tmp_path, size=64)
    check(pairs)
    assert np.count_nonzero(decode_depth(pairs[0].exo_depth)) == np.count_nonzero(points)


@pytest.mark.parametrize("factor", [1000, 0.01])
def test_poses_in_another_unit_than_the_depth_are_refused(tmp_path, factor):
    contents = write_transforms(tmp_path, POSES)
    for frame in contents["frames"]:
        frame["transform_matrix"] = (np.array(frame["transform_matrix"])[:3] * [1, 1, 1, factor]).tolist()
    save(tmp_path, contents)
    with pytest.raises(InputError, match="in different units"):
        read(tmp_path)
    assert len(read(tmp_path, depth_unit=factor / 1000, metric=False)[0]) == 6


def test_without_depth_features_give_the_scale(tmp_path, capsys):
    write_transforms(tmp_path, POSES, depth=False)
    pairs, _ = read(tmp_path)
    check(pairs)
    assert not pairs[0].exo_depth and not plan(tmp_path).in_metres
    assert 2.4 < float(capsys.readouterr().out.split("depth is ")[1].split(",")[0]) < 3.4


@pytest.mark.parametrize(
    ("damage", "lost", "reason"),
    [
        (lambda folder, frame: (folder / "images/3.png").unlink(), "frame", "no image"),
        (lambda folder, frame: (folder / "images/3.png").write_text("?"), "frame", "bad image"),
        (lambda folder, frame: Image.new("RGB", (96, 96)).save(folder / "images/3.png"), "frame", "bad image"),
        (lambda folder, frame: frame.update(transform_matrix=[[float("-inf")] * 4] * 4), "frame", "bad pose"),
        (lambda folder, frame: frame.update(fl_x=-1), "frame", "bad lens"),
        (lambda folder, frame: frame.update(mask_path="none.png"), "frame", "bad mask"),
        (lambda folder, frame: (folder / "3-depth.png").unlink(), "depth map", "missing or bad"),
    ],
)
def test_a_bad_file_costs_what_depends_on_it(tmp_path, damage, lost, reason):
    contents = write_transforms(tmp_path, walk(4))
    damage(tmp_path, contents["frames"][3])
    save(tmp_path, contents)
    pairs, (drop,) = read(tmp_path)
    assert (drop.lost, drop.reason, drop.camera) == (lost, reason, "images/3.png")
    assert {pair.frame for pair in pairs} == set(range(3 if lost == "frame" else 4))


def test_an_image_that_is_cut_off_costs_its_pairs(tmp_path):
    write_transforms(tmp_path, POSES)
    Image.open(file := tmp_path / "images/2.png").copy().save(file, "JPEG", quality=95)
    file.write_bytes(file.read_bytes()[:2000])
    pairs, dropped = read(tmp_path)
    assert len(pairs) == 2 and [drop.lost for drop in dropped] == ["pair"] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": []}, "lists no frames"),
        ({"frames": [{"file_path": "images/0.png"}]}, "frame 0: it has no 'transform_matrix'"),
        ({"frames": [3]}, "frame 0: a value is not of its kind"),
        ({"fl_x": None, "fl_y": None}, "no focal length"),
        ({"k1": "much"}, "not of its kind"),
        ({"camera_model": "EQUIRECTANGULAR"}, "the lens EQUIRECTANGULAR is not read"),
        ({"latlong": True}, "the lens latlong is not read"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, change, message):
    save(tmp_path, write_transforms(tmp_path, POSES[:1]) | change)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_an_unknown_folder_gets_the_list_of_sources(fourdiff, tmp_path):
    (tmp_path / "walk.mp4").write_bytes(b"video")
    for source in (tmp_path, tmp_path / "walk.mp4"):
        output = fourdiff("ingest", source, "store", code=1)
        assert all(word in output for word in ("takes.json", "pairs.jsonl", "transforms.json", "COLMAP"))
    write_transforms(tmp_path, POSES[:1])
    assert "--fps does not apply to a capture" in fourdiff("ingest", tmp_path, "store", "--fps", 2, code=1)
    assert "add up to more than 1" in fourdiff("ingest", tmp_path, "store", "--val-share", 0.9, code=1)
    assert "Dropped 1 target: no source" in fourdiff("ingest", tmp_path, tmp_path / "store", code=1)


def test_a_capture_is_ingested_once_proved_and_trained_with_nobody_left_out(fourdiff, tmp_path):
    write_transforms(tmp_path / "room", walk(4))
    source, store = Location.of(tmp_path / "room"), Location.of(tmp_path / "store")
    first = ingest(SOURCES["capture"], captures.EVERY_FRAME, store, source, local=True)
    assert ingest(SOURCES["capture"], {}, store, source, local=True) == first == Manifest.open(store)
    found = json.loads(fourdiff("inspect", store, "--json", "--pairs", 0))
    assert [found[key] for key in ("poses", "unit", "metric", "wearer", "flagged")] == [
        "right",
        "right",
        True,
        False,
        [],
    ]

    flags = "--preset tiny --local --model.method plus --steps 1 --batch-size 2 --model.depth.fit_steps 1"
    assert "poses are wrong" not in fourdiff("train", *flags.split(), "--data", store, "--name", "capture")
    assert load("capture").model.head_radius == 0

    shutil.copy(tmp_path / "room/images/0.png", tmp_path / "room/images/1.png")
    assert ingest(SOURCES["capture"], {}, store, source, local=True).fingerprint != first.fingerprint


def test_the_office(samples, tmp_path):
    contents = json.loads((samples / "office/transforms.json").read_text())
    for name in ("images", "depth"):
        (tmp_path / name).symlink_to(samples / "office" / name)
    save(tmp_path, contents | {"frames": contents["frames"][:24]})
    store = Location.of(tmp_path / "store")
    verdict = prove(ingest(SOURCES["capture"], captures.EVERY_FRAME, store, Location.of(tmp_path), local=True), QUICK)
    assert (verdict.poses, verdict.unit) == ("right", "right")
