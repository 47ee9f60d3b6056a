"""How much of a cluster the application takes, and what it may run."""

from dataclasses import dataclass

from fourdiff_core.settings import setting


@dataclass(frozen=True)
class ServeSettings:
    replicas: int = setting(0, "The most replicas under load; 0 is as many as the cluster holds.", ge=0, le=1000)
    cpus_per_replica: int = setting(0, "0 is one beside a GPU, and otherwise a node's cores, up to 8.", ge=0)
    trust_code: bool = setting(False, "Run the outside code that RUN names, if it is not one of your own runs.")
