"""Uploaded files as images, and the few that are kept so that a drag need not send them again and again."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from fastapi import HTTPException, UploadFile
from PIL import Image

from fourdiff_core.errors import InputError
from fourdiff_platform.io.images import read_depth, read_photograph
from fourdiff_platform.serving.forms import View
from fourdiff_platform.serving.limits import KEPT_PHOTOGRAPHS, KEPT_PIXELS, MAX_PIXELS


class Photographs:
    """A photograph's id is the hash of its file, so only those who have the file can name it."""

    def __init__(self) -> None:
        self.kept: OrderedDict[str, Image.Image] = OrderedDict()
        self.lock = threading.Lock()

    def of(self, form: View) -> list[Image.Image]:
        photographs, room = [self._recall(name) for name in form.exo_id], MAX_PIXELS
        if _pixels(*photographs) > room:
            raise InputError(f"exo_id names over {room // 10**6} megapixels in all. Use fewer or smaller photographs.")
        for upload in form.exo:
            photographs.append(self.keep(upload, room)[1] if form.keep else _read(upload, room))
            room -= _pixels(photographs[-1])
        return photographs

    def keep(self, upload: UploadFile, max_pixels: int = MAX_PIXELS) -> tuple[str, Image.Image]:
        photograph = _read(upload, max_pixels)
        upload.file.seek(0)
        name = hashlib.sha256(upload.file.read()).hexdigest()
        with self.lock:
            self.kept[name] = photograph
            self.kept.move_to_end(name)
            while len(self.kept) > KEPT_PHOTOGRAPHS or _pixels(*self.kept.values()) > KEPT_PIXELS:
                self.kept.popitem(last=False)
        return name, photograph

    def _recall(self, name: str) -> Image.Image:
        with self.lock:
            if name not in self.kept:
                raise HTTPException(410, "exo_id names no photograph that this replica holds. Send the file as exo.")
            self.kept.move_to_end(name)
            return self.kept[name]


def depths_of(form: View, photographs: list[Image.Image]) -> list[np.ndarray | None]:
    if not form.exo_depth:
        return [None] * len(photographs)
    if not any(upload.size for upload in form.exo_depth):
        raise InputError("exo_depth is an empty file. Copy it again, or leave it out.")
    with _as_wrong_field("exo_depth"):
        return [
            read_depth(upload.file, "exo_depth", photograph, MAX_PIXELS // len(photographs)) if upload.size else None
            for upload, photograph in zip(form.exo_depth, photographs, strict=True)
        ]


def _read(upload: UploadFile, max_pixels: int) -> Image.Image:
    try:
        with _as_wrong_field("exo"):
            return read_photograph(upload.file, "exo", max_pixels)
    except InputError as error:
        shared = f" All views together may have {MAX_PIXELS // 10**6} megapixels." if max_pixels < MAX_PIXELS else ""
        raise InputError(f"{error}{shared}") from None


def _pixels(*images: Image.Image) -> int:
    return sum(image.width * image.height for image in images)


@contextmanager
def _as_wrong_field(field: str) -> Iterator[None]:
    """In the API, a refusal's first word is the field."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{field} is wrong: {str(error).removeprefix(f'{field}: ')}") from None
