"""How far apart two pictures of the same thing are, in pixels."""

import cv2
import numpy as np


def worst_shift(image, reference, valid=None, tiles=3):
    """The largest translation of any well-filled tile, by Lucas-Kanade with a free gain and offset."""
    image, reference = (cv2.GaussianBlur(np.float32(x), (0, 0), 1.5) for x in (image, reference))
    valid = np.ones(image.shape[:2], bool) if valid is None else valid
    valid = cv2.erode(np.uint8(valid), np.ones((11, 11)), borderValue=0) > 0
    dy, dx = np.gradient((image + reference) / 2, axis=(0, 1))
    shifts = []
    for rows in np.array_split(np.arange(image.shape[0]), tiles):
        for columns in np.array_split(np.arange(image.shape[1]), tiles):
            tile = np.ix_(rows, columns)
            inside = valid[tile]
            if inside.mean() > 0.25:
                terms = np.stack([x[tile][inside].ravel() for x in (dx, dy, reference, np.ones_like(dx))], axis=1)
                change = (image - reference)[tile][inside].ravel()
                solution = np.linalg.lstsq(terms, change, rcond=None)[0]
                assert change.std() < 0.5 * reference[tile][inside].std(), "these are not pictures of the same thing"
                shifts.append(np.hypot(*solution[:2]))
    return max(shifts, default=None)


def pinhole_rays(K, width, height):
    u, v = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    return np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(K).T


def on_walls(world_from_camera, rays, low, high):
    """Where rays [..., 3] from inside the box meet it."""
    origin, directions = world_from_camera[:3, 3], rays @ world_from_camera[:3, :3].T
    with np.errstate(divide="ignore"):
        reach = np.abs((np.where(directions > 0, high, low) - origin) / directions).min(-1, keepdims=True)
    return origin + reach * directions
