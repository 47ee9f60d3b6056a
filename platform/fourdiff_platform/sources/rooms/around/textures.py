"""Tiles that repeat without a seam. Each texel says how much of a paint's other colour it has, and how bright it is."""

from functools import cache

import cv2
import numpy as np

SIDE = 256  # texels
BLURS = 9  # copies of each tile, each half an octave more blurred than the last
PATTERNS = ("plain", "grain", "planks", "tiles", "bricks", "stripes", "plaid", "dots", "blotches", "print", "spines")


def look_up(pattern: np.ndarray, u: np.ndarray, v: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """[2, N] at (u, v), blurred for rays that are `footprint` apart so that it does not alias. All are in periods."""
    blur = np.clip(2 * np.log2(footprint * SIDE) - 0.5, 0, BLURS - 1).astype(np.int32)
    column, row = (np.floor(x * SIDE).astype(np.int32) & (SIDE - 1) for x in (u, v))
    return _atlas().take(((pattern * BLURS + blur) * SIDE + row) * SIDE + column, axis=0).T * np.float32(1 / 255)


@cache
def _atlas() -> np.ndarray:
    tiles = _tiles(np.random.default_rng(0))
    stacked = (np.stack(np.broadcast_arrays(*tiles[name], np.empty((SIDE, SIDE)))[:2], -1) for name in PATTERNS)
    copies = [_blurred(tile, 0.5 * 2 ** (blur / 2)) for tile in stacked for blur in range(BLURS)]
    return (np.clip(copies, 0, 1) * 255).round().astype(np.uint8).reshape(-1, 2)


def _blurred(tile: np.ndarray, across: float, down: float | None = None) -> np.ndarray:
    edge = int(4 * max(across, down or 0)) + 1
    wrapped = cv2.copyMakeBorder(tile.astype(np.float32), edge, edge, edge, edge, cv2.BORDER_WRAP)
    return cv2.GaussianBlur(wrapped, (0, 0), across, sigmaY=down or across)[edge:-edge, edge:-edge]


def _tiles(rng: np.random.Generator) -> dict[str, tuple[np.ndarray | float, np.ndarray | float]]:
    u, v = np.meshgrid(*[(np.arange(SIDE) + 0.5) / SIDE] * 2)

    def noise(across: float, down: float | None = None) -> np.ndarray:
        values = _blurred(rng.normal(size=(SIDE, SIDE)), across, down)
        return (values - values.mean()) / values.std()

    def cells(columns: int, rows: int, stagger: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """A random number for each cell of a grid, and the distance to the cell's edge."""
        row = (v * rows).astype(int)
        x, y = (u * columns + stagger * row) % columns, v * rows
        edge = np.minimum((0.5 - abs(x % 1 - 0.5)) / columns, (0.5 - abs(y % 1 - 0.5)) / rows)
        return rng.random((rows, columns))[row, x.astype(int)], edge

    def joints(edge: np.ndarray, width: float) -> np.ndarray:
        return np.where(edge < width, 0.6, 1) * speckle

    speckle = 0.95 + 0.025 * noise(1)
    grain = 0.45 + 0.25 * np.sin(2 * np.pi * 9 * v + 2.2 * noise(30, 10)) + 0.14 * noise(14, 0.8)
    (plank, plank_edge), (tile, tile_edge), (brick, brick_edge) = cells(2, 8, 0.37), cells(4, 4), cells(4, 10, 0.5)
    (word, word_edge), (spine, spine_edge) = cells(5, 10, 0.3), cells(16, 1)
    checks = ((4 * u).astype(int) + (4 * v).astype(int)) % 2
    bands = [np.where(4 * x % 1 < 0.45, 0.5, 0) for x in (u, v)]
    return {
        "plain": (0, 1),
        "grain": (grain, speckle),
        "planks": (0.7 * plank + 0.4 * grain, joints(plank_edge, 0.004)),
        "tiles": (0.6 * checks + 0.3 * tile + 0.08 * noise(4), joints(tile_edge, 0.007)),
        "bricks": (0.8 * brick + 0.1 * noise(2), joints(brick_edge, 0.007)),
        "stripes": (np.where(5 * v % 1 < 0.4, 1, 0), speckle),
        "plaid": (bands[0] + bands[1], speckle),
        "dots": (np.where(np.hypot((4 * u + (4 * v) // 1 / 2) % 1 - 0.5, 4 * v % 1 - 0.5) < 0.28, 1, 0), speckle),
        "blotches": (np.clip(0.5 + 4 * noise(13), 0, 1), np.clip(0.85 + 0.8 * noise(9), 0.62, 1)),
        "print": (np.where((word < 0.8) & (word_edge > 0.024), 1, 0), speckle),
        "spines": (spine, joints(spine_edge, 0.005) * (0.5 + 0.5 * cells(16, 1)[0])),
    }
