"""Computing the next items of a sequence in threads while the caller uses the current one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from fourdiff_platform.runtime.cpus import count_available_cpus

MAX_DECODE_THREADS = 8


def prefetch_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    prefetch_count: int,
    thread_count: int = 1,
    initializer: Callable[[], object] | None = None,
) -> Generator[Result]:
    """Yield `function(item)` in order, with up to `prefetch_count` further results computed or in progress."""
    pending: deque[Future[Result]] = deque()
    executor = ThreadPoolExecutor(thread_count, initializer=initializer)
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > prefetch_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # a read may be waiting out a storage outage


def prefetch_decoding[Item, Result](decode: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
    """`prefetch_map` for a function that calls torch, which gets one intra-op thread in each decoding thread."""
    import torch

    torch_thread_count = torch.get_num_threads()  # also fixes this thread's count before the others set theirs
    thread_count = min(MAX_DECODE_THREADS, count_available_cpus())
    try:
        yield from prefetch_map(decode, items, 2 * thread_count, thread_count, lambda: torch.set_num_threads(1))
    finally:
        torch.set_num_threads(torch_thread_count)  # the default of threads that start later
