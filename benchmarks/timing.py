"""Side-by-side timing."""

import statistics
import time
from collections.abc import Callable


def side_by_side(contenders: dict[str, Callable[[], object]], repeats: int, warm: bool = True) -> dict[str, float]:
    """Median seconds. The contenders take turns, so that a machine whose speed drifts treats them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats + warm):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[warm:]) for name, seconds in times.items()}


def report(title: str, seconds: dict[str, float]) -> None:
    """Each contender against the first."""
    print(title)
    ours = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"  {name:<44}{value:10.4f} s {value / ours:7.2f}x", flush=True)
