import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from fourdiff_core import splat
from fourdiff_core.geometry import splatting
from fourdiff_core.geometry.cameras import transform, unproject
from fourdiff_core.geometry.splatting import rasterize
from helpers.models import DEVICES
from helpers.paths import ROOT
from helpers.plain import plain_splat


@pytest.fixture(params=["sparse", "dense"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(splatting, "requires_static_shapes", lambda x: request.param == "dense")


def scene(seed, height, width, size, dtype=torch.float64):
    rng = np.random.default_rng(seed)
    poses = np.tile(np.eye(4), (2, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, 0.3, (2, 3))).as_matrix()
    poses[:, :3, 3] = rng.normal(0, 0.7, (2, 3))
    exo_K = [[[width, 0.5, width / 2.1], [0, height, height / 1.9], [0, 0, 1]]] * 2
    ego_K = [[[size / 2, 0, size / 2], [0, size / 2.2, size / 2], [0, 0, 1]]] * 2
    parts = rng.random((2, 3, height, width)), rng.uniform(0.5, 3, (2, height, width)), exo_K, ego_K, poses
    return [torch.tensor(np.array(part), dtype=dtype) for part in parts]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["small_move", "sharp_turn", "inside_cloud"])
def test_matches_pytorch3d_in_values_and_gradients(case, device, either_path):
    golden = np.load(ROOT / "tests/golden/splat_pytorch3d.npz")
    saved = {key.partition("/")[2]: torch.tensor(golden[key], device=device) for key in golden if key.startswith(case)}
    features, depth = saved["features"].requires_grad_(), saved["depth"].requires_grad_()
    cameras = saved["exo_K"], saved["ego_K"], saved["ego_from_exo"]
    image, coverage = splat(
        features, depth, *cameras, *(saved[k].item() for k in ("size", "radius", "points_per_pixel"))
    )
    image.backward(saved["upstream"])
    found = {"image": image, "coverage": coverage, "grad_depth": depth.grad, "grad_features": features.grad}
    for name, value in found.items():
        assert (value - saved[name]).abs().max() <= 1e-4 * (saved[name].max() - saved[name].min()), name


@pytest.mark.parametrize("seed", range(12))
def test_matches_the_plain_renderer_on_random_scenes(seed, either_path):
    rng = np.random.default_rng(seed)
    height, width, size, per_pixel = rng.integers([5, 5, 6, 1], [30, 30, 24, 9]).tolist()
    inputs, radius = [x.requires_grad_() for x in scene(seed, height, width, size)], rng.uniform(0.4, 3.3)
    results = []
    for render in (splat, plain_splat):
        image, coverage = render(*inputs, size, radius, per_pixel)
        gradients = torch.autograd.grad(image.square().sum() + coverage.sum(), [inputs[0], inputs[1], inputs[4]])
        results.append([image, coverage, *gradients])
    torch.testing.assert_close(*results)


def test_equal_depths_are_ordered_by_index(either_path):
    features, depth, exo_K, ego_K, _ = scene(0, 12, 12, 12)
    inputs = features, torch.ones_like(depth), exo_K, ego_K, torch.eye(4).double().expand(2, 4, 4), 12, 2.0, 3
    torch.testing.assert_close(splat(*inputs), plain_splat(*inputs))


@pytest.mark.parametrize("bad", [0.0, -1.0, float("nan"), float("inf"), "behind"])
def test_points_that_are_not_there_give_holes_and_zero_gradients(bad, either_path):
    features, depth, exo_K, ego_K, pose = scene(0, 8, 8, 8, torch.float32)
    if bad == "behind":
        pose[:, 2, 3] = -100
    else:
        depth.fill_(bad)
    image, coverage = splat(features, depth.requires_grad_(), exo_K, ego_K, pose, 8)
    image.sum().backward()
    assert not image.any() and not coverage.any() and not depth.grad.any()


@pytest.mark.parametrize("most", [1, 16, 1000])
def test_both_paths_give_the_same_fragments_among_wild_points(most, monkeypatch):
    _, depth, exo_K, ego_K, pose = scene(3, 24, 24, 16, torch.float32)
    points = transform(pose, unproject(depth, exo_K))
    for start, wild in enumerate([torch.nan, torch.inf, -torch.inf, 1e30, -1e9, 1e-7]):
        for axis in range(3):
            points[:, axis, 3 * start + axis :: 50] = wild
    inputs = points, torch.arange(24 * 24) % 7 > 0, ego_K, 16, 2.0, most
    identity = torch.eye(24 * 24).expand(2, -1, -1)  # each channel shows one point's weights
    expected = rasterize(*inputs).composite(identity)
    monkeypatch.setattr(splatting, "requires_static_shapes", lambda x: True)
    actual = rasterize(*inputs).composite(identity)
    assert expected[1].any() and torch.equal(actual[0] > 1e-20, expected[0] > 1e-20)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-20)


def test_autocast_does_not_round_the_geometry():
    inputs = scene(1, 20, 20, 16, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = splat(*inputs, 16)
    torch.testing.assert_close(mixed, splat(*inputs, 16), rtol=0, atol=0)


def test_the_mixing_matrix_renders_tokens_as_a_splat_of_their_pixels_does(either_path):
    _, depth, exo_K, ego_K, pose = scene(2, 16, 16, 16)
    tokens = torch.randn(2, 5, 4, 4).double()
    image, _ = splat(F.interpolate(tokens, 16), depth, exo_K, ego_K, pose, 16)
    fragments = rasterize(transform(pose, unproject(depth, exo_K)), torch.tensor(True), ego_K, 16, 2.0, 16)
    mixed = fragments.compute_mixing_matrix(cells=8, tokens=4) @ tokens.flatten(2).mT
    torch.testing.assert_close(mixed.mT, F.avg_pool2d(image, 2).flatten(2))


def test_shapes_that_do_not_fit_are_named():
    features, depth, *cameras = scene(0, 8, 8, 8)
    with pytest.raises(ValueError, match=r"depth \[B, H, W\]"):
        splat(features, depth[:, None], *cameras, 8)
