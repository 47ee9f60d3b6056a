"""What a cluster can give, counting the nodes that its autoscaler can add. Ray itself waits for ever for more."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runtime.connection import connect, private_folder
from fourdiff_platform.runtime.cpus import count_available_cpus
from fourdiff_platform.runtime.ray_internals import autoscaler_config

UNLIMITED_NODES = 10_000


class NodeGroup(NamedTuple):
    resources: dict[str, float]
    nodes: int


@dataclass(frozen=True)
class Capacity:
    groups: list[NodeGroup]

    def total(self, resource: str) -> int:
        return sum(int(group.resources.get(resource, 0)) * group.nodes for group in self.groups)

    def smallest(self, resource: str) -> int:
        """The least that a node has, of those that have any."""
        return min((int(n) for group in self.groups if (n := group.resources.get(resource, 0)) >= 1), default=1)

    def require_shared(self, *locations: Location) -> None:
        """Refuses a path that other nodes cannot see."""
        shared = [Location.of(root) for root in os.environ.get("FOURDIFF_SHARED", "").split(os.pathsep) if root]
        if sum(group.nodes for group in self.groups) > 1:
            for location in locations:
                if location.is_local and not any(root.contains(location) for root in shared):
                    raise InputError(
                        f"{location} is on this machine's disk, which the cluster's other nodes cannot see. Use s3:// "
                        "URIs for FOURDIFF_HOME and the data, or name a shared folder in FOURDIFF_SHARED."
                    )


@dataclass(frozen=True)
class Cluster(Capacity):
    """Where work runs. The driver decides this once, and tells its workers, whose environment cannot show it."""

    private_folder: str | None = None  # set if fourdiff started the cluster itself, on this machine's loopback
    local: bool = False  # no Ray at all: work runs in the calling process

    @property
    def is_external(self) -> bool:
        return not (self.private_folder or self.local)

    def fetch(self, downloads: Iterable[HubFiles]) -> None:
        """Before work starts. Where each node fetches its own, it is enough to know that they can."""
        for files in dict.fromkeys(downloads):
            if self.is_external:
                files.check()
            else:
                files.download()


def cluster_for(*locations: Location, local: bool = False) -> Cluster:
    """Connects, and checks that every node can reach `locations`."""
    if local:
        import torch

        return Cluster(
            [NodeGroup({"CPU": count_available_cpus(), "GPU": min(1, torch.cuda.device_count())}, 1)], local=True
        )
    connect()
    import ray

    groups = get_live_capacity().groups
    if config := autoscaler_config(ray.get_runtime_context().gcs_address):
        groups = node_groups(config)
    # KubeRay's autoscaler lives in another container, so its manifest states the limit.
    limit = os.environ.get("FOURDIFF_MAX_GPUS", "")
    if limit.isdecimal() and (more := int(limit) - Capacity(groups).total("GPU")) > 0:
        groups.append(NodeGroup({"GPU": 1}, more))
    cluster = Cluster(groups, private_folder())
    cluster.require_shared(*locations)
    return cluster


def get_live_capacity() -> Capacity:
    """Return the nodes that are up, without those that an autoscaler could add."""
    import ray

    return Capacity([NodeGroup(node["Resources"], 1) for node in ray.nodes() if node["Alive"]])


def node_groups(config: dict[str, Any]) -> list[NodeGroup]:
    """The most nodes of each type that an autoscaler config allows."""
    limit, groups = config.get("max_workers", UNLIMITED_NODES), []
    for name, kind in config["available_node_types"].items():
        is_head = name == config["head_node_type"]
        nodes = min(kind.get("max_workers", 0 if is_head else limit), limit)
        groups.append(NodeGroup(kind.get("resources", {}), nodes + 1 if is_head else nodes))
    return groups
