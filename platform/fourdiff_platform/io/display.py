"""How a player turns a video's decoded frames into the pictures that it shows."""

import re
import threading
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps

from fourdiff_core.inputs.colour import from_code_points, is_srgb

WIDEST_PIXEL = 4  # a tag beyond it, either way, is a mistake
_logging = threading.Lock()


class Display:
    """Of one stream. Its first frame fixes the turn and the size of all that follow, as it fixes a player's window."""

    def __init__(self, stream: Any) -> None:
        aspect = float(stream.sample_aspect_ratio or 1)
        self.pixel_aspect = aspect if 1 / WIDEST_PIXEL <= aspect <= WIDEST_PIXEL else 1
        self.margins = _margins(stream)
        self.matrix = 1, 0, 0, 1
        self.window: tuple[int, int] | None = None  # width and height, before the turn

    def start(self, frame: av.VideoFrame) -> None:
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            self.matrix = a, b, c, d
        self.window = self._size(frame)

    @property
    def size(self) -> tuple[int, int]:
        assert self.window is not None
        return self.window[::-1] if self._is_on_its_side else self.window

    def picture(self, frame: av.VideoFrame) -> np.ndarray:
        """uint8 [H, W, 3], in sRGB."""
        if self.window is None:
            self.start(frame)
        assert self.window is not None
        pixels = _srgb(frame)[self._shown(frame)]
        if frame.interlaced_frame:
            pixels = pixels[::2]  # one field is one instant
        if not pixels.shape[1::-1] == self._size(frame) == self.window:
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels).resize(self._size(frame)), self.window))
        return np.require(self._turned(pixels), requirements=["C", "W"])

    def _shown(self, frame: av.VideoFrame) -> tuple[slice, slice]:
        left, right, top, bottom = self.margins
        if left + right >= frame.width or top + bottom >= frame.height:
            left = right = top = bottom = 0
        return slice(top, frame.height - bottom), slice(left, frame.width - right)

    def _size(self, frame: av.VideoFrame) -> tuple[int, int]:
        rows, columns = self._shown(frame)
        return max(1, round((columns.stop - columns.start) * self.pixel_aspect)), rows.stop - rows.start

    @property
    def _is_on_its_side(self) -> bool:
        return abs(self.matrix[1]) > abs(self.matrix[0])

    def _turned(self, pixels: np.ndarray) -> np.ndarray:
        """The matrix takes (x, y) to (ax + cy, bx + dy). This is the nearest quarter turn or mirror to that."""
        a, b, c, d = self.matrix
        pixels, across, down = (pixels.swapaxes(0, 1), c, b) if self._is_on_its_side else (pixels, a, d)
        return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def _srgb(frame: av.VideoFrame) -> np.ndarray:
    """FFmpeg undoes the frame's own matrix and range."""
    if is_srgb(frame.color_primaries, frame.color_trc):
        return frame.to_ndarray(format="rgb24")
    signal = frame.to_ndarray(format="gbrp16le")  # which PyAV gives in the order RGB
    return from_code_points(signal, frame.color_primaries, frame.color_trc)


def _margins(stream: Any) -> tuple[int, ...]:
    """What the container crops from the left, right, top and bottom. The decoder applies only the codec's own crop.

    PyAV has no attribute for it, so it comes from FFmpeg's description of the file, which is written to the log.
    """
    with _logging:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            description = stream.container.dumps_format()
        finally:
            av.logging.set_level(level)
    found = re.search(rf"(?is)Stream #0:{stream.index}\D(?:(?!Stream #).)*?Frame cropping: ([\d/]+)", description)
    return tuple(map(int, found[1].split("/"))) if found else (0, 0, 0, 0)
