"""`serve run jobs/serve.py`, typed exactly so, with curl and Chromium as its clients."""

import io
import os
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from playwright.sync_api import expect

from fourdiff_core import Pipeline, intrinsics
from fourdiff_platform.cli import main
from fourdiff_platform.runs.promotion import Choice, record
from fourdiff_platform.runs.run import Run
from helpers.browser import Tab, chromium
from helpers.clients import PAIR, expected, export, get, grey_levels_apart, post
from helpers.paths import ROOT
from helpers.servers import BIN, Process, loopback_environment, need

URL = "http://127.0.0.1:8000"


@pytest.fixture(scope="module")
def served_home(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def server(trained, served_home, tmp_path_factory):
    """It starts before anything has been trained, and finds the first run by itself."""
    try:
        socket.create_server(("127.0.0.1", 8000)).close()
    except OSError:
        need(False, "another program has port 8000")
    folder = tmp_path_factory.mktemp("ray")
    environment = loopback_environment(folder) | {"FOURDIFF_HOME": str(served_home), "RAY_ADDRESS": "local"}
    with Process([BIN / "serve", "run", "jobs/serve.py"], folder / "log", cwd=ROOT, env=environment) as process:
        process.wait_for_text("Run `fourdiff demo` or `fourdiff train`")
        process.wait_until(lambda: "fourdiff train" in getattr(get(f"{URL}/v1/model"), "text", ""))
        assert post(URL).status_code == 503
        shutil.copytree(trained, served_home / "runs/tiny", symlinks=True)
        process.wait_until(lambda: get(f"{URL}/healthz"))
        yield process


def test_it_serves_the_best_checkpoint_and_the_manuals_curl_example_works(server, tmp_path):
    best, model = Run.find("tiny").checkpoint(), get(f"{URL}/v1/model").json()
    assert (model["run"], model["step"], model["validation"]) == ("tiny", best.step, best.scores)
    pipeline = Pipeline.from_pretrained(best.location.path)
    assert grey_levels_apart(post(URL, seed=2).content, expected(pipeline, seed=2).ego) < 1

    need(shutil.which("curl"), "curl is not on PATH")
    Image.open(io.BytesIO(PAIR.exo)).resize((640, 427)).save(tmp_path / "exo.jpg")
    example = re.search(r"^curl .*?ego\.png$", (ROOT / "docs/serving.md").read_text(), re.MULTILINE | re.DOTALL)[0]
    subprocess.run(["sh", "-c", example], cwd=tmp_path, check=True)
    photograph, K = Image.open(tmp_path / "exo.jpg"), intrinsics(70, (640, 427))
    own = pipeline(photograph, K, pipeline.look_at(photograph, K, (300, 120), (420, 330)))
    assert grey_levels_apart((tmp_path / "ego.png").read_bytes(), own.ego) < 1


def test_the_page_in_chromium(server):
    """`test_page.py` has the rest, without Ray."""
    with chromium() as browser, Tab(browser, URL) as tab:
        tab.example()
        expect(tab["model"]).to_contain_text("tiny at step")
        for name in ("ego", "prior", "depth"):
            expect(tab[name]).to_have_js_property("naturalWidth", 32)
        expect(tab["problem"]).to_be_hidden()


def test_a_promotion_fails_no_request_a_broken_one_changes_nothing_and_a_killed_replica_returns(
    server, served_home, monkeypatch
):
    monkeypatch.setenv("FOURDIFF_HOME", str(served_home))
    done = threading.Event()

    def keep_asking():
        answers = []
        while not done.wait(0.05):
            answers.append(post(URL))
        return answers

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            main(["promote", str(export(served_home / "larger", model__size=48))])
            server.wait_until(lambda: get(f"{URL}/v1/model").json()["source"] == "larger")
            (export(served_home / "broken") / "model.safetensors").write_bytes(os.urandom(99))
            record(Choice(str(served_home / "broken")))  # as if it were damaged after its promotion
            server.wait_until(lambda: "damaged" in str(get(f"{URL}/v1/model").json()["problem"]))
        finally:
            done.set()
    answers = [answer for client in clients for answer in client.result()]
    assert {answer.status_code for answer in answers} == {200}
    assert Image.open(io.BytesIO(answers[-1].content)).size == (48, 48)

    (replica,) = [process for process in server.family() if "ServeReplica" in "".join(process.cmdline())]
    replica.kill()
    server.wait_until(lambda: post(URL))
    assert get(f"{URL}/v1/model").json()["source"] == "larger"
