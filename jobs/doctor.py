"""`fourdiff doctor`, for `ray job submit -- python jobs/doctor.py`."""

from launch import launch

launch("doctor")
