"""`fourdiff serve`: runs the application until it is interrupted."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT
from fourdiff_core.networks.pretrained import ZOEDEPTH
from fourdiff_platform.io.home import home
from fourdiff_platform.io.terminal import say, warn
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.runs.promotion import Choice, choose, to_serve
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.runtime.connection import is_external
from fourdiff_platform.serving.guard import require_token
from fourdiff_platform.serving.limits import TOKEN
from fourdiff_platform.serving.settings import ServeSettings

WATCH_SECONDS = 2


def run_server(run: str | None, host: str, port: int, settings: ServeSettings) -> None:
    require_token(host, os.environ.get(TOKEN))
    if not is_external():
        _check_port(host, port)
    model = _first_model(run, settings.trust_code)
    if str(model) == ZERO_SHOT and ZOEDEPTH.missing():
        warn(f"{ZERO_SHOT} first downloads its networks from the Hugging Face Hub: 1.6 GB, once. Ctrl-C stops that.")
    cluster = cluster_for()
    if not cluster.is_external and settings.cpus_per_replica > (cpus := cluster.total("CPU")):
        raise InputError(f"--cpus-per-replica must be at most {cpus}, which is all that this machine has.")
    cluster.fetch(model.config.frozen_weights().values())
    from ray import serve

    from fourdiff_platform.serving.app import application

    logging.getLogger("ray.serve").setLevel(logging.CRITICAL)  # a failure is reported below, in one line
    quiet = {"enable_access_log": False, "log_level": "WARNING"}
    with _explained(f"Ray Serve did not start on {host}, port {port}", "If the port is taken, choose another --port."):
        serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
    stop = threading.Event()
    try:
        with _explained("The application did not start"):
            serve.run(application(asdict(settings) | {"run": run}, Choice(ZERO_SHOT)), name="fourdiff")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        translator = serve.get_app_handle("fourdiff")
        try:
            _report(translator, f"http://{f'[{host}]' if ':' in host else host}:{port}", stop)
        finally:
            translator.shutdown()  # its threads would go on calling Ray
    finally:
        with suppress(Exception):  # the cluster may be what failed, and this error would hide that one
            serve.delete("fourdiff")  # lets running requests finish


@contextmanager
def _explained(what: str, remedy: str = "") -> Iterator[None]:
    """Ray's errors are of many kinds, and hold the tracebacks of other processes."""
    try:
        yield
    except FourdiffError:
        raise
    except Exception as error:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip() or type(error).__name__
        *others, cause = re.split(r"fourdiff_core\.\w+\.\w+: ", text)
        raise FourdiffError(f"{what}: {cause if others else text.splitlines()[-1]} {remedy}".strip()) from None


def _first_model(run: str | None, trust_code: bool) -> SavedModel:
    """Checks that there is something to serve before Ray is started."""
    if run:
        return choose(run, trust_code).model(home())
    errors, meanwhile = [], Choice(ZERO_SHOT)
    for choice in to_serve(home().reach(), meanwhile):
        if choice is meanwhile:
            say(f"Nothing has finished training in {home()}, so {ZERO_SHOT} is served until something has.")
        try:
            model = choice.model(home())
            _ = model.verify(), model.config
            return model
        except FourdiffError as error:
            errors.append(error)
    raise errors[0]


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None


def _report(translator: Any, url: str, stop: threading.Event) -> None:
    """Says what is being served, whenever that changes. A private cluster shows none of its replicas' logs."""
    said = None
    while not stop.is_set():
        try:
            state = description, problem = translator.state.remote().result(timeout_s=WATCH_SECONDS)
        except Exception:  # a replica is being replaced
            state = said
        if state != said:
            if problem:
                warn(problem)
            if description:
                step = f", step {description['step']}," if description.get("step") else ""
                say(f"Serving {description['source']}{step} at {url} (Ctrl-C stops it).")
            elif said is None:
                raise FourdiffError("No model could be loaded.")
            said = state
        stop.wait(WATCH_SECONDS)
