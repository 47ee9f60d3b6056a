"""Which model a replica holds, as the choice in storage changes."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.promotion import Choice, record
from fourdiff_platform.serving.model_watcher import ModelWatcher
from helpers.clients import export, without_downloads
from helpers.servers import free_port
from helpers.sources import upload


def test_the_latest_finished_run_is_served_until_one_is_promoted_from_s3(trained, bucket, fourdiff, monkeypatch):
    monkeypatch.setenv("FOURDIFF_HOME", str(bucket))
    watcher = ModelWatcher(bucket)
    assert watcher.served is None and "fourdiff train" in watcher.problem

    def served():
        watcher.refresh()
        return watcher.served.description["source"]

    upload(trained / "checkpoints", bucket / "runs/older/checkpoints")
    (bucket / "runs/older/run.json").copy_from(Location.of(trained / "run.json"))
    (bucket / "runs/damaged/run.json").write(b"{")
    assert (
        served() == "older"
        and watcher.served.description["validation"]["psnr"] > 5
        and len(watcher.served.examples) == 4
    )
    upload(trained / "checkpoints", bucket / "runs/unfinished/checkpoints")
    saved = Location.of(trained / "run.json").read_json()
    (bucket / "runs/unfinished/run.json").write_json(saved | {"config": saved["config"] | {"steps": 99}})
    assert served() == "older"
    fourdiff("promote", "unfinished")
    assert served() == "unfinished"


def test_a_broken_run_is_not_promoted(trained, fourdiff, tmp_path, monkeypatch):
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path))
    for file in shutil.copytree(trained, tmp_path / "runs/bad", symlinks=True).glob("checkpoints/*/model.safetensors"):
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert "is not the file that was saved" in fourdiff("promote", "bad", code=1)
    assert "Did you mean bad?" in fourdiff("promote", "bat", code=1) and not (tmp_path / "promoted.json").exists()


def test_a_damaged_export_is_not_promoted_even_if_it_records_no_hash(fourdiff, tmp_path, monkeypatch):
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path))
    file, card = export(tmp_path / "model") / "model.safetensors", tmp_path / "model/model.json"
    whole, weights = file.read_bytes(), {name: x.clone() for name, x in load_file(file).items()}
    for cause, damage in {
        "missing or damaged": lambda: file.write_bytes(whole[:-100]),
        "holds NaN": lambda: save_file({name: x * torch.nan for name, x in weights.items()}, file),
        "another model's weights": lambda: save_file(dict(list(weights.items())[1:]), file),
        "ego_K": lambda: (
            file.write_bytes(whole),
            card.write_text(json.dumps(json.loads(card.read_text()) | {"ego_K": 1})),
        ),
    }.items():
        damage()
        assert cause in fourdiff("promote", tmp_path / "model", code=1)
    assert not (tmp_path / "promoted.json").exists()


def test_zero_shot_stands_in_until_there_is_a_model_and_can_be_promoted(fourdiff, tmp_path, monkeypatch):
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path))
    without_downloads(monkeypatch)
    watcher = ModelWatcher(Location.of(tmp_path), meanwhile=Choice("zero-shot"))
    assert watcher.served.description["checkpoint"] == "zero-shot" and watcher.problem is None
    for run in (export(tmp_path / "zero-shot"), "zero-shot"):  # a folder of that name is another model
        fourdiff("promote", run)
        watcher.refresh()
        assert watcher.served.description["checkpoint"] == str(run)


def test_with_nothing_trained_serve_offers_zero_shot_and_a_failed_start_has_no_traceback(
    cluster, fourdiff, tmp_path, monkeypatch
):
    def fail(**options):
        raise RuntimeError("\x1b[36mray::ProxyActor.ready()\x1b[39m\nTraceback:\n  ...\nRuntimeError: Failed to bind.")

    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path))
    without_downloads(monkeypatch)
    monkeypatch.setattr("fourdiff_core.hub.HubFiles.download", lambda self: None)
    monkeypatch.setattr("ray.serve.start", fail)
    output = fourdiff("serve", "--port", free_port(), code=1)
    assert "so zero-shot is served" in output and "1.6 GB" in output
    assert "Ray Serve did not start" in output and "Failed to bind" in output and "Traceback" not in output
    assert "must be at most" in fourdiff("serve", "--port", free_port(), "--cpus-per-replica", 9999, code=1)


def test_a_model_that_loads_but_does_not_work_leaves_the_old_one_even_for_a_new_replica(
    fourdiff, tmp_path, monkeypatch
):
    monkeypatch.setenv("FOURDIFF_HOME", str(tmp_path))
    fourdiff("promote", export(tmp_path / "good"))
    running = ModelWatcher(Location.of(tmp_path))
    file = export(tmp_path / "nan") / "model.safetensors"
    save_file({name: x * torch.nan for name, x in load_file(file).items()}, file)
    record(Choice(str(tmp_path / "nan")))  # as if it were damaged after its promotion
    running.refresh()
    for watcher in (running, ModelWatcher(Location.of(tmp_path))):
        assert watcher.served.description["source"] == "good" and "not finite" in watcher.problem
    export(tmp_path / "nan", step=2)
    running.refresh()
    assert running.served.description["step"] == 2 and running.problem is None


def test_no_other_address_than_loopback_starts_without_a_token(cluster, fourdiff, monkeypatch):
    from fourdiff_platform.serving import app

    assert "FOURDIFF_SERVE_TOKEN" in fourdiff("serve", "--host", "0.0.0.0", code=1)
    client = type("Client", (), {"http_config": app.serve.HTTPOptions(host="0.0.0.0")})
    monkeypatch.setattr("ray.serve.context._get_global_client", lambda **_: client)
    with pytest.raises(InputError, match="need a bearer token"):
        app.build({})
