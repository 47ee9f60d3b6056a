"""A COLMAP model, in text or binary."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.capture.frames import Frame
from fourdiff_platform.sources.capture.lenses import Lens

PARTS = ("rigs", "cameras", "frames", "images", "points3D")
MAX_ERROR = 2.5  # pixels of reprojection, for a point to give depth


def read_colmap(model: Location, images: Location, masks: Location) -> Iterator[Frame]:
    reconstruction = _reconstruction(model)
    lenses = {number: _lens(camera, model) for number, camera in reconstruction.cameras.items()}
    points = {number: point.xyz for number, point in reconstruction.points3D.items() if point.error <= MAX_ERROR}
    masked = masks.files(recursive=True)
    for image in reconstruction.images.values():
        if not image.has_pose:
            continue
        name, camera_from_world = image.name.replace("\\", "/"), image.cam_from_world().matrix()
        seen = [points[x.point3D_id] for x in image.get_observation_points2D() if x.point3D_id in points]
        in_camera = np.reshape(seen, (-1, 3)) @ camera_from_world[:, :3].T + camera_from_world[:, 3]
        yield Frame(
            name=name,
            image=images / name,
            lens=lenses[image.camera_id],
            world_from_camera=np.linalg.inv(np.vstack([camera_from_world, [0, 0, 0, 1]])),
            mask=masks / f"{name}.png" if f"{name}.png" in masked else None,
            points=in_camera[in_camera[:, 2] > 0].astype(np.float32),
        )


def _reconstruction(model: Location) -> Any:
    import pycolmap

    with tempfile.TemporaryDirectory(prefix="fourdiff-") as folder:
        if not model.is_local:
            for name in model.files():
                if name.rpartition(".")[0] in PARTS:
                    (Location.of(folder) / name).copy_from(model / name)
        try:
            return pycolmap.Reconstruction(model.path if model.is_local else folder)
        except (ValueError, RuntimeError, LookupError, MemoryError) as error:
            raise InputError(
                f"{model} is not a whole COLMAP model ({str(error).strip()}). It needs cameras, images and points3D, "
                "all as .bin or all as .txt. Copy or export it again."
            ) from None


def _lens(camera: Any, model: Location) -> Lens:
    if camera.is_spherical():
        raise InputError(f"{model}: the lens {camera.model_name} is not read. Export perspective or fisheye images.")
    focal, centre = (camera.focal_length_x, camera.focal_length_y), (camera.principal_point_x, camera.principal_point_y)
    if camera.model_name in ("PINHOLE", "SIMPLE_PINHOLE"):
        return Lens(camera.width, camera.height, focal, centre)
    return Lens(camera.width, camera.height, focal, centre, "colmap", tuple(camera.params), camera.model_name)
