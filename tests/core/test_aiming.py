import numpy as np
import pytest
from PIL import Image

from fourdiff_core import Pipeline, intrinsics, look_at
from fourdiff_core.card import ModelCard
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import UP, checked_pose, estimate_up, wearer_in_exo
from fourdiff_platform.store.pairs import decode_depth
from helpers.models import room_pairs, tiny_model

K = intrinsics(70, (640, 480))


def test_a_field_of_view_reaches_the_images_edges():
    left, right = np.linalg.solve(K, [[0, 640], [240, 240], [1, 1]]).T
    assert np.degrees(np.arccos(left @ right / np.linalg.norm(left) / np.linalg.norm(right))) == pytest.approx(70)


@pytest.mark.parametrize("seed", range(20))
def test_the_wearer_is_at_the_head_faces_the_target_and_is_level(seed):
    head, target = np.random.default_rng(seed).uniform([0, 0, 0.5], [640, 480, 6], (2, 3))
    pose = checked_pose(look_at(K, head, target), "pose")
    np.testing.assert_allclose(wearer_in_exo(K, pose), head)
    x, y, z, _ = pose @ [*np.linalg.solve(K, [*target[:2], 1]) * target[2], 1]
    assert abs(x) < 1e-9 and abs(y) < 1e-9 and z > 0
    assert pose[0, :3] @ UP == pytest.approx(0, abs=1e-9) and pose[1, :3] @ UP < 0


def test_straight_down_is_a_pose_and_the_head_itself_is_refused():
    checked_pose(look_at(K, [320, 240, 2], [320, 400, 2]), "pose")
    with pytest.raises(InputError, match="target is the same point"):
        look_at(K, [1, 2, 3], [1, 2, 3])


def test_the_floor_gives_up_where_the_camera_is_tilted():
    """The rooms' wearers hold their heads nearly level, so their x axes are nearly at right angles to up."""
    pairs = room_pairs(rooms=6, size=64)
    found = [abs(p.ego_from_exo[0, :3] @ estimate_up(decode_depth(p.exo_depth), p.exo_K)) for p in pairs]
    assert np.mean(found) < 0.6 * np.mean([abs(pair.ego_from_exo[0, :3] @ UP) for pair in pairs])


@pytest.mark.parametrize("framing", ["squeeze", "crop"])
def test_a_pipeline_takes_a_missing_depth_from_its_own_estimate(framing):
    model = tiny_model(model__framing=framing)
    pipeline = Pipeline(model, ModelCard.of(model.config, intrinsics(90, (32, 32)).tolist(), {}), "cpu", "fp32")
    photograph = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8))
    pose = pipeline.look_at(photograph, K, (330, 250), (400, 300, 9))
    u, v, z = wearer_in_exo(K, pose)
    result = pipeline(photograph, K, pose)
    assert (u, v) == pytest.approx((330, 250)) and z == pytest.approx(result.depth[15:23, 15:18].min(), rel=1e-3)
    with pytest.raises(InputError, match=r"head .* is outside the 640 x 480 image"):
        pipeline.look_at(photograph, K, (700, 1), (1, 1))
