"""`fourdiff ingest`, for `ray job submit -- python jobs/ingest.py`."""

from launch import launch

launch("ingest")
