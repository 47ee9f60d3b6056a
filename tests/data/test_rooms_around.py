"""The layout `around`, judged by its stored pairs."""

from functools import cache

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from fourdiff_platform.evaluation.plausibility import find_flags, problems
from fourdiff_platform.sources.rooms.around import raycast, wearer
from fourdiff_platform.sources.rooms.around.motion import Motion
from fourdiff_platform.sources.rooms.around.paints import Paint
from fourdiff_platform.sources.rooms.around.solids import moved, placement, solid
from fourdiff_platform.sources.rooms.cameras import Sensor, world_from_camera
from fourdiff_platform.sources.rooms.takes import EGO_VIEW, film
from fourdiff_platform.store.pairs import decode_depth, decode_image
from helpers.alignment import pinhole_rays
from helpers.sources import comparable, write_store

LAMP, SHARP = (0, 0, 2.5), 192


def take(room, size=32, cameras=4, frames=1, **more):
    return list(film(0, room, 0, "train", size, cameras, frames, layout="around", **more))


@cache
def sharp_take(room):
    return take(room, SHARP)


def in_ego_axes(pair):
    """Each exo pixel's point, [H, W, 3]."""
    depth = decode_depth(pair.exo_depth)
    points = pinhole_rays(pair.exo_K, *depth.shape[::-1]) * depth[..., None]
    return points @ pair.ego_from_exo[:3, :3].T + pair.ego_from_exo[:3, 3]


def in_ego_image(pair):
    """Each exo pixel's u, v and depth there, and its colour, for those that fall inside and face the wearer."""
    points = in_ego_axes(pair)
    faces_wearer = (np.cross(*np.gradient(points, axis=(0, 1))) * points).sum(-1) < 0
    x, y, z = np.moveaxis(points @ pair.ego_K.T, -1, 0)
    u, v = x / z, y / z
    inside = faces_wearer & (z > 0.1) & (np.minimum(u, v) > 1) & (np.maximum(u, v) < SHARP - 1)
    return u[inside], v[inside], z[inside], decode_image(pair.exo)[inside]


def gains_and_errors(pairs, shift=(0, 0)):
    """Of each exo image against the ego image, without the points that some camera's points hide from the wearer."""
    clouds, nearest = [in_ego_image(pair) for pair in pairs], np.full((SHARP, SHARP), 99.0)
    for u, v, z, _ in clouds:
        np.minimum.at(nearest, (v.astype(int), u.astype(int)), z)
    nearest, ego, found = cv2.erode(nearest, np.ones((5, 5))), np.float32(decode_image(pairs[0].ego)), []
    for u, v, z, colours in clouds:
        seen = z < 1.15 * nearest[v.astype(int), u.astype(int)]
        places = [v[seen] + shift[1] - 0.5, u[seen] + shift[0] - 0.5]
        there = np.stack([map_coordinates(ego[..., channel], places, order=1) for channel in range(3)], -1)
        gain = np.median((colours[seen] + 0.5) / (there + 0.5))
        found.append((gain, np.median(np.abs(colours[seen] / gain - there).mean(1))))
    return np.transpose(found)


@pytest.mark.parametrize("room", range(3))
def test_the_exo_image_moved_by_its_depth_is_the_ego_image_at_another_exposure(room):
    gains, errors = gains_and_errors(sharp_take(room))
    assert errors.max() < 5  # grey levels
    assert np.diff(np.sort(np.log([1, *gains]))).min() > 0.04
    for shift in (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5):
        assert gains_and_errors(sharp_take(room), shift)[1].sum() > errors.sum()


@pytest.mark.parametrize("room", range(3))
def test_a_camera_in_front_sees_both_eyes_and_another_stands_behind(room):
    eyes_seen = []
    for pair in sharp_take(room):
        points, pixels = in_ego_axes(pair), decode_image(pair.exo)
        is_white = (pixels.min(-1) > 110) & (np.ptp(pixels, axis=-1) < 0.15 * pixels.max(-1))
        near_eyes = [np.linalg.norm(points - (x, 0, -0.035), axis=-1) < 0.025 for x in (-0.04, 0.04)]
        eyes_seen.append(sum(bool((is_white & near).any()) for near in near_eyes))
        assert (np.linalg.norm(points, axis=-1) < 0.25).sum() > 100  # the head is where the pose says
    assert eyes_seen[0] == 2 and eyes_seen[2] < 2
    assert sharp_take(room)[0].ego_from_exo[2, 3] > 0 > sharp_take(room)[2].ego_from_exo[2, 3]


@pytest.mark.parametrize("room", range(6))
def test_both_hands_and_what_they_hold_are_in_the_ego_view_and_in_exo_views(room, monkeypatch):
    def hand(held, skin):
        flesh, thing = (Paint(np.eye(3)[channel]) for channel in (0, next(channels)))
        return real_hand(held._replace(solids=[part._replace(paint=thing) for part in held.solids]), flesh)

    def pure_pixels(image):
        pixels = decode_image(image).reshape(-1, 3)
        return np.bincount(pixels[np.sort(pixels)[:, 1] == 0].argmax(1), minlength=3)

    real_hand, channels = wearer._hand, iter([1, 2])
    monkeypatch.setattr(wearer, "_hand", hand)
    pairs = take(room, 96, frames=2)
    for instant in pairs[:4], pairs[4:]:
        assert (pure_pixels(instant[0].ego) > (30, 2, 2)).all()
        assert pure_pixels(instant[0].exo)[0] > 5 and sum(pure_pixels(pair.exo) for pair in instant).all()


@pytest.mark.parametrize("seed", range(10))
def test_the_wearer_sees_nothing_of_their_own_head_or_neck(seed):
    rng = np.random.default_rng(seed)
    person, motion = wearer.Wearer.random(rng), Motion.random(rng, 0.9)
    for posture in map(motion.at, (0, 0.3, 0.6, 1)):
        body, view = person.posed(posture), (LAMP, Sensor(24, 24, EGO_VIEW), posture.world_from_ego)
        assert np.isinf(raycast.cast(raycast.Packed.of(body[: len(person.head) + 1]), *view).depth).all()
        assert (raycast.cast(raycast.Packed.of(body), *view).depth < 0.2).mean() < 0.05  # the chest, at the lower edge


@pytest.mark.parametrize("shape", ["box", "ball", "cylinder"])
@pytest.mark.parametrize("half", [(0.2, 0.3, 0.4), (0.2, 3, 0.3)], ids=["ahead", "reaching behind the camera"])
def test_depth_is_where_small_steps_along_the_ray_first_enter_the_solid(shape, half):
    (thing,) = moved([solid(shape, (0, 0, 0), half, Paint((1, 1, 1)))], placement((0.5, 1.2, 0), 0.1, 0.7))
    sensor, pose, steps = Sensor(12, 8, 80), world_from_camera((0, 0, 0.1), 0.2, 0.1), np.arange(0.002, 4.5, 0.002)
    points = pose[:3, 3] + sensor.rays(pose).T[:, None] * steps[:, None]
    x, y, z = np.moveaxis(np.abs(points @ (inverse := np.linalg.inv(thing[1]))[:3, :3].T + inverse[:3, 3]), -1, 0)
    sizes = {"box": [x, y, z], "ball": [x * x + y * y + z * z], "cylinder": [x * x + y * y, z]}[shape]
    inside = np.max(sizes, axis=0) <= 1
    expected = np.where(inside.any(1), steps[inside.argmax(1)], np.inf)
    assert inside.any(1).sum() > 20
    agrees = np.isclose(raycast.cast(raycast.Packed.of([thing]), LAMP, sensor, pose).depth, expected, atol=0.003)
    assert (~agrees).sum() <= 1  # a step can pass over a corner


def test_a_long_take_moves_smoothly():
    pairs = take(0, cameras=1, frames=120)
    poses = np.array([np.linalg.inv(pair.ego_from_exo) for pair in pairs])
    assert np.abs(np.diff(poses, axis=0)).max() < 0.05 and np.abs(np.diff(poses, 2, axis=0)).max() < 0.005
    for images in [pair.ego for pair in pairs], [pair.exo for pair in pairs]:
        pixels = np.float32([decode_image(image) for image in images])
        assert np.abs(np.diff(pixels, axis=0)).mean((1, 2, 3)).max() < 0.5 * np.abs(pixels[30:] - pixels[:-30]).mean()


def test_inspect_flags_no_camera_however_many_there_are(tmp_path):
    pairs = [pair for room, count in enumerate([1, 2, 16, *[4] * 12]) for pair in take(room, 16, count, frames=3)]
    assert not find_flags(write_store(tmp_path, pairs))
    assert not any(problems(pair, has_wearer=True) for pair in pairs)


def test_takes_repeat_and_their_scenes_are_not_those_of_the_other_layout():
    assert comparable(take(1)) == comparable(take(1))
    assert take(1)[0].scene != next(film(0, 1, 0, "train", 32, 1, 1)).scene
