"""Keeps torch's CPU threads efficient when other processes compete for the cores.

OpenMP threads spin between operators. That is fastest on idle cores, but on busy ones a thread spins while the thread
that it waits for is descheduled. OMP_WAIT_POLICY is read only at start-up, and fewer threads would change the rounding.
GNU OpenMP, however, almost stops spinning while it has more threads than CPUs. An idle thread pool is therefore created
while the cores are contended, and destroyed afterwards.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch

SAMPLE_SECONDS = 0.25
MAX_OVERSUBSCRIPTION = 0.5  # CPUs of demand beyond those that exist


@contextmanager
def limit_spinning_under_contention() -> Iterator[None]:
    """Monitor the load in a thread while the enclosed code runs torch operators with the calling thread's count."""
    thread_count = torch.get_num_threads()
    if thread_count == 1 or not hasattr(os, "sched_getaffinity"):
        yield
        return
    stop = threading.Event()
    monitor = threading.Thread(target=_monitor_load, args=(thread_count, stop), daemon=True)
    monitor.start()
    try:
        yield
    finally:
        stop.set()
        monitor.join()


def _monitor_load(thread_count: int, stop: threading.Event) -> None:
    cpus = os.sched_getaffinity(0)
    is_throttled = False
    previous_time, previous_seconds = time.monotonic(), _read_other_cpu_seconds(cpus)
    with ExitStack() as idle_pool:
        while not stop.wait(SAMPLE_SECONDS):
            now, seconds = time.monotonic(), _read_other_cpu_seconds(cpus)
            other_load = (seconds - previous_seconds) / (now - previous_time)
            previous_time, previous_seconds = now, seconds
            is_contended = thread_count + other_load > len(cpus) + MAX_OVERSUBSCRIPTION
            if is_contended and not is_throttled:
                idle_pool.enter_context(_hold_idle_pool(len(cpus) - thread_count + 2, thread_count))
            elif not is_contended:
                idle_pool.close()
            is_throttled = is_contended


def _read_other_cpu_seconds(cpus: set[int]) -> float:
    """Return the CPU time that other processes have used on `cpus`, up to a constant."""
    times = [x for index, x in enumerate(psutil.cpu_times(percpu=True)) if index in cpus]
    return sum(x.user + x.nice + x.system for x in times) - time.process_time()


@contextmanager
def _hold_idle_pool(pool_size: int, default_thread_count: int) -> Iterator[None]:
    """OpenMP keeps a pool for each thread that has run a parallel region, until that thread ends."""
    release = threading.Event()

    def create_pool_and_wait() -> None:
        torch.get_num_threads()  # initializes this thread, which would otherwise undo the next line
        torch.set_num_threads(pool_size)
        torch.ones(1 << 17)  # large enough for a parallel region
        torch.set_num_threads(default_thread_count)  # the count is also the default of later threads
        release.wait()

    holder = threading.Thread(target=create_pool_and_wait, daemon=True)
    holder.start()
    try:
        yield
    finally:
        release.set()
        holder.join()
