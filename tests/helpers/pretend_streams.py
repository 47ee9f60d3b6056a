"""Gives the pretend `cuda:0` streams and events that do nothing. It has no CUDA graphs, so sampling stays eager."""

from contextlib import nullcontext
from unittest.mock import Mock

import pretend_cuda
import torch

from fourdiff_core.runtime import cuda_graphs


def install_pretend_cuda():
    pretend_cuda.install()
    torch.cuda.current_stream = torch.cuda.Stream = lambda *arguments: Mock()
    torch.cuda.stream = lambda stream: nullcontext()
    pretend_cuda.Cuda.record_stream = lambda tensor, stream: None
    cuda_graphs.MAX_STEPS = -1
