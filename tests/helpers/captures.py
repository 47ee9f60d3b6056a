"""A mottled box, filmed through OpenCV's lens models and saved as nerfstudio and COLMAP save captures."""

import json

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.capture.source import plan_capture
from helpers.alignment import on_walls, pinhole_rays
from helpers.sources import read_plan

LOW, HIGH = np.array([-3, -1.5, -3]), np.array([3, 1.2, 3])
SIZE = 144, 96
K = np.array([[120, 0, 75.0], [0, 116, 45], [0, 0, 1]])
FLIP = np.diag([1, -1, -1, 1])
EVERY_FRAME = {"val_share": 0, "test_share": 0, "min_baseline": 0.1}
_WAVES = np.random.default_rng(0).normal(size=(4, 24)).astype(np.float32) * 5


def pose(position, yaw=0.0, pitch=0.0, roll=0.0):
    """world_from_camera, with y down and z forward."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("YXZ", [yaw, pitch, roll], degrees=True).as_matrix(), position
    return matrix


def walk(count=3):
    return [pose((0.5 * i - 0.5, 0.1 * i, 0.2 * i), 12 - 8 * i, -5 + 3 * i, 4 * i) for i in range(count)]


def film(world_from_camera, rays):
    """The image and the z-depth."""
    points = on_walls(world_from_camera, rays, LOW, HIGH)
    waves = np.sin(points.astype(np.float32) @ _WAVES[:3] + _WAVES[3])
    image = 128 + 22 * waves.reshape(*rays.shape[:2], 3, 8).sum(-1)
    return image.clip(0, 255).round().astype(np.uint8), (points - world_from_camera[:3, 3]) @ world_from_camera[:3, 2]


def lens_rays(distortion=None, fisheye=False, K=K):
    """`distortion` is in OpenCV's order."""
    if distortion is None:
        return pinhole_rays(K, *SIZE)
    pixels, terms = pinhole_rays(np.eye(3), *SIZE)[..., :2].copy().reshape(-1, 1, 2), np.array(distortion, float)
    if fisheye:
        rays = cv2.fisheye.undistortPoints(pixels, K, terms)
    else:
        rays = cv2.undistortPoints(pixels, K, terms, criteria=(cv2.TERM_CRITERIA_COUNT, 30, 0))
    return np.dstack([rays.reshape(*SIZE[::-1], 2), np.ones(SIZE[::-1])])


def lens_fields(K=K):
    return {"w": SIZE[0], "h": SIZE[1], "fl_x": K[0, 0], "fl_y": K[1, 1], "cx": K[0, 2], "cy": K[1, 2]}


def write_transforms(folder, poses, rays=None, depth=True, **fields):
    """Returns the file's contents, for a test to change and save again."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    frames = []
    for number, matrix in enumerate(poses):
        image, z = film(matrix, lens_rays() if rays is None else rays[number] if isinstance(rays, list) else rays)
        Image.fromarray(image).save(folder / f"images/{number}.png", compress_level=1)
        frames.append({"file_path": f"images/{number}.png", "transform_matrix": (matrix @ FLIP).tolist()})
        if depth:
            Image.fromarray((z * 1000).round().astype(np.uint16)).save(folder / f"{number}-depth.png")
            frames[-1]["depth_file_path"] = f"{number}-depth.png"
    return save(folder, {name: x for name, x in (lens_fields() | fields).items() if x is not None} | {"frames": frames})


def save(folder, contents):
    (folder / "transforms.json").write_text(json.dumps(contents))
    return contents


def write_colmap(folder, poses, camera, rays, scale=1.0):
    """A model in text, whose lengths are `scale` times the true ones. `camera` is its line of cameras.txt."""
    write_transforms(folder, poses, rays, depth=False)
    (folder / "transforms.json").unlink()
    (model := folder / "sparse/0").mkdir(parents=True)
    images, points = [], []
    for number, matrix in enumerate(poses):
        inverse, seen = np.linalg.inv(matrix), []
        x, y, z, w = Rotation.from_matrix(inverse[:3, :3]).as_quat()
        for index, point in enumerate(on_walls(matrix, rays[4::8, 4::8], LOW, HIGH).reshape(-1, 3) * scale):
            points.append([len(points) + 1, *point, 0, 0, 0, 0.5, 9 - number, index])
            seen += [1, 1, len(points)]
        images += [[9 - number, w, x, y, z, *inverse[:3, 3] * scale, 1, f"{number}.png"], seen]
    for name, rows in (("cameras", [[1, *camera]]), ("images", images), ("points3D", points)):
        (model / f"{name}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return model


def plan(folder, **settings):
    return plan_capture(Location.of(folder), CaptureSettings(**settings))


def read(folder, **settings):
    return read_plan(plan(folder, **EVERY_FRAME | settings))
