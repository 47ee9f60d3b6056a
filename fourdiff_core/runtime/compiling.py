"""A method's loss and its backward pass as one compiled graph, with CUDA graphs on a GPU."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fourdiff_core.batch import Batch
from fourdiff_core.methods.method import Loss, Method
from fourdiff_core.noise import NoiseStream, PredrawnSeeds, RecordingSeeds, draw_noise

IMAGE_PADDING = 128  # pixels. Each distinct shape of `Views.image` records another CUDA graph.


def select_compile_options(device: torch.device) -> dict[str, Any] | None:
    """Return the arguments of `torch.compile` for `device`, or None if it cannot compile."""
    has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None
    if device.type == "cuda" and not (has_compiler and torch.cuda.get_device_capability(device)[0] >= 8):
        return {"backend": "cudagraphs"}  # Triton needs a C compiler and an Ampere GPU; eager kernels need neither
    if not has_compiler:
        return None
    # This is the mode "reduce-overhead", with torch's own generator for a method's dropout.
    return {"options": {"triton.cudagraphs": device.type == "cuda", "fallback_random": True}}


def get_static_inputs(batch: Batch) -> dict[str, Tensor]:
    """Return the tensors of `batch` with contiguous strides, and on a GPU with few distinct shapes."""
    if batch.views and batch.exo.is_cuda:
        batch = replace(batch, views=batch.views.pad_images(IMAGE_PADDING))
    return {name: tensor.reshape(-1).view(tensor.shape) for name, tensor in batch.get_tensors().items()}


class LossModule(nn.Module):
    """Computes a method's loss, eagerly or compiled. This is the module that DistributedDataParallel wraps."""

    def __init__(self, model: Method) -> None:
        super().__init__()
        self.model = model
        self.splits_graph = False  # at DDP's buckets
        self.compiled_loss: Callable[..., Loss] | None = None
        self.noise_streams: list[NoiseStream] = []
        self.max_views = 1

    def compile_loss(self, batches: list[Batch], options: dict[str, Any]) -> None:
        """Have later calls compiled with `options`. `batches` show the loss's random draws and the most views."""
        seeds = RecordingSeeds(batches[0].seeds)
        with torch.no_grad():
            self.model(replace(batches[0], seeds=seeds))
        self.noise_streams = seeds.streams
        self.max_views = max(batch.views.present.shape[1] if batch.views else 1 for batch in batches)
        self.compiled_loss = torch.compile(_compute_loss, dynamic=False, **options)

    def forward(self, batch: Batch) -> Loss:
        if self.compiled_loss is None:
            return self.model(batch)
        # Three steps of four have one view, and a graph of their own. All other view counts share one, by padding.
        if batch.views and batch.views.present.shape[1] > 1:
            batch = replace(batch, views=batch.views.pad_views(self.max_views))
        tensors = get_static_inputs(batch)
        if batch.views:
            torch._dynamo.maybe_mark_dynamic(tensors["views.image"], [3, 4])  # the stored resolution varies
        noise = draw_noise(self.noise_streams, batch.seeds, batch.exo.device)
        torch.compiler.cudagraph_mark_step_begin()
        with torch._dynamo.config.patch(optimize_ddp=self.splits_graph):  # torch has no public form of this switch
            return self.compiled_loss(self.model, tensors, noise)


def _compute_loss(model: Method, tensors: dict[str, Tensor], noise: list[list[Tensor]]) -> Loss:
    return model(Batch.from_tensors(tensors, PredrawnSeeds(len(tensors["exo"]), noise)))
