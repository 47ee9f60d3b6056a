import os
import shutil
import tempfile
import uuid

import pytest

from helpers import servers
from helpers.hub import TOKEN, Hub

# Before Ray, S3 clients or W&B are imported: nothing in the suite may leave this machine or read the user's settings.
for name in [name for name in os.environ if name.startswith(("FOURDIFF_", "AWS_", "RAY_", "WANDB_"))]:
    del os.environ[name]
S3_PORT, HUB_PORT = servers.free_port(), servers.free_port()
os.environ.update(
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{S3_PORT}",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_REGION="us-east-1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    OMP_WAIT_POLICY="PASSIVE",  # tests share cores, where threads that spin while they wait are very slow
    RAY_worker_niceness="0",  # by default, a test that compiles would starve the Ray workers of another
)

from fourdiff_platform.cli import main  # noqa: E402
from fourdiff_platform.io.locations import Location  # noqa: E402
from fourdiff_platform.runtime.connection import connect  # noqa: E402
from helpers.paths import SAMPLES  # noqa: E402


def pytest_configure(config):
    """Only the tests of the pretrained networks use the real Hub and the user's cache."""
    if config.option.markexpr != "pretrained":
        cache = tempfile.TemporaryDirectory(prefix="fourdiff-tests-")
        config.add_cleanup(cache.cleanup)
        for name in [name for name in os.environ if name.startswith("HF_")]:
            del os.environ[name]
        os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{HUB_PORT}", HF_HOME=cache.name, HF_TOKEN=TOKEN)
        os.environ.update(HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_PROGRESS_BARS="1")


def pytest_collection_modifyitems(items):
    """The slow files first, so that parallel workers end together."""
    items.sort(
        key=lambda item: (
            item.path.name not in ("test_stock_cluster.py", "test_stock_stream.py", "test_compiling.py"),
            item.path.parent.name not in ("serving", "sweeps", "training"),
        )
    )


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    os.environ["FOURDIFF_HOME"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def cluster():
    """One private cluster for every test that calls the product in this process."""
    connect()


@pytest.fixture
def fourdiff(capfd):
    """Runs a command in this process, checks its exit code, and returns what it printed."""

    def run(*arguments, code=0):
        capfd.readouterr()
        try:
            main([str(argument) for argument in arguments])
            found = 0
        except SystemExit as stop:
            found = stop.code
        output = "".join(capfd.readouterr())
        assert found == code, output
        return output

    return run


@pytest.fixture(scope="session")
def trained(cluster, home):
    """The folder of a finished `tiny` run. Its store is data/rooms-tiny."""
    main(["train", "--preset", "tiny", "--wandb.project", "tests"])
    return home / "runs/tiny"


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip(f"the sample files are not at {SAMPLES}")
    return SAMPLES


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    servers.need(shutil.which("weed"), "SeaweedFS's `weed` is not on PATH")
    with servers.S3Server(tmp_path_factory.mktemp("s3"), S3_PORT) as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    return Location.of(f"s3://{s3_server.BUCKET}/{uuid.uuid4().hex[:8]}")


@pytest.fixture(scope="session")
def hub():
    with Hub(HUB_PORT) as server:
        yield server
        server.shutdown()
