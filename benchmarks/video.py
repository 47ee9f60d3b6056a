"""A fixed camera's video to the wearer's, by the command and in Python: `python -m benchmarks.video RUN`.

RUN is demo-around by default. The footage is of a room that no model has seen.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import report, side_by_side
from fourdiff_core import Batch, Pipeline
from fourdiff_core.video.painting import background_of, frames_at_once, paint
from fourdiff_core.video.steadying import Steadier
from fourdiff_platform import load
from fourdiff_platform.sources.rooms.around.filming import EXO_VIEW
from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.pairs import Pair
from helpers.videos import record

FRAMES, FPS = 120, 30
WAYS = ["frame by frame", "steady", "tracked"]
# Frames, their height in pixels, and ways. zero-shot takes seconds for each frame that it makes alone.
JOBS = [(120, 128, WAYS), (1200, 128, WAYS), (120, 1080, WAYS)]
ZERO_SHOT_JOBS = [(12, 1080, WAYS), (120, 1080, WAYS[1:])]


def time_frames(pipeline: Pipeline, pairs: list[Pair]) -> None:
    def read(numbers: list[int]) -> Batch:
        some = (pairs[number] for number in numbers)
        return Batch.join([pipeline.prepare(Image.open(io.BytesIO(x.exo)), x.exo_K, x.ego_from_exo) for x in some])

    def make(steady: bool) -> None:
        background, steadier = background_of(pipeline, len(pairs), read) if steady else None, Steadier()
        for start in range(0, len(pairs), at_once := frames_at_once(pipeline.device, pipeline.config.size)):
            _, frames = paint(pipeline, read(list(range(len(pairs))[start : start + at_once])), start, background, None)
            for number, frame in enumerate(frames, start):
                steadier(frame, number / FPS)

    contenders = {"frame by frame": partial(make, False), "steady": partial(make, True)}
    report(f"{len(pairs)} frames, without the codecs", side_by_side(contenders, 3))


def time_command(run: str, pairs: list[Pair], height: int, ways: list[str], folder: Path) -> None:
    def enlarged(pair: Pair) -> np.ndarray:
        return np.asarray(Image.open(io.BytesIO(pair.exo)).resize((height * 3 // 2, height)))

    video = record(folder / "exo.mp4", map(enlarged, pairs), rate=FPS, crf="18", preset="veryfast")
    np.save(poses := folder / "poses.npy", [pair.ego_from_exo for pair in pairs])
    peaks: dict[str, int] = {}

    def predict(name: str, *flags: object) -> None:
        words = "predict", run, "--exo", video, "--exo-fov", EXO_VIEW, "--out", folder, *flags
        process = subprocess.Popen([sys.executable, "-m", "fourdiff_platform", *map(str, words)], **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        peaks[name] = usage.ru_maxrss // 1024

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    flags = dict(zip(WAYS, (["--trajectory", poses, "--no-steady"], ["--trajectory", poses], []), strict=True))
    contenders = {way: partial(predict, way, *flags[way]) for way in ways}
    seconds = side_by_side(contenders, 1 if run == "zero-shot" else 3, warm=False)
    report(f"`predict` for {len(pairs)} frames, {height} px high", seconds)
    print(f"  Peak MB: {peaks}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", default="demo-around")
    run = parser.parse_args().run
    pairs = list(film(23, 0, 0, "test", 64, 1, FRAMES, exo_size=128, layout="around"))
    with tempfile.TemporaryDirectory() as folder:
        # First, since a child's peak memory is never less than this process's.
        for frames, height, ways in ZERO_SHOT_JOBS if run == "zero-shot" else JOBS:
            there_and_back = list(islice(cycle(pairs + pairs[::-1]), frames))
            time_command(run, there_and_back, height, ways, Path(folder))
    if run != "zero-shot":
        time_frames(load(run), pairs)


if __name__ == "__main__":
    main()
