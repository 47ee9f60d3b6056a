"""Models to serve, and requests to send them."""

import base64
import io
import json
from contextlib import suppress
from functools import partial

import numpy as np
import requests
import torch
from PIL import Image

from fourdiff_core import intrinsics
from fourdiff_core.card import ModelCard
from fourdiff_core.export import save_model
from fourdiff_platform.runs import models
from helpers.models import room_pairs, tiny_model

PAIR = room_pairs(size=48)[0]
FIELDS = {"exo_K": json.dumps(PAIR.exo_K.tolist()), "ego_from_exo": json.dumps(PAIR.ego_from_exo.tolist())}


def export(folder, step=1, synthetic=False, **changes):
    model = tiny_model(**changes)
    origin = {"run": folder.name, "step": step, "validation": {"psnr": 12.5}, "synthetic": synthetic}
    ego_K = intrinsics(88, (model.config.size,) * 2).tolist()
    save_model(folder, ModelCard.of(model.config, ego_K, origin), model.own_weights())
    return folder


class FlatWall(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, image, focal):
        return torch.full(image.shape[1:], 2.0)


class Nobody(torch.nn.Module):
    def forward(self, photograph):
        return None


def without_downloads(monkeypatch):
    """The detector finds nobody, and zero-shot is smaller and sees a wall two metres away."""
    monkeypatch.setattr("fourdiff_core.placing.PersonDetector", Nobody)
    monkeypatch.setattr("fourdiff_core.methods.zero_shot.model.ZoeDepth", FlatWall)
    monkeypatch.setattr(models.ZeroShotModel, "verify", lambda self: "")
    monkeypatch.setattr(models, "zero_shot", partial(models.zero_shot, 128))


def post(url, exo=PAIR.exo, path="translate", headers=None, **changes):
    return requests.post(f"{url}/v1/{path}", FIELDS | changes, files={"exo": exo}, headers=headers, timeout=120)


def get(url, **options):
    with suppress(requests.ConnectionError):
        return requests.get(url, timeout=60, **options)


def decoded(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def overlapping_photographs(folder):
    """Two files that show one wall of random blots, the second from a little to the right."""
    blots = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
    wall, files = Image.fromarray(blots).resize((480, 320), Image.BICUBIC), [folder / "left.png", folder / "right.png"]
    for file, left in zip(files, (0, 60), strict=True):
        wall.crop((left, 0, left + 420, 320)).save(file)
    return files


def grey_levels_apart(png, expected):
    return np.abs(np.asarray(Image.open(io.BytesIO(png)), int) - np.asarray(expected)).mean()


def expected(pipeline, **options):
    return pipeline(Image.open(io.BytesIO(PAIR.exo)), PAIR.exo_K, PAIR.ego_from_exo, **options)
