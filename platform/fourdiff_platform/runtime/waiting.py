"""Waiting for nodes: saying what is missing, and giving up in the end. Ray itself waits for ever, in silence."""

import time
from collections.abc import Callable
from typing import Any

import ray

from fourdiff_core.errors import FourdiffError
from fourdiff_platform.io.terminal import counted

Bundle = dict[str, float]  # what one worker needs
FIRST_NOTICE_SECONDS, NOTICE_SECONDS = 5, 120
SHRINK_SECONDS = 120  # before going on with fewer workers, where that is allowed


class NoCapacity(FourdiffError):
    """The cluster did not give the workers in time."""


def room_for(bundle: Bundle) -> int:
    """How many such workers the nodes that are alive could hold, if nothing else ran on them."""
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return sum(min(int(has.get(name, 0) // needs) for name, needs in bundle.items()) for has in nodes)


def describe_shortage(bundle: Bundle, workers: int) -> str:
    each = " and ".join(counted(int(count), name) for name, count in bundle.items())
    if (room := room_for(bundle)) < workers:
        return f"{workers - room} of {counted(workers, 'worker')} with {each} each: the nodes that are up hold {room}"
    return f"{counted(workers, 'worker')} with {each} each: other work is using the nodes"


def wait_for_workers(
    bundle: Bundle,
    workers: int,
    min_workers: int,
    seconds: float,
    send: Callable[[dict[str, Any]], None],
    check: Callable[[], None],
) -> int:
    """Returns how many workers can start now. The request itself makes an autoscaler add nodes.

    `check` is called often, and raises to end the wait.
    """
    began, notice = time.monotonic(), FIRST_NOTICE_SECONDS
    request = ray.util.placement_group([bundle] * workers)
    send({"kind": "placed", "group": request})
    try:
        while not request.wait(0.5):
            check()
            waited = time.monotonic() - began
            if waited > min(seconds, SHRINK_SECONDS) and min_workers <= (room := room_for(bundle)) < workers:
                send({"kind": "warning", "message": f"Going on with {room} of {workers} workers, and the same batch."})
                return room
            if waited > seconds:
                room = room_for(bundle)
                fewer = f", or now with --workers {room}, which keeps the same batch" if 0 < room < workers else ""
                raise NoCapacity(
                    f"Gave up after waiting {seconds / 60:g} minutes for {describe_shortage(bundle, workers)}. Every "
                    f"checkpoint is intact. Run the same command when the nodes are there{fewer}. --min-workers lets "
                    "a run go on with fewer by itself, and --wait-minutes sets this wait."
                )
            if waited > notice:
                notice += NOTICE_SECONDS
                left = f"Giving up in {(seconds - waited) / 60:.1f} minutes."
                send({"kind": "warning", "message": f"Waiting for {describe_shortage(bundle, workers)}. {left}"})
        return workers
    finally:
        ray.util.remove_placement_group(request)
