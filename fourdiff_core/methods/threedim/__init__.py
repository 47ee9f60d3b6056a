"""The 3DiM baseline."""
