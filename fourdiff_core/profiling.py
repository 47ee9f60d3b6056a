"""Named regions for profiler traces."""

from contextlib import AbstractContextManager, nullcontext

import torch


def profile_region(name: str) -> AbstractContextManager[object]:
    """Label the enclosed operators as `name` in a trace. A compiled graph fuses across regions, so it has none."""
    return nullcontext() if torch.compiler.is_compiling() else torch.profiler.record_function(name)
