"""Everything that fourdiff uses of Ray beyond its public interface. This file is why Ray's version is pinned.

Each function imports what it needs, since a server should not load Ray Train, nor a trainer Ray Serve.
"""

import atexit
import os
import uuid
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import yaml


def torch_trainer(
    work: Callable[[], None], before_joining: Callable[[], None], private_folder: str | None, **options: Any
) -> Any:
    """A TorchTrainer whose workers call `before_joining` before they form their process group."""
    from ray.train.torch.config import TorchConfig, _set_torch_distributed_env_vars, _TorchBackend
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2.torch.torch_trainer import TorchTrainer

    class Backend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(before_joining)
            if private_folder is None:
                return super().on_start(worker_group, backend_config)
            # torch's usual TCP store listens on every interface and looks its peers up in DNS, so meet through a file.
            backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
            file = os.path.join(private_folder, f"rendezvous-{uuid.uuid4().hex}")
            worker_group.execute(_set_torch_distributed_env_vars)
            worker_group.execute(_join_by_file, backend=backend, file=file, seconds=backend_config.timeout_s)

    class Config(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return Backend

    class ExitAtOnce(ControllerCallback):
        """The controller can deadlock in a C++ destructor as its process ends, and then keep 400 MB for ever."""

        def after_controller_start(self, train_run_context: object) -> None:
            atexit.register(os._exit, 0)

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = [*super()._create_default_callbacks(), ExitAtOnce()]
            if private_folder is None:
                return callbacks
            # The cleaner of abandoned workers polls the dashboard. A private cluster has none, and ends with us.
            return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]

    return Trainer(work, torch_config=Config(), **options)


def is_cluster_failure(error: BaseException) -> bool:
    """Whether Ray Train failed for want of workers or storage, and not for a mistake in the code that it ran."""
    from ray.exceptions import RayError
    from ray.train.v2._internal.exceptions import RayTrainError

    return isinstance(getattr(error, "controller_failure", error), RayError | RayTrainError | OSError)


def _join_by_file(backend: str, file: str, seconds: int) -> None:
    import torch.distributed as dist

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, f"file://{file}", timedelta(seconds=seconds), size, rank)


def output_files() -> list[Path]:
    """Where Ray sends this worker's standard output and error, including what C libraries write."""
    from ray._private.worker import global_worker

    return [Path(file) for file in (global_worker.get_out_file_path(), global_worker.get_err_file_path()) if file]


def serve_proxy_host() -> str | None:
    """The address that Ray Serve's running proxy listens on, whatever an application's config asked for."""
    from ray.serve.context import _get_global_client

    client = _get_global_client(raise_if_no_controller_running=False)
    return (client.http_config.host or "127.0.0.1") if client else None


def keep_replica_grpc_on_loopback() -> None:
    """A Serve replica is about to open a gRPC port on every interface, even where the rest of Ray is on loopback."""
    from ray.serve._private import replica

    bind = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: bind(server, address.replace("[::]", "127.0.0.1"))


def autoscaler_config(gcs_address: str) -> dict[str, Any] | None:
    """Ray has no call for this. A job's driver runs on the head, where the autoscaler's own arguments name the file."""
    port = gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.split("=", 1) for word in process.info["cmdline"] or [] if "=" in word)
        if "--autoscaling-config" in flags and flags.get("--gcs-address", "").endswith(f":{port}"):
            file = Path(process.cwd()) / Path(flags["--autoscaling-config"]).expanduser()
            return yaml.safe_load(file.read_bytes())
    return None
