"""`fourdiff sweep`, for `ray job submit -- python jobs/sweep.py`."""

from launch import launch

launch("sweep")
