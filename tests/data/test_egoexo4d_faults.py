"""What each kind of damage in a download costs, and what it is reported as."""

import shlex
import shutil
from collections import Counter

import av
import numpy as np
import pytest

from fourdiff_core.errors import InputError
from fourdiff_platform.io import locations
from fourdiff_platform.store.pairs import decode_image
from helpers import egoexo_tree as tree
from helpers.alignment import worst_shift
from helpers.sources import comparable, read_tree

VIDEOS = "takes/a/frame_aligned_videos/downscaled/448"
GOPROS, TRAJECTORY = "takes/a/trajectory/gopro_calibs.csv", "takes/a/trajectory/closed_loop_trajectory.csv"
LENS, POINTS = "takes/a/trajectory/online_calibration.jsonl", "takes/a/trajectory/semidense_points.csv.gz"
TIMESYNC, STAMP = "captures/a_capture/timesync.csv", "aria01_214-1_capture_timestamp_ns"
ANNOTATION = "annotations/ego_pose/train/camera_pose/uid-a.json"
SIZE = (192, 108)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    tree.add_points(tree.add_take(root, "a"), 2000)
    tree.add_take(root, "b", split="test", activity="Music", frames=6, cameras=["cam01"])
    tree.add_take(root, "c", activity="Dance", frames=6, cameras=["cam01"])
    return root


@pytest.fixture
def root(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "tree")


def read(root, **settings):
    return read_tree(root, **{"fps": 3, "size": 48} | settings)  # frames 0, 10, 20 and 30 of take a


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def gopro(**cells):
    return lambda root: tree.edit_csv(root / GOPROS, lambda rows: rows[0].update(cells))


def entry(**fields):
    return lambda root: tree.edit_json(root / "takes.json", lambda takes: takes[0].update(fields))


def video(frames=40, size=SIZE, **options):
    return lambda root: tree.write_video(root / VIDEOS / "cam01.mp4", tree.exo_frames(0, size, frames), **options)


def stamps(change):
    return lambda root: tree.edit_csv(
        root / TIMESYNC,
        lambda rows: [row | {STAMP: change(i - tree.FIRST_ROW, row[STAMP])} for i, row in enumerate(rows)],
    )


COSTS_THE_CAMERA = {
    "no video": lambda root: (root / VIDEOS / "cam01.mp4").unlink(),
    "damaged video": lambda root: cut(root / VIDEOS / "cam01.mp4", 0.6),
    "damaged video, empty": lambda root: cut(root / VIDEOS / "cam01.mp4", 0),
    "video is not 30 fps": video(rate=60),
    "video does not fit its calibration": video(size=SIZE[::-1]),
    "not calibrated": lambda root: tree.edit_csv(root / GOPROS, lambda rows: rows[1:]),
    "poor calibration": gopro(quality=0),
    "poor calibration, unknown": gopro(quality=-1),
    "moved during the capture": gopro(start_frame_idx=100, end_frame_idx=900),
    "another world frame": gopro(graph_uid="other"),
    "under the floor": gopro(tz_world_cam=-7),
    "damaged gopro_calibs.csv": gopro(intrinsics_5="nan"),
    "damaged gopro_calibs.csv, no rotation": gopro(qw_world_cam=3),
}
COSTS_THE_TAKE = {
    "no video": lambda root: shutil.rmtree(root / "takes/a"),
    "damaged video": lambda root: cut(root / VIDEOS / "aria01_214-1.mp4", 0.5),
    "no closed_loop_trajectory.csv": lambda root: shutil.rmtree(root / "takes/a/trajectory"),
    "damaged closed_loop_trajectory.csv": lambda root: cut(root / TRAJECTORY, 0),
    "no gopro_calibs.csv": lambda root: (root / GOPROS).unlink(),
    "damaged online_calibration.jsonl": lambda root: cut(root / LENS, 0.2),
    "no timesync.csv": lambda root: (root / TIMESYNC).unlink(),
    "damaged timesync.csv, by a spreadsheet": stamps(lambda _, stamp: f"{int(stamp):.5E}"),
    "gap in timesync": stamps(lambda *_: ""),
    "no pose": stamps(lambda _, stamp: int(stamp) + 10**12),
    "POSES DISAGREE with camera_pose, by one frame": entry(timesync_start_idx=tree.FIRST_ROW + 1),
    "POSES DISAGREE with camera_pose, in a GoPro": gopro(tx_world_cam=1.6),
    "no usable exo camera": lambda root: tree.edit_csv(root / GOPROS, lambda rows: []),
    "bad entry in takes.json": entry(timesync_end_idx=None),
    "bad entry in takes.json, outside the tree": entry(root_dir="../elsewhere"),
    "bad entry in takes.json, no scene": entry(physical_setting_uid=float("inf")),
    "unknown activity": entry(parent_task_name="Cookign"),
    "damaged closed_loop_trajectory.csv, old Mac lines": lambda root: (root / TRAJECTORY).write_bytes(
        (root / TRAJECTORY).read_bytes().replace(b"\n", b"\r")
    ),
    "not one Aria camera": entry(frame_aligned_videos={}),
    "in no split": entry(take_uid="unknown"),
}
COSTS_FRAMES = {
    "damaged video": (video(frames=15), [0, 10], [0, 10, 20, 30]),
    "damaged video, cut off": (
        lambda root: (video(index_first=True, g="10")(root), cut(root / VIDEOS / "cam01.mp4", 0.7)),
        [0, 10, 20],
        [0, 10, 20, 30],
    ),
    "gap in timesync": (stamps(lambda frame, stamp: "" if frame == 10 else f"{stamp}.0"), [0, 20, 30], [0, 20, 30]),
    "no pose": (lambda root: cut(root / TRAJECTORY, 0.6), [0, 10, 20], [0, 10, 20]),
}


def test_a_clean_tree_gives_the_papers_activities_and_no_worn_gopro(clean):
    pairs, dropped = read(clean)
    assert not dropped
    assert Counter((p.take, p.camera, p.split, p.activity) for p in pairs) == {
        ("a", "cam01", "train", "Cooking"): 4,
        ("a", "cam02", "train", "Cooking"): 4,
        ("b", "cam01", "test", "Music"): 1,
    }


@pytest.mark.parametrize("fault", COSTS_THE_CAMERA)
def test_a_bad_camera_costs_that_camera(clean, root, fault):
    COSTS_THE_CAMERA[fault](root)
    pairs, dropped = read(root)
    assert [(d.take, d.camera, d.lost, d.reason) for d in dropped] == [("a", "cam01", "camera", fault.split(",")[0])]
    assert comparable(pairs) == comparable(p for p in read(clean)[0] if (p.take, p.camera) != ("a", "cam01"))


@pytest.mark.parametrize("fault", COSTS_THE_TAKE)
def test_a_bad_take_costs_that_take(root, fault):
    COSTS_THE_TAKE[fault](root)
    pairs, dropped = read(root)
    assert [d.reason for d in dropped if (d.take, d.lost) == ("a", "take")] == [fault.split(",")[0]]
    assert [pair.take for pair in pairs] == ["b"]


@pytest.mark.parametrize("fault", COSTS_FRAMES)
def test_bad_frames_cost_those_frames(root, fault):
    damage, *kept = COSTS_FRAMES[fault]
    damage(root)
    pairs, (drop,) = read(root, include=("a",))
    assert [[p.frame for p in pairs if p.camera == camera] for camera in ("cam01", "cam02")] == kept
    assert (drop.lost, drop.reason, drop.count) == ("frame", fault.split(",")[0], 4 - len(kept[0]))


def test_damage_inside_a_video_costs_the_frames_up_to_the_next_keyframe(root):
    video(g="15", bf="0", sc_threshold="0")(root)
    path = root / VIDEOS / "cam01.mp4"
    whole = [p for p in read(root, include=("a",))[0] if p.camera == "cam01"]
    with av.open(str(path)) as container:
        packet = [(p.pos, p.size) for p in container.demux()][16]
    with path.open("r+b") as file:
        file.seek(packet[0] + packet[1] // 3)
        file.write(bytes(packet[1] // 2))  # as a download that left a hole
    pairs, _ = read(root, include=("a",))
    assert comparable(p for p in pairs if p.camera == "cam01") == comparable(p for p in whole if p.frame != 20)


@pytest.mark.parametrize(("file", "lost"), [(POINTS, "point cloud"), (ANNOTATION, "cross-check")])
def test_a_damaged_optional_file_costs_no_pair(root, file, lost):
    cut(root / file, 0.5)
    pairs, dropped = read(root)
    assert len(pairs) == 9 and [drop.lost for drop in dropped] == [lost]


@pytest.mark.parametrize(
    ("file", "part"),
    [(TIMESYNC, "captures"), (LENS, "take_trajectory"), (f"{VIDEOS}/cam02.mp4", "downscaled_takes/448")],
)
def test_a_missing_file_is_named_with_its_download_part(root, file, part):
    (root / file).unlink()
    (drop,) = read(root)[1]
    assert str(root / file) in drop.detail and f"--parts {part}`" in drop.detail


def test_the_suggested_command_fetches_one_take_or_capture_into_the_tree(root):
    entry(capture_uid="uid-capture")(root)
    for file, uid, part in ((LENS, "uid-a", "take_trajectory"), (TIMESYNC, "uid-capture", "captures")):
        (root / file).rename(root / "away")
        (drop,) = read(root, include=("a",))[1]
        assert shlex.split(drop.detail.split("`")[1]) == ["egoexo", "-o", str(root), "--uids", uid, "--parts", part]
        (root / "away").rename(root / file)


def test_a_take_with_no_physical_setting_has_its_capture_as_its_scene(root):
    entry(physical_setting_uid=None)(root)
    assert {pair.scene for pair in read(root, include=("a",))[0]} == {"a_capture"}


@pytest.mark.parametrize(
    ("spans", "is_kept"),
    [
        ([(0, 39)], True),  # the take's own frames
        ([(0, 20)], False),
        ([(1014, 1092)], True),  # the frames of the GoPro's recording
        ([(1014, -1)], True),
        ([(1016, 5000)], False),
        ([(0, 1050)], False),
        ([(0, 900), (1000, 2000)], True),
    ],
)
def test_a_gopro_is_kept_if_it_stood_still_throughout_the_take(root, spans, is_kept):
    def with_spans(rows):
        own = [rows[0] | {"start_frame_idx": start, "end_frame_idx": end} for start, end in spans]
        return [row | {"tx_world_cam": 9} for row in own[:-1]] + own[-1:] + rows[1:]

    tree.edit_csv(root / GOPROS, with_spans)
    tree.edit_csv(root / TIMESYNC, lambda rows: [x | {"cam01_frame_number": 1000 + 2 * i} for i, x in enumerate(rows)])
    pairs, dropped = read(root, include=("a",), fps=1)
    assert [drop.reason for drop in dropped] == ([] if is_kept else ["moved during the capture"])
    assert ("cam01" in {pair.camera for pair in pairs}) == is_kept


def test_a_broken_small_video_gives_way_to_the_full_one_even_with_a_rotation_tag(clean, root):
    cut(root / VIDEOS / "cam01.mp4", 0.5)
    on_its_side = (np.rot90(frame, -1) for frame in tree.exo_frames(0, SIZE, 40))
    tree.write_video(root / "takes/a/frame_aligned_videos/cam01.mp4", on_its_side, rotation=90)
    pairs, dropped = read(root)
    assert not dropped and worst_shift(decode_image(pairs[0].exo), decode_image(read(clean)[0][0].exo), tiles=1) < 0.1


@pytest.mark.parametrize(
    "failing", ["cam01.mp4", "closed_loop_trajectory.csv", "semidense_points.csv.gz", "timesync.csv"]
)
def test_a_failing_disk_is_never_taken_for_bad_data(clean, monkeypatch, failing):
    readinto = locations._Reader.readinto

    def unreliable(self, buffer):
        if self.location.name == failing:
            raise locations.StorageError("the disk is gone")
        return readinto(self, buffer)

    monkeypatch.setattr(locations._Reader, "readinto", unreliable)
    with pytest.raises(locations.StorageError):
        read(clean)


def test_an_annotation_that_is_not_finite_costs_the_cross_check(root):
    tree.edit_json(root / ANNOTATION, lambda file: file["cam01"].update(camera_extrinsics=[[float("inf")] * 4] * 3))
    assert [drop.lost for drop in read(root)[1]] == ["cross-check"]


def test_files_saved_again_or_retyped_give_the_same_pairs(clean, root):
    entry(parent_task_name=" cooking.", physical_setting_uid=1.0)(root)
    for file in (GOPROS, TRAJECTORY, TIMESYNC, LENS, ANNOTATION, "takes.json"):
        (root / file).write_bytes(b"\xef\xbb\xbf" + (root / file).read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    assert comparable(read(root)[0]) == comparable(read(clean)[0])


def test_the_choice_of_takes_cameras_and_frames(clean, root, tmp_path):
    def chosen(**settings):
        return sorted({f"{pair.take}/{pair.camera}" for pair in read(root, **settings)[0]})

    (tmp_path / "list.txt").write_text("# lags by five frames\nuid-a\n")
    assert chosen(activities=("all",), cameras="best") == ["a/cam02", "b/cam01", "c/cam01"]
    assert chosen(activities=("dance",)) == ["c/cam01"]
    assert (
        chosen(splits=("test",)) == chosen(exclude=(f"@{tmp_path}/list.txt",)) == chosen(include=("b",)) == ["b/cam01"]
    )
    assert chosen(videos="full") == []
    entry(task_start_sec=1 / 3, task_end_sec=0.7)(root)
    assert comparable(read(root, include=("a",))[0]) == comparable(p for p in read(clean)[0] if p.frame in (10, 20))


def test_mistakes_about_the_whole_tree_stop_at_once(root):
    with pytest.raises(InputError, match="Did you mean Cooking"):
        read(root, activities=("Cookng",))
    with pytest.raises(InputError, match=r"--exclude: takes\.json has no 'z'"):
        read(root, exclude=("z",))
    (root / "annotations/splits.json").unlink()
    with pytest.raises(InputError, match="--parts annotations"):
        read(root)
    cut(root / "takes.json", 0.5)
    with pytest.raises(InputError, match="--parts metadata"):
        read(root)
    (root / "metadata.json").write_text('{"version": "v1"}')
    with pytest.raises(InputError, match="is Ego-Exo4D v1"):
        read(root)
