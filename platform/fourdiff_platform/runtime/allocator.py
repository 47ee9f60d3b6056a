"""The environment of a process that runs a model over and over."""

# glibc otherwise gives each step's activations back to the kernel, and faults them in again: a sixth of a CPU step.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_TOP_PAD_": "67108864", "MALLOC_MMAP_THRESHOLD_": "33554432"}
