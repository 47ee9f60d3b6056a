"""Runs one function on every rank of a job: through Ray Train, or in the calling process."""

import gc
from pkgutil import resolve_name

import torch

from fourdiff_core.devices import assigned_device
from fourdiff_platform.runtime.capacity import Cluster
from fourdiff_platform.training.job import Job
from fourdiff_platform.training.journal import Journal
from fourdiff_platform.training.logger import Logger
from fourdiff_platform.training.ranks import Ranks


def launch(task: str, job: Job, cluster: Cluster, journal: Journal) -> None:
    """`task` is "module:function", so that only the ranks load the model's libraries."""
    with journal.attempt():
        if cluster.local:
            _launch_here(task, job, journal)
        else:
            from fourdiff_platform.training.ray_launcher import launch_on_ray

            launch_on_ray(task, job, cluster, journal)


def _launch_here(task: str, job: Job, journal: Journal) -> None:
    def stop_requested() -> bool:
        journal.check()
        return bool(journal.signal)

    gc.collect()  # an attempt that ran out of memory is held by its traceback
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if job.resources.gpu else job.resources.cpus)
    try:
        resolve_name(task)(job, Ranks(assigned_device(job.resources.gpu)), Logger(0, journal.handle, stop_requested))
    finally:
        torch.set_num_threads(threads)
