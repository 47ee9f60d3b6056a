"""A row of the pair store, and its columns as bytes."""

from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa

JPEG_QUALITY = 95
MAX_DEPTH = 65.535  # metres, in 16-bit millimetres

SCHEMA = pa.schema(
    [
        *(pa.field(name, pa.string(), nullable=False) for name in ("take", "camera", "split", "scene", "activity")),
        pa.field("frame", pa.int32(), nullable=False),
        pa.field("exo", pa.binary(), nullable=False),
        pa.field("ego", pa.binary(), nullable=False),
        pa.field("exo_K", pa.list_(pa.float32(), 9), nullable=False),
        pa.field("ego_K", pa.list_(pa.float32(), 9), nullable=False),
        pa.field("ego_from_exo", pa.list_(pa.float32(), 16), nullable=False),
        pa.field("exo_depth", pa.binary()),
        pa.field("ego_mask", pa.binary()),
    ]
)
MATRICES = {"exo_K": 3, "ego_K": 3, "ego_from_exo": 4}


class Pair(NamedTuple):
    """One exo view of one instant."""

    take: str
    camera: str
    split: str
    scene: str
    activity: str
    frame: int
    exo: bytes
    ego: bytes
    exo_K: np.ndarray
    ego_K: np.ndarray
    ego_from_exo: np.ndarray
    exo_depth: bytes | None = None
    ego_mask: bytes | None = None


def to_table(pairs: list[Pair]) -> pa.Table:
    columns: dict[str, object] = dict(zip(Pair._fields, zip(*pairs, strict=True), strict=True))
    for name, side in MATRICES.items():
        columns[name] = pa.FixedSizeListArray.from_arrays(np.array(columns[name], np.float32).ravel(), side * side)
    return pa.table(columns, schema=SCHEMA)


def from_table(table: pa.Table) -> list[Pair]:
    columns = {name: table[name].to_pylist() for name in Pair._fields if name not in MATRICES}
    for name, side in MATRICES.items():
        columns[name] = table[name].combine_chunks().flatten().to_numpy().reshape(-1, side, side)
    return [Pair(*row) for row in zip(*(columns[name] for name in Pair._fields), strict=True)]


def encode_image(rgb: np.ndarray, lossless: bool = False) -> bytes:
    """uint8 [H, W, 3]."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    if lossless:
        return cv2.imencode(".png", bgr)[1].tobytes()
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def encode_depth(metres: np.ndarray) -> bytes:
    """What does not fit 16 bits of millimetres becomes unknown, not a wrong depth."""
    millimetres = np.where((metres > 0) & (metres <= MAX_DEPTH), metres * 1000, 0).round().astype(np.uint16)
    return cv2.imencode(".png", millimetres)[1].tobytes()


def encode_mask(valid: np.ndarray) -> bytes:
    return cv2.imencode(".png", valid.astype(np.uint8) * 255, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()


def decode_image(data: bytes) -> np.ndarray:
    return _decode(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def decode_depth(data: bytes) -> np.ndarray:
    return _decode(data, cv2.IMREAD_UNCHANGED) / np.float32(1000)


def decode_mask(data: bytes) -> np.ndarray:
    return _decode(data, cv2.IMREAD_GRAYSCALE) > 0


def _decode(data: bytes, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ValueError("a stored image is neither JPEG nor PNG")
    return pixels
