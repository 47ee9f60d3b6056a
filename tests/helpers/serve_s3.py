"""Runs an S3 server inside a test cluster's network namespace: `serve_s3.py DIRECTORY PORT`."""

import signal
import sys
from pathlib import Path

from servers import S3Server

with S3Server(Path(sys.argv[1]), int(sys.argv[2])):
    print("S3 is ready", flush=True)
    signal.pause()
