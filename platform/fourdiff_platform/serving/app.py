"""The Ray Serve application that `serve run jobs/serve.py`, `fourdiff serve` and the RayService all build."""

import os
from contextlib import suppress
from typing import Any

import ray
from ray import serve

from fourdiff_core.errors import FourdiffError
from fourdiff_core.settings import build as build_settings
from fourdiff_platform.io.home import home
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.promotion import Choice, choose, to_serve
from fourdiff_platform.runtime.allocator import ALLOCATOR
from fourdiff_platform.runtime.capacity import Capacity, NodeGroup, cluster_for
from fourdiff_platform.runtime.outside_code import Shipment
from fourdiff_platform.runtime.ray_internals import keep_replica_grpc_on_loopback, serve_proxy_host
from fourdiff_platform.serving.guard import is_loopback, require_token
from fourdiff_platform.serving.limits import MAX_WAITING, RETRY_AFTER_SECONDS, TOKEN
from fourdiff_platform.serving.settings import ServeSettings

BUSY = 16  # requests in each replica, above which another is started


@serve.deployment(
    # A replica refuses work beyond its own queue. Serve's limits are far above that, so that health checks get in.
    max_ongoing_requests=20 * MAX_WAITING,
    max_queued_requests=4 * MAX_WAITING,
    backpressure_config={"retry_after_s": RETRY_AFTER_SECONDS},
    health_check_period_s=2,
    logging_config={"enable_access_log": False},
)
@serve.ingress()
class Translator:
    def __init__(
        self, root: Location, pinned: Shipment[Choice | None], meanwhile: Choice | None, token: str | None, threads: int
    ) -> None:
        _check_address(token)
        if is_loopback(ray.util.get_node_ip_address()):
            keep_replica_grpc_on_loopback()
        self.root, self.pinned, self.meanwhile = root, pinned.open(), meanwhile
        self.token, self.threads = token, threads

    def __serve_build_asgi_app__(self) -> Any:
        from fourdiff_core.devices import assigned_device
        from fourdiff_platform.serving.api import create_api
        from fourdiff_platform.serving.model_watcher import ModelWatcher

        self.watcher = ModelWatcher(self.root, self.pinned, assigned_device(bool(ray.get_gpu_ids())), self.meanwhile)
        self.watcher.watch()
        return create_api(self.watcher, self.token, self.threads)

    async def state(self) -> tuple[dict[str, Any] | None, str | None]:
        """What is being served, and what is wrong."""
        return self.watcher.served.description if self.watcher.served else None, self.watcher.problem


def build(arguments: dict[str, Any]) -> Any:
    """`arguments` are those of `ServeSettings`, and perhaps `run`: what to serve instead of the promoted run."""
    return application(arguments)


def application(arguments: dict[str, Any], meanwhile: Choice | None = None) -> Any:
    """`meanwhile` is served until something is trained or promoted."""
    settings = build_settings(ServeSettings, {name: x for name, x in arguments.items() if name != "run"})
    pinned, token = (
        choose(arguments["run"], settings.trust_code) if arguments.get("run") else None,
        os.environ.get(TOKEN),
    )
    with suppress(FourdiffError):  # a replica says what is wrong
        _ = pinned or to_serve(home())[0].model(home()).config  # imports an outside method, which is then shipped
    capacity = Capacity([NodeGroup({"CPU": 1}, 1)])  # `serve run module:build` calls this before it starts Ray
    if ray.is_initialized():
        _check_address(token)
        capacity = cluster_for(*(pinned.model(home()).locations if pinned else [home()]))
    gpus = capacity.total("GPU")
    cpus = settings.cpus_per_replica or (1 if gpus else min(8, capacity.smallest("CPU")))
    scaling = {
        "min_replicas": 1,
        "max_replicas": settings.replicas or gpus or max(1, capacity.total("CPU") // cpus),
        "target_ongoing_requests": BUSY,
        "look_back_period_s": 12,
        "upscale_delay_s": 5,
        "downscale_delay_s": 300,
    }
    deployment: Any = Translator
    resources = {"num_cpus": cpus, "num_gpus": min(gpus, 1), "runtime_env": {"env_vars": ALLOCATOR}}
    return deployment.options(autoscaling_config=scaling, ray_actor_options=resources).bind(
        home(), Shipment.of(pinned), meanwhile, token, cpus
    )


def _check_address(token: str | None) -> None:
    if host := serve_proxy_host():
        require_token(host, token)
