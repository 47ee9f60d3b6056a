"""Studies of many runs on Ray Tune: comparisons of variants, and searches."""
