"""`fourdiff train`, for `ray job submit -- python jobs/train.py`."""

from launch import launch

launch("train")
