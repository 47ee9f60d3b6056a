"""A photograph to a view, by the command, in Python and over HTTP: `python -m benchmarks.photographs RUN`.

The photograph is of a room that no model has seen, enlarged to 1.2 and to 12 megapixels, and given a sensor's noise.
"""

import argparse
import io
import json
import tempfile
import warnings
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import requests
import torch
from PIL import Image

from benchmarks.shell import fourdiff
from benchmarks.timing import report, side_by_side
from fourdiff_core import Pipeline, intrinsics
from fourdiff_core.networks.pretrained import ZOEDEPTH
from fourdiff_platform.io.images import read_photograph
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.promotion import choose
from fourdiff_platform.serving.model_watcher import ModelWatcher
from fourdiff_platform.sources.rooms.around.filming import EXO_VIEW
from fourdiff_platform.sources.rooms.takes import film
from helpers.servers import serving

SIZES = (1344, 896), (4242, 2828)
NEW_REPEATS, REPEATS = 2, 9
FORWARD = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -0.3], [0, 0, 0, 1]])


def photographs(size: tuple[int, int], number: int) -> list[bytes]:
    """JPEG files that differ in their exposure, so that none is answered from what was kept of another."""
    pair = next(film(29, 0, 0, "test", 64, 1, 1, exo_size=256, layout="around"))
    noise = np.random.default_rng(0).integers(-4, 5, (*size[::-1], 3), np.int16)
    pixels = np.asarray(Image.open(io.BytesIO(pair.exo)).resize(size)) + noise
    files = [io.BytesIO() for _ in range(number)]
    for shift, file in enumerate(files):
        Image.fromarray((pixels + shift).clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=92)
    return [file.getvalue() for file in files]


def post(url: str, *files: bytes, **fields: object) -> requests.Response:
    answer = requests.post(url, fields, files=[("exo", file) for file in files])
    assert answer.ok, answer.text
    return answer


def time_new(run: str, pipeline: Pipeline, url: str, files: list[bytes], folder: Path) -> None:
    (path := folder / "exo.jpg").write_bytes(files[0])
    unused = iter(files)

    def opened() -> Image.Image:
        return Image.open(io.BytesIO(next(unused)))

    contenders: dict[str, Any] = {
        "Python, with a pose": lambda: pipeline(opened(), ego_from_exo=FORWARD),
        "Python, finding it": lambda: pipeline(opened()),
        "HTTP, finding it": lambda: post(f"{url}/v1/translate", next(unused), exo_fov=EXO_VIEW),
        "Pillow, only decoding it": lambda: Image.open(path).load(),
    }
    if run == "zero-shot":
        import transformers

        estimator = transformers.pipeline("depth-estimation", ZOEDEPTH.repository, revision=ZOEDEPTH.revision)
        contenders["transformers, only its depth"] = partial(estimator, str(path))
    seconds = side_by_side(contenders, NEW_REPEATS)
    command = partial(fourdiff, "predict", run, "--exo", path, "--exo-fov", EXO_VIEW, "--out", folder)
    report("A new photograph", seconds | side_by_side({"The command, finding it": command}, 1, warm=False))


def time_moves(pipeline: Pipeline, url: str, file: bytes) -> None:
    image, moves = Image.open(io.BytesIO(file)), count()
    name = post(f"{url}/v1/photograph", file).json()["id"]

    def points() -> dict[str, list[float]]:
        u, v = image.width / 2, image.height / 2
        return {"head": [u, v, 0.5], "target": [u + next(moves), v]}

    def drag(path: str) -> None:
        post(f"{url}/v1/{path}", exo_id=name, **{field: json.dumps(x) for field, x in points().items()})

    contenders: dict[str, Any] = {
        "Python": lambda: pipeline(image, None, pipeline.look_at(image, None, **points())),
        "HTTP, /v1/translate": partial(drag, "translate"),
        "HTTP, /v1/preview": partial(drag, "preview"),
    }
    report("Another head and target in the same photograph", side_by_side(contenders, REPEATS))


def time_two(pipeline: Pipeline, url: str, file: bytes) -> None:
    """The second is a closer view from the same place. After the first turn, neither's depth is estimated again."""
    first, second = Image.open(io.BytesIO(file)), io.BytesIO()
    width, height = first.size
    first.resize(first.size, box=(0.1 * width, 0.1 * height, 0.9 * width, 0.9 * height)).save(second, "JPEG")
    K, files = intrinsics(EXO_VIEW, first.size), [file, second.getvalue()]
    Ks = [K, K * [1.25, 1.25, 1]]

    def call(poses: list[Any]) -> None:
        pipeline([Image.open(io.BytesIO(data)) for data in files], Ks, poses)

    fields = {"exo_K": json.dumps([x.tolist() for x in Ks]), "ego_from_exo": json.dumps([FORWARD.tolist(), None])}
    contenders: dict[str, Any] = {
        "Python, with both poses": partial(call, [FORWARD, FORWARD]),
        "Python, locating the second": partial(call, [FORWARD, None]),
        "HTTP, locating the second": partial(post, f"{url}/v1/translate", *files, **fields),
    }
    report("Two photographs whose depth is known", side_by_side(contenders, NEW_REPEATS))


def time_heic(file: bytes) -> None:
    photograph, heic = Image.open(io.BytesIO(file)), io.BytesIO()
    photograph.save(heic, "HEIF", quality=50, enc_params={"preset": "ultrafast"}, color_primaries=12)
    contenders = {
        "fourdiff, to sRGB": lambda: read_photograph(io.BytesIO(heic.getvalue()), "exo"),
        "pillow-heif, only decoding it": lambda: Image.open(io.BytesIO(heic.getvalue())).load(),
    }
    report("Reading it as a HEIC in Display P3", side_by_side(contenders, NEW_REPEATS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", default="zero-shot")
    run = parser.parse_args().run
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        watcher = ModelWatcher(Location.of(folder), choose(run))
        with serving(watcher, threads=torch.get_num_threads()) as url:
            assert watcher.served is not None
            for size in SIZES:
                print(f"\n{run}, {size[0] * size[1] / 1e6:.1f} megapixels")
                files = photographs(size, 3 * (NEW_REPEATS + 1))
                time_new(run, watcher.served.pipeline, url, files, Path(folder))
                time_moves(watcher.served.pipeline, url, files[-1])
                time_two(watcher.served.pipeline, url, files[-1])
                time_heic(files[0])


if __name__ == "__main__":
    main()
