"""Sparse exo depth from a take's semi-dense points."""

import cv2
import numpy as np

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.calibration import GoPro
from fourdiff_platform.sources.egoexo4d.problems import parsing
from fourdiff_platform.sources.egoexo4d.rectifying import Rectifier
from fourdiff_platform.sources.egoexo4d.tables import numeric_blocks

MAX_INVERSE_DEVIATION, MAX_DEVIATION = 0.005, 0.01  # the limits that Project Aria suggests
HIDDEN = 1.15  # a point this many times as deep as a neighbour is seen through the neighbour's surface
_FAR = np.float32(1e9)


def project_points(file: Location, cameras: dict[str, tuple[GoPro, Rectifier]]) -> dict[str, np.ndarray]:
    """z-depth for each camera's stored image, 0 where unknown."""
    depths = {name: np.full(view.size[::-1], _FAR) for name, (_, view) in cameras.items()}
    with parsing(file):
        for graphs, block in numeric_blocks(file, ["px_world", "py_world", "pz_world", "inv_dist_std", "dist_std"]):
            good = (block[:, 3] <= MAX_INVERSE_DEVIATION) & (block[:, 4] <= MAX_DEVIATION)
            for name, (gopro, view) in cameras.items():
                pose = gopro.world_from_camera
                points = (block[good & (graphs == gopro.graph), :3] - pose[:3, 3]) @ pose[:3, :3]
                points = points[points[:, 2] > 0.05]
                pixels = np.floor(points @ view.K[:2].T / points[:, 2:]).astype(int)
                inside = ((pixels >= 0) & (pixels < view.size)).all(1)
                np.minimum.at(
                    depths[name], (pixels[inside, 1], pixels[inside, 0]), points[inside, 2].astype(np.float32)
                )
    around = np.ones((5, 5), np.uint8)
    return {name: np.where((z < _FAR) & (z <= HIDDEN * cv2.erode(z, around)), z, 0) for name, z in depths.items()}
