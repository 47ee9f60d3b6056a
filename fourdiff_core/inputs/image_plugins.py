"""Teaches `PIL.Image.open` what it lacks, so that a caller's image is read as a command's is."""

from contextlib import suppress

import pillow_heif
from PIL import AvifImagePlugin, Image, TiffImagePlugin


class _TaggedAvif(AvifImagePlugin.AvifImageFile):
    """Pillow drops the code points of an AVIF's colours. libheif reads them, since the container is the same."""

    def _open(self) -> None:
        super()._open()
        assert self.fp is not None
        self.fp.seek(0)
        with suppress(ValueError, EOFError, RuntimeError, KeyError):
            self.info["nclx_profile"] = pillow_heif.open_heif(self.fp).info["nclx_profile"]


def register_plugins() -> None:
    pillow_heif.register_heif_opener()
    Image.register_open("AVIF", _TaggedAvif, Image.OPEN["AVIF"][1])
    # A grey TIFF of doubles, which is what a NumPy array of depths becomes.
    TiffImagePlugin.OPEN_INFO.setdefault((TiffImagePlugin.II, 1, (3,), 1, (64,), ()), ("F", "F;64F"))
