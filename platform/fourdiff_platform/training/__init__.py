"""Training: the loop, which knows nothing of Ray; its launchers; the checks before it; and the doctor."""
