"""How an image of any shape becomes the model's square. Training and `Pipeline` both come through here."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.batch import Views
from fourdiff_core.config import Framing
from fourdiff_core.inputs.cameras import wearer_in_exo, windowed_intrinsics

MAX_DETAIL = 2  # a view keeps up to this many times the model's pixels along its shorter side; more would alias


class Window(NamedTuple):
    """The pixels of an image that the model sees."""

    left: int
    top: int
    width: int
    height: int

    def intrinsics(self, K: np.ndarray, size: int) -> Tensor:
        return torch.from_numpy(windowed_intrinsics(K, self, (size, size)).astype(np.float32))

    def image(self, pixels: np.ndarray, size: int) -> Tensor:
        return self.resized(pixels, size, size)

    def resized(self, pixels: np.ndarray, height: int, width: int) -> Tensor:
        """uint8 [H, W, 3] -> uint8 [3, height, width], without aliasing."""
        image = torch.from_numpy(self._cut(pixels))[None].permute(0, 3, 1, 2)
        if image.shape[2:] != (height, width):
            image = F.interpolate(image, (height, width), mode="bilinear", antialias=True)
        return image[0]

    def view(self, pixels: np.ndarray, K: np.ndarray, ego_from_exo: np.ndarray, size: int) -> Views:
        """One view of one pair."""
        shrink = min(
            1, MAX_DETAIL * size / min(self.width, self.height), 4 * MAX_DETAIL * size / max(self.width, self.height)
        )
        image = self.resized(pixels, *(max(1, round(side * shrink)) for side in (self.height, self.width)))[None]
        return Views(
            exo=self.image(pixels, size)[None, None],
            exo_K=self.intrinsics(K, size)[None, None],
            ego_from_exo=torch.tensor(ego_from_exo, dtype=torch.float32)[None, None],
            image=image[None],
            image_size=torch.tensor([[[image.shape[3], image.shape[2]]]], dtype=torch.float32),
            present=torch.ones(1, 1, dtype=torch.bool),
        )

    def samples(self, values: np.ndarray, size: int, image_size: tuple[int, int] | None = None) -> Tensor:
        """[H, W] -> [size, size], by the nearest pixel: for depths and masks, which must not be blended.

        Give the image's width and height if `values` cover it at another resolution.
        """
        width, height = image_size or values.shape[::-1]
        rows = (self.top + (np.arange(size) + 0.5) * self.height / size) * (len(values) / height)
        columns = (self.left + (np.arange(size) + 0.5) * self.width / size) * (values.shape[1] / width)
        return torch.from_numpy(values[rows.astype(int)][:, columns.astype(int)])

    def _cut(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


def exo_window(width: int, height: int, K: np.ndarray, ego_from_exo: np.ndarray, framing: Framing) -> Window:
    """All of the image, or its largest square that is as nearly centred on the wearer as fits."""
    u, v, z = wearer_in_exo(K, ego_from_exo)
    return window_around(width, height, *((u, v) if z > 0 else (width / 2, height / 2)), framing)


def window_around(width: int, height: int, u: float, v: float, framing: Framing) -> Window:
    return Window(0, 0, width, height) if framing == "squeeze" else _square(width, height, u, v)


def ego_window(width: int, height: int) -> Window:
    """The central square, so that generated images are not distorted."""
    return _square(width, height, width / 2, height / 2)


def _square(width: int, height: int, u: float, v: float) -> Window:
    side = min(width, height)
    left, top = (int(np.clip(centre - side / 2, 0, extent - side)) for centre, extent in ((u, width), (v, height)))
    return Window(left, top, side, side)


def to_pixels(image: Tensor) -> np.ndarray:
    """Floats [..., 3, H, W] in [0, 1] -> uint8 [..., H, W, 3]."""
    return (image.detach().float().clamp(0, 1) * 255).round().byte().movedim(-3, -1).contiguous().cpu().numpy()
