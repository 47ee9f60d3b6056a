"""The ingest job on Ray: resuming, growing and refusing."""

import shutil

import pytest

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.shards import Split
from helpers import egoexo_tree as tree
from helpers.models import room_pairs
from helpers.servers import fourdiff_process
from helpers.sources import comparable, read_tree, save_lines, write_listing

pytestmark = pytest.mark.usefixtures("cluster")


def stored(store, split="train", number=None):
    split = Split(Manifest.open(Location.of(store), number), split)
    return split.pairs(split.sample(10**6))


def test_a_store_grows_with_the_download_and_old_manifests_stay_whole(fourdiff, tmp_path):
    root, store = tmp_path / "tree", tmp_path / "store"
    a, b = (tree.add_take(root, name, frames=4) for name in "ab")
    late = b / "frame_aligned_videos/downscaled/448/cam02.mp4"
    late.rename(tmp_path / "late.mp4")
    c = tree.add_take(root, "c", frames=4).rename(tmp_path / "c")
    command = "ingest", root, store, "--size", 32

    output = fourdiff(*command)
    assert "Dropped 1 take: no video" in output and "Dropped 1 camera: no video" in output and "--parts down" in output
    first = stored(store)
    assert len(first) == 3 and comparable(first) == comparable(read_tree(root, size=32)[0])
    assert "To do: 0" in fourdiff(*command) and Manifest.open(Location.of(store)).number == 1

    (tmp_path / "late.mp4").rename(late)
    c.rename(root / "takes/c")
    shutil.rmtree(a)  # to make room
    assert "To do: 2" in fourdiff(*command)
    assert [pair.take for pair in stored(store)] == list("aabbcc") and not Manifest.open(Location.of(store)).dropped
    assert comparable(stored(store, number=1)) == comparable(first)
    late.write_bytes(bytes(late.stat().st_size))  # other contents of the same size
    assert "Dropped 1 camera: damaged video" in fourdiff(*command)
    assert "To do: 0" in fourdiff("ingest", root, store)  # it keeps its --size
    assert "fps: 1.0 -> 2.0" in fourdiff(*command, "--fps", 2, code=1)
    assert "source: 'egoexo4d' -> 'rooms'" in fourdiff("rooms", store, code=1)


def test_nothing_usable_is_an_error_that_binds_no_settings(fourdiff, tmp_path):
    root, store = tmp_path / "tree", tmp_path / "store"
    take = tree.add_take(root, "a", frames=4)
    assert "--parts takes`" in fourdiff("ingest", root, store, "--videos", "full", code=1)
    shutil.copy(take / "trajectory/gopro_calibs.csv", tmp_path)
    tree.edit_csv(take / "trajectory/gopro_calibs.csv", lambda rows: [])
    assert "No usable pair" in fourdiff("ingest", root, store, code=1)
    shutil.copy(tmp_path / "gopro_calibs.csv", take / "trajectory")
    assert "2 train" in fourdiff("ingest", root, store, "--size", 32)
    assert "holds other files" in fourdiff("ingest", root, root, code=1)


def test_an_edited_listing_replaces_its_pairs(fourdiff, tmp_path):
    pairs = room_pairs()
    lines = write_listing(tmp_path / "mine", pairs)
    command = "ingest", tmp_path / "mine/pairs.jsonl", tmp_path / "store"
    fourdiff(*command)
    save_lines(tmp_path / "mine", lines[1:])
    fourdiff(*command)
    assert comparable(stored(tmp_path / "store")) == comparable(pairs[1:])
    assert "--fps does not apply to a listing" in fourdiff(*command, "--fps", 2, code=1)


def test_a_killed_ingest_resumes_to_the_same_store(fourdiff, tmp_path):
    settings = "--size", 32, "--train-rooms", 280, "--val-rooms", 1, "--test-rooms", 1
    store = tmp_path / "killed"
    with fourdiff_process(tmp_path / "log", "rooms", store, *settings) as process:
        process.wait_until(lambda: (store / "store.json").exists())
        assert "is being written by process" in fourdiff("rooms", store, *settings, code=1)
        process.wait_until(lambda: len(list(store.glob("units/*.json"))) >= 2)
    with pytest.raises(InputError, match="is not finished"):
        Manifest.open(Location.of(store))
    finished = {file: file.stat().st_mtime_ns for file in store.glob("units/*.json")}

    assert f"Already in the store: {len(finished)} of 13" in fourdiff("rooms", store, *settings)
    assert {file: file.stat().st_mtime_ns for file in finished} == finished
    fourdiff("rooms", tmp_path / "whole", *settings)
    manifest = Manifest.open(Location.of(store))
    assert manifest.fingerprint == Manifest.open(Location.of(tmp_path / "whole")).fingerprint
    assert (
        len(manifest.scenes("test") & manifest.scenes("train"))
        == len(manifest.scenes("test") - manifest.scenes("train"))
        == 1
    )


def test_missing_shards_are_made_again_with_the_stored_settings_and_inspect_finds_damage(fourdiff, tmp_path):
    fourdiff("rooms", tmp_path, "--size", 32, "--train-rooms", 2, "--val-rooms", 1, "--test-rooms", 1)
    assert "All 4 shards" in fourdiff("inspect", tmp_path, "--verify", "--pairs", 0)
    gone, spoilt, *others = sorted(tmp_path.glob("pairs/*"))
    gone.unlink()
    spoilt.write_bytes(spoilt.read_bytes().replace(b"room0", b"r00m0"))
    output = fourdiff("inspect", tmp_path, "--verify", code=1)
    assert f"{gone.name} is missing" in output and f"{spoilt.name} is damaged" in output
    spoilt.unlink()
    times = [file.stat().st_mtime_ns for file in others]
    assert "To do: 2" in fourdiff("rooms", tmp_path)
    assert "All 4 shards" in fourdiff("inspect", tmp_path, "--verify", "--pairs", 0)
    assert times == [file.stat().st_mtime_ns for file in others] and Manifest.open(Location.of(tmp_path)).number == 1
