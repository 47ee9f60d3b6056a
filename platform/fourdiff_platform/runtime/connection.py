"""Joins the cluster named by RAY_ADDRESS, as `ray job submit` does, or starts a private one on loopback."""

import atexit
import json
import logging
import os
import secrets
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import fourdiff_core
import fourdiff_platform
from fourdiff_core.errors import FourdiffError

_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then listens on 127.0.0.1; read when it is imported
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# With no dashboard nobody reads these, and gathering them takes CPU time from training.
_UNWATCHED = {
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
# Ray would end the process that reads the training data between two windows, and spend seconds on starting another.
# It also warns once there are four times as many processes as it may start together, which a sweep has.
_PATIENT = {"RAY_idle_worker_killing_time_threshold_ms": "120000", "RAY_worker_maximum_startup_concurrency": "16"}
_PACKAGES = [package.__path__[0] for package in (fourdiff_core, fourdiff_platform)]


_private_folder: str | None = None  # of the cluster that this process started, if it did


def private_folder() -> str | None:
    """Only the driver can tell. It passes the answer to its workers as part of a `Cluster`."""
    return _private_folder


def is_external() -> bool:
    """Whether `connect` uses a cluster of somebody else's: one at RAY_ADDRESS, or a caller's own `ray.init()`."""
    return _private_folder is None and (_is_connected() or os.environ.get("RAY_ADDRESS", "") not in ("", "local"))


def connect() -> None:
    """Call before anything else imports Ray. Does nothing if this process is connected already."""
    if _is_connected():
        return
    # Otherwise a thread that calls Ray while we exit starts a new cluster, with Ray's own defaults.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    if is_external():
        _join(os.environ["RAY_ADDRESS"])
    else:
        _start()


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _join(address: str) -> None:
    import ray

    if address.startswith("http"):
        raise FourdiffError(f"RAY_ADDRESS={address} takes jobs, not drivers: use `ray job submit -- python jobs/...`.")
    try:
        # Workers run the code that the driver runs, whatever is installed on their nodes.
        ray.init(address, runtime_env={"py_modules": _PACKAGES}, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise FourdiffError(f"No Ray cluster at RAY_ADDRESS={address}: {error} Unset it to run locally.") from None


def _start() -> None:
    global _private_folder
    if "ray" in sys.modules and os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        raise FourdiffError("Ray was imported before fourdiff could keep it on loopback. Call ray.init() yourself.")
    os.environ.update(_LOOPBACK | _UNWATCHED | _PATIENT, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    roots = [str(Path(package).parent) for package in _PACKAGES]
    # In a session of its own, the cluster outlives a signal to our process group, so training can still save.
    # It does not outlive us: however we end, the pipe closes.
    head = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("head.py"))],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    import ray.data

    assert head.stdout is not None
    started = next((line.removeprefix("started=") for line in head.stdout if line.startswith("started=")), None)
    if started is None:
        raise FourdiffError("Ray did not start on this machine. Its own message is above.")
    address, _private_folder = json.loads(started)
    atexit.register(_stop, head)
    environment = {"env_vars": {"HOME": str(Path.home())}}
    ray.init(address, runtime_env=environment, log_to_driver=False, logging_level=logging.ERROR)


def _stop(head: subprocess.Popen[str]) -> None:
    sys.modules["ray"].shutdown()
    assert head.stdin is not None
    head.stdin.close()
    head.wait()


def dataset_of(items: list[Any]) -> Any:
    """A Ray Dataset with one block for each item, set up as all of fourdiff's are."""
    import ray.data

    # `max_restarts`, and a placement for each task, have no other way in.
    warnings.filterwarnings("ignore", "`ray_remote_args(_fn)?` is deprecated")
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False  # commands draw their own progress
    # Ray Data would give up after 30 minutes without output, which a wait for spot nodes or one long take can last.
    context.execution_no_progress_timeout_s = -1
    return dataset
