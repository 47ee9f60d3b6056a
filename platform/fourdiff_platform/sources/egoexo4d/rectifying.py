"""Fisheye frames as pinhole images."""

import cv2
import numpy as np

from fourdiff_platform.sources.egoexo4d.lenses import AriaLens, GoProLens

EGO_FOCAL = 75 / 256  # as a share of the side: the makers' usual view, and the disc in the paper's figures


class Rectifier:
    """Samples at twice the output's size, then halves with a triangle filter, so that fine detail does not alias."""

    def __init__(self, lens: AriaLens | GoProLens, focal: float, size: tuple[int, int]) -> None:
        self.lens, self.size = lens, size
        self.K = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
        x, y = (((np.arange(2 * n) + 0.5 - n) / (2 * focal)).astype(np.float32) for n in size)
        self.across, self.down, seen = lens.places(x[None], y[:, None])
        self.mask = seen[::2, ::2] & seen[::2, 1::2] & seen[1::2, ::2] & seen[1::2, 1::2]
        self.blank = None if self.mask.all() else np.flatnonzero(~self.mask)
        self.maps: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        height, width = frame.shape[:2]
        excess = self.lens.focal * width / (2 * self.K[0, 0])  # source pixels to a sample, where the lens has most
        if excess > 1.4:
            width, height = round(width / excess), round(height / excess)
            frame = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
        if (width, height) not in self.maps:
            self.maps[width, height] = self.across * width - 0.5, self.down * height - 0.5
        fine = cv2.remap(frame, *self.maps[width, height], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        image = cv2.resize(cv2.GaussianBlur(fine, (3, 3), 0), self.size, interpolation=cv2.INTER_AREA)
        if self.blank is not None:
            image.reshape(-1, 3)[self.blank] = 0
        return image


def ego_rectifier(lens: AriaLens, size: int) -> Rectifier:
    return Rectifier(lens, EGO_FOCAL * size, (size, size))


def exo_rectifier(lens: GoProLens, size: int) -> Rectifier:
    """The widest view with no empty pixel, in the camera's own axes and aspect."""
    width, height = (round(side * size / min(lens.width, lens.height)) for side in (lens.width, lens.height))
    along, ones = np.linspace(-1, 1, 129), np.ones(129)
    x, y = (
        np.concatenate([along, along, ones, -ones]) * width / 2,
        np.concatenate([ones, -ones, along, along]) * height / 2,
    )
    too_wide, fits = 0.25 * lens.focal * width, 4 * lens.focal * width
    for _ in range(30):
        focal = (too_wide + fits) / 2
        too_wide, fits = (too_wide, focal) if lens.places(x / focal, y / focal)[2].all() else (focal, fits)
    return Rectifier(lens, fits, (width, height))
