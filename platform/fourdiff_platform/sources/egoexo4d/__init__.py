"""An Ego-Exo4D download, version 2."""
