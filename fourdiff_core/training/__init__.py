"""One training step and what surrounds it: precision, compiling, DDP, micro-batches and the start of depth."""
