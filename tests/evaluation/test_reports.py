"""The reports of `evaluate`, `compare` and a search: their figures, and their pages on a screen, a phone and paper."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from fourdiff_platform.cli import main
from fourdiff_platform.evaluation import inspection
from fourdiff_platform.evaluation.comparison import Comparison, Outcome
from fourdiff_platform.io.locations import Location
from fourdiff_platform.reports.curves import HEIGHT, WIDTH, scatter
from fourdiff_platform.reports.pages import render
from fourdiff_platform.reports.statistics import rows_of
from fourdiff_platform.runs.inventory import _sweep
from fourdiff_platform.runs.sweep_state import SweepState, TrialRecord
from helpers.browser import chromium
from helpers.models import room_pairs
from helpers.sources import write_store

QUICK = ["--local", "--no-lpips", "--no-dists", "--no-clip"]
LONG = "a" * 60
TAKES = ["台所で朝ごはんを作るところを四台のカメラで撮影した長い名前のテイク" + end for end in "一二"]
A4_WIDTH = 718  # CSS pixels, inside margins of 1 cm


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    pairs = [pair._replace(take=TAKES[at // 4], split="test") for at, pair in enumerate(room_pairs(2))]
    data = ["--data", str(write_store(folder / "store", pairs).location)]
    main(["evaluate", str(trained), *QUICK, *data, "--save-predictions", "--out", str(folder / "one")])
    main(["export", str(trained), str(folder / LONG)])
    main(["compare", str(folder / LONG), str(trained), *QUICK, *data, "--out", str(folder / "two")])
    return folder


@pytest.fixture(scope="module")
def rows(folder):
    return rows_of(pq.read_table(folder / "one/samples.parquet"))


@pytest.fixture(scope="module")
def five_metrics(folder, rows):
    """A comparison with as many columns as there can be, whose first model failed."""
    pairs = rows["model"]
    for name in ("lpips", "dists", "clip"):
        pairs = pairs.append_column(name, pairs["psnr"])
    outcomes = {LONG: Outcome([pairs]), "other": Outcome([pairs])}
    comparison = Comparison(outcomes, {}, ["lpips", "dists", "clip", "psnr", "ssim"], "", {"first": "failed"})
    tables = [*comparison.tables(), comparison.contrast("t", "T", {"first": "First", "other": "Other", LONG: LONG})]
    values = {"winner": LONG, "protocol": {"synthetic": True}, "curves": []}
    (folder / "five").mkdir()
    (folder / "five/report.html").write_bytes(render("comparison.html", name=LONG, tables=tables, **values))
    return tables


def test_the_gain_over_the_prior_is_given_pair_by_pair(folder, rows):
    gains = json.loads((folder / "one/metrics.json").read_text())["differences"]["scores"]["model-prior"]
    expected = np.mean(rows["model"]["psnr"].to_numpy() - rows["prior"]["psnr"].to_numpy())
    assert gains["all"]["psnr"] == pytest.approx(expected, abs=1e-4)
    page = (folder / "one/report.html").read_text()
    assert "minus its prior" in page and "<i>prior</i>" in page and "<i>vae</i>" not in page


def test_a_table_says_so_when_its_baseline_has_failed(five_metrics):
    assert "First has no scores, so differences are from Other instead." in five_metrics[-1].note


def test_predictions_of_long_japanese_takes_are_saved_and_can_be_scored(folder, fourdiff):
    assert len(list(folder.glob("one/predictions/台所で*/*/*.png"))) == 8
    fourdiff("evaluate", "--predictions", folder / "one/predictions", "--data", folder / "store", *QUICK)
    again, first = (json.loads((folder / x / "metrics.json").read_text()) for x in ("one/predictions/report", "one"))
    assert again["scores"]["model"]["all"] == pytest.approx(first["scores"]["model"]["all"])


def test_rates_are_plotted_on_a_log_axis():
    plot = scatter("", [[(1e-6, 0.5), (1e-4, 0.3)], [(1e-2, 0.4)]], log=True)
    assert [points for _, points in plot.lines] == [[[0, 0], [WIDTH / 2, HEIGHT]], [[WIDTH, HEIGHT / 2]]]


def test_a_sweep_whose_trials_all_failed_is_listed_as_failed(tmp_path):
    SweepState(location := Location.of(tmp_path), {}, {"a": TrialRecord("a", {}, "failed", "No.")}).write()
    assert _sweep(location)["state"] == "failed"


def test_inspects_page_with_estimated_depth_fits_a_phone_and_paper(fourdiff, tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "_midas", lambda: lambda images: images.mean(1))
    write_store(tmp_path, [pair._replace(take=LONG, exo_depth=None) for pair in room_pairs()])
    fourdiff("inspect", tmp_path, "--pairs", 1)
    with chromium() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "inspect.html").as_uri())
        assert "Depth by MiDaS" in page.inner_text("body") and page.evaluate("document.images[0].naturalWidth") > 1000
        for media, width in [("screen", 1280), ("print", A4_WIDTH), ("screen", 375)]:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_no_score_is_out_of_sight_on_a_screen_or_on_paper_and_a_phone_does_not_scroll_sideways(folder, five_metrics):
    rightmost = (
        "selector => Math.max(...[...document.querySelectorAll(selector)].map(x => x.getBoundingClientRect().right))"
    )
    with chromium() as browser:
        page = browser.new_page()
        for report in ("one", "two", "five"):
            page.goto((folder / report / "report.html").as_uri())
            for media, width in [("screen", 1280), ("print", A4_WIDTH), ("screen", 375)]:
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, (report, width)
                if width > 375:  # on a phone, a table scrolls inside its own box
                    assert page.evaluate(rightmost, "td") <= page.evaluate(rightmost, "body") + 1, (report, width)
