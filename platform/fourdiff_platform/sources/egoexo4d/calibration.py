"""Each camera's lens and mounting."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.lenses import ARIA_SENSOR, ARIA_STREAM, AriaLens, GoProLens
from fourdiff_platform.sources.egoexo4d.problems import BadData, parsing
from fourdiff_platform.sources.egoexo4d.tables import text_rows

_POSE = [f"{name}_world_cam" for name in ("tx", "ty", "tz", "qx", "qy", "qz", "qw")]
_INTRINSICS = [f"intrinsics_{index}" for index in range(8)]
_SPAN = ["start_frame_idx", "end_frame_idx"]
_COLUMNS = ["cam_uid", "graph_uid", "image_width", "image_height", "intrinsics_type", *_POSE, *_INTRINSICS]


class GoPro(NamedTuple):
    lens: GoProLens
    world_from_camera: np.ndarray
    graph: str  # names the world frame


class Aria(NamedTuple):
    lens: AriaLens
    device_from_sensor: np.ndarray


def rigid(values: ArrayLike) -> np.ndarray:
    """[..., 7] as tx, ty, tz, qx, qy, qz, qw -> [..., 4, 4]."""
    values = np.asarray(values, float)
    if not np.isfinite(values).all() or (np.abs(np.linalg.norm(values[..., 3:], axis=-1) - 1) > 1e-3).any():
        raise ValueError("a pose is not a translation and a unit quaternion")
    pose = np.zeros((*values.shape[:-1], 4, 4))
    pose[..., :3, :3] = Rotation.from_quat(values[..., 3:]).as_matrix()
    pose[..., :3, 3], pose[..., 3, 3] = values[..., :3], 1
    return pose


def read_aria(file: Location) -> Aria:
    """From the first line of online_calibration.jsonl: the RGB camera's entry does not change within a take."""
    with parsing(file), file.open() as lines:
        line = json.loads(next((line for line in lines if not line.isspace()), b""))
        index = [camera["Label"] for camera in line["CameraCalibrations"]].index("camera-rgb")
        projection, mount = (line["CameraCalibrations"][index][key] for key in ("Projection", "T_Device_Camera"))
        parameters = tuple(float(value) for value in projection["Params"])
        if projection["Name"] != "FisheyeRadTanThinPrism" or len(parameters) != 15:
            raise ValueError(f"the RGB lens is {projection['Name']} with {len(parameters)} parameters")
        # Some files state one size beside the parameters of the other, so the principal point decides.
        side = ARIA_SENSOR if parameters[1] > 1000 else ARIA_STREAM
        _check_lens(parameters, parameters[1:3], (side, side))
        w, xyz = mount["UnitQuaternion"]
        return Aria(AriaLens(side, parameters), rigid([*mount["Translation"], *xyz, w]))


def read_gopro_rows(file: Location) -> list[dict[str, str]]:
    with parsing(file):
        return text_rows(file, _COLUMNS)


def is_unlimited(start: float, end: float) -> bool:
    return start <= 0 and end < 0


def find_gopro(
    rows: list[dict[str, str]], camera: str, file: Location, covers: Callable[[float, float], bool] = is_unlimited
) -> GoPro:
    """`covers` says whether a row's span of frames holds the whole take."""
    own = [row for row in rows if row["cam_uid"].lower() == camera.lower()]
    if not own:
        raise BadData("not calibrated", f"{file} has no row for it.")
    with parsing(file):
        own = [row for row in own if covers(*(float(row.get(name) or -1) for name in _SPAN))]
        if not own or any(other != own[0] for other in own):
            raise BadData("moved during the capture", f"{file} has no one pose of it that holds for the whole take.")
        row = own[0]
        if float(row.get("quality", 1) or -1) != 1:
            raise BadData("poor calibration", f"its quality in {file} is {row['quality']!r}, not 1.")
        if row["intrinsics_type"].upper() != "KANNALABRANDTK3":
            raise ValueError(f"{camera} has a lens of type {row['intrinsics_type']}")
        width, height = int(float(row["image_width"])), int(float(row["image_height"]))
        parameters = tuple(float(row[name]) for name in _INTRINSICS)
        _check_lens(parameters, parameters[2:4], (width, height))
        return GoPro(
            GoProLens(width, height, parameters), rigid([float(row[name]) for name in _POSE]), row["graph_uid"]
        )


def _check_lens(parameters: tuple[float, ...], centre: tuple[float, ...], size: tuple[int, int]) -> None:
    centred = np.abs(np.divide(centre, size) - 0.5).max() < 0.1
    if not (np.isfinite(parameters).all() and centred and 0.2 < parameters[0] / max(size) < 5):
        raise ValueError(f"the lens {parameters} cannot belong to an image of {size}")
