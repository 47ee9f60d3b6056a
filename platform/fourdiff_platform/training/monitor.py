"""The line between Ray's workers and the driver: events go up, and a request to stop comes down."""

from typing import Any

import ray

from fourdiff_platform.training.logger import Event

POST_SECONDS = 0.25


@ray.remote(num_cpus=0)
class Monitor:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.stopping = False

    def post(self, events: list[Event]) -> bool:
        self.events += events
        return self.stopping

    def drain(self, stopping: bool) -> list[Event]:
        events, self.events, self.stopping = self.events, [], stopping
        return events


def start_monitor() -> Any:
    """On this node, which outlives the workers' nodes."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return Monitor.options(label_selector=here, scheduling_strategy="DEFAULT").remote()  # type: ignore[attr-defined]
