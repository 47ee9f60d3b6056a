"""A quick estimate of how much of a photograph another camera has in view. Needs no torch."""

import numpy as np


def scene_points(depth: np.ndarray, K: np.ndarray) -> np.ndarray:
    """[4, N], a sample of the scene in the exo camera's axes."""
    every = max(1, len(depth) // 32)
    v, u = (np.indices(depth.shape)[:, ::every, ::every] + 0.5).reshape(2, -1)
    points = np.linalg.solve(K, np.stack([u, v, np.ones_like(u)])) * depth[::every, ::every].ravel()
    return np.vstack([points, np.ones_like(u)])


def share_in_view(points: np.ndarray, ego_from_exo: np.ndarray, ego_K: np.ndarray, size: int) -> float:
    u, v, z = ego_K @ (ego_from_exo[:3] @ points)
    return float(((u > 0) & (u < size * z) & (v > 0) & (v < size * z)).mean())
