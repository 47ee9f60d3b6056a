"""`fourdiff cache`, for `ray job submit -- python jobs/cache.py`."""

from launch import launch

launch("cache")
