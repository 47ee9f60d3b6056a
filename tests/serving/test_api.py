"""The HTTP interface on a plain uvicorn server, without Ray."""

import base64
import html
import io
import json
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, given, settings, strategies
from PIL import Image

from fourdiff_core import Pipeline, intrinsics
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.promotion import Choice
from fourdiff_platform.serving.batching import Batcher
from fourdiff_platform.serving.limits import MAX_BYTES, MAX_WAITING
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.clients import FIELDS, PAIR, decoded, expected, export, get, grey_levels_apart, post, without_downloads
from helpers.servers import need, serving, wait_for

PHOTO = Image.open(io.BytesIO(PAIR.exo)).convert("RGB")
AIMED = {"exo_K": None, "ego_from_exo": None, "exo_fov": 76, "head": "[30, 15]", "target": "[50, 40]"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def pipeline(folder):
    return Pipeline.from_pretrained(folder)


@pytest.fixture(scope="module")
def watcher(folder):
    return ModelWatcher(Location.of(folder), Choice(str(folder)))


@pytest.fixture(scope="module")
def url(watcher):
    with serving(watcher) as address:
        yield address


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    without_downloads(monkeypatch)


@pytest.fixture
def held(watcher, monkeypatch):
    """Stops the model until the event is set, so that requests gather. Seed 13 breaks any batch that it is in."""
    go, batches, predict = threading.Event(), [], watcher.served.pipeline.predict

    def waiting(batch, steps):
        batches.append(len(batch))
        go.wait(60)
        assert 13 not in batch.seeds
        return predict(batch, steps)

    monkeypatch.setattr(watcher.served.pipeline, "predict", waiting)
    yield go, batches
    go.set()


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_a_full_queue_answers_503_health_still_answers_and_batches_give_pipelines_pictures(url, pipeline, held):
    go, batches = held
    asked = [{"seed": seed, "steps": 1 + seed % 2} for seed in range(MAX_WAITING + 6)]
    with ThreadPoolExecutor(len(asked)) as pool:
        futures = [pool.submit(post, url, **fields) for fields in asked[:14]]
        wait_for(lambda: batches)
        futures += [pool.submit(post, url, **fields) for fields in asked[14:]]
        wait_for(lambda: sum(future.done() for future in futures) == 6)
        assert get(f"{url}/healthz").ok
        go.set()
    answers = [future.result() for future in futures]
    refused = [answer for answer in answers if answer.status_code == 503]
    assert len(refused) == 6 and all(answer.headers["Retry-After"] == "1" for answer in refused) and max(batches) > 8
    for fields, answer in zip(asked, answers, strict=True):
        if answer.status_code != 503 and fields["seed"] != 13:
            assert grey_levels_apart(answer.content, expected(pipeline, **fields).ego) < 1
    assert 'fourdiff_request_seconds_count{path="/v1/translate",status="503"} 6' in get(f"{url}/metrics").text


def test_samples_prior_and_depth_come_as_json(url, pipeline):
    answer, own = post(url, seed=5, samples=3, prior=True, depth=True).json(), expected(pipeline)
    for seed, png in enumerate(answer["ego"], start=5):
        assert grey_levels_apart(base64.b64decode(png), expected(pipeline, seed=seed).ego) < 1
    assert len(set(answer["ego"])) == 3 and grey_levels_apart(base64.b64decode(answer["prior"]), own.prior) < 1
    np.testing.assert_allclose(np.load(io.BytesIO(base64.b64decode(answer["depth_npy"]))), own.depth, rtol=0.02)
    assert grey_levels_apart(base64.b64decode(post(url, path="preview").json()["prior"]), own.prior) < 1


def test_a_field_of_view_and_two_points_stand_in_for_the_matrices(url, pipeline):
    K = intrinsics(76, PHOTO.size)
    pose = pipeline.look_at(PHOTO, K, (30, 15), (50, 40))
    wide = pipeline(PHOTO, K, pose, intrinsics(120, (32, 32)))
    assert grey_levels_apart(post(url, **AIMED, ego_fov=120).content, wide.ego) < 1
    np.testing.assert_allclose(post(url, path="preview", **AIMED).json()["ego_from_exo"], pose, atol=1e-5)


def test_a_photograph_is_enough_and_the_answer_says_what_was_used_and_by_which_model(url, pipeline, folder):
    alone, own = {"exo_K": None, "ego_from_exo": None, "exact": True}, pipeline(PHOTO)
    answer, plain = post(url, **alone, seen=True).json(), post(url, **alone)
    assert (answer["head"], answer["target"]) == pipeline.find_wearer(PHOTO)[:2]
    np.testing.assert_allclose(answer["poses"], [own.ego_from_exo], atol=1e-5)
    assert grey_levels_apart(plain.content, own.ego) < 1 and np.array_equal(decoded(answer["seen"]), own.seen)
    assert answer["model"]["checkpoint"] == plain.headers["Fourdiff-Model"] == str(folder)
    assert json.loads(plain.headers["Fourdiff-Remarks"]) == answer["remarks"]
    assert re.search("degrees was assumed.*Found nobody.*was filled in", " ".join(answer["remarks"]))
    again = post(url, exo_K=None, exo_fov=answer["exo_fov"], ego_from_exo=json.dumps(answer["ego_from_exo"]))
    assert again.content == plain.content


def test_your_own_depth_replaces_the_estimate(url, pipeline):
    def send(depth):
        files = {"exo": PAIR.exo, "exo_depth": depth}
        return requests.post(f"{url}/v1/translate", FIELDS | {"depth": True}, files=files, timeout=60)

    millimetres = np.full((PHOTO.height, PHOTO.width), 4500, np.uint16)
    answer, own = (
        send(encoded(Image.fromarray(millimetres), "PNG")).json(),
        expected(pipeline, exo_depth=millimetres / 1e3),
    )
    np.testing.assert_allclose(np.load(io.BytesIO(base64.b64decode(answer["depth_npy"]))), 4.5, rtol=0.01)
    assert grey_levels_apart(base64.b64decode(answer["ego"][0]), own.ego) < 1
    for wrong in (b"", PAIR.exo, encoded(Image.fromarray(millimetres[:5]), "PNG")):
        assert send(wrong).json()["detail"].startswith("exo_depth ")


def test_an_exact_request_shares_no_batch(watcher, pipeline, held):
    (go, batches), batcher = held, Batcher(1, lambda size: None)
    batch = pipeline.prepare(PHOTO, PAIR.exo_K, PAIR.ego_from_exo)
    results = [batcher.submit(watcher.served.pipeline, batch, 1)]
    wait_for(lambda: batches)
    results += [batcher.submit(watcher.served.pipeline, batch, 1, alone) for alone in (False, True, True, False)]
    go.set()
    assert all(result.result(60) for result in results) and batches == [1, 2, 1, 1]


def test_the_example_of_the_apis_page_works_with_a_token(watcher, tmp_path):
    need(shutil.which("curl"), "curl is not on PATH")
    PHOTO.resize((640, 427)).save(tmp_path / "exo.jpg")
    with serving(watcher, "secret") as guarded:
        example = html.unescape(re.search(r">(curl .*?)</pre>", get(f"{guarded}/docs").text, re.DOTALL)[1])
        subprocess.run(["sh", "-c", f"FOURDIFF_SERVE_TOKEN=secret\n{example}"], cwd=tmp_path, check=True)
    assert Image.open(tmp_path / "ego.png").size == (32, 32)


def test_photographs_as_people_have_them(url, pipeline):
    exif = Image.Exif()
    exif[0x0112] = 6
    grey = PHOTO.convert("L")
    for upload, seen in [
        (encoded(PHOTO.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif), PHOTO),
        (encoded(PHOTO.convert("RGBA"), "WEBP", lossless=True), PHOTO),
        (encoded(grey, "PNG"), grey),
        (encoded(Image.fromarray(np.array(grey).astype(np.uint16) * 257), "PNG"), grey),
        *((encoded(PHOTO.resize(size), "PNG"), PHOTO.resize(size)) for size in [(1, 1), (900, 7), (300, 1100)]),
    ]:
        result = pipeline(seen, intrinsics(60, seen.size), PAIR.ego_from_exo)
        assert grey_levels_apart(post(url, upload, exo_K=None, exo_fov=60).content, result.ego) < 1


@pytest.mark.parametrize(
    ("field", "changes"),
    [
        ("exo", {"exo": b"text"}),
        ("exo", {"exo": PAIR.exo[:200]}),
        ("exo", {"exo": encoded(Image.new("1", (9000, 8000)), "PNG")}),
        ("exo_K", {"exo_K": "/etc/hostname"}),
        ("exo_K", {"exo_K": "[[NaN, 0, 1], [0, 1, 1], [0, 0, 1]]"}),
        ("exo_K", {"exo_K": f"[[1{'0' * 400}, 0, 1], [0, 1, 1], [0, 0, 1]]"}),
        ("exo_K", {"exo_fov": 60}),
        ("exo_fov", {"exo_K": None, "exo_fov": "nan"}),
        ("ego_from_exo", {"ego_from_exo": "[" * 3000}),
        ("ego_from_exo", {"ego_from_exo": json.dumps(np.diag([2, 2, 2, 1]).tolist())}),
        ("ego_from_exo", {"ego_from_exo": None, "head": "[1, 1]"}),
        ("ego_K", {"ego_K": "[[16, 0, 16], [0, 1e-30, 16], [0, 0, 1]]"}),
        ("exo_fov", {"exo_K": None, "exo_fov": [60, 70]}),
        ("exo", {"exo_id": "abc"}),
        ("exo_depth", {"exo_depth": "/etc/hostname"}),
        ("head", AIMED | {"head": "[500, 1]"}),
        ("target", AIMED | {"target": '{"u": 1}'}),
        *((name, {name: x}) for name, x in [("steps", 101), ("samples", 9), ("seed", -1), ("sample", 2)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(url, field, changes):
    answer = post(url, **changes)
    assert answer.status_code == 422 and answer.json()["detail"].startswith(f"{field} "), answer.text


def test_a_path_is_not_a_photograph_and_too_many_bytes_are_refused_with_or_without_a_length(url, tmp_path):
    (tmp_path / "exo.png").write_bytes(PAIR.exo)
    assert post(url, (None, str(tmp_path / "exo.png"))).json()["detail"].startswith("exo is wrong")
    request = requests.Request("POST", url, data=FIELDS, files={"exo": bytes(MAX_BYTES)}).prepare()
    kind = {"Content-Type": request.headers["Content-Type"]}
    for body in (request.body, iter([request.body])):
        assert requests.post(f"{url}/v1/translate", body, headers=kind, timeout=60).status_code == 413


def test_a_token_guards_the_model_and_its_data_and_without_one_other_sites_are_refused(url, watcher):
    with serving(watcher, "sécret") as guarded:
        for path in ("v1/model", "v1/examples", "metrics"):
            assert get(f"{guarded}/{path}").status_code == 401
        wrong = post(guarded, headers={"Authorization": "Bearer wrong"})
        assert wrong.status_code == 401 and "token is wrong" in wrong.text
        assert post(guarded, path="photograph").status_code == 401
        assert [get(f"{guarded}/page/{name}").status_code for name in ("main.js", "none.js")] == [200, 404]
        assert post(guarded, headers={"Authorization": "Bearer sécret".encode(), "Host": "gpu.example"}).ok
        assert get(f"{guarded}/healthz").ok and get(guarded).ok
    assert post(url, headers={"Origin": "https://other.example"}).status_code == 403
    assert get(f"{url}/v1/examples", headers={"Host": "rebound.example"}).status_code == 403
    assert post(url, headers={"Origin": url}).ok and "exo_fov" in get(f"{url}/docs").text


@pytest.mark.parametrize("path", ["/v1/translate", "/v1/preview"])
def test_schemathesis_finds_no_500(url, path):
    operation = schemathesis.openapi.from_url(f"{url}/openapi.json")[path]["POST"]
    anything, inside = strategies.floats() | strategies.floats(0, 40), strategies.floats(1, 40)
    numbers = strategies.one_of(*(strategies.lists(x, min_size=2, max_size=3) for x in (inside, anything)))
    numbers = numbers.map(json.dumps)
    # Generated bytes are never a photograph, so some requests get a real one, and generated points to go with it.
    deeper = strategies.fixed_dictionaries({"head": numbers, "target": numbers, "exo_fov": strategies.floats(1, 170)})
    cases = strategies.one_of(*(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))
    statuses = set()

    @settings(max_examples=100, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(cases, deeper)
    def fuzz(case, fields):
        case.call_and_validate(checks=[schemathesis.checks.not_a_server_error])
        statuses.add(post(url, path=path[4:], **AIMED | fields).status_code)

    fuzz()
    assert statuses == {200, 422}
