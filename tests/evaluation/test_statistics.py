import csv
import io
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import stats

from fourdiff_core.errors import InputError
from fourdiff_core.metrics import Scorer, psnr, ssim
from fourdiff_platform.reports import statistics
from fourdiff_platform.reports.statistics import Estimate, estimates, summarise
from fourdiff_platform.reports.tables import Table


def estimate(values, takes):
    return estimates({"x": values}, takes)["x"]


def test_300_000_takes_need_little_memory_and_chunks_do_not_change_an_interval(monkeypatch):
    values = np.random.default_rng(0).normal(size=300_000)
    drawn = np.random.default_rng(0).integers(501, size=(2000, 501))
    monkeypatch.setattr(statistics, "MAX_DRAWS", 7 * 501)
    whole = np.quantile(values[:501][drawn].mean(1), [0.025, 0.975])
    assert estimate(values[:501], np.arange(501)).interval == pytest.approx(whole, abs=1e-12)
    monkeypatch.undo()
    monkeypatch.setattr(statistics, "RESAMPLES", 200)  # which in one array would be 480 MB
    tracemalloc.start()
    low, high = estimate(values, np.arange(len(values))).interval
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6 and (high - low) / 2 == pytest.approx(1.96 / 300_000**0.5, rel=0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: (x * 255).byte(), "Divide 8-bit pixels by 255"),
        (lambda x: x * 255, "Scale or clamp"),
        (lambda x: x * 2 - 1, "Scale or clamp"),
        (lambda x: x.permute(0, 2, 3, 1), "channels second"),
        (lambda x: x[0], "batch's axis"),
        (lambda x: x[:1], "must both be"),
        (lambda x: x.numpy(), "float tensor"),
    ],
)
def test_a_wrong_range_or_layout_is_refused(change, message):
    image = torch.rand(2, 3, 16, 20, generator=torch.Generator().manual_seed(0))
    for score in (psnr, ssim, lambda a, b: Scorer()({"model": a}, b, ["lpips"])):
        for arguments in ((image, change(image)), (change(image), image)):
            with pytest.raises(InputError, match=message):
                score(*arguments)
    assert ssim(image, image).tolist() == pytest.approx([1, 1])


def test_an_interval_is_scipys_over_takes_and_more_pairs_of_a_take_do_not_narrow_it():
    rng = np.random.default_rng(0)
    takes = rng.normal(size=60)
    expected = stats.bootstrap([takes], np.mean, method="percentile", rng=rng).confidence_interval
    for pairs in (1, 50):
        found = estimate(takes.repeat(pairs), np.arange(60).repeat(pairs))
        assert found.mean == pytest.approx(takes.mean()) and found.interval == pytest.approx(expected, abs=0.02)


def test_intervals_hold_the_true_mean_about_95_times_in_100():
    rng, takes = np.random.default_rng(1), np.arange(40).repeat(5)
    intervals = [estimate(rng.normal(size=40)[takes] + rng.normal(size=200), takes).interval for _ in range(200)]
    assert 0.89 < np.mean([low < 0 < high for low, high in intervals]) < 0.99


def test_subsets_one_take_missing_scores_and_missing_masks():
    columns = {"take": ["a", "a", "b"], "activity": ["Music", "Music", "Cooking"], "seen": [True, True, False]}
    summary = summarise(
        pa.table(columns | {"psnr": [1.0, 2, 6], "psnr_masked": [3.0, 4, None], "clip": [9.0, None, None]})
    )
    assert list(summary) == ["all", "unseen", "seen", "activity:Cooking", "activity:Music"]
    assert summary["seen"] == {"clip": (9, None), "psnr": (1.5, None), "psnr_masked": (3.5, None)}
    assert summary["all"]["psnr_masked"].mean == pytest.approx(13 / 3) and "clip" not in summary["unseen"]


def test_nothing_outside_the_mask_changes_a_masked_score():
    torch.manual_seed(0)
    truth, image = torch.rand(2, 1, 3, 32, 32)
    mask = (torch.arange(32) < 20).expand(1, 32, 32)
    scores = Scorer()({"a": image, "b": image.where(mask, 1)}, truth, ["psnr", "ssim"], mask)
    assert [name for name in scores["a"] if scores["a"][name] == scores["b"][name]] == ["psnr_masked", "ssim_masked"]


def test_a_users_names_stay_text_in_every_format():
    table = Table(
        "t", "T", ["Activity", "lpips"], [["=1+1 | <b>\\input{x}_%", Estimate(0.5, (0.4, 0.62))], ["b", None]]
    )
    assert r"| =1+1 \| \<b\>\\input{x}\_% | 0.500 ± 0.110 |" in table.markdown()
    assert r"\textless{}b\textgreater{}\textbackslash{}input\{x\}\_\% & 0.500 $\pm$ 0.110 \\" in table.latex()
    assert list(csv.reader(io.StringIO(table.csv()))) == [
        ["Activity", "lpips", "lpips_low", "lpips_high"],
        ["'=1+1 | <b>\\input{x}_%", "0.5", "0.4", "0.62"],
        ["b", "", "", ""],
    ]
