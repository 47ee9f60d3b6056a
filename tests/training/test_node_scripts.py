"""The scripts that prepare a node, run with stand-in programs and indexes."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers.paths import ROOT


def stand_in(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


def prepare_ubuntu(folder, *flags, driver_works=True):
    """Runs the script with nothing but stand-ins on its PATH. Returns its exit code, and the commands that it ran."""
    codes = {"sudo": 0, "curl": 0, "sleep": 0, "cloud-init": 2, "nvidia-smi": 0 if driver_works else 9}
    for program, code in codes.items():
        drain = 'if [ "$1" = tee ]; then while read -r line; do :; done; fi'
        stand_in(folder, program, f'echo {program} "$@" >> "{folder}/log"\n{drain}\nexit {code}')
    stand_in(folder, "uname", "echo KERNEL")
    command = [shutil.which("bash"), ROOT / "cluster/prepare-ubuntu.sh", *flags]
    code = subprocess.run(command, env={"PATH": str(folder), "USER": "ubuntu"}, stdin=subprocess.DEVNULL).returncode
    return code, (folder / "log").read_text()


@pytest.mark.parametrize("has_docker", [False, True])
def test_a_plain_ubuntu_gets_docker_if_it_has_none(tmp_path, has_docker):
    if has_docker:
        stand_in(tmp_path, "docker", "")
    code, log = prepare_ubuntu(tmp_path)
    assert code == 0 and "usermod -aG docker ubuntu" in log and "nvidia" not in log
    assert ("install docker.io" in log) != has_docker


@pytest.mark.parametrize("driver_works", [True, False])
def test_a_v100_node_gets_the_proprietary_driver_and_fails_if_that_does_not_answer(tmp_path, driver_works):
    code, log = prepare_ubuntu(tmp_path, "--gpu", driver_works=driver_works)
    steps = (
        "docker.io",
        "linux-headers-KERNEL nvidia-headless-580-server ",
        "nvidia-ctk",
        "restart docker",
        "nvidia-smi",
    )
    assert re.search(".*".join(steps), log, re.DOTALL) and "-open" not in log
    assert (code == 0) == driver_works


def wheel(folder, name, version, *requirements):
    """An empty package. Returns its file."""
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(file := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{info}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {r}" for r in requirements)]))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr(f"{info}/RECORD", "")
    return file


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], {"torch-3", "torchvision-3"}), (["--v100"], {"torch-2.14.1+cu126", "torchvision-0.29.1+cu126"})],
)
def test_install_takes_a_v100s_torch_from_pytorchs_index_and_all_else_from_pypi(tmp_path, flags, expected):
    """With the real pip, and two indexes in folders. PyTorch's lacks the pinned sympy."""
    for index, torch, vision, sympy in [("pypi", "3", "3", "2"), ("pytorch", "2.14.1+cu126", "0.29.1+cu126", "1")]:
        for name, version, *needs in [("torch", torch, "sympy"), ("torchvision", vision), ("sympy", sympy)]:
            file = wheel(tmp_path / index / name, name, version, *needs)
            file.with_name("index.html").write_text(f'<a href="{file.name}">{file.name}</a>')
    (project := tmp_path / "project/cluster").mkdir(parents=True)
    shutil.copy(ROOT / "cluster/install.sh", project)
    built = wheel(tmp_path, "fourdiff", "1", "torch", "torchvision")
    files = {
        "constraints.txt": "torch==3\ntorchvision==3\nsympy==2",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"import shutil\ndef build_wheel(to, *_):\n shutil.copy('{built}', to)\n return '{built.name}'",
    }
    for name, text in files.items():
        project.with_name(name).write_text(text)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    stand_in(tmp_path, "pip", f'exec "{sys.executable}" -m pip --python "{tmp_path}/venv/bin/python" "$@"')
    environment = {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": (tmp_path / "pypi").as_uri(),
        "TORCH_INDEX_URL": (tmp_path / "pytorch").as_uri(),
    }
    subprocess.run(["bash", project / "install.sh", *flags], env=environment, check=True)
    installed = {path.stem for path in tmp_path.glob("venv/lib/*/site-packages/*.dist-info")}
    assert installed == {"fourdiff-1", "sympy-2", *expected}
