"""`--preset plus` with the real DPT-L, on eight pairs of real photographs. `make test-pretrained`."""

import io
import json

import pytest
import requests
from PIL import Image

from fourdiff_platform import evaluate, train
from fourdiff_platform.cli import main
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.promotion import choose
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.servers import serving
from helpers.sources import save_lines

pytestmark = pytest.mark.pretrained
SETTINGS = {"preset": "plus", "data": "eight", "log_every": 1, "validation": {"pairs": 1, "metric": "psnr"}}


@pytest.fixture(scope="module")
def lines(cluster, samples, tmp_path_factory):
    folder, office = tmp_path_factory.mktemp("eight"), samples / "office"
    lines = [json.loads(line) for line in (office / "test_pairs.jsonl").read_text().splitlines()][::8]
    for number, line in enumerate(lines):
        line |= {name: str(office / line[name]) for name in ("exo", "ego", "exo_depth")}
        line |= {"split": "val", "take": "held-out"} if number == 8 else {"split": "train"}
    save_lines(folder, lines)
    main(["ingest", str(folder / "pairs.jsonl"), "eight"])
    main(["cache", "--preset", "plus", "--data", "eight"])
    return lines


def test_two_workers_train_from_the_cache_and_the_result_is_served(lines, home):
    run = train(name="two", workers=2, batch_size=4, steps=6, **SETTINGS)
    assert len(list(home.glob("data/eight/cache/*dpt*"))) == 1
    assert all(line["coverage"] > 0.2 for line in read_log(run) if "coverage" in line) and run.last_step() == 6
    with serving(ModelWatcher(Location.of(home), choose("two"))) as url, open(lines[0]["exo"], "rb") as exo:
        fields = {name: json.dumps(lines[0][name]) for name in ("exo_K", "ego_from_exo")}
        answer = requests.post(f"{url}/v1/translate", fields, files={"exo": exo})
    assert Image.open(io.BytesIO(answer.content)).size == (256, 256)


def test_it_overfits_eight_pairs(lines, tmp_path):
    settings = {"batch_size": 2, "steps": 400, "model": {"views": 1}, "optimizer": {"ema_decay": 0.9}}
    run = train(name="overfit", local=True, **SETTINGS, **settings)
    results = evaluate(run, split="train", which="last", dists=False, clip=False, local=True, out=tmp_path)
    model, prior = (results["scores"][row]["all"] for row in ("model", "prior"))
    print(model, prior, f"Look at {tmp_path}")
    assert model["psnr"] > prior["psnr"] + 6 and model["lpips"] < prior["lpips"]
