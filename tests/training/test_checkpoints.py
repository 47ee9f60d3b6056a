"""Saving, health and the lease, without Ray."""

import io
import math
import resource
import threading
import time

import pytest
import torch

from fourdiff_core.card import ModelCard
from fourdiff_core.errors import FourdiffError
from fourdiff_core.export import save_model
from fourdiff_core.training.engine import StepResult, TrainingEngine
from fourdiff_platform.io import lease
from fourdiff_platform.io.locations import Location, StorageError, concurrently
from fourdiff_platform.runs import checkpoints
from fourdiff_platform.runs.checkpoints import CheckpointWriter, restore
from fourdiff_platform.runs.run import DataPin, Run
from fourdiff_platform.training.health import MAX_SKIPPED, Health
from fourdiff_platform.training.ranks import Ranks
from helpers.models import tiny_config, tiny_model
from helpers.servers import wait_for


@pytest.fixture
def engine():
    return TrainingEngine(tiny_model(), tiny_config().optimizer, torch.float32)


def writer_at(location):
    return CheckpointWriter(Run(location, "id", tiny_config().values, DataPin("store", 1, "fingerprint", [])))


def save(writer, engine, step, psnr=None):
    engine.steps = step
    writer.save(
        engine, ModelCard.of(engine.model.config, [], {}), {"validation": {} if psnr is None else {"psnr": psnr}}
    )


def steps(writer):
    writer.check(wait=True)
    return [checkpoint.step for checkpoint in writer.run.checkpoints()]


def test_the_last_two_and_the_best_survive_and_half_written_ones_do_not_count(tmp_path, engine):
    writer = writer_at(Location.of(tmp_path))
    (tmp_path / "checkpoints/000000004").mkdir(parents=True)
    (tmp_path / "checkpoints/000000004/live.safetensors").write_text("half")
    for step, psnr, kept in [(1, 10, [1]), (2, 12, [1, 2]), (3, 11, [2, 3]), (5, None, [2, 3, 5]), (6, 13, [5, 6])]:
        save(writer, engine, step, psnr)
        assert steps(writer) == kept
    assert sorted(folder.name for folder in (tmp_path / "checkpoints").iterdir()) == ["000000005", "000000006"]


def test_a_disk_that_fills_costs_only_the_new_checkpoint(tmp_path, engine):
    writer = writer_at(Location.of(tmp_path))
    save(writer, engine, 1, 10)
    steps(writer)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        save(writer, engine, 2, 20)
        with pytest.raises(StorageError, match="Free some space"):
            writer.check(wait=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert steps(writer) == [1] and len(list((tmp_path / "checkpoints").iterdir())) == 1
    restore(engine, writer.run.checkpoint("last"))
    assert engine.steps == 1


def test_saving_returns_before_the_disk_write_and_keeps_that_steps_weights(tmp_path, engine, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(checkpoints, "save_model", lambda *args: release.wait(60) and save_model(*args))
    writer = writer_at(Location.of(tmp_path))
    bias = engine.model.denoiser.output.bias
    expected = bias.detach().clone()
    save(writer, engine, 1, 10)
    assert not list(tmp_path.glob("checkpoints/*/*"))
    bias.detach().add_(1)
    release.set()
    assert steps(writer) == [1]
    restore(engine, writer.run.checkpoint("last"))
    assert torch.equal(bias, expected)


def test_saving_does_not_wait_for_s3_and_the_best_outlasts_an_outage(s3_server, bucket, engine):
    writer = writer_at(bucket)
    with s3_server.down():
        for step, psnr in enumerate([10, 11, 15, 12, 13], start=1):
            save(writer, engine, step, psnr)
            writer.check()
        assert len(writer.uploads) == 3
    assert steps(writer) == [3, 5]
    restore(engine, writer.run.checkpoint("best"))
    assert engine.steps == 3


def test_only_persistent_non_finite_steps_stop_a_run():
    health, good, bad = Health(0.5, torch.float16), StepResult(1, {}, 1), StepResult(math.nan, {}, math.nan)
    for step in [*[bad] * (MAX_SKIPPED - 1), good] * 2 + [bad] * (MAX_SKIPPED - 1):
        health.after_step(1, step)
    with pytest.raises(FourdiffError, match=r"The loss was not finite for 25 steps.*--precision fp32"):
        health.after_step(1, bad)


def test_each_collapse_of_the_prior_is_warned_of_once():
    health = Health(0.5, torch.float32)
    assert [bool(health.coverage_warning(x)) for x in (0.4, 0.1, 0.05, 0.4, 0.0)] == [False, True, False, False, True]


@pytest.mark.parametrize("turn", range(3))
def test_of_writers_that_start_together_exactly_one_goes_on(tmp_path, turn):
    inside, barrier = [], threading.Barrier(8)

    def write():
        barrier.wait()
        try:
            with lease.Lease(Location.of(tmp_path)):
                inside.append(1)
                barrier.wait()
        except FourdiffError:
            barrier.wait()

    threads = [threading.Thread(target=write) for _ in range(8)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(inside) == 1 and not lease.is_being_written(Location.of(tmp_path))


def test_another_machines_lease_holds_until_it_expires_and_a_writer_notices_losing_its_own(bucket, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.3)
    other = {"host": "elsewhere", "pid": 1, "started": 0}
    (bucket / "writers/other.json").write_json(other | {"renewed": time.time()})
    with pytest.raises(FourdiffError, match="process 1 on elsewhere"), lease.Lease(bucket):
        pass
    (bucket / "writers/other.json").write_json(other | {"renewed": time.time() - lease.EXPIRY_SECONDS})
    with lease.Lease(bucket) as mine:
        mine.check()
        wait_for(lambda: mine.file.remove() or mine.lost.wait(1))
        with pytest.raises(FourdiffError, match="took over"):
            mine.check()


@pytest.mark.parametrize("megabytes", [1, 30])
def test_a_write_to_s3_that_fails_halfway_leaves_the_earlier_object(bucket, tmp_path, monkeypatch, megabytes):
    class Failing(io.BytesIO):
        def read(self, count=-1):
            if self.tell() >= len(self.getbuffer()) // 2:
                raise StorageError("the source's disk failed")
            return super().read(min(count, len(self.getbuffer()) // 2) if count > 0 else len(self.getbuffer()) // 2)

    (bucket / "file").write(b"earlier")
    monkeypatch.setattr(Location, "open", lambda self: Failing(bytes(megabytes << 20)))
    for name in ("file", "new"):
        with pytest.raises(StorageError):
            (bucket / name).copy_from(Location.of(tmp_path / "source"))
    assert bucket.files() == {"file": len(b"earlier")}


def test_a_checkpoint_is_fetched_once_a_node(bucket, engine):
    writer = writer_at(bucket)
    save(writer, engine, 1, 10)
    steps(writer)
    checkpoint, barrier, values = writer.run.checkpoint(), threading.Barrier(3), {}

    class Threads(Ranks):
        def gather(self, value):
            values[self.rank] = value
            barrier.wait()
            gathered = [values[rank] for rank in range(3)]
            barrier.wait()
            return gathered

    def fetch(rank):
        ranks = Threads(torch.device("cpu"), rank, 3, node=rank // 2, local_rank=rank % 2)
        with ranks.fetched_once_a_node(checkpoint, "live.safetensors") as file:
            time.sleep(0.2 * (rank % 2))
            return file, Location.of(file).sha256()

    files, hashes = zip(*concurrently(fetch, range(3)), strict=True)
    assert files[0] == files[1] != files[2] and not any(file.exists() for file in files)
    assert set(hashes) == {checkpoint.record["files"]["live.safetensors"]}
