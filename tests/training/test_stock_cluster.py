"""Every job of docs/clusters.md through `ray job submit`, on a stock head with a second node of one CPU each."""

import io
import json
import re
import shutil

import pytest
from PIL import Image

from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runs.sweep_state import SweepState
from helpers.models import room_pairs
from helpers.paths import ROOT
from helpers.servers import StockCluster
from helpers.sources import write_listing, write_office_listing

PIXELS_ALONE = "--no-lpips", "--no-dists", "--no-clip"
SWEEP = "--test.lpips", "false", "--test.dists", "false", "--test.clip", "false"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    with StockCluster(
        folder, ROOT, FOURDIFF_HOME=str(folder / "home"), FOURDIFF_SHARED=f"{folder}:{ROOT.parent}"
    ) as cluster:
        cluster.home, cluster.second = folder / "home", cluster.start_node()
        yield cluster


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A working directory with a method that no node has."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("fourdiff_core", "platform", "jobs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "examples/robust_loss.py"):
        shutil.copy(ROOT / name, folder)
    return folder


def submit(nodes, job, *arguments, checkout=None, name=None):
    options = [*(["--working-dir", "."] if checkout else []), *(["--submission-id", name] if name else [])]
    return nodes.run("ray", "job", "submit", *options, "--", "python", f"jobs/{job}.py", *arguments, cwd=checkout)


def stop(nodes, name):
    nodes.run("ray", "job", "stop", name).finish()


def rooms_listing(folder):
    splits = ["train"] * 8 + ["val"] * 4 + ["test"] * 4
    write_listing(folder, [pair._replace(split=split) for pair, split in zip(room_pairs(4), splits, strict=True)])


@pytest.mark.parametrize("way", ["bare", "uploaded"])
def test_every_job(nodes, way, request):
    """Bare jobs take real photographs. Those with --working-dir take a method from that directory."""
    folder, checkout = nodes.folder / way, request.getfixturevalue("checkout") if way == "uploaded" else None
    rooms_listing(folder) if checkout else write_office_listing(request.getfixturevalue("samples"), folder)
    method = "robust_loss:Robust" if checkout else "4diff"
    flags = "--preset", "tiny", "--data", way, "--model.method", method, "--steps", 10, "--checkpoint-every", 5

    def job(*arguments, code=0):
        return submit(nodes, *arguments, checkout=checkout).finish(code)

    job("ingest", folder / "pairs.jsonl", way, "--size", 32)
    job("cache", *flags, "--features")
    output = job("train", *flags, "--workers", 2, "--name", way)
    assert "2 x cpu" in output and "using the stored features" in output
    job("evaluate", way, *PIXELS_ALONE)
    assert json.loads((nodes.home / f"runs/{way}/report/metrics.json").read_text())["protocol"]["method"] == method

    (folder / "study.yaml").write_text("variants: {a: {}}\nsearch: {optimizer.lr: {low: 1e-4, high: 1e-2}}\ntrials: 1")
    job("sweep", folder / "study.yaml", *flags, *SWEEP, "--name", f"{way}-sweep")
    state = SweepState.open(Location.of(nodes.home / f"sweeps/{way}-sweep"))
    assert state.is_finished and list(state.trials) == ["a-seed0", "search-0"]
    assert {record.state for record in state.trials.values()} == {"finished"}

    server = submit(nodes, "serve", way, checkout=checkout, name=f"{way}-server")
    server.wait_for_text(f"Serving {way}")
    Image.new("RGB", (48, 32), "grey").save(folder / "exo.png")
    fields = f"exo=@{folder}/exo.png", "exo_fov=70", "head=[20, 10]", "target=[30, 25]"
    options = [word for field in fields for word in ("-F", field)]
    nodes.run("curl", "-sSf", "http://127.0.0.1:8000/v1/translate", *options, "-o", folder / "ego.png").finish()
    assert Image.open(io.BytesIO((folder / "ego.png").read_bytes())).size == (32, 32)
    stop(nodes, f"{way}-server")

    if checkout:
        assert "would vanish" in job("evaluate", way, *PIXELS_ALONE, "--out", "report", code=1)
    else:
        output = job("doctor", *flags, "--workers", 2)
        assert re.search(r"all-reduce +0, 1 +ok +[\d.]+ GB", output) and "worker-hours" in output


def test_ray_job_stop_saves_a_sweeps_trials_and_a_callers_own_connection_continues_them(nodes):
    (nodes.folder / "long.yaml").write_text("variants: {a: {model.method: pix2pix}}")
    flags = [
        nodes.folder / "long.yaml",
        "--preset",
        "tiny",
        *SWEEP,
        "--name",
        "long",
        "--checkpoint-every",
        10**5,
        "--steps",
    ]
    sweep, trial = submit(nodes, "sweep", *flags, 10**6, name="long"), nodes.home / "sweeps/long/trials/a-seed0"
    sweep.wait_until((trial / "log.jsonl").exists)
    stop(nodes, "long")
    saved = Run.find(str(trial)).last_step()
    assert 0 < saved < 10**5
    script = "import ray, sys; ray.init('127.0.0.1:6379'); from fourdiff_platform.cli import main; main(sys.argv[1:])"
    nodes.run("python", "-c", script, "sweep", *flags, saved + 2).finish()
    assert Run.find(str(trial)).last_step() == saved + 2 and saved in [
        x["step"] for x in read_log(Run.find(str(trial)))
    ]


def test_losing_a_node_ends_in_a_stated_time_or_goes_on_with_fewer_workers(nodes):
    flags = "--preset", "tiny", "--workers", 2, "--steps", 300, "--checkpoint-every", 10, "--name", "lossy"
    job, folder = submit(nodes, "train", *flags, "--wait-minutes", 0.3), nodes.home / "runs/lossy"
    job.wait_until(lambda: any(folder.glob("checkpoints/*/checkpoint.json")))
    nodes.second.kill()
    output = " ".join(job.finish(1).split())
    saved = Run.find(str(folder)).last_step()
    assert "Waiting for 1 of 2 workers with 1 CPU each" in output and "Gave up after waiting 0.3 minutes" in output
    assert "--workers 1, which keeps the same batch" in output and 0 < saved < 300

    output = submit(
        nodes, "train", "--name", "lossy", "--min-workers", 1, "--wait-minutes", 0.02, "--steps", saved + 5
    ).finish()
    assert "Going on with 1 of 2 workers" in output and f"Resuming at step {saved}: 1 x cpu" in output
    assert Run.find(str(folder)).config.batch_size == 4
