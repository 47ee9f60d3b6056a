import json
import shutil

import numpy as np
import pytest
from PIL import Image

from fourdiff_core import Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.errors import InputError
from fourdiff_core.export import save_model
from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_core.inputs.images import exo_window, to_pixels
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.store.pairs import decode_image
from helpers.alignment import pinhole_rays, worst_shift
from helpers.models import CPU, room_pairs, tiny_model

PAIR = room_pairs()[0]
EXO = Image.fromarray(decode_image(PAIR.exo))


@pytest.fixture(scope="module", params=["squeeze", "crop"])
def folder(request, tmp_path_factory):
    model, folder = tiny_model(model__framing=request.param), tmp_path_factory.mktemp("export")
    save_model(folder, ModelCard.of(model.config, PAIR.ego_K.tolist(), {}), model.own_weights())
    return folder


def test_a_photograph_is_framed_as_in_training(folder):
    pipeline = Pipeline.from_pretrained(folder, "cpu", "fp32")
    result = pipeline(EXO, PAIR.exo_K.tolist(), PAIR.ego_from_exo, seed=5)
    model = tiny_model(model__framing=pipeline.config.framing)
    expected = model.predict(decode([PAIR], model.config, [5]).to(CPU))
    assert np.abs(np.asarray(result.ego, int) - to_pixels(expected.ego[0])).max() <= 1
    assert result.prior.size == (32, 32) and result.depth.shape == (32, 32)
    assert result.ego != pipeline(EXO, PAIR.exo_K, PAIR.ego_from_exo, seed=6).ego


def test_rotated_grey_and_transparent_photographs_give_what_they_show(folder):
    pipeline = Pipeline.from_pretrained(folder)
    turned = EXO.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    grey = EXO.convert("L")
    deep = Image.fromarray(np.asarray(grey, np.uint16) * 257)
    for image, same in [(turned, EXO), (EXO.convert("RGBA"), EXO), (grey, grey.convert("RGB")), (deep, grey)]:
        assert pipeline(image, PAIR.exo_K, PAIR.ego_from_exo).ego == pipeline(same, PAIR.exo_K, PAIR.ego_from_exo).ego


@pytest.mark.parametrize("framing", ["squeeze", "crop"])
@pytest.mark.parametrize("size", [(640, 360), (90, 301), (50, 40)])
def test_framed_pixels_agree_with_framed_intrinsics(framing, size):
    def picture(K, width, height):
        rays = pinhole_rays(K, width, height)
        return 128 + 60 * np.sin(rays[..., :1] * [9, 12, 15]) + 60 * np.sin(rays[..., 1:2] * [14, 11, 8])

    K = np.array([[max(size), 0, size[0] * 0.45], [0, max(size), size[1] * 0.55], [0, 0, 1]])
    pose = np.eye(4)
    pose[:3, 3] = -0.3, -0.2, -2
    window = exo_window(*size, K, pose, framing)
    framed, framed_K = window.image(picture(K, *size).round().astype(np.uint8), 64), window.intrinsics(K, 64).numpy()
    assert worst_shift(framed.permute(1, 2, 0).numpy(), picture(framed_K, 64, 64), tiles=1) < 0.05
    assert all(0 < x < 64 for x in wearer_in_exo(framed_K, pose)[:2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exo": np.zeros((4, 4, 3))}, "PIL image"),
        ({"exo_K": np.eye(4)}, "exo_K must be a 3 x 3"),
        ({"exo_K": [[0.9, 0, 0.5], [0, 0.9, 0.5], [0, 0, 1]]}, "exo_K cannot belong to a 48 x 32 image"),
        ({"ego_K": [[150, 0, 256], [0, 150, 256], [0, 0, 1]]}, "ego_K cannot belong to a 32 x 32 image"),
        ({"ego_from_exo": PAIR.ego_from_exo.T}, "transposed"),
        ({"ego_from_exo": np.diag([2, 2, 2, 1])}, "not rigid"),
        ({"ego_from_exo": np.diag([1, -1, 1, 1])}, "mirror"),
        ({"ego_from_exo": np.full((4, 4), np.nan)}, "finite"),
        ({"seed": -1}, "seed"),
        ({"steps": 0}, "steps"),
    ],
)
def test_bad_input_is_named(folder, change, message):
    arguments = {"exo": EXO, "exo_K": PAIR.exo_K, "ego_from_exo": PAIR.ego_from_exo} | change
    with pytest.raises(InputError, match=message):
        Pipeline.from_pretrained(folder)(**arguments)


def test_a_broken_export_is_named(folder, tmp_path):
    with pytest.raises(InputError, match="fourdiff export"):
        Pipeline.from_pretrained(tmp_path)
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    card = json.loads((folder / "model.json").read_text())
    wider = card["config"] | {"denoiser": card["config"]["denoiser"] | {"width": 48}}
    for change, message in [
        ({"format": 2}, "Upgrade"),
        ({"config": wider}, "another model"),
        ({"frozen": {"encoder": "x"}}, "frozen"),
    ]:
        (tmp_path / "model.json").write_text(json.dumps(card | change))
        with pytest.raises(InputError, match=message):
            Pipeline.from_pretrained(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(card))
    (tmp_path / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-10])
    with pytest.raises(InputError, match="damaged"):
        Pipeline.from_pretrained(tmp_path)
