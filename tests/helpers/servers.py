"""Real processes on loopback: an S3 server, Ray nodes, and the command itself."""

import contextlib
import os
import random
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent
_taken = set()
_NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

sizes = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 300_000_000}
node = Node(RayParams(gcs_address=sys.argv[1], dashboard_agent_listen_port=0, **sizes), head=False)
print("Ray runtime started", flush=True)
signal.pause()
"""


def need(thing, reason):
    """Skips where a part is absent, but never in CI."""
    if not thing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def free_port():
    """Between Ray's worker ports and those that the kernel hands out, so that nothing else takes it meanwhile."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _taken:
                _taken.add(port)
                return port


def wait_for(condition, seconds=120, what=None):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out: {what() if what else condition}"
        time.sleep(0.05)
    return result


class Process:
    """A child in its own session, with its output in a file. Leaving the block ends it and all that it started."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("wb") as file:
            command = [str(word) for word in command]
            self.child = psutil.Popen(command, stdout=file, stderr=file, start_new_session=True, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, seconds=600):
        def check():
            ended = self.child.poll() is not None
            result = condition()
            assert result or not ended, self.output()
            return result

        return wait_for(check, seconds, self.output)

    def wait_for_text(self, text, times=1):
        self.wait_until(lambda: self.output().count(text) >= times)

    def finish(self, code=0, seconds=600):
        wait_for(lambda: self.child.poll() is not None, seconds, self.output)
        assert self.child.returncode == code, self.output()
        return self.output()

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self.child, *self.child.children(recursive=True)]
        return []

    def kill(self):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.child.wait()


def fourdiff_process(log, *arguments, **environment):
    """The command as a user starts it: with none of the settings that this process's own cluster left behind."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_", "NCCL_"))}
    return Process([BIN / "fourdiff", *arguments], log, env=clean | environment)


class S3Server:
    BUCKET = "fourdiff"

    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        parts = ("master", "volume", "filer")
        self.flags = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.process.kill()

    def start(self):
        import boto3
        import botocore.config
        import botocore.exceptions

        self.process = Process(
            [
                *("weed", "server", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *self.flags),
                *("-s3", f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
                *("-master.telemetry=false", "-volume.max=30", "-master.volumeSizeLimitMB=512"),
                *("-volume.preStopSeconds=0", "-master.electionTimeout=500ms", "-master.heartbeatInterval=100ms"),
            ],
            self.folder / "weed.log",
        )
        client = boto3.client("s3", config=botocore.config.Config(retries={"total_max_attempts": 1}))

        def takes_writes():
            with contextlib.suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket=self.BUCKET)
                return client.put_object(Bucket=self.BUCKET, Key="ready", Body=b"x" * 5000)

        self.process.wait_until(takes_writes)

    @contextlib.contextmanager
    def down(self):
        self.process.kill()
        try:
            yield
        finally:
            self.start()


def loopback_environment(folder):
    """For Ray's own commands. With this file in its home, a head asks no cloud where it is."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(folder),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": "lo",
    }


class RayCluster(contextlib.ExitStack):
    """A cluster that fourdiff did not start, as `ray start` makes it, but on loopback and with a home of its own."""

    def __init__(self, folder, cwd, *flags, **environment):
        super().__init__()
        self.folder, self.nodes = folder, 0
        self.address, self.dashboard = f"127.0.0.1:{free_port()}", free_port()
        self.environment = loopback_environment(folder) | environment
        self.cwd, self.flags = cwd, flags

    def __enter__(self):
        ports = {"port": self.address.partition(":")[2], "dashboard-port": self.dashboard, "min-worker-port": 0}
        ports |= {
            "max-worker-port": 0,
            "ray-client-server-port": free_port(),
            "dashboard-agent-listen-port": free_port(),
        }
        flags = "--object-store-memory=300000000", *(f"--{name}={port}" for name, port in ports.items()), *self.flags
        try:
            self._start([BIN / "ray", "start", "--head", "--block", *flags])
        except BaseException:
            self.close()
            raise
        return self

    def add_node(self):
        """With one CPU. `ray start` will not join a cluster on loopback, so this does what it would."""
        return self._start([sys.executable, "-c", _NODE, self.address])

    def _start(self, command):
        self.nodes += 1
        node = Process(command, self.folder / f"node{self.nodes}.log", env=self.environment, cwd=self.cwd)
        self.enter_context(node).wait_for_text("Ray runtime started")
        return node

    def submit(self, name, *arguments, cwd=None):
        command = [BIN / "ray", "job", "submit", f"--address=http://127.0.0.1:{self.dashboard}", *arguments]
        return self.enter_context(Process(command, self.folder / f"{name}.log", env=self.environment, cwd=cwd))

    def run(self, name, *command):
        environment = self.environment | {"RAY_ADDRESS": self.address}
        return self.enter_context(Process(command, self.folder / f"{name}.log", env=environment, cwd=self.cwd))


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, **options).stdout


def network_namespaces():
    """The command that runs another with no network but loopback."""
    isolate = ["unshare", "--map-root-user", "--net"]
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    need(tools and subprocess.run([*isolate, "true"]).returncode == 0, "it needs ip and network namespaces")
    return isolate


class StockCluster(contextlib.ExitStack):
    """`ray start` with Ray's own defaults on every node, which is safe in a namespace that has only loopback."""

    def __init__(self, folder, cwd, **environment):
        super().__init__()
        self.folder, self.cwd, self.count = folder, cwd, 0
        own = {
            name: x
            for name, x in loopback_environment(folder).items()
            if not name.startswith(("RAY_e", "RAY_TRAIN", "RAY_task"))
        }
        self.environment = (
            own | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_JOB_STOP_WAIT_TIME_S": "120"} | environment
        )

    def __enter__(self):
        self.environment["RAY_API_SERVER_ADDRESS"] = "http://127.0.0.1:8265"  # or Ray finds other tests' clusters too
        self.environment["PYTHONUNBUFFERED"] = "1"  # tests wait for what `ray job submit` prints, and it does not flush
        self.environment["RAY_TMPDIR"] = self.enter_context(tempfile.TemporaryDirectory(prefix="ray"))
        command = [*network_namespaces(), "sh", "-c", "ip link set lo up && echo up && exec sleep 7200"]
        self.holder = self.enter_context(Process(command, self.folder / "namespace.log"))
        try:
            self.holder.wait_for_text("up")
            quick = '--system-config={"health_check_period_ms": 1000, "health_check_failure_threshold": 8}'
            self.head = self.start_node("--head", "--node-ip-address=127.0.0.1", quick)
        except BaseException:
            self.close()
            raise
        return self

    def start_node(self, *flags):
        sizes = "--num-cpus=1", "--num-gpus=0", "--object-store-memory=300000000"
        node = self.run("ray", "start", "--block", *sizes, *(flags or ["--address=127.0.0.1:6379"]))
        node.wait_for_text("Ray runtime started")
        return node

    def run(self, *command, cwd=None):
        self.count += 1
        enter = "nsenter", f"--target={self.holder.child.pid}", "--net", "--user", "--preserve-credentials"
        log = self.folder / f"{self.count}.log"
        return self.enter_context(Process([*enter, *command], log, env=self.environment, cwd=cwd or self.cwd))


@contextlib.contextmanager
def serving(watcher, token=None, threads=1):
    """The HTTP interface on a plain uvicorn server, without Ray."""
    import uvicorn

    from fourdiff_platform.serving.api import create_api

    port = free_port()
    server = uvicorn.Server(uvicorn.Config(create_api(watcher, token, threads), "127.0.0.1", port, log_level="warning"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_for(lambda: server.started)
    yield f"http://127.0.0.1:{port}"
    server.should_exit = True
    thread.join()
