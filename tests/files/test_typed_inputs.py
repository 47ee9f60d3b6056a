"""Cameras and settings as people type or export them."""

import io
import json
import re
from collections import ChainMap

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from fourdiff_core import splat
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import checked_intrinsics, checked_pose
from fourdiff_platform.io.images import read_photograph
from fourdiff_platform.io.yaml_files import read_yaml
from fourdiff_platform.prediction.cameras import exo_lenses, matrix, trajectory

K = np.array([[320.5, 0, 150], [0, 321, 200], [0, 0, 1]])


def poses(count, seed=0):
    rng, rigid = np.random.default_rng(seed), np.tile(np.eye(4), (count, 1, 1))
    rigid[:, :3, :3] = Rotation.random(count, rng=rng).as_matrix()
    rigid[:, :3, 3] = rng.normal(size=(count, 3)) * 10.0 ** rng.integers(-5, 2, (count, 3))
    return rigid


def savetxt(values, **options):
    np.savetxt(file := io.StringIO(), values, **options)
    return file.getvalue()


WRITERS = [
    savetxt,
    lambda x: savetxt(x, delimiter=",", header="from camera 2", newline="\r\n"),
    lambda x: savetxt(x, delimiter=";"),
    lambda x: savetxt(x.ravel()),
    lambda x: savetxt(x.reshape(1, -1), delimiter="\t"),
    lambda x: "[" + savetxt(x, newline="; ") + "]",
    lambda x: "T = [" + savetxt(x, delimiter=", ", newline="; % a row\n") + "];",
    lambda x: savetxt(x, fmt="%f", newline=";"),
    str,
    lambda x: np.array2string(x, max_line_width=30),
    lambda x: repr(x[None].astype(np.float32)),
    lambda x: repr(torch.from_numpy(x)),
    lambda x: str(tuple(map(tuple, x.tolist()))),
    lambda x: json.dumps({"exo_K": x.tolist(), "ego_from_exo": x.tolist()}, indent=1),
]


@pytest.mark.parametrize("number", range(len(WRITERS)))
def test_a_matrix_is_the_same_however_it_is_written(tmp_path, number):
    file, write = tmp_path / "pose (1).txt", WRITERS[number]
    for pose, encoding in zip(poses(3, number), ("utf-8", "utf-8-sig", "utf-16"), strict=True):
        for rows in (pose, pose[:3]):
            file.write_bytes(write(rows).encode(encoding))
            for text in [str(file)] + [write(rows)] * (number != 1):
                assert checked_pose(matrix("ego_from_exo", text), "pose") == pytest.approx(pose, rel=1e-4, abs=1e-4)
    file.write_text(write(K))
    assert exo_lenses([str(file)], None, [(300, 400)])[0] == pytest.approx(K)


def test_intrinsics_may_be_four_numbers_or_padded():
    padded = np.eye(4)
    padded[:3, :3] = K
    for text in ("320.5, 321, 150, 200", str(padded), str(padded[:3])):
        assert exo_lenses([text], None, [(300, 400)])[0] == pytest.approx(K)


@pytest.mark.parametrize("count", [1, 3, 4, 12])
def test_a_trajectory_may_have_a_pose_on_each_line_or_one_under_another(tmp_path, count):
    for rows in (expected := poses(count), expected[:, :3]):
        np.save(tmp_path / "poses.npy", rows)
        texts = str(rows), savetxt(rows.reshape(-1, 4)), savetxt(rows.reshape(count, -1)), str(tmp_path / "poses.npy")
        for text in texts:
            assert trajectory(text, np.arange(count)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("320,5 0 150\n0 321 200\n0 0 1", "decimal commas"),
        ("320 150\n0 321 200\n0 0 1", "rows of 2 and 3 numbers"),
        ("[#DIV/0!, 321, 150, 200]", "'#DIV/0!' on line 1 is not a number"),
        ("[[320 0 150]\n ...\n [0 0 1]]", "'...' on line 2 is not a number"),
        ("[[320, 0, 150], [0, 320, 200], [0, 0, 1]", "brackets do not match"),
        ('{"K": [1]}', "no entry 'exo_K'"),
        ('{"exo_K": [1],}', "not valid JSON"),
        (str(K.T), "Is it transposed"),
        ("K.txt", "neither a file nor"),
        ("[" * 5000 + "]" * 5000, "a 3 x 3 matrix"),
        (" " + "[" * 500_000 + "]" * 500_000, "no numbers"),  # too deep for JSON's parser
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_matrix_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=f"^--exo-K.*{re.escape(message)}"):
        exo_lenses([text], None, [(300, 400)])


def photograph(orientation, **tags):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x8769: {0xA405: tags["equivalent"]} if tags else {}})
    Image.new("RGB", (400, 300) if orientation > 4 else (300, 400)).save(file := io.BytesIO(), "JPEG", exif=exif)
    return read_photograph(file, "--exo")


def test_a_sideways_camera_is_refused_and_a_crops_is_not():
    def accepts(check, *arguments):
        try:
            return check(*arguments) is not None
        except InputError as error:
            return "is the centre of a 400 x 300" not in str(error)

    turned, plain = photograph(6), photograph(1)
    for centre in np.random.default_rng(0).uniform((175, 125), (215, 175), (100, 2)).tolist():
        lens, off = [320, 320, *centre], np.hypot(centre[0] - 200, centre[1] - 150)
        by_ingest = accepts(checked_intrinsics, lens, "K", (300, 400), "uncropped")
        assert accepts(exo_lenses, [str(lens)], None, [(300, 400)], [turned]) == by_ingest == (off > 17.68)
        assert accepts(exo_lenses, [str(lens)], None, [(300, 400)], [plain]) == (off > 8)
    assert exo_lenses(["[320, 320, 20, 380]"], None, [(300, 400)], [turned])[0][0, 2] == 20


def test_with_no_flag_the_lens_is_exifs_or_an_assumed_one_and_is_stated(capsys):
    known, unknown = exo_lenses(None, None, [(300, 400)] * 2, [photograph(6, equivalent=52), photograph(1)])
    assert [known[0, 0], unknown[0, 0]] == pytest.approx(np.array([52, 26]) / 43.267 * 500, rel=1e-4)
    assert re.search(r"number 1 is 28.0 degrees.*EXIF.*\nAssuming.*number 2 is 53.1", capsys.readouterr().out)
    assert exo_lenses(None, None, [(300, 400)])[0] == pytest.approx(unknown) and "Assuming" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("shape", "size", "radius", "message"),
    [
        ((1, 256, 256), 256, 100, "radius must be at most 32"),
        ((1, 8, 8), 8, float("nan"), "radius must be at most 32"),
        ((1, 2048, 2048), 256, 5, "radius must be at most 4,"),
        ((1, 8, 8), 50_000, 2, "size must be from 1 to 8192"),
        ((32, 8, 8), 8192, 2, "a batch may have 31 images"),
    ],
)
def test_splat_states_its_limits(shape, size, radius, message):
    depth, cameras = torch.ones(1).expand(shape), [torch.eye(n).expand(shape[0], n, n) for n in (3, 3, 4)]
    with pytest.raises(ValueError, match=message):
        splat(depth[:, None], depth, *cameras, size, radius)


def settings(folder, text):
    (folder / "a.yaml").write_text(text)
    return read_yaml(str(folder / "a.yaml"))


def test_a_merge_yields_to_the_mappings_own_keys_and_to_earlier_mappings(tmp_path):
    rng, lines, expected = np.random.default_rng(0), ["m0: &m0 {'<<': quoted}"], {"m0": {"<<": "quoted"}}
    for n in range(1, 12):
        own = dict.fromkeys(rng.choice(list("abcdefgh"), 2).tolist(), str(n))
        sources = [f"m{earlier}" for earlier in rng.integers(n, size=rng.integers(1, 4))]
        merge = f"<<: *{sources[0]}" if len(sources) == 1 else f"<<: [*{', *'.join(sources)}]"
        lines.append(f"m{n}: &m{n} {{{', '.join(rng.permutation([merge, *(f'{key}: {n}' for key in own)]))}}}")
        expected[f"m{n}"] = dict(ChainMap(own, *(expected[source] for source in sources)))
    assert settings(tmp_path, "\n".join(lines)) == expected
    assert settings(tmp_path, "{<<: {depth-lr: 1}, depth_lr: 2}") == {"depth_lr": "2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (
                "m0: &m0 {a: 1}\n"
                + "".join(f"m{n + 1}: &m{n + 1} {twice.replace('*', f'*m{n}')}\n" for n in range(30)),
                "aliases",
            )
            for twice in ("[*, *]", "{a: * , b: * }", "{<<: [*, *]}")
        ),
        ("a: &a [*a]", "recursive"),
        ("a: &a {<<: *a}", "recursive"),
        ("a: " + "[" * 600 + "]" * 600, "nested too deeply"),
        ("<<: 3", "takes a mapping"),
        ("{a-b: 1, a_b: 2}", "set twice"),
    ],
    ids=lambda text: text[-20:],
)
def test_yaml_that_would_never_end_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        settings(tmp_path, text)
