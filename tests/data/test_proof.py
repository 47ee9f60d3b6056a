"""The verdict on a store's poses, and whom the wearer's rules apply to."""

import json

import numpy as np
import pytest

from fourdiff_core.errors import InputError
from fourdiff_platform.evaluation.plausibility import find_flags
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.listing.settings import ListingSettings
from fourdiff_platform.sources.listing.source import plan_listing
from fourdiff_platform.sources.rooms.takes import film as film_room
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import Pair, decode_image, encode_depth, encode_image
from fourdiff_platform.store.proof.epipolar import Matches
from fourdiff_platform.store.proof.verdict import judge, quick_verdict
from helpers.alignment import pinhole_rays
from helpers.captures import FLIP, film, pose, walk
from helpers.models import room_pairs
from helpers.sources import read_plan, write_listing, write_store

K = np.array([[90, 0, 83.0], [0, 92, 58], [0, 0, 1]])
RAYS = pinhole_rays(K, 160, 120)
UNIT = "in another unit than the depth"
MISTAKES = {
    "inverted": np.linalg.inv,
    "in OpenGL axes": lambda matrix: FLIP @ matrix @ FLIP,
    "inverted and in OpenGL axes": lambda matrix: np.linalg.inv(FLIP @ matrix @ FLIP),
}


def pair_of(exo_pose, ego_pose, number=0):
    (exo, depth), (ego, _) = film(exo_pose, RAYS), film(ego_pose, RAYS)
    labels = "box", f"camera{number}", "train", "box", "Other", number
    ego_from_exo = np.linalg.inv(ego_pose) @ exo_pose
    return Pair(*labels, encode_image(exo), encode_image(ego), K, K, ego_from_exo, encode_depth(depth))


def changed(pairs, change):
    return [pair._replace(ego_from_exo=change(pair.ego_from_exo)) for pair in pairs]


def scaled(pairs, factor):
    return changed(pairs, lambda matrix: np.vstack([matrix[:3] * [1, 1, 1, factor], matrix[3]]))


def without_depth(pairs):
    return [pair._replace(exo_depth=None) for pair in pairs]


@pytest.fixture(scope="module")
def box():
    poses = walk(4)
    return [pair_of(poses[a], poses[b], n) for n, (a, b) in enumerate([(0, 1), (2, 1), (2, 3), (3, 2)])]


@pytest.fixture(scope="module", params=["features", "prior"])
def pairs(request, box):
    """Without depth only features can tell, and the small rooms have too few of those."""
    return without_depth(box) if request.param == "features" else room_pairs(2)


def test_right_poses_are_right_and_each_usual_mistake_is_named(pairs):
    assert judge(pairs).poses == "right"
    for name, change in MISTAKES.items():
        verdict = judge(changed(pairs, change))
        assert (verdict.poses, verdict.mistake) == ("wrong", name) and name in verdict.summary


@pytest.mark.parametrize("factor", [1000, 0.01, 3.28])
def test_only_depth_shows_a_wrong_unit(box, factor):
    for pairs in (box, room_pairs(2)):
        verdict = judge(scaled(pairs, factor))
        assert (verdict.poses, verdict.mistake, verdict.unit) == ("wrong", UNIT, "wrong")
        assert verdict.length_ratio == pytest.approx(factor, rel=0.1)
    verdict = judge(scaled(without_depth(box), factor))
    assert (verdict.poses, verdict.unit) == ("right", "unproved")


def test_a_mistake_with_no_name_and_one_in_part_of_a_store_are_found(box):
    assert judge(changed(box, lambda matrix: pose((0, 0, 0), pitch=12) @ matrix)).mistake == "unknown"
    verdict = judge(box * 4 + changed(box[1:], np.linalg.inv))
    assert verdict.mistake == "inverted" and "box camera1" in verdict.summary


def test_views_with_nothing_in_common_are_unproved_even_under_one_caption():
    caption = decode_image(pair_of(pose((0, 0, 0), pitch=60), np.eye(4)).exo)[:60]
    pairs = [pair_of(pose((0, 0, 0), yaw=70 * n), pose((0.5, 0, 0), yaw=70 * n + 130)) for n in range(4)]

    def captioned(image):
        return encode_image(np.vstack([caption, decode_image(image)[60:]]))

    for shown in (pairs, [pair._replace(exo=captioned(pair.exo), ego=captioned(pair.ego)) for pair in pairs]):
        assert judge(shown).poses == judge(changed(shown, np.linalg.inv)).poses == "unproved"


@pytest.mark.parametrize("seed", range(4))
def test_right_poses_are_never_wrong(seed):
    random = np.random.default_rng(seed)
    poses = [pose(random.uniform(-1, 1, 3), *random.normal(0, 15 * seed, 3)) for _ in range(4)]
    pairs = [pair_of(exo, ego) for exo, ego in zip(poses, [poses[0], *poses[:-1]], strict=True)]
    rooms = list(film_room(seed, 0, 0, "train", 32, 4, 1, layout=("behind", "around")[seed % 2]))
    for chosen in (pairs, without_depth(pairs), rooms, without_depth(rooms)):
        assert judge(chosen).pairs_against == 0


def test_the_distance_to_an_epipolar_line_is_that_to_the_nearest_point_of_the_ray():
    random = np.random.default_rng(0)
    for length in (0, 0.1, 1, 1, 10):
        matrix = pose(length * random.normal(size=3), *random.normal(0, 40, 3))
        exo, ego = (np.column_stack([random.normal(0, 0.5, (20, 2)), np.ones(20)]) for _ in range(2))
        points = np.geomspace(1e-5, 1e6, 4000)[:, None, None] * exo @ matrix[:3, :3].T + matrix[:3, 3]
        cosines = (points * ego).sum(-1) / np.linalg.norm(points, axis=-1) / np.linalg.norm(ego, axis=-1)
        np.testing.assert_allclose(Matches(exo, ego).errors(matrix), np.degrees(np.arccos(cosines.max(0))), atol=0.1)


def test_inspect_prints_only_json_and_train_warns(fourdiff, tmp_path, box):
    manifest = write_store(tmp_path, changed(box, np.linalg.inv))
    train = "train", "--preset", "tiny", "--data", tmp_path, "--batch-size", 2, "--local", "--dry-run"
    assert "Warning: The poses are wrong: they are inverted" in fourdiff(*train)
    found = json.loads(fourdiff("inspect", tmp_path, "--json", "--verify", "--pairs", 0))
    assert (found["poses"], found["mistake"], found["pairs_against"]) == ("wrong", "inverted", 4)
    assert "The poses are wrong" in (tmp_path / "inspect.html").read_text()

    (tmp_path / manifest.shards[0].file).unlink()
    assert quick_verdict(manifest).summary == found["summary"]  # it was kept, for these pairs only
    assert quick_verdict(write_store(tmp_path, box)).poses == "right"


def test_a_listing_has_a_wearer_if_its_cameras_look_at_one(tmp_path, box):
    def has_wearer(pairs, **settings):
        write_listing(tmp_path, pairs)
        return plan_listing(Location.of(tmp_path / "pairs.jsonl"), ListingSettings(**settings)).has_wearer

    assert has_wearer(room_pairs()) and all(has_wearer(changed(room_pairs(), x)) for x in MISTAKES.values())
    assert not has_wearer(box) and has_wearer(box, wearer=True) and not has_wearer(room_pairs(), wearer=False)
    with pytest.raises(InputError, match="--wearer needs lengths in metres"):
        has_wearer(without_depth(box), wearer=True)


def test_a_manifest_that_does_not_say_keeps_its_wearer_for_training(tmp_path, box):
    fingerprint = write_store(tmp_path, box).fingerprint
    saved = json.loads((file := tmp_path / "manifests/000001.json").read_text())
    del saved["wearer"]
    file.write_text(json.dumps(saved))
    manifest = Manifest.open(Location.of(tmp_path))
    assert manifest.has_wearer and manifest.fingerprint == fingerprint and not find_flags(manifest)
    file.write_text(json.dumps(saved | {"wearer": True}))
    assert len(find_flags(Manifest.open(Location.of(tmp_path)))) == 4


@pytest.mark.parametrize("listing", ["buddha/pairs.jsonl", "office/test_pairs.jsonl"])
def test_real_photographs(samples, listing):
    plan = plan_listing(Location.of(samples / listing), ListingSettings())
    pairs = sorted(read_plan(plan)[0], key=lambda pair: -np.trace(pair.ego_from_exo))[:3]
    assert not plan.has_wearer and judge(pairs).poses == "right"
    assert judge(changed(pairs, np.linalg.inv)).mistake == "inverted"
