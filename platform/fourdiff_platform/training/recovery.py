"""Ways to go on after a damaged checkpoint, and after running out of memory."""

from collections.abc import Callable
from dataclasses import replace

from fourdiff_core.errors import FourdiffError
from fourdiff_platform.io.terminal import counted
from fourdiff_platform.runs.run import DAMAGE_FILE, Checkpoint, DamagedCheckpoint, Run
from fourdiff_platform.training.job import Job, OutOfMemory
from fourdiff_platform.training.journal import Journal


def verify_last(run: Run, warn: Callable[[str], None]) -> None:
    """For a run that looks finished. The workers check the checkpoint of any other as they load it."""
    while run.last_step() >= run.steps:
        last = run.checkpoint("last")
        try:
            for name in last.record["files"]:
                last.verify(name)
            return
        except DamagedCheckpoint as error:
            warn(set_aside(run, last, error))


def set_aside(run: Run, checkpoint: Checkpoint, error: DamagedCheckpoint) -> str:
    """Marks a damaged checkpoint, so that the one before it is the last. Returns what to tell the user."""
    if not (earlier := [other for other in run.checkpoints() if other.step < checkpoint.step]):
        raise FourdiffError(
            f"{error} The run has no earlier checkpoint. Restore that file from a copy, or give a new --name; "
            f"--init-from {run.name} keeps the averaged weights, if they are whole."
        )
    (checkpoint.location / DAMAGE_FILE).write(str(error).encode())
    return f"{error} Going back to the checkpoint at step {earlier[-1].step}."


def smaller_job(job: Job, journal: Journal, error: OutOfMemory) -> Job:
    """With half of the micro-batch that the last attempt had. The batch, and so the training, stays the same."""
    if not (half := (journal.pairs_at_once or 1) // 2):
        raise FourdiffError(
            "A worker ran out of memory with one pair at a time. Use a device with more memory, or a smaller model. "
            f"In 4DIFF, --model.depth.frozen saves the most.\n{error}"
        ) from None
    journal.warn(f"A worker ran out of memory. Going on with {counted(half, 'pair')} at a time, and the same batch.")
    return replace(job, max_micro_batch=half)
