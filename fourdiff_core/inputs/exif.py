"""What a photograph's EXIF says of how it was held and of its lens. Needs no torch."""

import math
import struct
from contextlib import suppress
from numbers import Real
from typing import NamedTuple, Self

from PIL import Image
from PIL.ExifTags import IFD, Base, Interop

FULL_FRAME = math.hypot(36, 24)  # the diagonal, in millimetres, to which equivalent focal lengths refer
_LENS = (
    Base.FocalLengthIn35mmFilm,
    Base.FocalLength,
    Base.DigitalZoomRatio,
    Base.FocalPlaneXResolution,
    Base.FocalPlaneResolutionUnit,
    Base.ExifImageWidth,
    Base.ExifImageHeight,
)
_MILLIMETRES: dict[float, float] = {2: 25.4, 3: 10, 4: 1, 5: 0.001}  # in each FocalPlaneResolutionUnit
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Tags(NamedTuple):
    orientation: int = 1  # the turn that the decoded pixels still need
    stored_orientation: int = 1  # the turn from the pixels as the file has them
    is_adobe_rgb: bool = False  # cameras say so here, in place of a profile
    make: str = ""
    lens: dict[int, float] = {}  # noqa: RUF012

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        """Like viewers, it does without what is damaged."""
        main, camera, interop = {}, {}, {}
        with suppress(SyntaxError, ValueError, TypeError, KeyError, OverflowError, struct.error):
            main = dict(exif := image.getexif())
            camera = exif.get_ifd(IFD.Exif)
            interop = exif.get_ifd(IFD.Interop)
        orientation = int(main[Base.Orientation]) if main.get(Base.Orientation) in _TURNS else 1
        numbers = {int(tag): float(x) for tag in _LENS if isinstance(x := camera.get(tag, main.get(tag)), Real)}
        return cls(
            1 if image.format == "TIFF" else orientation,  # Pillow turns those itself
            image.info.get("original_orientation") or orientation,
            camera.get(Base.ColorSpace) == 0xFFFF and interop.get(Interop.InteropIndex) == "R03",
            str(main.get(Base.Make, "")),
            {tag: number for tag, number in numbers.items() if 0 < number < 2**31},
        )

    def once_upright(self) -> dict[str | tuple[int, int], object]:
        """The `info` of the image after it is turned and in sRGB. The name of the first entry is pillow-heif's."""
        exif = Image.Exif()
        exif[Base.Make] = self.make
        exif[IFD.Exif] = {tag: int(number) if number.is_integer() else number for tag, number in self.lens.items()}
        return {"original_orientation": self.stored_orientation, "exif": exif.tobytes()}

    def focal_length(self, size: tuple[int, int]) -> float | None:
        """In pixels of an image of `size`, which may have been turned, resized or trimmed since it was taken."""
        short, long = sorted(size)
        taken = sorted((self.lens.get(Base.ExifImageWidth, 0), self.lens.get(Base.ExifImageHeight, 0)))
        taken = taken if all(taken) else [short, long]
        if (equivalent := self._equivalent(math.hypot(*taken))) is None:
            return None
        if abs(long * taken[0] / taken[1] - short) <= max(1, 0.01 * short):
            return equivalent / FULL_FRAME * math.hypot(*size)
        is_trimmed = short <= taken[0] and long <= taken[1] and (short in taken or long in taken)
        return equivalent / FULL_FRAME * math.hypot(*taken) if is_trimmed else None

    def _equivalent(self, diagonal: float) -> float | None:
        """The 35 mm equivalent focal length of the picture as it was taken, whose diagonal is given in pixels."""
        lens = self.lens
        if not (equivalent := lens.get(Base.FocalLengthIn35mmFilm)):
            unit = _MILLIMETRES.get(lens.get(Base.FocalPlaneResolutionUnit, 2), 0)
            sensor = diagonal * unit / lens.get(Base.FocalPlaneXResolution, math.inf)
            if Base.FocalLength not in lens or not 3 < sensor < 90:
                return None
            equivalent = lens[Base.FocalLength] * FULL_FRAME / sensor
        # Makers differ on whether that counts the digital zoom. Apple's does, and one that is still wide cannot.
        if equivalent <= 30 and not self.make.startswith("Apple"):
            equivalent *= max(1, lens.get(Base.DigitalZoomRatio, 1))
        return equivalent


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation >= 5 else size
