"""Writes small Ego-Exo4D downloads of a patterned room, through projectaria_tools' and OpenCV's lens models."""

import csv
import gzip
import json
from functools import cache

import av
import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from helpers.alignment import on_walls
from helpers.paths import ROOT

LOW, HIGH = np.array([-3.0, -3.0, -1.6]), np.array([3.0, 3.0, 1.4])
FIRST_ROW, PERIOD, START = 7, 33_328, 150_000_000  # microseconds
K_GOPRO = (0.036902, 0.057131, -0.057154, 0.018458)
ARIA = dict(np.load(ROOT / "tests/golden/aria.npz"))  # what projectaria_tools answers
SENSOR_FROM_UPRIGHT = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
POSE = ("tx", "ty", "tz", "qx", "qy", "qz", "qw")


def pose(rotation, position):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation.as_matrix(), position
    return matrix


DEVICE_FROM_SENSOR = pose(Rotation.from_euler("xyz", [38, 5, 4], degrees=True), [-0.004, -0.012, -0.005])


def as_numbers(matrix):
    return [*matrix[:3, 3], *Rotation.from_matrix(matrix[:3, :3]).as_quat()]


def level_camera(position, yaw, pitch):
    return pose(Rotation.from_euler("ZX", [yaw, -np.pi / 2 - pitch]), position)


def world_from_ego(frame):
    """Upright. It turns a degree a frame, so that a frame's error in time shows."""
    return level_camera([0.4 * np.sin(frame / 40), 0.3 * np.cos(frame / 50), 0.0], frame / 60, 0.4)


def world_from_exo(index):
    angle = 0.6 + 1.5 * index
    return level_camera([2.6 * np.sin(angle), -2.6 * np.cos(angle), 0.2], angle, 0.25)


def paint(points, frame):
    """A smooth pattern that moves, as float RGB."""
    waves = np.array([[5, 3, 2], [-2, 5, 4], [3, -2, 6], [4, 4, -3], [-5, 2, 3], [1, -6, 2]], np.float32)
    ripple = np.sin(points.astype(np.float32) @ waves.T + np.float32(0.5 * frame))
    return 128 + 50 * (ripple[..., :3] + ripple[..., 3:])


@cache
def aria_rays(side):
    """Of each pixel of the video, in the sensor's axes. They are interpolated in a grid that spans the image."""
    grid = ARIA["directions"]
    places = (np.indices((side, side)) + 0.5) * (len(grid) - 1) / side
    return np.rot90(np.stack([map_coordinates(grid[..., axis], places, order=1) for axis in range(3)], -1), -1)


def gopro_K(portrait):
    return np.array([[1760, 0, 1080 if portrait else 1920], [0, 1760, 1920 if portrait else 1080], [0, 0, 1.0]])


@cache
def gopro_rays(width, height):
    full = (2160, 3840) if height > width else (3840, 2160)
    u, v = np.meshgrid(
        *((np.arange(n) + 0.5) * whole / n - 0.5 for n, whole in zip((width, height), full, strict=True))
    )
    flat = cv2.fisheye.undistortPoints(
        np.stack([u, v], -1).reshape(1, -1, 2), gopro_K(height > width), np.array(K_GOPRO)
    )
    return np.concatenate([flat.reshape(height, width, 2), np.ones((height, width, 1))], -1)


def write_video(path, frames, rate=30, rotation=0, index_first=False, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options={"movflags": "faststart"} if index_first else {}) as container:
        stream = container.add_stream("libx264", rate=rate, options={"crf": "14", "preset": "veryfast", **options})
        if rotation:
            stream.set_display_rotation(rotation)
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rint(pixels), np.uint8), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def exo_frames(index, size, count):
    points = on_walls(world_from_exo(index), gopro_rays(*size), LOW, HIGH)
    return (paint(points, frame) for frame in range(count))


def ego_frames(side, count):
    for frame in range(count):
        yield paint(on_walls(world_from_ego(frame) @ SENSOR_FROM_UPRIGHT.T, aria_rays(side), LOW, HIGH), frame)


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def edit_csv(path, change):
    """`change` takes the rows as dicts, and edits them or returns others."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    header = list(rows[0])
    changed = change(rows)
    write_csv(path, header, [[row[name] for name in header] for row in (rows if changed is None else changed)])


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def add_take(
    root,
    name,
    split="train",
    activity="Cooking",
    scene=1,
    frames=40,
    cameras=("cam01", "cam02"),
    portrait=(),
    aria="aria01",
    aria_side=2880,
    sizes=((192, 108), 112),
    folder="downscaled/448",
    **encoding,
):
    """With `sizes=None`, everything but the videos."""
    take, capture, uid = root / "takes" / name, f"captures/{name}_capture", f"uid-{name}"
    if sizes:
        videos = take / "frame_aligned_videos" / folder
        write_video(videos / f"{aria}_214-1.mp4", ego_frames(sizes[1], frames), **encoding)
        for index, camera in enumerate(cameras):
            size = sizes[0][::-1] if camera in portrait else sizes[0]
            write_video(videos / f"{camera}.mp4", exo_frames(index, size, frames), **encoding)
    _write_calibrations(take / "trajectory", cameras, portrait, aria_side)
    _write_motion(take / "trajectory", root / capture, aria, frames)

    stated = {
        camera: {"camera_extrinsics": np.linalg.inv(world_from_exo(i))[:3].tolist()} for i, camera in enumerate(cameras)
    }
    by_frame = {
        str(f): (SENSOR_FROM_UPRIGHT @ np.linalg.inv(world_from_ego(f)))[:3].tolist() for f in range(frames - 2)
    }
    annotation = root / f"annotations/ego_pose/{split}/camera_pose/{uid}.json"
    annotation.parent.mkdir(parents=True, exist_ok=True)
    annotation.write_text(
        json.dumps({"metadata": {"take_name": name}, aria: {"camera_extrinsics": by_frame}, **stated})
    )

    streams = {camera: {"0": {"relative_path": f"frame_aligned_videos/{camera}.mp4"}} for camera in (*cameras, "gp99")}
    streams[aria] = {"rgb": {"relative_path": f"frame_aligned_videos/{aria}_214-1.mp4"}}
    streams |= {"collage": {"0": {"relative_path": "ego_preview.mp4"}}, "best_exo": {"0": {"relative_path": None}}}
    worn = {**dict.fromkeys((*cameras, "moblie"), False), aria: True, "aria77": True, "gp99": "True"}
    entry = {
        "take_uid": uid,
        "take_name": name,
        "root_dir": f"takes/{name}",
        "parent_task_name": activity,
        "physical_setting_uid": scene,
        "timesync_start_idx": FIRST_ROW,
        "timesync_end_idx": FIRST_ROW + frames,
        "task_start_sec": None,
        "task_end_sec": None,
        "best_exo": cameras[-1],
        "frame_aligned_videos": streams,
        "capture": {"root_dir": capture, "cameras": [{"cam_id": c, "is_ego": is_ego} for c, is_ego in worn.items()]},
    }
    if not (root / "takes.json").exists():
        (root / "takes.json").write_text("[]")
        (root / "annotations/splits.json").write_text('{"take_uid_to_split": {}}')
    edit_json(root / "takes.json", lambda takes: takes.append(entry))
    edit_json(root / "annotations/splits.json", lambda splits: splits["take_uid_to_split"].update({uid: split}))
    return take


def add_points(take, count=20_000):
    """On the walls, with some bad ones in mid-air."""
    rng = np.random.default_rng(0)
    good = [[0, "g", *point, 0.0004, 0.002] for point in on_walls(np.eye(4), rng.normal(size=(count, 3)), LOW, HIGH)]
    vague = [[0, "g", *point, 0.05, 0.5] for point in rng.uniform(-1, 1, (500, 3))]
    foreign = [[0, "other", *point, 0.0004, 0.002] for point in rng.uniform(-1, 1, (500, 3))]
    header = ["uid", "graph_uid", "px_world", "py_world", "pz_world", "inv_dist_std", "dist_std"]
    write_csv(take / "trajectory/semidense_points.csv.gz", header, good + vague + foreign)


def _write_calibrations(folder, cameras, portrait, aria_side):
    header = ["cam_uid", "graph_uid", *(f"{name}_world_cam" for name in POSE), "image_width", "image_height"]
    header += ["intrinsics_type", *(f"intrinsics_{i}" for i in range(8)), "start_frame_idx", "end_frame_idx", "quality"]
    rows = []
    for index, camera in enumerate(cameras):
        (f, _, cx), (_, _, cy), _ = gopro_K(camera in portrait)
        lens = [int(2 * cx), int(2 * cy), "KANNALABRANDTK3", f, f, cx, cy, *K_GOPRO]
        rows.append([f" {camera}", "g", *np.round(as_numbers(world_from_exo(index)), 6), *lens, -1, -1, 1])
    write_csv(folder / "gopro_calibs.csv", header, rows)

    *translation, x, y, z, w = as_numbers(DEVICE_FROM_SENSOR)
    parameters = ARIA[f"{aria_side}/parameters"].tolist()
    rgb = {
        "Label": "camera-rgb",
        "Projection": {"Name": "FisheyeRadTanThinPrism", "Params": parameters},
        "T_Device_Camera": {"Translation": translation, "UnitQuaternion": [w, [x, y, z]]},
    }
    line = json.dumps({"CameraCalibrations": [{"Label": "camera-slam-left"}, rgb]})
    (folder / "online_calibration.jsonl").write_text(f"{line}\n{line}\n")


def _write_motion(folder, capture, aria, frames):
    stamps = [[row, (START + (row - FIRST_ROW) * PERIOD) * 1000] for row in range(FIRST_ROW + frames + 3)]
    write_csv(capture / "timesync.csv", ["cam01_frame_number", f"{aria}_214-1_capture_timestamp_ns"], stamps)

    times = np.arange(-20_000, frames * PERIOD + 20_000, 1000)
    at = times / PERIOD
    upright = Rotation.from_euler("ZX", np.stack([at / 60, np.full(len(at), -np.pi / 2 - 0.4)], 1))
    upright_from_device = SENSOR_FROM_UPRIGHT.T @ np.linalg.inv(DEVICE_FROM_SENSOR)
    positions = np.stack([0.4 * np.sin(at / 40), 0.3 * np.cos(at / 50), 0 * at], 1) + upright.apply(
        upright_from_device[:3, 3]
    )
    quaternions = (upright * Rotation.from_matrix(upright_from_device[:3, :3])).as_quat()
    padding = [f"unused_{index}" for index in range(20)]  # a real row is up to 310 bytes
    header = ["graph_uid", "tracking_timestamp_us", *(f"{name}_world_device" for name in POSE), *padding]
    with (folder / "closed_loop_trajectory.csv").open("w") as file:
        file.write(",".join(header) + "\n")
        np.savetxt(file, np.c_[START + times, positions, quaternions], "g,%d" + ",%.9f" * 7 + ",0.00000000" * 20)
