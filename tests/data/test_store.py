from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from fourdiff_core import FourDiffConfig
from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.networks.config import EncoderConfig
from fourdiff_core.networks.encoders import build_encoder
from fourdiff_platform.evaluation.plausibility import find_flags
from fourdiff_platform.io.locations import Location
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.loader.reader import DecodeSpec, StreamSpec
from fourdiff_platform.loader.sampler import Sampler
from fourdiff_platform.loader.stream import iter_local_batches
from fourdiff_platform.store.cache import caches_of
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import decode_depth, encode_depth
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.preflight import usable_caches
from helpers.models import CPU, room_pairs, tiny_config
from helpers.sources import comparable, write_store

FEW = room_pairs(3)
PAIRS = [FEW[index % len(FEW)]._replace(frame=index) for index in range(700)]


def test_any_rows_come_back_as_written_and_as_plain_parquet(tmp_path):
    write_store(tmp_path, PAIRS)
    split = Split(Manifest.open(Location.of(tmp_path)), "train")
    rows = np.random.default_rng(0).integers(700, size=300)
    assert comparable(split.pairs(rows)) == comparable(PAIRS[row] for row in rows)
    assert sorted(pq.read_table(tmp_path / "pairs")["frame"].to_pylist()) == list(range(700))


def test_a_depth_that_does_not_fit_becomes_unknown():
    depth = np.array([[1.2344, 65.5, 70, -1, np.nan, np.inf]])
    np.testing.assert_allclose(decode_depth(encode_depth(depth)), [[1.234, 65.5, 0, 0, 0, 0]])


def test_a_damaged_or_missing_shard_is_named(tmp_path):
    split = Split(write_store(tmp_path, FEW), "train")
    (file,) = (tmp_path / "pairs").iterdir()
    data = bytearray(file.read_bytes())
    data[5000] ^= 1
    file.write_bytes(data)
    with pytest.raises(FourdiffError, match=f"{file.name} is damaged"):
        split.pairs(np.arange(12))
    file.unlink()
    with pytest.raises(FourdiffError, match=f"{file.name} is missing"):
        split.pairs(np.arange(12))


def test_a_later_format_is_refused(tmp_path):
    write_store(tmp_path, FEW)
    file = tmp_path / "manifests/000001.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(InputError, match="Upgrade"):
        Manifest.open(Location.of(tmp_path))


def test_the_stream_delivers_the_order_with_its_cached_features(cluster, fourdiff, tmp_path):
    manifest, config = write_store(tmp_path, PAIRS), tiny_config()
    assert usable_caches(config, manifest) == []
    command = "cache", "--preset", "tiny", "--data", tmp_path, "--features"
    assert "3 of 3 shards" in fourdiff(*command)
    first = next(tmp_path.glob("cache/*/*"))
    first.write_bytes(first.read_bytes()[:-2])
    assert usable_caches(config, manifest) == [] and "1 of 3 shards" in fourdiff(*command, "--local")

    split = Split(manifest, "train")
    order, steps, slots = Sampler(split.row_groups, 3, 0), range(100, 400), range(1, 3)
    decode_spec = DecodeSpec(32, "squeeze", caches=tuple(usable_caches(config, manifest)))
    batches = iter_local_batches(StreamSpec(split, order, steps, decode_spec), slots)
    for step, rows, batch in zip(steps, order.get_rows(steps, slots), batches, strict=True):
        expected = decode([PAIRS[row] for row in rows], config.model, order.get_seeds(step, slots))
        assert (
            batch.seeds == expected.seeds
            and torch.equal(batch.exo, expected.exo)
            and torch.equal(batch.ego, expected.ego)
        )
        assert torch.equal(batch.features, build_encoder(config.model.encoder, 32)(expected.to(CPU).exo).half())

    assert usable_caches(tiny_config(model__framing="crop"), manifest) == []
    assert usable_caches(config, write_store(tmp_path, PAIRS[::-1])) == []


def test_each_frozen_model_has_a_cache_of_its_own():
    paper = FourDiffConfig()
    configs = [
        paper,
        replace(paper, size=128),
        replace(paper, encoder=EncoderConfig("clip")),
        replace(paper, framing="crop"),
    ]
    caches = [caches_of(Location("/store"), config) for config in configs]
    assert (
        len({cache["features"].folder for cache in caches}) == 4
        and len({cache["moments"].folder for cache in caches}) == 2
    )
    assert [cache.record_bytes for cache in caches[0].values()] == [16 << 10, 512 << 10]


OPENGL = np.diag([1, -1, -1, 1])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (np.linalg.inv, "behind it"),
        (lambda pose: OPENGL @ pose @ OPENGL, "behind it"),
        (lambda pose: np.diag([-1, -1, 1, 1]) @ pose, "upside down"),
        (lambda pose: pose * [1, 1, 1, 1000], "over 40 m"),
        (lambda pose: pose * [1, 1, 1, 0.01], "head-mounted"),
        (lambda pose: pose @ np.array([[1, 0, 0, 0], [0, 1, 0, 7], [0, 0, 1, 0], [0, 0, 0, 1]]), "outside its view"),
    ],
)
def test_only_the_camera_that_cannot_be_right_is_flagged(tmp_path, change, problem):
    wrong = FEW[4].take, FEW[4].camera
    pairs = [p._replace(ego_from_exo=change(p.ego_from_exo)) if (p.take, p.camera) == wrong else p for p in FEW]
    (flag,) = find_flags(write_store(tmp_path, pairs))
    assert (flag.take, flag.camera) == wrong and problem in flag.problem


def test_inspect_counts_and_keeps_names_as_text(fourdiff, tmp_path):
    name = "<script>[bold]"
    tests = [
        FEW[0]._replace(split="test", take=name),
        FEW[1]._replace(split="test", scene="new", activity=name, exo_depth=None),
    ]
    write_store(tmp_path, FEW + tests)
    lines = [line.split() for line in fourdiff("inspect", tmp_path, "--no-midas").splitlines()]
    assert lines[1:4] == [
        ["train", "Synthetic", "seen", "3", "12"],
        ["test", name, "unseen", "1", "1"],
        ["test", "Synthetic", "seen", "1", "1"],
    ]
    page = (tmp_path / "inspect.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and page.count("<img") == 6
