import numpy as np
import pytest
from PIL import Image

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.listing.settings import ListingSettings
from fourdiff_platform.sources.listing.source import plan_listing
from fourdiff_platform.store.pairs import decode_depth, decode_image, decode_mask
from helpers.alignment import pinhole_rays, worst_shift
from helpers.models import room_pairs
from helpers.sources import comparable, read_plan, save_lines, write_listing

PAIRS = room_pairs()


def read(folder, **settings):
    return read_plan(plan_listing(Location.of(folder / "pairs.jsonl"), ListingSettings(**settings)))[0]


def picture(K, width, height):
    rays = pinhole_rays(K, width, height)
    return np.repeat(128 + 60 * np.sin(rays[..., :1] * 25) + 60 * np.sin(rays[..., 1:2] * 30), 3, axis=2)


def test_small_images_and_depth_come_through_unchanged(tmp_path):
    write_listing(tmp_path, PAIRS)
    assert comparable(read(tmp_path)) == comparable(PAIRS)
    listing = tmp_path / "pairs.jsonl"
    listing.write_bytes(b"\xef\xbb\xbf" + listing.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert comparable(read(tmp_path)) == comparable(PAIRS)


@pytest.mark.parametrize(
    ("name", "mode", "size", "orientation"),
    [
        ("a.jpg", "RGB", (1001, 563), 1),
        ("a.jpg", "L", (600, 901), 6),
        ("a.jpg", "CMYK", (200, 150), 3),
        ("a.png", "RGBA", (300, 1200), 1),
        ("a.png", "LA", (640, 480), 8),
        ("a.png", "P", (640, 480), 1),
        ("a.webp", "RGB", (777, 333), 6),
    ],
)
def test_any_photograph_agrees_with_its_stored_camera(tmp_path, name, mode, size, orientation):
    K = np.array([[max(size), 0, size[0] * 0.48], [0, max(size) * 1.01, size[1] * 0.53], [0, 0, 1]])
    image = Image.fromarray(picture(K, *size).round().astype(np.uint8)).convert(mode)
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.rotate({1: 0, 3: 180, 6: 90, 8: 270}[orientation], expand=True).save(tmp_path / name, exif=exif, quality=95)
    Image.fromarray(np.full(size[::-1], 2500, np.uint16)).save(tmp_path / "depth.png")
    Image.fromarray(np.tri(*size[::-1], dtype=np.uint8)).save(tmp_path / "mask.png")
    line = {"exo": name, "ego": name, "exo_K": K.tolist(), "ego_K": K.tolist(), "ego_from_exo": np.eye(4).tolist()}
    save_lines(tmp_path, [line | {"exo_depth": "depth.png", "ego_mask": "mask.png", "photographer": "me"}])
    (pair,) = read(tmp_path)
    exo = decode_image(pair.exo)
    assert min(exo.shape[:2]) == min(256, *size) and worst_shift(exo, picture(pair.exo_K, *exo.shape[1::-1])) < 0.1
    np.testing.assert_array_equal(decode_depth(pair.exo_depth), np.full(exo.shape[:2], 2.5))
    assert decode_mask(pair.ego_mask)[-1, 0] and not decode_mask(pair.ego_mask)[0, -1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ego_from_exo": np.diag([1.1, 1, 1, 1]).tolist()}, "ego_from_exo is not rigid"),
        ({"exo_K": (PAIRS[0].exo_K * [[2], [2], [1]]).tolist()}, "exo_K cannot belong to a 48 x 32 image"),
        ({"exo_K": (PAIRS[0].exo_K * [[0.5], [0.5], [1]]).tolist()}, "exo_K cannot belong"),
        ({"ego_K": "K"}, "ego_K must be a 3 x 3"),
        ({"ego_K": None}, "ego_K: missing"),
        ({"split": "test"}, "split: take .* is in test here and in train at pairs.jsonl, line 1"),
        ({"split": "validation"}, "split must be one of"),
        ({"frame": 1.5}, "frame must be"),
        ({"exo": "nothing.jpg"}, "exo: there is no file"),
        ({"ego": "pairs.jsonl"}, "ego: .* is not a whole JPEG"),
        ({"exo_depth": "0-exo.png"}, "exo_depth: .* 16-bit"),
        ({"ego_mask": "0-exo.png"}, "ego_mask: .* cannot cover"),
        ({"exo_depth": None, "exo_dpeth": "x.png"}, "there is no field 'exo_dpeth'. Did you mean exo_depth"),
    ],
)
def test_an_error_gives_the_line_and_the_field(tmp_path, change, message):
    lines = write_listing(tmp_path, PAIRS)
    lines[2] |= change
    save_lines(tmp_path, lines)
    with pytest.raises(InputError, match=f"^pairs.jsonl, line 3: {message}"):
        read(tmp_path)


def test_intrinsics_from_before_the_exif_rotation_are_refused(tmp_path):
    (line,) = write_listing(tmp_path, PAIRS[:1])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (400, 300)).save(tmp_path / "phone.jpg", exif=exif)
    save_lines(tmp_path, [line | {"ego": "phone.jpg", "ego_K": [[350, 0, 200], [0, 350, 150], [0, 0, 1]]}])
    with pytest.raises(InputError, match=r"ego_K cannot belong to a 300 x 400 image.*EXIF"):
        read(tmp_path)
    assert len(read(tmp_path, off_centre=True)) == 1


def test_an_image_that_is_cut_off_is_an_error_with_its_line(tmp_path):
    write_listing(tmp_path, PAIRS)
    (tmp_path / "1-ego.png").write_bytes(PAIRS[1].ego[:-200])
    with pytest.raises(InputError, match=r"line 2: ego: .* is not a whole"):
        read(tmp_path)


def test_without_frames_each_ego_image_of_a_take_is_an_instant(tmp_path):
    lines = write_listing(tmp_path, PAIRS)
    lines[1]["ego"] = lines[0]["ego"]
    lines[2]["frame"] = 0
    for number in (0, 1, 3):
        del lines[number]["frame"]
    save_lines(tmp_path, lines)
    assert [pair.frame for pair in read(tmp_path)] == [1, 1, 0, 2]
