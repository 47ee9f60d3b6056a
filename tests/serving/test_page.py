"""The page in Chromium, against the HTTP interface on a plain uvicorn server."""

import io
import re
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from fourdiff_core import Pipeline
from fourdiff_core.errors import Outage
from fourdiff_core.inputs.wearer import Wearer
from fourdiff_core.methods.zero_shot.config import EGO_FOV
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.promotion import Choice, record
from fourdiff_platform.serving import uploads
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.browser import PHONE, Tab, chromium
from helpers.clients import decoded, export, overlapping_photographs, without_downloads
from helpers.models import room_pairs
from helpers.servers import serving

ROOM = Image.open(io.BytesIO(room_pairs(size=96)[0].exo)).resize((1500, 1000))
AWKWARD = '-it\'s $(a) <b>"photo".jpg'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page's models")
    export(folder / "first", synthetic=True)
    export(folder / "flat", model__method="pix2pix", step=7)
    return folder


@pytest.fixture(scope="module")
def watcher(models):
    return ModelWatcher(Location.of(models))


@pytest.fixture(scope="module")
def url(watcher):
    with serving(watcher) as address:
        yield address


@pytest.fixture(autouse=True)
def promote(models, watcher, monkeypatch):
    """Each test starts on the model `first`."""

    def promote(name):
        record(Choice(name if name == "zero-shot" else str(models / name)))
        watcher.refresh()

    without_downloads(monkeypatch)
    monkeypatch.setenv("FOURDIFF_HOME", str(models))
    promote("first")
    return promote


@pytest.fixture
def tab(browser, url, promote):
    with Tab(browser, url) as tab:
        yield tab


@pytest.fixture
def photograph(tmp_path):
    """As a phone stores it: on its side, with the lens in its tags."""
    exif = Image.Exif()
    exif[0x0112], exif.get_ifd(0x8769)[0xA405] = 6, 28
    ROOM.transpose(Image.Transpose.ROTATE_90).save(tmp_path / AWKWARD, exif=exif)
    return tmp_path / AWKWARD


@pytest.fixture
def repeated(fourdiff, tmp_path, monkeypatch):
    """The picture of a command. A real shell splits it into words, which then run in this process."""

    def run(command):
        script = "fourdiff() { printf '%s\\0' \"$@\"; }\n" + command
        words = subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
        monkeypatch.chdir(tmp_path)
        torch.set_num_threads(1)  # as many as this server has
        fourdiff(*words.split("\0")[:-1])
        return Image.open(tmp_path / "predictions/ego.png")

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


def saved(tab, link, folder):
    with tab.page.expect_download() as download:
        tab[link].click()
    download.value.save_as(file := folder / download.value.suggested_filename)
    return file


def test_a_picture_is_saved_and_its_command_repeats_it_after_a_promotion(tab, photograph, promote, repeated, tmp_path):
    tab.choose(photograph)
    tab.finished()
    fov = tab.page.get_by_label("Field of view")
    assert float(fov.input_value()) == tab.sent("exo_fov") == pytest.approx(65.5, abs=0.1)
    expect(tab["photographs"]).to_contain_text(re.compile(f"{re.escape(AWKWARD)}.*from the file", re.DOTALL))
    expect(tab["remarks"]).to_contain_text(re.compile("Found nobody.*only synthetic rooms"))
    first = tab.picture()
    with tab.finishing():
        tab["again"].click()
    expect(tab["seed"]).to_have_value("1")
    assert tab.picture() != first
    with tab.finishing():
        fov.fill("71.25")
        fov.press("Enter")
    shown, command = tab.picture(), tab["command"].inner_text()
    assert tab.sent("exo_fov") == 71.25 and Image.open(saved(tab, "save", tmp_path)) == shown
    promote("flat")
    assert np.array_equal(repeated(command), shown)


def test_an_example_is_repeated_and_dragging_a_point_moves_the_prior_first(tab, repeated, tmp_path):
    tab.example()
    expect(tab["remarks"]).not_to_contain_text("synthetic")
    generated, prior = tab.picture(), tab["prior"].get_attribute("src")
    tab.page.mouse.move(*tab.at("target"))
    tab.page.mouse.down()
    tab.page.mouse.move(*tab.at("stage", 0.3, 0.7), steps=3)
    expect(tab["prior"]).not_to_have_attribute("src", prior)
    expect(tab["draft"]).to_be_visible()
    expect(tab["repeat"]).to_be_hidden()
    assert tab.picture() == generated
    with tab.finishing():
        tab.page.mouse.up()
    saved(tab, "save-example", tmp_path)
    assert tab.picture() != generated and np.array_equal(repeated(tab["command"].inner_text()), tab.picture())


def test_it_follows_a_promotion_to_a_model_without_depth_and_back(tab, photograph, promote):
    tab.choose(photograph)
    tab.finished()
    tab.page.clock.pause_at(tab.page.evaluate("Date.now() / 1000 + 1"))  # so that the click comes before the next poll
    promote("flat")
    with tab.finishing():
        tab.page.mouse.click(*tab.at("stage", 0.8, 0.7))
    expect(tab["model"]).to_contain_text("flat at step 7")
    expect(tab["problem"]).to_be_hidden()
    expect(tab["depth"]).to_be_hidden()
    assert "/flat" in tab["command"].inner_text()
    promote("first")
    tab.page.clock.resume()
    tab.page.clock.fast_forward(3000)
    expect(tab["command"]).to_contain_text("/first")
    expect(tab["model"]).to_contain_text("first at step 1")


def test_the_heads_distance_stays_until_it_is_given_up(tab):
    tab.example()
    with tab.finishing():
        tab["distance"].fill("-1")
    with tab.finishing():
        tab.drag(tab.at("head"), tab.at("stage", 0.3, 0.3))
    with tab.finishing():
        tab["head"].press("ArrowLeft")
    expect(tab["distance-text"]).to_have_text("0.50 m")
    assert np.linalg.inv(tab.pose())[2, 3] == pytest.approx(0.5, abs=1e-4)
    with tab.page.expect_request("**/translate"):
        tab["estimate"].click()
    assert len(tab.sent("head")) == 2


def test_a_wrong_token_is_called_wrong_and_a_right_one_outlasts_a_reload(browser, watcher):
    with serving(watcher, "sécret€") as url, Tab(browser, url) as tab:
        expect(tab["problem"]).to_contain_text("needs a token")
        tab["token"].fill("guess")
        tab["token"].press("Enter")
        expect(tab["problem"]).to_contain_text("token is wrong")
        tab["token"].fill("sécret€")
        tab["token"].press("Enter")
        expect(tab["login"]).to_be_hidden()
        tab.page.reload()
        tab.example()
        expect(tab["login"]).to_be_hidden()
        expect(tab["problem"]).to_be_hidden()


def test_a_stopped_server_is_named_and_leaves_no_stale_picture(browser, watcher):
    with serving(watcher) as url:
        tab = Tab(browser, url)
        tab.example()
    with tab:
        tab["again"].click()
        expect(tab["problem"]).to_contain_text("The server does not answer")
        expect(tab["ego"]).to_be_hidden()
        expect(tab["repeat"]).to_be_hidden()


def test_a_server_that_comes_back_without_the_photograph_gets_it_again(tab, monkeypatch):
    tab.example()
    tab.page.route("**/v1/*", lambda route: route.abort())
    with tab.page.expect_event("requestfailed", lambda request: request.url.endswith("/model")):
        tab["again"].click()
    expect(tab["problem"]).to_contain_text("The server does not answer")
    monkeypatch.setattr(uploads, "KEPT_PHOTOGRAPHS", 0)
    assert tab.page.request.post(f"{tab.url}/v1/photograph", multipart={"exo": _upload(ROOM)}).ok  # empties its memory
    with tab.page.expect_response(lambda answer: answer.status == 410):
        tab.page.unroute("**/v1/*")
        tab.page.clock.fast_forward(3000)
    tab.finished()
    expect(tab["problem"]).to_be_hidden()


def _upload(image):
    image.save(file := io.BytesIO(), "JPEG")
    return {"name": "exo.jpg", "mimeType": "image/jpeg", "buffer": file.getvalue()}


def test_a_hung_request_is_shown_and_gives_way_to_the_next(tab):
    tab.example()
    held = []
    tab.page.route("**/translate", lambda route: route.continue_() if held else held.append(route))
    with tab.page.expect_request("**/translate"):
        tab["again"].click()
    expect(tab["status"]).to_contain_text("working", ignore_case=True)
    tab.page.clock.fast_forward(20_000)
    expect(tab["problem"]).to_contain_text("taking a long time")
    with tab.finishing():
        tab["again"].click()
    expect(tab["command"]).to_contain_text("--seed 2")
    expect(tab["problem"]).to_be_hidden()


def test_the_keyboard_alone_places_the_points_and_looks_around(tab, photograph, monkeypatch):
    def unreachable(*arguments):
        raise Outage("Cannot get the detector.")

    monkeypatch.setattr(Pipeline, "find_wearer", unreachable)
    tab.choose(photograph)
    expect(tab["problem"]).to_contain_text("Cannot get the detector.")
    expect(tab["hint"]).to_contain_text("press Enter")
    expect(tab["stage"]).to_be_focused()
    with tab.finishing():
        for key in ("Enter", "ArrowLeft", "Enter", "ArrowDown"):
            tab.page.keyboard.press(key)
    assert tab.sent("head")[:2] == pytest.approx([720, 350]) and tab.sent("target")[:2] == pytest.approx([750, 680])
    before = tab.pose()
    with tab.finishing():
        tab.page.keyboard.press("Tab")
        tab.page.keyboard.press("ArrowRight")
    assert before[0, :3] @ tab.pose()[2, :3] == pytest.approx(np.sin(0.15), abs=1e-3)


def test_on_a_phone_both_pictures_show_a_swipe_scrolls_and_labels_catch_no_tap(browser, url, photograph):
    with Tab(browser, url, PHONE) as tab:
        tab.choose(photograph)
        tab.finished()
        for name in ("stage", "view"):
            expect(tab[name]).to_be_in_viewport(ratio=0.99)
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 390
        assert min(tab["head"].bounding_box()[side] for side in ("width", "height")) >= 44

        with tab.finishing():
            tab.page.touchscreen.tap(*tab.at("stage", 0.8, 0.8))
        label = tab["head"].locator("span").bounding_box()
        spot, head = (label["x"] + label["width"] / 2, label["y"] + 2), tab.at("head")
        with tab.finishing():
            tab.page.touchscreen.tap(*spot)
        assert tab.at("target") == pytest.approx(spot, abs=1.5) and tab.at("head") == head
        with tab.finishing():
            tab.swipe(head, (head[0], head[1] + 60))
        assert tab.at("head") == pytest.approx((head[0], head[1] + 60), abs=1.5)
        pose = tab.pose()
        with tab.finishing():
            tab.swipe(tab.at("view", 0.6), tab.at("view", 0.4))
        assert pose[0, :3] @ tab.pose()[2, :3] > 0.2

        target = tab["target"].get_attribute("style")
        for name in ("view", "stage"):
            tab["stage"].scroll_into_view_if_needed()
            scrolled, (x, y) = tab.page.evaluate("scrollY"), tab.at(name, 0.9, 0.9)
            tab.swipe((x, y), (x, y - 80))
            tab.page.wait_for_function("before => scrollY > before", arg=scrolled)
            assert tab["target"].get_attribute("style") == target


def test_the_same_file_twice_one_that_chromium_cannot_show_and_one_that_is_no_photograph(tab, tmp_path):
    ROOM.resize((300, 200)).save(file := tmp_path / "room.heic")
    for _ in range(2):
        with tab.finishing():
            tab.choose(file)
        expect(tab["photo"]).to_have_js_property("naturalWidth", 300)
        expect(tab["photographs"]).to_contain_text("assumed")
        tab["clear"].click()
        expect(tab["hint"]).to_contain_text("where the wearer's head is")
    tab.page.mouse.click(*tab.at("stage", 0.2, 0.2))
    expect(tab["hint"]).to_contain_text("what they look at")
    dropped = "() => { const it = new DataTransfer(); it.items.add(new File(['text'], 'a.jpg')); return it }"
    tab.page.dispatch_event("body", "drop", {"dataTransfer": tab.page.evaluate_handle(dropped)})
    expect(tab["problem"]).to_contain_text(re.compile("a.jpg: .* not a whole JPEG"))


def test_dragging_the_view_turns_the_wearer_in_place_and_seeing_nothing_is_no_dead_end(tab, photograph, promote):
    promote("zero-shot")
    tab.choose(photograph)
    tab.finished()
    start = tab.pose()
    with tab.finishing():
        tab.drag(tab.at("view", 0.6), tab.at("view", 0.4))
    turned = tab.pose()
    np.testing.assert_allclose(np.linalg.inv(turned)[:3, 3], np.linalg.inv(start)[:3, 3], atol=1e-4)
    assert np.degrees(np.arcsin(start[0, :3] @ turned[2, :3])) == pytest.approx(0.2 * EGO_FOV, abs=0.5)

    tab.drag(tab.at("view", 0.9), tab.at("view", -0.9))
    expect(tab["problem"]).to_contain_text("show nothing")
    expect(tab["repeat"]).to_be_hidden()
    with tab.finishing():
        tab["back"].click()
    np.testing.assert_allclose(tab.pose(), turned, atol=1e-5)
    expect(tab["problem"]).to_be_hidden()


def test_a_wearer_who_is_found_facing_nothing_can_be_moved(tab, photograph, promote, monkeypatch):
    promote("zero-shot")
    monkeypatch.setattr(Pipeline, "find_wearer", lambda *_: Wearer([700, 400, 3], [700, 500, 5], "On a poster."))
    tab.choose(photograph)
    expect(tab["problem"]).to_contain_text(re.compile("On a poster.*show nothing"))
    expect(tab["head"]).to_be_visible()
    with tab.finishing():
        tab["distance"].fill("0")
    expect(tab["problem"]).to_be_hidden()


def test_the_overlay_marks_the_filled_pixels_and_no_others(tab):
    with tab.page.expect_response("**/translate") as answer:
        tab.example()

    def cells():
        return np.asarray(Image.open(io.BytesIO(tab["view"].screenshot())).convert("RGB").resize((32, 32), Image.BOX))

    plain = cells()
    tab["overlay"].check()
    change, seen = np.abs(cells() - plain.astype(int)).max(-1), np.asarray(decoded(answer.value.json()["seen"]))
    assert 0.02 < seen.mean() < 0.98 and np.median(change[seen]) == 0 and np.median(change[~seen]) > 30


def test_several_photographs_are_located_repeated_and_removed(tab, promote, repeated, tmp_path):
    first, second = overlapping_photographs(tmp_path)
    tab.choose(first, second)
    expect(tab["problem"]).to_contain_text(f"{second.name} was left out")
    promote("zero-shot")
    tab.page.clock.fast_forward(3000)
    expect(tab["command"]).to_contain_text("predict zero-shot")
    with tab.finishing():
        tab.page.mouse.click(*tab.at("stage", 0.9, 0.5))
    alone = tab.picture()
    with tab.finishing():
        tab.choose(second, button="add")
    command = tab["command"].inner_text()
    assert command.count("--exo ") == 2 and tab.picture() != alone and np.array_equal(repeated(command), tab.picture())
    with tab.finishing():
        tab.page.get_by_role("button", name="Remove").last.click()
    assert tab.picture() == alone
