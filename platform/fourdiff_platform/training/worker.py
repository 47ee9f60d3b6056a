"""What one rank does in one attempt."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain

import torch

from fourdiff_core.errors import FourdiffError
from fourdiff_platform.runtime.openmp import limit_spinning_under_contention
from fourdiff_platform.training.job import Job, OutOfMemory
from fourdiff_platform.training.logger import Logger, Stage
from fourdiff_platform.training.loop import train_loop
from fourdiff_platform.training.ranks import Ranks
from fourdiff_platform.training.trainer import Trainer


def train_on_rank(job: Job, ranks: Ranks, logger: Logger) -> None:
    with explaining_torch_errors(), limit_spinning_under_contention():
        trainer = Trainer(job, ranks, logger)
        try:
            with closing(trainer.iter_batches()) as batches:
                logger.enter(Stage.STARTING)  # the stream's start-up is not a slow step
                batches_from_first = chain([next(batches)], batches)
                setup = trainer.describe()
                logger.send("start", step=trainer.engine.steps, setup=setup, pairs_at_once=trainer.pairs_at_once)
                train_loop(trainer, batches_from_first, logger)
        except Exception:
            with suppress(FourdiffError):
                trainer.writer.check(wait=True)  # a checkpoint that is on its way is worth keeping
            raise
        logger.enter(Stage.SAVING)
        trainer.writer.check(wait=True)


@contextmanager
def explaining_torch_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemory(str(error)) from error
    except RuntimeError as error:
        if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise FourdiffError(f"torch.compile failed. Continue with --compile false.\n{str(error)[:2000]}") from error
        raise
