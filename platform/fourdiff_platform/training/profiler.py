"""`--profile-steps`: a torch profiler trace from each rank."""

import tempfile
from pathlib import Path

import torch

from fourdiff_core.batch import Batch
from fourdiff_platform.io.locations import Location
from fourdiff_platform.training.logger import Logger
from fourdiff_platform.training.trainer import Trainer

WARMUP_STEPS = 10


class StepProfiler:
    """Traces `profile_steps` steps after a warm-up, which is shortened if the run would end first."""

    def __init__(self, trainer: Trainer, logger: Logger) -> None:
        self.trainer, self.logger = trainer, logger
        config, start = trainer.config, trainer.engine.steps + 1
        start = max(start, min(start + WARMUP_STEPS, config.steps + 1 - config.profile_steps))
        self.steps = range(start, min(start + config.profile_steps, config.steps + 1))
        self.profiler: torch.profiler.profile | None = None

    def before_step(self, step: int) -> None:
        if self.steps and step == self.steps.start:
            self.profiler = torch.profiler.profile()
            self.profiler.start()

    def after_step(self, step: int, batch: Batch, is_last: bool = False) -> None:
        if self.profiler is None or not (is_last or step == self.steps[-1]):
            return
        trainer = self.trainer
        if trainer.engine.is_compiled:
            trainer.engine.run_eager_reference(batch[: trainer.micro_batch])
        self.profiler.stop()
        directory = trainer.job.run.location / "profiles"
        with tempfile.TemporaryDirectory(prefix="fourdiff-profile-") as temporary:
            path = Path(temporary, f"rank-{trainer.ranks.rank}.pt.trace.json.gz")
            self.profiler.export_chrome_trace(str(path))
            (directory / path.name).copy_from(Location.of(path))
        self.profiler = None
        self.logger.send("note", message=f"Wrote a trace of steps {self.steps.start} to {step} into {directory}.")
