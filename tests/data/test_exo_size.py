"""The exo image's own size, and stores that are older than that setting. Nothing here needs Ray."""

import shutil

import numpy as np
import pytest

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources import SOURCES
from fourdiff_platform.sources.ingest import ingest
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.pairs import decode_depth, decode_image
from fourdiff_platform.store.shards import Split
from helpers import egoexo_tree as tree
from helpers.models import room_pairs
from helpers.paths import ROOT
from helpers.sources import read_tree, write_listing

FEW_ROOMS = {"size": 16, "train_rooms": 1, "val_rooms": 0, "test_rooms": 0, "frames": 1}


def make(source, store, *files, **given):
    return ingest(SOURCES[source], given, Location.of(store), *map(Location.of, files), local=True)


def stored(manifest):
    split = Split(manifest, "train")
    return split.pairs(np.arange(len(split)))


def sides(pairs):
    """The shorter sides of the exo and ego images."""
    (found,) = {tuple(min(decode_image(image).shape[:2]) for image in (pair.exo, pair.ego)) for pair in pairs}
    return found


def forget_exo_size(store):
    for file in store / "store.json", *store.glob("manifests/*.json"):
        tree.edit_json(file, lambda value: value["settings"].pop("exo_size"))


@pytest.mark.parametrize(("layout", "cameras"), [("behind", 3), ("around", 4)])
def test_rooms_follow_size_and_their_layout_unless_told_otherwise(tmp_path, layout, cameras):
    plain = make("rooms", tmp_path / "plain", layout=layout, **FEW_ROOMS)
    assert sides(stored(plain)) == (16, 16) and len(stored(plain)) == cameras
    assert make("rooms", tmp_path / "plain", exo_size=16, cameras=cameras).number == 1
    with pytest.raises(InputError, match="exo_size: 16 -> 32"):
        make("rooms", tmp_path / "plain", exo_size=32)

    large = stored(make("rooms", tmp_path / "large", layout=layout, exo_size=32, **FEW_ROOMS))
    assert sides(large) == (32, 16) and decode_depth(large[0].exo_depth).shape == (32, 48)
    assert large[0].ego == stored(plain)[0].ego
    np.testing.assert_allclose(large[0].exo_K[:2], 2 * stored(plain)[0].exo_K[:2])
    assert len(stored(make("rooms", tmp_path / "two", layout=layout, cameras=2, **FEW_ROOMS))) == 2


@pytest.mark.parametrize(("exo_size", "side"), [(None, 16), (24, 24), (100, 32)])
def test_a_listing_reduces_each_image_to_its_own_size(tmp_path, exo_size, side):
    write_listing(tmp_path / "mine", originals := room_pairs()[:1])
    (pair,) = stored(make("listing", tmp_path / "store", tmp_path / "mine/pairs.jsonl", size=16, exo_size=exo_size))
    assert sides([pair]) == (side, 16) and len(decode_depth(pair.exo_depth)) == side
    np.testing.assert_allclose(pair.exo_K[:2], originals[0].exo_K[:2] * side / 32, rtol=1e-6)


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """Take `both` has videos of 448 px and of 540 px, and take `tiny` only of 108 px."""
    root = tmp_path_factory.mktemp("download")
    tree.add_take(root, "tiny", frames=3, cameras=["cam01"])
    both = tree.add_take(root, "both", frames=3, cameras=["cam01"], sizes=((796, 448), 112))
    tree.write_video(both / "frame_aligned_videos/cam01.mp4", tree.exo_frames(0, (960, 540), 1))
    return root


@pytest.mark.parametrize(
    ("take", "settings", "side"),
    [
        ("both", {}, 448),
        ("both", {"size": 300}, 448),
        ("both", {"size": 480}, 480),
        ("both", {"size": 600}, 540),
        ("both", {"size": 480, "videos": "448"}, 448),
        ("both", {"exo_size": 64}, 64),
        ("tiny", {}, 108),
    ],
)
def test_egoexo4d_keeps_what_its_videos_have(download, take, settings, side):
    pairs, _ = read_tree(download, include=(take,), **settings)
    assert sides(pairs) == (side, settings.get("size", 256))


def test_an_exo_size_over_448_is_made_from_the_full_video(download):
    auto, small = (
        read_tree(download, include=("both",), size=32, exo_size=500, videos=x)[0][0] for x in ("auto", "448")
    )
    assert auto.exo != small.exo and auto.ego == small.ego


@pytest.mark.parametrize("size", [32, 128], ids=["reduced", "enlarged"])
def test_an_older_egoexo4d_store_continues_as_it_was_made(tmp_path, size):
    root, store = tmp_path / "tree", tmp_path / "store"
    tree.add_take(root, "a", frames=3)
    first = make("egoexo4d", store, root, size=size, exo_size=size)
    forget_exo_size(store)
    assert make("egoexo4d", store, root).number == 1
    with pytest.raises(InputError, match=f"exo_size: {size} -> 448"):
        make("egoexo4d", store, root, exo_size=448)

    shutil.rmtree(store / "pairs")
    assert make("egoexo4d", store, root).shards == first.shards
    tree.add_take(root, "b", frames=3)
    grown = make("egoexo4d", store, root)
    assert grown.shards[:1] == first.shards and len(grown.shards) == 2 and sides(stored(grown)) == (size, size)


def test_a_new_egoexo4d_store_is_not_taken_for_an_older_one(tmp_path):
    root, store = tmp_path / "tree", tmp_path / "store"
    for name in "ab":
        tree.add_take(root, name, frames=3)
        manifest = make("egoexo4d", store, root, size=32)
    assert len(manifest.shards) == 2 and sides(stored(manifest)) == (108, 32)


def test_an_older_listing_store_continues_as_it_was_made(tmp_path):
    write_listing(tmp_path / "mine", room_pairs()[:1])
    first = make("listing", tmp_path / "store", tmp_path / "mine/pairs.jsonl", size=16)
    forget_exo_size(tmp_path / "store")
    shutil.rmtree(tmp_path / "store/pairs")
    assert make("listing", tmp_path / "store", tmp_path / "mine/pairs.jsonl").shards == first.shards


def test_the_rooms_of_release_0_2_0_continue_as_they_were_made(tmp_path):
    store = shutil.copytree(ROOT / "tests/golden/release-0.2.0/data/rooms", tmp_path / "rooms")
    released = Manifest.open(Location.of(store))
    pairs, again = stored(released), make("rooms", store)
    assert (again.number, again.shards) == (1, released.shards)
    with pytest.raises(InputError, match="layout: 'behind' -> 'around'"):
        make("rooms", store, layout="around")

    (store / released.shards[0].file).unlink()
    for old, new in zip(pairs, stored(make("rooms", store)), strict=True):
        assert old[:6] == new[:6]
        for a, b in (old.exo, new.exo), (old.ego, new.ego):
            assert (decode_image(a) != decode_image(b)).mean() < 0.002  # another CPU may round a few rays otherwise
