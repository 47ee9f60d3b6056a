"""The page in a real browser."""

import contextlib
import json
import re
import shutil

import numpy as np
from playwright.sync_api import expect, sync_playwright

from helpers.clients import decoded
from helpers.servers import need

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}


@contextlib.contextmanager
def chromium():
    need(program := shutil.which("chromium") or shutil.which("google-chrome"), "Chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[offline])


class Tab:
    """Leaving the block checks that no script failed, and that nothing came from another site."""

    def __init__(self, browser, url, device=DESKTOP):
        self.url, self.page = url, browser.new_page(**device)
        self.fetched, self.errors = [], []
        self.page.on("request", lambda request: self.fetched.append(request))
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.clock.install()
        self.page.goto(url)

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        self.page.close()
        if kind is None:
            assert self.errors == []
            assert all(request.url.startswith((self.url, "data:", f"blob:{self.url}")) for request in self.fetched)

    def __getitem__(self, name):
        return self.page.locator(f"#{name}")

    def choose(self, *files, button="choose"):
        expect(self["model"]).to_contain_text(" px")
        with self.page.expect_file_chooser() as chooser:
            self[button].click()
        chooser.value.set_files(files)

    @contextlib.contextmanager
    def finishing(self):
        """Waits for the picture that the block asks for."""
        with self.page.expect_response(lambda answer: answer.ok and answer.url.endswith("/translate")):
            yield
        self.finished()

    def finished(self):
        expect(self["save"]).to_have_attribute("href", re.compile("^data:"))

    def example(self):
        with self.finishing():
            self["examples"].get_by_role("button").first.click()

    def at(self, name, x=0.5, y=0.5):
        box = self[name].bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def swipe(self, start, end):
        """With a finger, which Playwright's own touchscreen cannot move."""
        session = self.page.context.new_cdp_session(self.page)
        for step, (x, y) in enumerate(np.linspace(start, end, 6).tolist()):
            kind = "touchMove" if step else "touchStart"
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def picture(self, name="ego"):
        return decoded(self[name].get_attribute("src").partition(",")[2])

    def sent(self, field):
        """In the latest request for a picture that carried no file."""
        request = [request for request in self.fetched if request.url.endswith("/translate")][-1]
        return json.loads(re.search(rf'name="{field}"\r\n\r\n(.*?)\r\n', request.post_data)[1])

    def pose(self):
        return np.array(json.loads(re.search(r"--ego-from-exo '(.*?)'", self["command"].text_content())[1]))
