"""However a run is interrupted, it ends with the weights of one that was not."""

import os
import re
import signal
import time

import psutil
import torch
from safetensors.torch import load

from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.store.manifest import Manifest
from helpers import egoexo_tree as tree
from helpers.paths import ROOT
from helpers.servers import RayCluster, fourdiff_process, wait_for
from helpers.sources import upload

PARTS = tuple(f"{part}.safetensors" for part in ("model", "live", "optimizer"))


def state(run):
    return [load((Run.find(str(run)).checkpoint("last").location / part).read()) for part in PARTS]


def test_sigkill_of_a_worker_and_of_the_driver_ctrl_c_and_sigterm(trained, fourdiff, tmp_path):
    command = "train", "--preset", "tiny", "--device", "cpu", "--steps", 250, "--checkpoint-every", 15, "--name"

    def saves_again(process, starts=1):
        process.wait_for_text(" at step ", starts)
        step = Run.find("hit").last_step()
        process.wait_until(lambda: Run.find("hit").last_step() > step)

    with fourdiff_process(tmp_path / "first", *command, "hit") as process:
        saves_again(process)
        (worker,) = [p for p in process.family() if "RayTrainWorker" in "".join(p.cmdline())]
        worker.kill()
        assert "is being written by process" in fourdiff(*command, "hit", code=1)
        saves_again(process, starts=2)
        assert "An attempt failed" in process.output() and Run.find("hit").state() == "running"
        family = process.family()
        process.child.kill()
        wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))
    assert Run.find("hit").state() == "interrupted"

    for number in (signal.SIGINT, signal.SIGTERM):
        with fourdiff_process(tmp_path / "later", *command, "hit", "--checkpoint-every", 1000) as process:
            before = Run.find("hit").last_step()
            process.wait_for_text("Train ")
            os.killpg(process.child.pid, number)  # the whole group, as a terminal or a scheduler does
            saved = int(re.search(r"checkpoint at step (\d+)", process.finish(128 + number))[1])
            assert before < saved == Run.find("hit").last_step() < 250

    fourdiff(*command, "hit", "--local")
    fourdiff(*command, "calm", "--local")
    torch.testing.assert_close(state("hit"), state("calm"), rtol=0, atol=0)
    steps = [line["step"] for line in read_log(Run.find("hit")) if "loss" in line]
    assert steps == sorted(set(steps)) and steps[-1] == 250


def test_ingest_cache_train_and_predict_on_s3_each_outlast_a_restart(
    s3_server, bucket, tmp_path, monkeypatch, cluster, fourdiff
):
    for name, split in zip("abcd", ["train", "train", "train", "val"], strict=True):
        tree.add_take(tmp_path / "tree", name, split, frames=60)
    source = upload(tmp_path / "tree", bucket / "tree")
    monkeypatch.setenv("FOURDIFF_HOME", str(bucket))

    def through_a_restart(begun, *arguments):
        with fourdiff_process(tmp_path / "log", *arguments) as process:
            process.wait_until(begun)
            with s3_server.down():
                time.sleep(3)
                assert process.child.poll() is None
            return process.finish()

    store, settings = bucket / "data/store", ("--fps", 30, "--size", 32)
    assert "Dropped" not in through_a_restart((store / "pairs").files, "ingest", source, "store", *settings)
    fourdiff("ingest", tmp_path / "tree", tmp_path / "store", *settings)
    assert Manifest.open(store).fingerprint == Manifest.open(Location.of(tmp_path / "store")).fingerprint

    flags = "--preset", "tiny", "--data", "store", "--device", "cpu", "--steps", 80, "--checkpoint-every", 10
    through_a_restart(lambda: "Caching" in (tmp_path / "log").read_text(), "cache", "--features", *flags)
    output = through_a_restart((bucket / "runs/tiny-store/checkpoints").folders, "train", *flags)
    assert "using the stored features" in output and Run.find("tiny-store").last_step() == 80
    fourdiff("predict", "tiny-store", "--pairs", 1, "--out", bucket / "pictures")
    assert len((bucket / "pictures").files()) == 2


def test_an_outage_that_lasts_fails_the_ingest_and_drops_nothing(s3_server, bucket, tmp_path):
    tree.add_take(tmp_path / "tree", "a", frames=4)
    command = "ingest", upload(tmp_path / "tree", bucket), tmp_path / "store"
    with fourdiff_process(tmp_path / "log", *command, FOURDIFF_S3_PATIENCE="1") as process:
        process.wait_until((tmp_path / "store/writers").exists)
        with s3_server.down():
            assert "S3 did not answer" in process.finish(1)
    assert not list(tmp_path.glob("store/*/*.json"))


def test_two_nodes_on_s3_recover_from_losing_one(trained, home, bucket, fourdiff, tmp_path):
    store = upload(home / "data/rooms-tiny", bucket / "rooms")
    flags = [str(x) for x in ("--preset", "tiny", "--device", "cpu", "--workers", 2, "--steps", 80, "--name", "pair")]
    quick = '--system-config={"health_check_period_ms": 1000, "health_check_failure_threshold": 5}'
    with RayCluster(tmp_path, ROOT, "--num-cpus=1", "--num-gpus=0", quick, FOURDIFF_HOME=str(bucket)) as nodes:
        second = nodes.add_node()
        local = nodes.run("local", "python", "jobs/train.py", *flags, "--data", home / "data/rooms-tiny")
        assert "other nodes cannot see" in local.finish(1)

        job = nodes.submit("job", "--", "python", "jobs/train.py", *flags, "--data", store)
        job.wait_until(
            lambda: any(name.endswith("checkpoint.json") for name in (bucket / "runs").files(recursive=True))
        )
        second.kill()
        nodes.add_node()
        assert "Resuming at step" in job.finish()
    fourdiff("train", *flags, "--cpus-per-worker", 1)
    torch.testing.assert_close(state(bucket / "runs/pair"), state("pair"), rtol=0, atol=0)
    assert Run.find(str(bucket / "runs/pair")).checkpoint("last").step == 80
