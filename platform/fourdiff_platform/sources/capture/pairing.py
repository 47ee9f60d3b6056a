"""The sources of each target: views that see enough of it, from far enough away. Lengths are in typical depths."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.capture.survey import GRID, Surveyed

CANDIDATES = 160  # tried for each target, so that time grows with the frames and not with their square
MAX_ANGLE = np.radians(80)  # between two cameras' rays to a point. Beyond it they may see two sides of one thing.
MAX_ZOOM = 3  # between their distances from it
HIDDEN = 1.25  # a point this many times as deep as a source's own depth is behind something


class Cameras(NamedTuple):
    centres: np.ndarray  # [N, 3]
    rotations: np.ndarray  # [N, 3, 3], world from camera
    intrinsics: np.ndarray  # [N, 3, 3], for an image of 1 x 1
    depths: np.ndarray  # [N, GRID, GRID], 0 where unknown

    @classmethod
    def of(cls, frames: list[Surveyed], typical_depth: float) -> Self:
        poses = np.array([x.frame.world_from_camera for x in frames])
        intrinsics = np.array([x.frame.lens.intrinsics() for x in frames])
        centres = (poses[:, :3, 3] - poses[0, :3, 3]) / typical_depth
        return cls(centres, poses[:, :3, :3], intrinsics, np.array([x.depth for x in frames]) / typical_depth)

    @property
    def directions(self) -> np.ndarray:
        return self.rotations[:, :, 2]


def choose_sources(cameras: Cameras, among: np.ndarray, settings: CaptureSettings) -> dict[int, list[int]]:
    """For each frame of `among` that has any, its sources among those, with the one that sees most of it first."""
    if len(among) < 2:
        return {}
    own = Cameras(*(values[among] for values in cameras))
    points = _points(own)
    farthest = maximum_filter(own.depths, (1, 3, 3))
    limits = np.where(farthest > 0, HIDDEN * farthest, np.inf)
    projections = own.intrinsics @ own.rotations.transpose(0, 2, 1)
    # Frames that look at one place from one side are neighbours here, wherever they are in the capture.
    looks = np.hstack([np.median(points, axis=1), own.directions / 4])
    keyframes = _keyframes(own, settings.min_baseline)
    tree, chosen = KDTree(looks[keyframes]), {}
    for target in range(len(among)):
        near = keyframes[np.atleast_1d(tree.query(looks[target], min(CANDIDATES, len(keyframes)))[1])]
        baselines = np.linalg.norm(own.centres[near] - own.centres[target], axis=1)
        near = near[(baselines >= settings.min_baseline) & (near != target)]
        rays = points[target][None] - own.centres[near, None]
        shares = _is_seen(rays, points[target] - own.centres[target], projections[near], limits, near).mean(1)
        ranked = near[np.argsort(-shares, kind="stable")][: (shares >= settings.min_overlap).sum()]
        if sources := _spread_out(ranked, own.centres, settings):
            chosen[int(among[target])] = among[sources].tolist()
    return chosen


def _points(cameras: Cameras) -> np.ndarray:
    """[N, GRID * GRID, 3] in the world. A cell of unknown depth gets its frame's median, or the typical depth."""
    depths = cameras.depths.reshape(-1, GRID**2)
    usual = np.array([np.median(row[row > 0]) if row.any() else 1 for row in depths])
    v, u = (np.indices((GRID, GRID)).reshape(2, -1) + 0.5) / GRID
    rays = cameras.rotations @ np.linalg.inv(cameras.intrinsics) @ np.stack([u, v, np.ones_like(u)])
    return (rays * np.where(depths > 0, depths, usual[:, None])[:, None]).transpose(0, 2, 1) + cameras.centres[:, None]


def _keyframes(cameras: Cameras, min_baseline: float) -> np.ndarray:
    """One frame of each group with nearly one pose. In a video, those would crowd out every other candidate."""
    if len(cameras.centres) <= CANDIDATES:
        return np.arange(len(cameras.centres))
    cells = np.hstack([cameras.centres / max(min_baseline / 2, 0.02), cameras.directions / 0.25])
    return np.sort(np.unique(np.floor(cells), axis=0, return_index=True)[1])


def _is_seen(
    rays: np.ndarray, own_rays: np.ndarray, projections: np.ndarray, limits: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """[sources, points], from the rays to a target's points from each source and from the target."""
    x, y, z = (projections @ rays.transpose(0, 2, 1)).transpose(1, 0, 2)
    inside = (z > 0) & (x >= 0) & (x < z) & (y >= 0) & (y < z)
    columns, rows = ((GRID * side / z.clip(1e-9)).clip(0, GRID - 1).astype(int) for side in (x, y))
    length, own_length = np.sqrt(np.einsum("spi,spi->sp", rays, rays)), np.linalg.norm(own_rays, axis=1)
    is_alike = np.einsum("spi,pi->sp", rays, own_rays) > np.cos(MAX_ANGLE) * length * own_length
    is_alike &= (length < MAX_ZOOM * own_length) & (own_length < MAX_ZOOM * length)
    return inside & is_alike & (z < limits[sources[:, None], rows, columns])


def _spread_out(ranked: np.ndarray, centres: np.ndarray, settings: CaptureSettings) -> list[int]:
    """The first that are half the least baseline from each other, since the next frame of a video adds nothing."""
    chosen: list[int] = []
    while len(ranked) and len(chosen) < settings.sources:
        chosen.append(int(ranked[0]))
        ranked = ranked[1:][
            np.linalg.norm(centres[ranked[1:]] - centres[ranked[0]], axis=1) >= settings.min_baseline / 2
        ]
    return chosen
