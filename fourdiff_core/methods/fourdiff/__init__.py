"""4DIFF, the paper's model."""
