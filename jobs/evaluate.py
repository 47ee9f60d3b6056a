"""`fourdiff evaluate`, for `ray job submit -- python jobs/evaluate.py`."""

from launch import launch

launch("evaluate")
