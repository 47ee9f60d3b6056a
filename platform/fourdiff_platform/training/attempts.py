"""Trains a run to its end, in as many attempts as it takes. Only failures that can pass are tried again."""

import contextlib
import time
import traceback
from dataclasses import replace

from fourdiff_core.errors import FourdiffError, Outage
from fourdiff_platform.io.lease import Lease
from fourdiff_platform.io.locations import StorageError
from fourdiff_platform.io.terminal import say
from fourdiff_platform.runs.log import RunLog
from fourdiff_platform.runs.run import DamagedCheckpoint
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.training.job import Interrupted, Job, OutOfMemory, WorkersLost
from fourdiff_platform.training.journal import Journal, catching_signals
from fourdiff_platform.training.launch import launch
from fourdiff_platform.training.recovery import set_aside, smaller_job

MAX_PAUSE_SECONDS = 120


def train_to_the_end(job: Job, cluster: Cluster, lease: Lease, journal: Journal) -> None:
    """Keeps the run's log, and its `error.txt`."""
    run = job.run
    run.write()
    (run.location / "error.txt").remove()
    journal.log, journal.check = (log := RunLog(run)), lease.check
    try:
        with catching_signals(journal.interrupt):
            _attempt_until_done(job, cluster, journal)
    except Exception as error:
        if not lease.lost.is_set() and not isinstance(error, StorageError):
            text = f"{error}\n" if isinstance(error, FourdiffError) else traceback.format_exc()
            with contextlib.suppress(StorageError):
                (run.location / "error.txt").write(text.encode())
        raise
    finally:
        log.close()


def _attempt_until_done(job: Job, cluster: Cluster, journal: Journal) -> None:
    run, failures = job.run, 0
    while (reached := run.last_step()) < run.steps:
        if journal.signal:
            say(f"Stopped with a checkpoint at step {reached}. The same command continues the run.")
            raise Interrupted(journal.signal)
        job = replace(job, resume=run.checkpoint("last") if reached else None)
        try:
            launch("fourdiff_platform.training.worker:train_on_rank", job, cluster, journal)
        except DamagedCheckpoint as error:
            assert job.resume is not None
            journal.warn(set_aside(run, job.resume, error))
        except OutOfMemory as error:
            job = smaller_job(job, journal, error)
        except Outage as error:
            failures = 1 if run.last_step() > reached else failures + 1
            if failures > run.config.max_failures:
                raise FourdiffError(f"Giving up after {failures} failed attempts. The last:\n{error}") from None
            journal.warn(
                f"An attempt failed; going back to step {run.last_step()}. {str(error).strip().splitlines()[0]}"
            )
            pause = 0 if isinstance(error, WorkersLost) else min(2**failures, MAX_PAUSE_SECONDS)
            for _ in range(pause):
                time.sleep(1)
                journal.check_waiting()
