"""A video is read as a player shows it."""

import io
import pickle
import struct
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest
from av.stream import Disposition

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.videos import Video
from fourdiff_platform.sources.egoexo4d.video import open_video
from helpers.colours import QUARTERS, TO_P3, hlg, in_nits, levels, light, pq, quarters, scene

FRAMES = 40
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN_GOP = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
HEVC = {"codec": "libx265", "x265-params": "log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"}


def write(path, frames, codec="libx264", pix_fmt="yuv420p", stamps=None, setup=None, rate=25, **options):
    frames = [x if isinstance(x, av.VideoFrame) else av.VideoFrame.from_ndarray(np.uint8(x), "rgb24") for x in frames]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, {"g": "10", "crf": "4", "threads": "1"} | options)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        if setup:
            setup(stream)
        for frame, stamp in zip(frames, stamps or range(len(frames)), strict=True):
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, path, change=list):
    with av.open(source) as given, av.open(path, "w") as container:
        stream = container.add_stream_from_template(given.streams.video[0])
        for packet in change(packet for packet in given.demux(video=0) if packet.size):
            packet.stream = stream
            container.mux(packet)
    return path


def opened(path):
    return pickle.loads(pickle.dumps(Video.open(Location.of(path))))  # as a worker gets it


def first(path):
    return next(opened(path).read(range(1)))


def counting(count=FRAMES, width=64, height=48):
    return [np.full((height, width, 3), 6 * number + 10) for number in range(count)]


def numbers(pictures):
    return [round((picture[20:28, 28:36].mean() - 10) / 6) for picture in pictures]


def assert_any_stretch_is(video, expected):
    rng = np.random.default_rng(0)
    assert len(video.times) == len(expected)
    starts = [0, len(expected) - 1, *(key.frame for key in video.keyframes), *rng.integers(len(expected), size=5)]
    for frames in [range(len(expected)), *(range(len(expected))[start : start + 7] for start in starts)]:
        assert numbers(video.read(frames)) == [expected[frame] for frame in frames]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", B_FRAMES) for suffix in ("avi", "mp4", "mkv", "ts", "m2ts", "flv", "h264", "mpg")),
        *((f"open.{suffix}", OPEN_GOP) for suffix in ("avi", "mov", "mkv")),
        ("refresh.mp4", {"x264-params": "intra-refresh=1"}),
        ("a.mov", HEVC),
        ("a.hevc", HEVC),
        ("a.avi", {"codec": "mpeg4", "bf": "2", "qmax": "2"}),
        ("a.vob", {"codec": "mpeg2video", "bf": "2", "qmax": "2"}),
        ("a.m2v", {"codec": "mpeg2video", "bf": "2", "qmax": "2"}),
        ("a.wmv", {"codec": "wmv2", "qmax": "2"}),
        ("a.webm", {"codec": "libvpx-vp9", "deadline": "realtime"}),
        ("a.mjpeg", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "qmax": "2"}),
        ("a.y4m", {"codec": "rawvideo"}),
    ],
)
def test_every_container_gives_its_frames_in_order_and_on_time(tmp_path, name, options):
    video = opened(write(tmp_path / name, counting(), **options))
    assert_any_stretch_is(video, range(FRAMES))
    assert video.times == pytest.approx(np.arange(FRAMES) / 25)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_a_variable_rate_and_a_late_start_keep_their_times(tmp_path, suffix):
    stamps = np.random.default_rng(1).integers(1, 4, FRAMES).cumsum()
    stamps += (0 if suffix == "avi" else 50) - stamps[0]  # an AVI starts at 0
    video = opened(write(tmp_path / f"a.{suffix}", counting(), stamps=stamps.tolist(), bf="0"))
    assert_any_stretch_is(video, range(FRAMES))
    assert video.times == pytest.approx((stamps - stamps[0]) / 25)


def test_timestamps_in_the_order_of_storage_do_not_decide_the_order_of_frames(tmp_path):
    def in_stored_order(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number * packet.duration
            yield packet

    source = write(tmp_path / "a.mp4", counting(), **B_FRAMES)
    assert_any_stretch_is(opened(remux(source, tmp_path / "b.mp4", in_stored_order)), range(FRAMES))


def test_what_an_edit_list_hides_is_left_out(tmp_path):
    video = opened(write(tmp_path / "a.mov", counting(), stamps=range(-13, FRAMES - 13), **B_FRAMES))
    assert_any_stretch_is(video, range(13, FRAMES))


@pytest.mark.parametrize("options", [OPEN_GOP, HEVC])
@pytest.mark.parametrize("suffix", ["ts", "mkv"])
def test_a_recording_that_starts_between_keyframes_starts_at_the_next(tmp_path, suffix, options):
    source = write(tmp_path / f"a.{suffix}", counting(), **options)
    video = opened(remux(source, tmp_path / f"b.{suffix}", lambda packets: list(packets)[3:]))
    assert_any_stretch_is(video, range(10, FRAMES))


def test_frames_of_another_size_are_fitted_into_the_first_ones(tmp_path):
    parts = counting(10), counting(20, 128, 96)[10:], counting(30, 32, 48)[20:]
    (tmp_path / "a.ts").write_bytes(b"".join(write(tmp_path / "part.ts", part).read_bytes() for part in parts))
    video = opened(tmp_path / "a.ts")
    assert_any_stretch_is(video, range(30))
    assert video.times == pytest.approx(np.arange(30) / 25)
    assert {picture.shape for picture in video.read(range(5, 30))} == {(48, 64, 3)}
    assert (next(video.read(range(29, 30)))[0].any(axis=1) == np.repeat([False, True, False], [16, 32, 16])).all()


@pytest.mark.parametrize(("degrees", "mirrored"), list(product([0, 90, 180, 270], [False, True])))
def test_wide_pixels_are_stretched_and_then_turned_and_mirrored(tmp_path, degrees, mirrored):
    def setup(stream):
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)
        stream.set_display_rotation(degrees, hflip=mirrored)

    expected = np.rot90(scene(96, 64), degrees // 90)[:, :: -1 if mirrored else 1]
    video = opened(write(tmp_path / "a.mp4", [scene(72, 64)], setup=setup))
    (picture,) = video.read(range(1))
    assert picture.shape == expected.shape and video.size == expected.shape[1::-1]
    assert quarters(picture) == pytest.approx(quarters(expected), abs=5)


def test_a_clean_aperture_is_cropped(tmp_path):
    framed = np.pad(scene(64, 48), ((4, 12), (8, 24), (0, 0)), constant_values=255)
    data = bytearray(write(tmp_path / "a.mov", [framed]).read_bytes())
    clap = struct.pack(">I4s8i", 40, b"clap", 64, 1, 48, 1, -8, 1, -4, 1)  # its size, and its centre's offset
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = data.rindex(box) - 4
        data[start : start + 4] = (int.from_bytes(data[start : start + 4]) + len(clap)).to_bytes(4)
    data[(start := data.rindex(b"avcC") - 4) : start] = clap
    (tmp_path / "a.mov").write_bytes(data)
    picture = first(tmp_path / "a.mov")
    assert picture.shape == (48, 64, 3) and np.abs(picture - scene(64, 48)).mean() < 3


def test_an_interlaced_frame_shows_one_instant(tmp_path):
    woven = np.tile(np.array([40, 200])[:, None, None], (24, 64, 3))
    picture = first(write(tmp_path / "a.mkv", [woven] * 3, **{"x264-params": "tff=1"}))
    assert picture.shape == woven.shape and np.abs(picture - 40.0).max() < 8


def tagged(path, signal, matrix, primaries, transfer, full, bits):
    """R'G'B' from 0 to 1, as Y'CbCr by H.273's equations."""
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix]
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = [(signal[::2, ::2, i] - luma[::2, ::2]) / (2 - 2 * weight) for i, weight in ((2, blue), (0, red))]
    black, span, reach = (0, 2**bits - 1, 2**bits - 1) if full else np.array([16, 219, 224]) << bits - 8
    planes = [black + span * luma, *(2 ** (bits - 1) + reach * plane for plane in chroma)]
    frame = av.VideoFrame(*luma.shape[::-1], "yuv420p10le" if bits == 10 else "yuv420p")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, "<u2" if bits == 10 else np.uint8).reshape(plane.height, -1)
        rows[:, : plane.width] = values.round()

    def tag(x):
        x.colorspace, x.color_primaries, x.color_trc, x.color_range = matrix, primaries, transfer, 1 + full

    tag(frame)
    return write(path, [frame], pix_fmt=frame.format.name, setup=lambda stream: tag(stream.cctx), crf="1")


@pytest.mark.parametrize(
    ("signal", "tags"),
    [
        (QUARTERS / 255, (1, 1, 1, False, 8)),
        (QUARTERS / 255, (1, 1, 1, True, 8)),
        (QUARTERS / 255, (6, 6, 6, False, 8)),
        (QUARTERS / 255, (1, 1, 1, False, 10)),
        (QUARTERS / 255, (1, 1, 1, True, 10)),
        (levels(light(QUARTERS) @ TO_P3.T) / 255, (1, 12, 1, False, 8)),
        (hlg(in_nits(QUARTERS)), (9, 9, 18, False, 10)),
        (pq(in_nits(QUARTERS)), (9, 9, 16, False, 10)),
    ],
)
def test_colours_follow_their_tags(tmp_path, signal, tags):
    picture = first(tagged(tmp_path / "a.mp4", scene(colours=signal), *tags))
    assert quarters(picture) == pytest.approx(QUARTERS, abs=5)


@pytest.mark.parametrize(("curve", "transfer"), [(hlg, 18), (pq, 16)])
def test_hdr_keeps_paper_bright_and_highlights_apart(tmp_path, curve, transfer):
    signal = curve(np.outer([203, 300, 500, 1000], np.ones(3)))
    greys = quarters(first(tagged(tmp_path / "a.mp4", scene(colours=signal), 9, 9, transfer, False, 10))).mean(axis=1)
    assert greys[0] > 220 and (np.diff(greys) > 3).all() and greys[-1] > 251


def with_cover(path, frames):
    with av.open(path, "w") as container:
        cover, sound = container.add_stream("mjpeg"), container.add_stream("aac", 8000)
        cover.cctx.width, cover.cctx.height, cover.cctx.pix_fmt, cover.disposition = (
            128,
            128,
            "yuvj420p",
            Disposition.attached_pic,
        )
        streams = {cover: [np.zeros((128, 128, 3))]}
        if frames:
            streams[video := container.add_stream("libx264", 25, {"crf": "4"})] = frames
            video.cctx.height, video.cctx.width, _ = frames[0].shape
        container.metadata["title"] = "caf_"
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 1024), np.float32), "fltp")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode())
        for stream, pictures in streams.items():
            for picture in pictures:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.uint8(picture), "rgb24")))
            container.mux(stream.encode())
    path.write_bytes(path.read_bytes().replace(b"caf_", "café".encode("latin-1")))
    return path


def test_neither_a_cover_nor_a_title_in_latin_1_is_in_the_way(tmp_path):
    assert_any_stretch_is(opened(with_cover(tmp_path / "a.mp4", counting(5))), range(5))
    with pytest.raises(InputError, match="has no video stream"):
        opened(with_cover(tmp_path / "song.mp4", []))


def test_a_playlist_is_not_followed(tmp_path):
    write(tmp_path / "a.mp4", counting(2))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(InputError, match="is not a whole MP4"):
        opened(tmp_path / "list.mp4")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_a_damaged_video_is_read_whole_or_refused(tmp_path, suffix):
    rng, path = np.random.default_rng(2), tmp_path / f"a.{suffix}"
    data = write(path, counting(20), **B_FRAMES).read_bytes()
    for trial in range(15):
        damaged = np.frombuffer(data, np.uint8)[: rng.integers(len(data)) if trial % 3 == 0 else None].copy()
        damaged[rng.integers(len(damaged), size=4)] = rng.integers(256, size=4)
        path.write_bytes(damaged)
        try:
            video = opened(path)
            assert len(list(video.read(range(len(video.times))))) == len(video.times)
            assert (np.diff(video.times) > 0).all()
        except InputError as error:
            assert str(path) in str(error)


def test_ego_exo4d_gets_the_decoders_own_pixels_from_an_ordinary_video(tmp_path):
    path = write(tmp_path / "a.mp4", np.random.default_rng(3).integers(256, size=(4, 48, 64, 3)), rate=30)
    with av.open(io.BytesIO(path.read_bytes())) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    np.testing.assert_array_equal(list(open_video(Location.of(path), [1, 3], 4 / 3)[1]), expected[1::2])
