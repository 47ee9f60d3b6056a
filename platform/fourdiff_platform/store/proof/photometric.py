"""A coarse prior against the ego image, for pairs with stored depth."""

import cv2
import numpy as np

from fourdiff_platform.store.pairs import Pair, decode_depth, decode_mask

SIDE = 40  # of the prior: so coarse that a right pose a degree off still lines up
SAMPLES = 128  # exo pixels along each side
MIN_CELLS = 160  # a tenth of the prior


class CoarsePrior:
    def __init__(self, pair: Pair, exo: np.ndarray, ego: np.ndarray) -> None:
        assert pair.exo_depth
        self.depth = decode_depth(pair.exo_depth)
        height, width = self.depth.shape
        rows, columns = np.nonzero(self.depth)
        step = max(1, len(rows) // SAMPLES**2) | 1
        rows, columns = rows[::step], columns[::step]
        self.K = np.diag([width / exo.shape[1], height / exo.shape[0], 1]) @ pair.exo_K
        pixels = np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))])
        self.points = np.linalg.inv(self.K) @ pixels * self.depth[rows, columns]
        self.colours = cv2.resize(exo, (width, height), interpolation=cv2.INTER_AREA)[rows, columns]
        self.ego = cv2.resize(ego, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
        self.ego_K = np.diag([SIDE / ego.shape[1], SIDE / ego.shape[0], 1]) @ pair.ego_K
        valid = decode_mask(pair.ego_mask) if pair.ego_mask else np.ones((SIDE, SIDE))
        self.valid = cv2.resize(valid.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA) > 0.99

    def depth_along(self, rays: np.ndarray) -> np.ndarray:
        """Of exo rays [N, 3] with z = 1: the nearest stored depth within two pixels, or infinity."""
        nearest = cv2.erode(np.where(self.depth > 0, self.depth, np.inf), np.ones((5, 5), np.uint8))
        columns, rows = (rays @ self.K[:2].T).astype(int).clip(0, np.array(self.depth.shape[::-1]) - 1).T
        return nearest[rows, columns]

    def correlation(self, ego_from_exo: np.ndarray) -> float:
        """Of the detail in the prior and in the ego image. It is 0 if the prior covers too little to tell."""
        x, y, z = self.ego_K @ (ego_from_exo[:3, :3] @ self.points + ego_from_exo[:3, 3:])
        inside = np.flatnonzero((z > 0) & (x >= 0) & (x < SIDE * z) & (y >= 0) & (y < SIDE * z))
        x, y, z = x[inside], y[inside], z[inside]
        cells = (y / z).astype(int).clip(max=SIDE - 1) * SIDE + (x / z).astype(int).clip(max=SIDE - 1)
        nearest = np.full(SIDE**2, np.inf)
        np.minimum.at(nearest, cells, z)
        in_front = z < 1.15 * nearest[cells]
        cells, colours = cells[in_front], self.colours[inside[in_front]]
        counts = np.bincount(cells, minlength=SIDE**2).reshape(SIDE, SIDE)
        covered = (counts > 0) & self.valid
        if covered.sum() < MIN_CELLS:
            return 0.0
        sums = np.stack([np.bincount(cells, channel, SIDE**2) for channel in colours.T], axis=1)
        prior = sums.reshape(SIDE, SIDE, 3) / counts.clip(1)[..., None]
        first, second = (_detail(image.astype(np.float32), covered) for image in (prior, self.ego))
        return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-6))


def _detail(image: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Without the slow changes that any two views of a room share, and limited so that no one edge decides."""
    weight = covered.astype(np.float32)
    around = cv2.GaussianBlur(image * weight[..., None], (0, 0), 2)[covered]
    return np.tanh((image[covered] - around / cv2.GaussianBlur(weight, (0, 0), 2)[covered, None]) / 12).ravel()
