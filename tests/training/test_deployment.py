"""The ways in: `ray job submit`, an installed wheel, a private cluster, and Ray Serve."""

import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import requests
import yaml
from PIL import Image

from fourdiff_core import Pipeline
from fourdiff_platform.runs.run import Run
from helpers.models import room_pairs
from helpers.paths import ROOT
from helpers.servers import BIN, Process, RayCluster, free_port, need, network_namespaces


@pytest.fixture(scope="module")
def nodes(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    (folder / "config.yaml").write_text("preset: tiny\nname: submitted\n")
    settings = {"FOURDIFF_CONFIG": str(folder / "config.yaml"), "FOURDIFF_SERVE_TOKEN": "secret"}
    with RayCluster(folder, ROOT, "--num-cpus=2", "--num-gpus=0", **settings) as cluster:
        yield cluster


def test_a_working_directory_is_the_code_that_driver_and_workers_run(nodes, tmp_path):
    for name in ("fourdiff_core", "platform", "jobs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / ".gitignore", tmp_path)
    marked = {"fourdiff_core/training/engine.py": "core", "platform/fourdiff_platform/training/worker.py": "worker"}
    for file, mark in (marked | {"platform/fourdiff_platform/training/driver.py": "driver"}).items():
        with (tmp_path / file).open("a") as source:
            source.write(f"\nimport os\nopen(f'{tmp_path}/{mark}-{{os.getpid()}}.ran', 'w').close()\n")
    command = "--working-dir", ".", "--", "python", "jobs/train.py", "--workers", 2, "--name", "uploaded"
    assert "2 x cpu" in nodes.submit("uploaded", *command, cwd=tmp_path).finish()
    assert [len(list(tmp_path.glob(f"{mark}-*.ran"))) for mark in ("core", "worker", "driver")] == [2, 2, 1]


def test_the_rayservices_application_answers_as_pipeline_does(nodes, tmp_path):
    config = yaml.safe_load(yaml.safe_load((ROOT / "cluster/rayservice.yaml").read_text())["spec"]["serveConfigV2"])
    config["applications"][0]["args"] = {"run": "tiny"}
    config["applications"][0]["deployments"][0]["ray_actor_options"]["num_gpus"] = 0
    port = free_port()
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config | {"http_options": {"host": "127.0.0.1", "port": port}}))
    server, url = nodes.run("serve", "serve", "run", tmp_path / "serve.yaml"), f"http://127.0.0.1:{port}"

    def is_up():
        try:
            return requests.get(f"{url}/healthz", timeout=30).ok
        except requests.ConnectionError:
            return False

    server.wait_until(is_up)
    pair, token = room_pairs()[0], {"Authorization": "Bearer secret"}
    fields = {
        "exo_K": json.dumps(pair.exo_K.tolist()),
        "ego_from_exo": json.dumps(pair.ego_from_exo.tolist()),
        "seed": 2,
    }

    def post(exo=pair.exo, headers=token, **changes):
        return requests.post(f"{url}/v1/translate", fields | changes, files={"exo": exo}, headers=headers, timeout=60)

    best = Run.find("tiny").checkpoint()
    expected = Pipeline.from_pretrained(best.location.path)(
        Image.open(io.BytesIO(pair.exo)), pair.exo_K, pair.ego_from_exo, seed=2
    )
    assert np.abs(np.asarray(Image.open(io.BytesIO(post().content)), int) - expected.ego).mean() < 1
    assert requests.get(f"{url}/v1/model", headers=token, timeout=30).json()["step"] == best.step
    assert post(headers={}).status_code == 401
    for answer, field in [
        (post(exo=b"text"), "exo"),
        (post(exo_K="["), "exo_K"),
        (post(ego_from_exo="[1]"), "ego_from_exo"),
    ]:
        assert answer.status_code == 422 and answer.json()["detail"].startswith(f"{field} ")


def test_a_call_to_ray_after_it_has_shut_down_starts_no_other_cluster(tmp_path):
    """As Serve's threads can make at exit. Ray's own cluster would ask the clouds' metadata addresses where it is."""
    script = (
        "from fourdiff_platform.runtime.connection import connect; connect(); import ray; ray.shutdown(); "
        "ray.init = lambda: print('started another'); ray.put(1)"
    )
    with Process([sys.executable, "-c", script], tmp_path / "log", env={"PATH": os.environ["PATH"]}) as process:
        output = process.finish(code=1)
    assert "Ray has not been started" in output and "started another" not in output.splitlines()


def test_a_wheel_trains_outside_the_checkout_and_stays_on_loopback(tmp_path):
    """In a network namespace with nothing but loopback, so that a mistake shows in the trace and goes nowhere."""
    isolate = network_namespaces()
    need(shutil.which("strace"), "it needs strace")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    site = tmp_path / "site"
    subprocess.run([BIN / "pip", "install", "--no-deps", "--no-index", "-t", site, *tmp_path.glob("*.whl")], check=True)
    assert (site / "fourdiff_platform/reports/templates/report.html").exists()
    (tmp_path / "user").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "user"), "PYTHONPATH": str(site)}
    script = (
        "ip link set lo up && strace -f --seccomp-bpf -qq -e trace=connect,bind -o trace "
        "site/bin/fourdiff train --preset tiny --workers 2 --device cpu"
    )
    with Process([*isolate, "sh", "-c", script], tmp_path / "log", cwd=tmp_path, env=environment) as process:
        assert "Finished" in process.finish()
    assert [file.name for file in (tmp_path / "user").iterdir() if "ray" in file.name] == []
    calls = re.findall(r'(connect|bind)\(.*?port=htons\((\d+)\).*?"([\da-f.:]+)"', (tmp_path / "trace").read_text())
    assert len(calls) > 20
    assert {call for call in calls if call[2] not in ("127.0.0.1", "::1", "::ffff:127.0.0.1")} == set()
