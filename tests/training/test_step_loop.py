"""The training loop's profiler, its compile check, and its handling of steps that are still in flight."""

import gzip
import itertools
import json
import signal

import psutil
import torch

from fourdiff_core.training import engine
from fourdiff_platform.runs.log import read_log
from fourdiff_platform.runs.run import Run
from fourdiff_platform.runtime import openmp
from fourdiff_platform.runtime.cpus import count_available_cpus
from fourdiff_platform.training import loop
from fourdiff_platform.training.logger import Logger
from fourdiff_platform.training.step_queue import StepQueue
from helpers.servers import need, wait_for

TINY = "train", "--preset", "tiny", "--device", "cpu"
REGIONS = {"data", "depth", "splat", "denoiser", "optimizer", "forward", "backward"}


def read_regions(path):
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "user_annotation"]


def read_losses(name):
    return [(line["step"], line["loss"]) for line in read_log(Run.find(name)) if "loss" in line]


def test_each_rank_writes_a_trace_with_named_regions(trained, fourdiff, home):
    output = fourdiff(*TINY, "--name", "profiled", "--workers", 2, "--profile-steps", 3)
    assert "trace of steps 11 to 13" in output
    for rank in range(2):
        regions = read_regions(home / f"runs/profiled/profiles/rank-{rank}.pt.trace.json.gz")
        assert {name: regions.count(name) for name in REGIONS} == dict.fromkeys(REGIONS, 3)


def test_a_compiled_runs_trace_has_the_regions_too(trained, fourdiff, home, monkeypatch):
    monkeypatch.setattr(engine, "select_compile_options", lambda device: {"backend": "eager"})
    flags = "--compile", "true", "--profile-steps", 30, "--micro-batch-size", 3
    assert ", compiled." in fourdiff(*TINY, "--local", "--name", "traced", "--steps", 4, *flags)
    assert set(read_regions(home / "runs/traced/profiles/rank-0.pt.trace.json.gz")) > REGIONS


def test_a_run_that_cannot_compile_warns_and_trains_eagerly(trained, fourdiff, monkeypatch):
    monkeypatch.setattr(engine, "select_compile_options", lambda device: {"backend": lambda *arguments: 1 / 0})
    output = " ".join(fourdiff(*TINY, "--local", "--name", "uncompiled", "--compile", "true").split())
    assert "Training continues without compiling" in output and "division by zero" in output
    assert read_losses("uncompiled") == read_losses("tiny")


def test_steps_in_flight_change_no_log_line_and_delay_a_stop_by_their_number(trained, fourdiff, monkeypatch):
    class DelayedQueue(StepQueue):
        def __init__(self, ranks):
            super().__init__(ranks)
            self.steps_in_flight = 2

    def enter_and_interrupt(self, stage, step=None, enter=Logger.enter):
        if step == 6:
            signal.raise_signal(signal.SIGINT)
        enter(self, stage, step)

    monkeypatch.setattr(loop, "StepQueue", DelayedQueue)
    fourdiff(*TINY, "--local", "--name", "delayed")
    assert read_losses("delayed") == read_losses("tiny")
    monkeypatch.setattr(Logger, "enter", enter_and_interrupt)
    assert "checkpoint at step 8" in fourdiff(*TINY, "--local", "--name", "stopped-late", code=130)


def test_contention_creates_an_idle_openmp_pool_and_changes_no_result(monkeypatch):
    need(count_available_cpus() > 1, "it needs two CPUs")
    other_seconds = itertools.count(step=1000)
    monkeypatch.setattr(openmp, "_read_other_cpu_seconds", lambda cpus: next(other_seconds))
    values = torch.randn(1 << 20)
    default_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = values.sum()
        thread_ids = get_thread_ids()
        with openmp.limit_spinning_under_contention():
            wait_for(lambda: len(get_thread_ids() - thread_ids) >= 3)  # the monitor, the pool's owner and its worker
            assert values.sum() == expected and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(default_thread_count)


def get_thread_ids():
    return {thread.id for thread in psutil.Process().threads()}
