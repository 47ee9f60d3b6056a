"""A photograph is read as a viewer shows it, and its depth and mask stay on it."""

import io
import math
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.exif import Tags
from fourdiff_core.inputs.photographs import assumed_field_of_view, field_of_view, upright_rgb, upright_size
from fourdiff_platform.io.images import is_video, read_depth, read_mask, read_photograph
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.listing.settings import ListingSettings
from fourdiff_platform.sources.listing.source import plan_listing
from fourdiff_platform.store.pairs import decode_depth, decode_image, decode_mask
from helpers.colours import QUARTERS, TO_2020, TO_ADOBE, TO_P3, hlg, in_nits, levels, light, pq, quarters, scene
from helpers.sources import read_plan, save_lines

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
IN_P3, IN_ADOBE = levels(light(QUARTERS) @ TO_P3.T), 255 * (light(QUARTERS) @ TO_ADOBE.T) ** (1 / 2.2)
BEST = {"JPEG": {"subsampling": 0}, "HEIF": {"chroma": 444}, "AVIF": {"subsampling": "4:4:4", "speed": 10}}
# From the upright picture to the stored one, by where EXIF says that its first row and column belong.
STORED = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def picture(pixels):
    return Image.fromarray(np.rint(pixels).astype(np.uint8))


def saved(image, form="PNG", **options):
    image.save(
        file := io.BytesIO(), form, **{"quality": 100} if form != "TIFF" else {}, **BEST.get(form, {}), **options
    )
    return file


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file


def exif(orientation=1, make="", **camera):
    tags = Image.Exif()
    tags.update({Base.Orientation: orientation, Base.Make: make, IFD.Exif: {Base[k]: x for k, x in camera.items()}})
    return tags.tobytes()


def read(file):
    """Also checks that a caller's own PIL image gives the same, however often it is made upright."""
    photograph, own = read_photograph(file, "exo"), Image.open(file)
    assert upright_size(own) == photograph.size
    for other in (upright_rgb(own), upright_rgb(own), upright_rgb(photograph)):
        assert other.mode == "RGB" and other.tobytes() == photograph.tobytes()
    assert upright_rgb(photograph).info == photograph.info
    return photograph


def profile(space, **tags):
    table, body, start = b"", b"", 132 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4s2I", name.encode(), start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 0x02100000, b"mntr", space, b"XYZ ", b"acsp")
    return (header + xyz(0.9642, 1, 0.8249)[8:]).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def xyz(*values):
    return struct.pack(">4s4x3i", b"XYZ ", *(round(65536 * value) for value in values))


def curve(values):
    return struct.pack(">4s4xI", b"curv", len(values)) + (65535 * values).round().astype(">u2").tobytes()


def rgb_profile(values, *primaries):
    tags = {f"{c}XYZ": xyz(*primary) for c, primary in zip("rgb", primaries, strict=True)}
    return profile(b"RGB ", **tags, **{f"{c}TRC": curve(values) for c in "rgb"})


RAMP = np.arange(256)
P3 = rgb_profile(light(RAMP), (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))
ADOBE = rgb_profile((RAMP / 255) ** 2.2, (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_each_format_is_turned_and_converted_from_display_p3(form):
    for orientation in (3, 6, 7) if form == "HEIF" else STORED:
        stored = picture(STORED[orientation](scene(colours=IN_P3)))
        photograph = read(saved(stored, form, exif=exif(orientation), icc_profile=P3))
        assert photograph.size == (96, 64) and quarters(photograph) == pytest.approx(QUARTERS, abs=6)


@pytest.mark.parametrize("form", ["GIF", "MPO", "BMP", "PPM"])
def test_other_formats_give_their_first_picture(form):
    more = {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]} if form in ("GIF", "MPO") else {}
    assert quarters(read(saved(picture(scene()), form, **more))) == pytest.approx(QUARTERS, abs=3)


def test_adobe_rgb_is_known_by_its_profile_or_by_a_cameras_tags():
    tags = Image.Exif()
    tags[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {1: "R03"}}
    for options in ({"icc_profile": ADOBE}, {"exif": tags.tobytes()}):
        file = saved(picture(scene(colours=IN_ADOBE)), "JPEG", **options)
        assert quarters(read(file)) == pytest.approx(QUARTERS, abs=4)


@pytest.mark.parametrize(
    ("colours", "primaries", "transfer"),
    [
        (IN_P3, 12, 13),
        (levels(light(QUARTERS) @ TO_2020.T), 9, 13),
        (255 * hlg(in_nits(QUARTERS)), 9, 18),
        (255 * pq(in_nits(QUARTERS)), 9, 16),
    ],
)
@pytest.mark.parametrize("form", ["HEIF", "AVIF"])
def test_code_points_are_converted(form, colours, primaries, transfer):
    data = saved(picture(scene(colours=colours)), form).getvalue()
    start = data.index(b"nclx") + 4
    file = io.BytesIO(data[:start] + struct.pack(">2H", primaries, transfer) + data[start + 4 :])
    # In light, since one step of an 8-bit signal is many levels of a channel that is nearly dark.
    assert light(quarters(read(file))) == pytest.approx(light(QUARTERS), abs=0.05)


def test_grey_and_cmyk_follow_their_profiles():
    linear = saved(picture(RAMP[None]), icc_profile=profile(b"GRAY", kTRC=curve(RAMP / 255)))
    assert np.asarray(read(linear))[0, :, 1] == pytest.approx(levels(RAMP / 255), abs=1.5)
    # A press whose inks are all a neutral grey that darkens with the black one.
    corners = np.outer([0.6, 0] * 8, [0.9642, 1, 0.8249]) * 32768
    table = struct.pack(">4s4x3Bx9i2H", b"mft2", 4, 3, 2, *(65536 * np.eye(3, dtype=int)).flat, 2, 2)
    table += np.concatenate([[0, 65535] * 4, corners.ravel(), [0, 65535] * 3]).astype(">u2").tobytes()
    press = profile(b"CMYK", A2B0=table).replace(b"mntr", b"prtr")
    cyan = read(saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=press))
    assert cyan.getpixel((4, 4)) == pytest.approx([levels(np.array(0.6))] * 3, abs=3)


@pytest.mark.parametrize(
    "options",
    [{"icc_profile": SRGB}, {"icc_profile": P3[:200]}, {"icc_profile": b"junk"}, {"exif": b"Exif\0\0junk, not TIFF"}],
)
def test_an_srgb_profile_or_damaged_tags_change_nothing(options):
    noise = picture(np.random.default_rng(0).integers(256, size=(16, 16, 3)))
    assert read(saved(noise, **options)).tobytes() == noise.tobytes()


def test_transparency_is_black_and_deep_grey_is_scaled():
    veiled = picture(np.dstack([scene(2, 2, IN_P3), [[255, 0], [255, 128]]]))
    expected = QUARTERS * [[1], [0], [1], [0.5]]
    assert np.reshape(read(saved(veiled, icc_profile=P3)), (4, 3)) == pytest.approx(expected, abs=3)
    for values, form in ((np.uint16([[0, 128 * 257]]), "PNG"), (np.float32([[np.nan, 0.501]]), "TIFF")):
        assert np.asarray(read(saved(Image.fromarray(values), form)))[0, :, 0].tolist() == [0, 128]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP", "npy"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_read_or_refused_by_its_field(form):
    rng, tags = np.random.default_rng(1), exif(6, FocalLengthIn35mmFilm=26)
    whole = npy(np.ones((16, 16))) if form == "npy" else saved(picture(scene(16, 16)), form, exif=tags)
    for trial in range(40):
        data = np.frombuffer(whole.getvalue(), np.uint8).copy()
        data[rng.integers(min(400, len(data)), size=3)] = rng.integers(256, size=3)
        file = io.BytesIO(data[: rng.integers(len(data)) if trial % 4 == 0 else None].tobytes())
        try:
            if form == "npy":
                read_depth(file, "exo", Image.new("RGB", (16, 16)))
            else:
                field_of_view(read_photograph(file, "exo", 10**5))
        except InputError as error:
            assert str(error).startswith("exo: ")


def test_too_many_pixels_are_refused():
    with pytest.raises(InputError, match=r"^exo: the file has over 0\.5 megapixels"):
        read_depth(npz(depth=np.zeros((1000, 501))), "exo", Image.new("RGB", (2, 1)), 500_000)
    with pytest.raises(InputError, match=r"^exo: the file has over 0\.5 megapixels"):
        read_photograph(saved(Image.new("1", (1000, 501))), "exo", 500_000)
    assert is_video("a/IMG_1.MOV") and is_video("00001.mts") and not is_video("a.mp4/IMG_1.HEIC")


def across(millimetres, focal):
    return math.degrees(2 * math.atan(millimetres / 2 / focal))


TAKEN = {"ExifImageWidth": 120, "ExifImageHeight": 80}
APS_C = {"FocalLength": IFDRational(35, 2), "FocalPlaneXResolution": 50.0, "FocalPlaneResolutionUnit": 3, **TAKEN}


@pytest.mark.parametrize(
    ("size", "tags", "expected"),
    [
        ((120, 80), exif(FocalLengthIn35mmFilm=50), across(36, 50)),
        ((120, 80), exif(6, FocalLengthIn35mmFilm=50, **TAKEN), across(24, 50)),
        ((120, 90), exif(FocalLengthIn35mmFilm=26), across(34.613, 26)),
        ((40, 60), exif(FocalLengthIn35mmFilm=50, **TAKEN), across(24, 50)),  # turned and reduced
        ((80, 80), exif(FocalLengthIn35mmFilm=50, **TAKEN), across(24, 50)),  # trimmed
        ((50, 50), exif(FocalLengthIn35mmFilm=50, **TAKEN), None),  # cropped, or reduced too
        ((120, 80), exif(FocalLengthIn35mmFilm=26, DigitalZoomRatio=2.0), across(36, 52)),
        ((120, 80), exif(FocalLengthIn35mmFilm=52, DigitalZoomRatio=2.0), across(36, 52)),
        ((120, 80), exif(1, "Apple", FocalLengthIn35mmFilm=24, DigitalZoomRatio=1.8), across(36, 24)),
        ((60, 40), exif(**APS_C), across(24, 17.5)),
        ((60, 40), exif(8, FocalLengthIn35mmFilm=0, **APS_C), across(16, 17.5)),
        ((60, 40), exif(**APS_C | {"FocalPlaneXResolution": IFDRational(1, 0)}), None),
        ((60, 40), exif(**APS_C | {"FocalPlaneXResolution": 1.0}), None),
        ((120, 80), exif(FocalLength=4.2), None),
        ((120, 80), exif(FocalLengthIn35mmFilm=1), None),
        ((120, 30), exif(FocalLengthIn35mmFilm=26), None),  # a panorama
        ((120, 80), b"", None),
    ],
    ids=lambda value: "tags" if isinstance(value, bytes) else None,
)
def test_the_field_of_view_is_across_the_upright_width(size, tags, expected):
    for form in ("JPEG", "TIFF"):
        file = saved(Image.new("RGB", size), form, exif=tags)
        for image in (Image.open(file), read(file)):
            assert field_of_view(image) == pytest.approx(expected, abs=0.01)


def test_without_exif_the_lens_is_26_mm():
    assert assumed_field_of_view((3000, 2000)) == pytest.approx(across(36, 26))
    assert assumed_field_of_view((200, 300)) == pytest.approx(across(24, 26))


METRES = np.float32([[1.5, 0, 2.25], [0, 0, 60]])
MILLIMETRES = np.array([[1500, 65535, 2250], [0, 65535, 60000]])
FLOATS = np.array([[1.5, np.nan, 2.25], [-1, np.inf, 60]])


@pytest.mark.parametrize(
    "file",
    [
        *(saved(Image.fromarray(np.uint16(MILLIMETRES)), form) for form in ("PNG", "TIFF", "PPM")),
        *(saved(Image.fromarray(np.float32(FLOATS)), form) for form in ("TIFF", "PPM")),
        *(io.BytesIO(cv2.imencode(".tiff", FLOATS, [cv2.IMWRITE_TIFF_COMPRESSION, way])[1]) for way in (1, 5)),
        npz(metres=FLOATS),
        npz(K=np.eye(3), depth=FLOATS),
        *(npy(FLOATS.astype(kind)) for kind in ("f2", "f4", ">f8")),
        *(
            npy(x)
            for x in (MILLIMETRES, MILLIMETRES / 1000, FLOATS[None], FLOATS[..., None], np.asfortranarray(FLOATS))
        ),
    ],
)
def test_depth_is_metres_and_zero_where_unknown(file):
    depth = read_depth(file, "exo_depth", Image.new("RGB", (96, 64)))
    np.testing.assert_array_equal(depth, METRES, strict=True)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (npy(FLOATS * 1000), "divide them by 1000"),
        (npy(FLOATS.T), "2 x 3 pixels cannot cover the upright image, of 96 x 64"),
        (npy(np.ones((2, 3, 3))), r"shape \[2, 3, 3\]"),
        (npz(a=FLOATS, b=FLOATS), "none of its arrays is called depth"),
        (npy(np.array([[{}]])), "16-bit"),
        (saved(Image.new("L", (3, 2))), "16-bit .* mode L"),
    ],
)
def test_what_cannot_be_depth_is_refused(file, message):
    with pytest.raises(InputError, match=f"^exo_depth: .*{message}"):
        read_depth(file, "exo_depth", Image.new("RGB", (96, 64)))


@pytest.mark.parametrize("form", ["JPEG", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", [6, 7])
def test_depth_and_masks_may_be_upright_tagged_or_as_the_sensor_had_them(form, orientation):
    store, tags = STORED[orientation], exif(orientation)
    photograph = read(saved(picture(store(scene())), form, exif=tags))
    for values, options in ((MILLIMETRES, {}), (store(MILLIMETRES), {}), (store(MILLIMETRES), {"exif": tags})):
        for kind in ("PNG", "TIFF"):
            depth = saved(Image.fromarray(np.uint16(values)), kind, **options)
            np.testing.assert_array_equal(read_depth(depth, "exo_depth", photograph), METRES)
            mask = saved(picture(values == 1500), kind, **options)
            np.testing.assert_array_equal(read_mask(mask, "ego_mask", photograph), METRES == 1.5)


@pytest.mark.parametrize("form", ["JPEG", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_photograph_that_is_not_copied_has_the_same_pixels_and_tags(form, orientation):
    data = saved(picture(scene()), form, exif=exif(orientation)).getvalue()
    copied, itself = (upright_rgb(Image.open(io.BytesIO(data)), copy) for copy in (True, False))
    assert np.array_equal(copied, itself) and Tags.of(copied) == Tags.of(itself)


def test_a_phones_files_are_stored_upright_in_srgb_and_in_line(tmp_path):
    files = {
        "exo": saved(picture(np.rot90(scene(colours=IN_P3))), "HEIF", exif=exif(6), icc_profile=P3),
        "ego": saved(picture(scene(colours=IN_P3)), "JPEG", icc_profile=P3),
        "exo_depth": npy(np.rot90(FLOATS)),
        "ego_mask": saved(Image.fromarray(np.uint16(METRES > 0))),
        "plain": saved(picture(scene()), "JPEG", icc_profile=SRGB),
    }
    for name, file in files.items():
        (tmp_path / name).write_bytes(file.getvalue())
    line = {name: name for name in files} | {"exo_K": [80, 80, 48, 32], "ego_K": [80, 80, 48, 32]}
    line["ego_from_exo"] = np.eye(3, 4).tolist()
    save_lines(tmp_path, [line, line | {"ego": "plain"}])
    pair, plain = read_plan(plan_listing(Location.of(tmp_path / "pairs.jsonl"), ListingSettings()))[0]
    for image in (pair.exo, pair.ego):
        assert quarters(decode_image(image)) == pytest.approx(QUARTERS, abs=6)
    np.testing.assert_array_equal(decode_depth(pair.exo_depth), np.kron(METRES, np.ones((32, 32))))
    np.testing.assert_array_equal(decode_mask(pair.ego_mask), decode_depth(pair.exo_depth) > 0)
    assert plain.ego == files["plain"].getvalue()
