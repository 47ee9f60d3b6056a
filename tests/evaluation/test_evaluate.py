import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from fourdiff_platform.runs.run import Run
from fourdiff_platform.runs.software import this_software
from fourdiff_platform.store.identity import PairId
from fourdiff_platform.store.pairs import decode_image, encode_mask
from helpers.clients import export
from helpers.models import room_pairs
from helpers.sources import write_store

PIXELS_ALONE = "--no-lpips", "--no-dists", "--no-clip"


def results(folder):
    return json.loads((folder / "metrics.json").read_text()), pq.read_table(folder / "samples.parquet").to_pylist()


def test_the_demo_writes_scores_that_its_samples_add_up_to(trained, fourdiff):
    assert "synthetic" in fourdiff("demo", "--preset", "tiny", "--name", "tiny", "--local")
    saved, samples = results(trained / "report")
    assert list(saved["scores"]) == ["model", "mean_image", "prior"]
    assert all(list(x) == ["all", "unseen", "seen", "activity:Synthetic"] for x in saved["scores"].values())
    unseen = [s for s in samples if s["row"] == "prior" and s["scene"] not in Run.find("tiny").data.scenes]
    assert len(unseen) == 18 and not any(s["seen"] for s in unseen)
    score, (low, high) = (saved[part]["prior"]["unseen"]["psnr"] for part in ("scores", "intervals"))
    assert score == pytest.approx(np.mean([s["psnr"] for s in unseen])) and low < score < high
    assert saved["protocol"]["weights_sha256"] == Run.find("tiny").checkpoint().record["files"]["model.safetensors"]

    page = (trained / "report/report.html").read_text()
    assert page.count("<img") == 5 and "<polyline" in page and not re.search(r'(src|href)="(?!data:)', page)
    worst = min((s for s in samples if s["row"] == "model"), key=lambda s: s["psnr"])
    assert (
        f"From the top: {worst['take']} {worst['camera']} frame {worst['frame']}," in page.partition("Worst cases")[2]
    )
    assert f"{score:.2f} ±" in (trained / "report/tables/scenes.md").read_text()


def test_scores_follow_the_pairs_whatever_the_workers_the_batches_or_the_route(trained, fourdiff, tmp_path):
    mask = np.broadcast_to(np.arange(32) < 20, (32, 32))
    pairs = [
        pair._replace(split="test", take=f"../{pair.take}", activity=f"<i>{n % 2}", ego_mask=encode_mask(mask))
        for n, pair in enumerate(room_pairs(rooms=18))
    ]
    write_store(tmp_path / "store", pairs)
    command = "evaluate", "--data", tmp_path / "store", *PIXELS_ALONE, "--out"
    fourdiff(*command, tmp_path / "a", "tiny", "--save-predictions", "--local")
    fourdiff(*command, tmp_path / "b", "tiny", "--workers", 2, "--batch-size", 5)
    folder = tmp_path / "a/predictions"
    fourdiff(*command, tmp_path / "c", "--local", "--predictions", folder)

    (first, samples), (second, _), (third, _) = (results(tmp_path / name) for name in "abc")
    assert list(first["pairs"]) == ["all", "unseen", "seen", "activity:<i>0", "activity:<i>1"]
    assert "<i>0" not in (tmp_path / "a/report.html").read_text()
    for subset, scores in first["scores"]["model"].items():
        assert list(scores) == ["psnr", "ssim", "psnr_masked", "ssim_masked"]
        assert second["scores"]["model"][subset] == pytest.approx(scores, rel=1e-3)
    assert third["scores"]["model"]["all"] == pytest.approx(first["scores"]["model"]["all"], rel=1e-6)

    file = folder / f"{PairId(pairs[0].take, pairs[0].camera, pairs[0].frame).stem}.png"
    truth, image = decode_image(pairs[0].ego), np.array(Image.open(file))
    assert samples[0]["psnr"] == pytest.approx(peak_signal_noise_ratio(truth, image), abs=1e-4)
    assert samples[0]["psnr_masked"] == pytest.approx(peak_signal_noise_ratio(truth[mask], image[mask]), abs=1e-4)

    refused = *command, tmp_path / "d", "--local", "--predictions", folder
    Image.fromarray(image[:20]).save(file)
    assert "must be squares" in fourdiff(*refused, code=1)
    Image.fromarray(image).save(file.with_name("000.JPG"))
    assert "for one pair" in fourdiff(*refused, code=1)
    for path in (file, file.with_name("000.JPG")):
        path.unlink()
    assert "lacks 1 of 72 predictions" in fourdiff(*refused, code=1)


def test_pairs_with_the_same_labels_keep_their_own_predictions(trained, fourdiff, tmp_path):
    pairs = [pair._replace(split="test", take="t", camera="c", frame=0) for pair in room_pairs()]
    write_store(tmp_path / "store", pairs)
    command = "evaluate", "--local", "--data", tmp_path / "store", *PIXELS_ALONE, "--out"
    fourdiff(*command, tmp_path / "a", "tiny", "--save-predictions")
    assert sorted(x.stem for x in tmp_path.glob("a/predictions/t/c/*")) == ["0", "0-1", "0-2", "0-3"]
    fourdiff(*command, tmp_path / "b", "--predictions", tmp_path / "a/predictions")
    fourdiff(*command, tmp_path / "c", "tiny", "--pairs", 2)
    first, again, some = (
        {s["repeat"]: s["psnr"] for s in results(tmp_path / x)[1] if s["row"] == "model"} for x in "abc"
    )
    assert again == pytest.approx(first) and len(set(first.values())) == 4
    assert len(some) == 2 and some == pytest.approx({repeat: first[repeat] for repeat in some}, abs=0.02)


def test_the_samples_are_saved_before_their_statistics(trained, fourdiff, tmp_path, monkeypatch):
    monkeypatch.setattr("fourdiff_platform.evaluation.evaluate.summarise", lambda pairs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fourdiff("evaluate", "tiny", "--local", *PIXELS_ALONE, "--out", tmp_path)
    assert len(pq.read_table(tmp_path / "samples.parquet")) == 3 * 36


def test_seen_scenes_follow_the_weights_through_a_fine_tune_and_an_export(trained, fourdiff, tmp_path, home):
    write_store(tmp_path / "other", [pair._replace(scene="elsewhere") for pair in room_pairs()])
    fourdiff("export", "tiny", tmp_path / "parent")
    flags = "--preset", "tiny", "--local", "--data", tmp_path / "other", "--steps", 1
    fourdiff("train", *flags, "--name", "tuned", "--init-from", tmp_path / "parent")
    fourdiff("export", "tuned", tmp_path / "tuned")

    def counts(model, *more):
        output = fourdiff("evaluate", model, *more, "--local", *PIXELS_ALONE, "--out", tmp_path / "out")
        pairs = results(tmp_path / "out")[0]["pairs"]
        return pairs.get("seen"), pairs.get("unseen"), "does not record all the scenes" in output

    for model in ("tuned", tmp_path / "tuned"):
        assert counts(model, "--data", "rooms-tiny") == (18, 18, False)
    assert counts(tmp_path / "parent") == (18, 18, False)  # its store is found by its fingerprint

    card = json.loads((tmp_path / "tuned/model.json").read_text())
    del card["training"]["seen"]  # as the first releases wrote it
    (tmp_path / "tuned/model.json").write_text(json.dumps(card))
    assert counts(tmp_path / "tuned", "--data", "rooms-tiny") == (None, None, True)
    assert "Name one with --data" in fourdiff("evaluate", tmp_path / "tuned", code=1)


def test_compare_gives_paired_differences_and_names_mixed_versions(trained, fourdiff, tmp_path):
    fourdiff("train", "--preset", "tiny", "--local", "--name", "prior", "--model.method", "pix2pix", "--steps", 3)
    fourdiff("export", "tiny", tmp_path / "theirs")
    card = json.loads((tmp_path / "theirs/model.json").read_text())
    assert card["training"]["fourdiff"] == Run.find("tiny").software == [this_software()]
    card["training"]["fourdiff"] = [{"version": "9.9", "commit": "abc123", "source": "f00"}]
    (tmp_path / "theirs/model.json").write_text(json.dumps(card))
    flags = "--local", *PIXELS_ALONE, "--out", tmp_path / "out"
    assert "different versions" not in fourdiff("compare", "tiny", "prior", *flags)
    assert "different versions of fourdiff" in fourdiff("compare", "tiny", "prior", tmp_path / "theirs", *flags)
    assert "9.9 (commit abc123" in (tmp_path / "out/tables/scores.md").read_text()

    saved = json.loads((tmp_path / "out/metrics.json").read_text())
    assert list(saved["scores"]) == ["tiny", "prior-2", "theirs", "mean_image", "prior"]
    first, second = (
        np.array(
            [s["psnr"] for s in pq.read_table(tmp_path / f"out/samples/{x}.parquet").to_pylist() if s["row"] == "model"]
        )
        for x in ("tiny", "prior-2")
    )
    assert saved["differences"]["scores"]["prior-2"]["all"]["psnr"] == pytest.approx((second - first).mean())
    assert saved["differences"]["intervals"]["theirs"]["all"]["psnr"] == [0, 0]
    assert "two sizes" in fourdiff("compare", "tiny", export(tmp_path / "large", model__size=48), code=1)
