"""Holds a private cluster: prints its address and its folder, and ends it when standard input closes."""

import json
import logging
import sys
import tempfile
from os import environ
from pathlib import Path

from fourdiff_platform.runtime.cpus import count_available_cpus


def main() -> None:
    # A Ray head asks three clouds' metadata addresses where it is, unless it finds this file in its home.
    # So the daemons get a home of their own. `connection` gives the workers the user's back.
    with tempfile.TemporaryDirectory(prefix="fourdiff-ray-") as private:
        environ.setdefault("PYTHONUSERBASE", str(Path.home() / ".local"))
        environ["HOME"] = private
        Path(private, "ray_bootstrap_config.yaml").write_text("{}")
        import ray

        ray.init(
            "local",
            num_cpus=count_available_cpus(),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
        try:
            print(f"started={json.dumps([ray.get_runtime_context().gcs_address, private])}", flush=True)
            sys.stdin.read()
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
