"""Writes aria.npz, the answers of projectaria_tools 2.3.0: `python3.12 tests/golden/make_aria.py SAMPLES/aria`.

That package has no build for the project's Python. The folder holds its sample files (Meta, Apache-2.0).
"""

import sys
from pathlib import Path

import numpy as np
from projectaria_tools.core import calibration, mps, sophus

ARIA = (1220.6, 1464.6, 1442.4, 0.39, -0.42, -0.06, 1.4, -1.8, 0.66, 0.002, -0.003, -0.002, 0.001, 0.003, -0.001)
RAYS = np.random.default_rng(0).uniform(-0.95, 0.95, (200, 2))


def camera_of(parameters, side, radius=None):
    model = calibration.CameraModelType.FISHEYE624
    return calibration.CameraCalibration("camera-rgb", model, parameters, sophus.SE3(), side, side, radius, 1.0, "")


def upright_pixels(camera):
    upright = calibration.rotate_camera_calib_cw90deg(camera)
    return [upright.project_no_checks([x, y, 1]) for x, y in RAYS]


def made_up_lens():
    camera = calibration.rescale_camera_calibration(camera_of(ARIA, 2880, 1415.0), [1408, 1408], calibration.Gen1)
    line = np.linspace(0, 1408, 89) - 0.5
    directions = np.nan_to_num([[camera.unproject_no_checks([u, v]) for u in line] for v in line])
    return {
        "2880/parameters": ARIA,
        "1408/parameters": camera.get_projection_params(),
        "rays": RAYS,
        "pixels": upright_pixels(camera),
        "directions": np.float32(directions / np.linalg.norm(directions, axis=-1, keepdims=True).clip(1e-9)),
    }


def real_calibration(folder, side):
    cameras = mps.read_online_calibration(str(folder / f"online_calibration_{side}.jsonl"))[0].camera_calibs
    read = next(camera for camera in cameras if camera.get_label() == "camera-rgb")
    camera = camera_of(read.get_projection_params(), side)
    return {
        f"real/{side}/device_from_sensor": read.get_transform_device_camera().to_matrix(),
        f"real/{side}/pixels": upright_pixels(camera.rescale([1408, 1408], 0.5, [32, 32]) if side == 2880 else camera),
    }


def real_poses(folder):
    rows = mps.read_closed_loop_trajectory(str(folder / "closed_loop_trajectory.csv"))[::500]
    (gopro,) = mps.read_static_camera_calibrations(str(folder / "gopro_calibs.csv"))
    return {
        "real/times": [float(round(row.tracking_timestamp.total_seconds() * 1e6)) for row in rows],
        "real/world_from_device": [row.transform_world_device.to_matrix() for row in rows],
        "real/world_from_gopro": gopro.transform_world_cam.to_matrix(),
        "real/gopro_parameters": gopro.intrinsics,
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    answers = made_up_lens() | real_calibration(folder, 2880) | real_calibration(folder, 1408) | real_poses(folder)
    np.savez_compressed(Path(__file__).with_name("aria.npz"), **answers)
