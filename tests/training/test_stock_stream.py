"""Training from S3 on a stock cluster whose second node only reads and decodes. The head has the rank."""

import json
import os
import shutil
import time

import pytest

from helpers.captures import walk, write_transforms
from helpers.paths import ROOT, SAMPLES
from helpers.servers import StockCluster, need

STEP_COUNT = 400
FLAGS = "--preset", "tiny", "--data", "capture", "--batch-size", 16, "--steps", STEP_COUNT, "--checkpoint-every", 50
READ_CHECKPOINT = """
import json, sys
from fourdiff_platform.runs.run import Run
print(json.dumps(Run.find(sys.argv[1]).checkpoint("last").record))
"""
READ_NODES = """
import json
from ray.util.state import list_actors, list_tasks
ranks = [x.node_id for x in list_actors() if x.class_name == "RayTrainWorker"]
tasks = list_tasks(filters=[("state", "=", "FINISHED")], limit=10_000, detail=True, raise_on_missing_output=False)
print(json.dumps([ranks, [[x.node_id, x.end_time_ms / 1000] for x in tasks if x.name == "MapBatches(decode_pairs)"]]))
"""
READ_DASHBOARD = """
import json, os, requests
from ray.util.state import list_jobs
(job,) = [x for x in list_jobs() if "train.py" in x.entrypoint]
headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
print(requests.get(f"http://127.0.0.1:8265/api/data/datasets/{job.job_id}", headers=headers).text)
"""


@pytest.fixture
def nodes(tmp_path):
    """The capture is the office where the samples are present, and otherwise a generated room."""
    need(shutil.which("weed"), "SeaweedFS's `weed` is not on PATH")
    capture = SAMPLES / "office"
    if not capture.is_dir():
        write_transforms(capture := tmp_path / "capture", walk(16))
    (tmp_path / "s3").mkdir()
    with StockCluster(tmp_path, ROOT, FOURDIFF_HOME="s3://fourdiff/home") as cluster:
        port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
        cluster.run("python", ROOT / "tests/helpers/serve_s3.py", tmp_path / "s3", port).wait_for_text("S3 is ready")
        settings = () if capture.name == "office" else ("--min-baseline", 0.05, "--val-share", 0, "--test-share", 0)
        submit_job(cluster, "ingest", capture, "capture", "--size", 32, *settings).finish()
        yield cluster


def submit_job(nodes, job, *arguments):
    return nodes.run("ray", "job", "submit", "--", "python", f"jobs/{job}.py", *arguments)


def run_python(nodes, code, *arguments):
    return json.loads(nodes.run("python", "-c", code, *arguments).finish().splitlines()[-1])


def test_compiled_run_survives_a_lost_cpu_node_and_a_killed_driver_with_the_same_weights(nodes):
    def submit_training(name):
        job = submit_job(nodes, "train", *FLAGS, "--compile", "true", "--name", name)
        job.wait_until(lambda: "Compiling the step" in job.output())
        return job

    def wait_for_validation(job, step):
        job.wait_until(lambda: f"Step {step} validation" in job.output(), seconds=900)

    job = submit_training("uninterrupted")
    cpu_node = nodes.start_node()  # after the rank has taken the head
    wait_for_validation(job, 50)
    assert "Finished" not in job.output()
    cpu_node.kill()
    kill_time = time.time()
    output = job.finish(seconds=600)
    assert ", compiled." in output and "An attempt failed" not in output
    (rank_node,), decoders = run_python(nodes, READ_NODES)
    nodes_before_kill = {node for node, end_time in decoders if end_time < kill_time}
    assert len(nodes_before_kill) == 1 and rank_node not in nodes_before_kill
    assert rank_node in {node for node, _ in decoders}
    datasets = nodes.run("python", "-c", READ_DASHBOARD).finish()
    assert "read_pairs" in datasets and "decode_pairs" in datasets

    job = submit_training("killed")
    nodes.start_node()
    wait_for_validation(job, 200)
    for process in nodes.head.family():
        if process.cmdline()[:2] == ["python", "jobs/train.py"]:
            process.kill()
    job.finish(1)
    output = submit_training("killed").finish(seconds=900)
    assert "Resuming at step" in output and ", compiled." in output
    killed, uninterrupted = (run_python(nodes, READ_CHECKPOINT, name) for name in ("killed", "uninterrupted"))
    assert killed["step"] == uninterrupted["step"] == STEP_COUNT
    for name in ("model.safetensors", "live.safetensors", "optimizer.safetensors"):
        assert killed["files"][name] == uninterrupted["files"][name]
