"""Ingest at one frame a second, beside decoding alone and beside an OpenCV script; and its memory as the job grows."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path

import av
import cv2
import numpy as np
import psutil

from benchmarks.timing import report, side_by_side
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runtime.connection import connect
from fourdiff_platform.sources import SOURCES
from fourdiff_platform.sources.ingest import ingest
from helpers import egoexo_tree as tree

CAMERAS = ("cam01", "cam02", "cam03", "cam04")
GOP = 250  # frames between the dataset's keyframes
EXO_SIZE = 256  # what the OpenCV script makes


def footage(size: tuple[int, int], shaky: bool) -> Iterator[np.ndarray]:
    """A textured scene with something moving in it, and sensor noise."""
    rng, (width, height) = np.random.default_rng(0), size
    layers = (cv2.resize(rng.normal(0, 22, (n, n, 3)).astype(np.float32), (1000, 1000)) for n in (8, 30, 100, 300))
    scene, noise = 128 + sum(layers), rng.normal(0, 2, (7, height, width, 1)).astype(np.float32)
    for frame in count():
        x, y = (int(100 + 90 * np.sin(frame / period)) if shaky else 0 for period in (17, 23))
        image = scene[y : y + height, x : x + width] + noise[frame % 7]
        left = int(width / 3 + width / 4 * np.sin(frame / 20))
        image[100:380, left : left + 90] = scene[600 + frame % 50 :][:280, :90]
        yield image.clip(0, 255)


def write_long_video(path: Path, size: tuple[int, int], shaky: bool, frames: int) -> None:
    """One group of pictures, encoded with x264's defaults as the dataset's are, and repeated."""
    clip = path.with_name(f"{size[0]}.mp4")
    if not clip.exists():
        tree.write_video(clip, islice(footage(size, shaky), GOP), crf="23", preset="medium", sc_threshold="0")
    with av.open(str(path), "w") as target:
        for repeat in range(-(-frames // GOP)):
            with av.open(str(clip)) as source:
                stream = target.streams[0] if repeat else target.add_stream_from_template(source.streams[0])
                for packet in filter(lambda packet: packet.size, source.demux()):
                    shift = repeat * source.streams[0].duration
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    target.mux(packet)


def make_tree(root: Path, takes: int, seconds: int) -> Path:
    root = root / f"{takes}x{seconds}"
    exo, ego = (root.parent / f"{kind}-{seconds}.mp4" for kind in ("exo", "ego"))
    write_long_video(exo, (796, 448), False, seconds * 30)
    write_long_video(ego, (448, 448), True, seconds * 30)
    for number in range(takes):
        take = tree.add_take(root, f"take{number}", frames=seconds * 30, cameras=CAMERAS, sizes=None)
        (videos := take / "frame_aligned_videos/downscaled/448").mkdir(parents=True)
        for name in (*CAMERAS, "aria01_214-1"):
            (videos / f"{name}.mp4").hardlink_to(exo if name in CAMERAS else ego)
    return root


def only_decode(video: Path, frames: int) -> None:
    with av.open(str(video)) as container:
        container.streams.video[0].cctx.thread_count = 1
        for _ in islice(container.decode(video=0), frames):
            pass


def seek_with_opencv(video: Path, frames: int) -> None:
    """Seeks, rectifies and encodes. It reads no pose and writes no file."""
    cv2.setNumThreads(1)
    capture = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    size = (256, 256) if "aria" in video.name else (455, 256)
    K, pinhole = (
        tree.gopro_K(False) * [[0.207], [0.207], [1]],
        np.array([[187, 0, size[0] / 2], [0, 187, 128], [0, 0, 1]]),
    )
    maps = cv2.fisheye.initUndistortRectifyMap(K, np.array(tree.K_GOPRO), np.eye(3), pinhole, size, cv2.CV_16SC2)
    for frame in range(0, frames, 30):
        capture.set(cv2.CAP_PROP_POS_FRAMES, frame)
        cv2.imencode(".jpg", cv2.remap(capture.read()[1], *maps, cv2.INTER_LINEAR))


def time_ingest(root: Path, seconds: int, repeats: int, warm: bool) -> None:
    videos = sorted(root.glob("takes/*/*/*/448/*.mp4"))

    def ours() -> None:
        shutil.rmtree(root / "store", ignore_errors=True)
        manifest = ingest(SOURCES["egoexo4d"], {"exo_size": EXO_SIZE}, Location.of(root / "store"), Location.of(root))
        assert not manifest.dropped and sum(shard.rows for shard in manifest.shards) == len(videos) // 5 * 4 * seconds

    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:

        def every_core(work: Callable[[Path, int], None], frames: int = seconds * 30) -> Callable[[], object]:
            return lambda: list(pool.map(work, videos, [frames] * len(videos)))

        every_core(only_decode, 1)()
        contenders = {
            "fourdiff": ours,
            "decoding alone": every_core(only_decode),
            "OpenCV, seeking": every_core(seek_with_opencv),
        }
        report(
            f"Ingest of {len(videos) // 5} takes of {seconds} s, on a running cluster",
            side_by_side(contenders, repeats, warm),
        )


def peak_memory(root: Path) -> None:
    """Of the whole command, as proportional set size."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "fourdiff_platform", "ingest", root, root / "memory", f"--exo-size={EXO_SIZE}"],
        stdout=subprocess.DEVNULL,
    )
    while process.poll() is None:
        try:
            peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.5)
    assert process.returncode == 0
    print(f"  takes x seconds = {root.name:<10}{peak / 1e6:8.0f} MB{time.perf_counter() - began:8.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small = make_tree(Path(folder), 2, options.seconds)
        print("Peak memory and time of `fourdiff ingest`")
        for root in (
            small,
            make_tree(Path(folder), 20, options.seconds),
            make_tree(Path(folder), 2, 10 * options.seconds),
        ):
            peak_memory(root)
        connect()
        time_ingest(small, options.seconds, 1, warm=True)
        time_ingest(make_tree(Path(folder), 4, 3 * options.seconds), 3 * options.seconds, options.repeats, warm=False)


if __name__ == "__main__":
    main()
