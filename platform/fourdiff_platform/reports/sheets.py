"""Pictures side by side."""

import io

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fourdiff_core.batch import Batch
from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.methods.method import Prediction

SheetRow = dict[str, np.ndarray]  # uint8 [H, W, 3] under each column's title
TILE, GAP, HEADER = 192, 4, 26


def depth_colours(depth: np.ndarray) -> np.ndarray:
    """Near is bright, unknown is black."""
    known = depth > 0
    inverse = 1 / np.where(known, depth, 1)
    low, high = np.quantile(inverse[known], [0.01, 0.99]) if known.any() else (0, 1)
    levels = (40 + 215 * np.clip((inverse - low) / max(high - low, 1e-9), 0, 1)).astype(np.uint8)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
    return np.where(known[..., None], colours, 0)


def comparison(batch: Batch, prediction: Prediction, index: int) -> SheetRow:
    """exo | depth | prior | prediction | truth, less what the model or the batch lacks."""
    row = {"exo": to_pixels(batch.exo[index])}
    if prediction.depth is not None:
        row["depth"] = depth_colours(prediction.depth[index].nan_to_num().cpu().numpy())
    if prediction.prior is not None:
        row["prior"] = to_pixels(prediction.prior.colour[index])
    row["prediction"] = to_pixels(prediction.ego[index])
    if batch.ego is not None:
        row["truth"] = to_pixels(batch.ego[index])
    return row


def sheet(rows: list[SheetRow]) -> Image.Image:
    side = max(TILE, len(rows[0]["exo"]))
    page = Image.new("RGB", (len(rows[0]) * (side + GAP) - GAP, HEADER + len(rows) * (side + GAP) - GAP), "white")
    for column, title in enumerate(rows[0]):
        left = column * (side + GAP)
        ImageDraw.Draw(page).text((left + side / 2, HEADER / 2), title, "black", ImageFont.load_default(16), "mm")
        for number, row in enumerate(rows):
            tile = Image.fromarray(row[title]).resize((side, side), Image.Resampling.NEAREST)
            page.paste(tile, (left, HEADER + number * (side + GAP)))
    return page


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
