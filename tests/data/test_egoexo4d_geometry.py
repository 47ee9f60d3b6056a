"""Stored frames must agree with their stored cameras to a quarter of a pixel."""

import itertools

import cv2
import numpy as np
import pytest

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.calibration import find_gopro, read_aria, read_gopro_rows
from fourdiff_platform.sources.egoexo4d.lenses import AriaLens, GoProLens
from fourdiff_platform.sources.egoexo4d.points import project_points
from fourdiff_platform.sources.egoexo4d.poses import read_poses
from fourdiff_platform.sources.egoexo4d.rectifying import ego_rectifier, exo_rectifier
from fourdiff_platform.store.pairs import decode_depth, decode_image, decode_mask
from helpers import egoexo_tree as tree
from helpers.alignment import on_walls, pinhole_rays, worst_shift
from helpers.sources import read_tree

RAYS = tree.ARIA["rays"]
GOPRO = GoProLens(3840, 2160, (1760, 1760, 1920, 1080, *tree.K_GOPRO))


def assert_aria_matches(lens, expected):
    """`expected` is where projectaria_tools puts the rays, upright and at 1408 px."""
    across, down, _ = lens.places(*RAYS.T)
    np.testing.assert_allclose(np.c_[across, down] * 1408 - 0.5, expected, atol=1e-3)


def aria_lens(side):
    return AriaLens(side, tuple(tree.ARIA[f"{side}/parameters"].tolist()))


@pytest.mark.parametrize("side", [2880, 1408])
def test_the_aria_lens_matches_projectaria_tools(side):
    assert_aria_matches(aria_lens(side), tree.ARIA["pixels"])


def test_the_gopro_lens_matches_opencv():
    points = np.c_[RAYS, np.ones(len(RAYS))][None]
    expected, _ = cv2.fisheye.projectPoints(
        points, np.zeros(3), np.zeros(3), tree.gopro_K(False), np.array(tree.K_GOPRO)
    )
    np.testing.assert_allclose(np.transpose(GOPRO.places(*RAYS.T)[:2]) * (3840, 2160) - 0.5, expected[0], atol=1e-6)


def test_the_exo_view_is_the_widest_with_no_empty_pixel():
    view = exo_rectifier(GOPRO, 256)
    assert view.size == (455, 256) and view.mask.all()
    assert not type(view)(GOPRO, view.K[0, 0] * 0.99, view.size).mask.all()


@pytest.mark.parametrize(
    ("lens", "shape"), [(GOPRO, (2160, 3840)), (GOPRO, (448, 796)), (aria_lens(2880), (1408, 1408))]
)
def test_detail_too_fine_for_the_output_turns_grey(lens, shape):
    view = (exo_rectifier if lens is GOPRO else ego_rectifier)(lens, 256)
    source_pixels = lens.focal * shape[1] / view.K[0, 0]
    stripes = 128 + 100 * np.sin(2 * np.pi * 0.85 / source_pixels * np.arange(shape[1]))  # 0.85 cycles an output pixel
    image = view(np.broadcast_to(stripes[None, :, None], (*shape, 3)).astype(np.uint8))
    middle = image[118:138, image.shape[1] // 2 - 10 :][:, :20]
    assert middle.std() < 4  # of 71 in the source


@pytest.mark.parametrize(
    "take",
    [
        {"sizes": ((796, 448), 448), "portrait": ["gp02"], "cameras": ["gp01", "gp02"], "aria": "Aria04"},
        {"sizes": ((3840, 2160), 704), "folder": "", "aria_side": 1408, "cameras": ["cam01"], "frames": 3},
    ],
    ids=["448 px, portrait, other names", "full size, calibration at 1408"],
)
def test_stored_frames_agree_with_stored_cameras(tmp_path, take):
    # At a lower quality, the encoder itself moves the pattern by up to 0.3 px, differently for each number of threads.
    take = {"frames": 7, "crf": "4", "threads": "1"} | take
    tree.add_points(tree.add_take(tmp_path, "a", **take))
    pairs, dropped = read_tree(tmp_path, fps=15)
    assert not dropped and len(pairs) == len(take["cameras"]) * (take["frames"] + 1) // 2
    for pair in pairs:
        world_from_exo = tree.world_from_exo(take["cameras"].index(pair.camera))
        world_from_ego = world_from_exo @ np.linalg.inv(pair.ego_from_exo)
        exo, ego, mask = decode_image(pair.exo), decode_image(pair.ego), decode_mask(pair.ego_mask)
        for image, K, pose, valid in (ego, pair.ego_K, world_from_ego, mask), (exo, pair.exo_K, world_from_exo, None):
            points = on_walls(pose, pinhole_rays(K, *image.shape[1::-1]), tree.LOW, tree.HIGH)
            assert worst_shift(image, tree.paint(points, pair.frame), valid) < 0.25
        assert min(exo.shape[:2]) == 448 and pair.ego_K[0, 0] == 75 and mask.mean() == pytest.approx(0.6, abs=0.03)
        assert ego[~cv2.dilate(np.uint8(mask), np.ones((17, 17))).astype(bool)].max() < 20

        depth, truth = decode_depth(pair.exo_depth), (points - world_from_exo[:3, 3]) @ world_from_exo[:3, 2]
        assert (depth > 0).sum() > 3000 and np.abs(depth / truth - 1)[depth > 0].max() < 0.03


def test_the_sample_trees_views_agree_with_each_other(samples):
    """Its room is a box, which its points give. The walls in each view are drawn again from each exo view."""
    root = samples / "egoexo4d"
    cloud = np.loadtxt(
        root / "takes/lab_cooking01_2/trajectory/semidense_points.csv.gz",
        delimiter=",",
        skiprows=1,
        usecols=(2, 3, 4, 6),
    )
    cloud = cloud[cloud[:, 3] < 0.01, :3]
    low, high = ([np.median(x[np.abs(x - np.quantile(x, q)) < 0.03]) for x in cloud.T] for q in (0.02, 0.98))
    furniture = cloud[np.minimum(cloud - low, high - cloud).min(1) > 0.03]
    furniture = np.concatenate(
        [np.minimum(furniture[::3], [9, 9, low[2] + up]) for up in (0, 0.3, 0.6, 9)]
    )  # it stands
    pairs, dropped = read_tree(root, fps=3, exo_size=256)
    assert [drop.reason for drop in dropped] == ["never released"] and len(pairs) == 5 * 8
    shifts = []
    for (take, _), instant in itertools.groupby(pairs, lambda pair: (pair.take, pair.frame)):
        file, views = Location.of(root / "takes" / take / "trajectory/gopro_calibs.csv"), []
        for pair in instant:
            pose = find_gopro(read_gopro_rows(file), pair.camera, file).world_from_camera
            views.append((decode_image(pair.exo), pair.exo_K, pose, True))
        ego = decode_image(pair.ego), pair.ego_K, pose @ np.linalg.inv(pair.ego_from_exo), decode_mask(pair.ego_mask)
        ego, *views = (_without(furniture, *view) for view in (ego, *views))
        for target, source in [*((ego, view) for view in views), *itertools.permutations(views, 2)]:
            shifts.append(_redrawn_shift(target, source, low, high))
    shifts = [shift for shift in shifts if shift is not None]
    assert len(shifts) > 40 and max(shifts) < 0.25


def _without(points, image, K, pose, mask):
    x, y, z = K @ ((points - pose[:3, 3]) @ pose[:3, :3]).T
    hidden = np.zeros(image.shape[:2], np.uint8)
    for u, v, depth in np.c_[x / z, y / z, z][z > 0.1]:
        cv2.circle(hidden, (int(u), int(v)), int(3 + 0.2 * K[0, 0] / depth), 1, -1)
    return image, K, pose, mask & (hidden == 0)


def _redrawn_shift(target, source, low, high):
    (image, K, pose, mask), (other, other_K, other_pose, other_mask) = target, source
    points = on_walls(pose, pinhole_rays(K, *image.shape[1::-1]), low, high)
    x, y, z = np.moveaxis((points - other_pose[:3, 3]) @ other_pose[:3, :3] @ other_K.T, -1, 0)
    u, v = np.float32(x / z - 0.5), np.float32(y / z - 0.5)
    # Only where the source is about as sharp as the target: its error is then not magnified.
    stretch = np.linalg.svd(np.stack([*np.gradient(u), *np.gradient(v)], -1).reshape(*u.shape, 2, 2), compute_uv=False)
    valid = (
        mask
        & (z > 0)
        & (u > 1)
        & (v > 1)
        & (u < other.shape[1] - 2)
        & (v < other.shape[0] - 2)
        & (stretch[..., 1] > 0.5)
    )
    valid &= cv2.remap(np.uint8(other_mask), u, v, cv2.INTER_NEAREST) > 0
    return worst_shift(image, cv2.remap(np.float32(other), u, v, cv2.INTER_CUBIC), valid)


@pytest.mark.parametrize("side", [2880, 1408])
def test_real_aria_calibrations_are_read_as_projectaria_tools_reads_them(samples, side):
    ours = read_aria(Location.of(samples / f"aria/online_calibration_{side}.jsonl"))
    assert ours.lens.side == side
    np.testing.assert_allclose(ours.device_from_sensor, tree.ARIA[f"real/{side}/device_from_sensor"], atol=1e-9)
    assert_aria_matches(ours.lens, tree.ARIA[f"real/{side}/pixels"])


def test_real_trajectories_gopros_and_points_are_read_as_projectaria_tools_reads_them(samples):
    trajectory, gopros, points = (
        samples / "aria" / n for n in ("closed_loop_trajectory.csv", "gopro_calibs.csv", "semidense_points.csv.gz")
    )
    times = tree.ARIA["real/times"]
    ours = read_poses(Location.of(trajectory), np.arange(len(times)), times)
    np.testing.assert_allclose(ours.world_from_device, tree.ARIA["real/world_from_device"], atol=1e-6)

    gopro = find_gopro(read_gopro_rows(Location.of(gopros)), "cam01", Location.of(gopros))
    np.testing.assert_allclose(gopro.world_from_camera, tree.ARIA["real/world_from_gopro"], atol=1e-5)
    np.testing.assert_allclose(gopro.lens.parameters, tree.ARIA["real/gopro_parameters"], rtol=1e-6)

    view = exo_rectifier(gopro.lens, 256)
    cameras = {"foreign": (gopro, view), "local": (gopro._replace(graph=ours.graphs[0]), view)}
    depths = project_points(Location.of(points), cameras)
    assert not depths["foreign"].any() and (depths["local"] > 0).sum() > 500
