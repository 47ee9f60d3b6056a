"""Comparing two ways of computing a method's loss and gradient, such as compiled against eager."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.methods.method import Loss, Method
from fourdiff_core.runtime.precision import autocast

# The largest relative difference that rounding explains, for the loss and for the gradient.
TOLERANCE = {torch.float32: (0.01, 0.05), torch.bfloat16: (0.05, 0.25), torch.float16: (0.05, 0.25)}
FP16_LOSS_SCALES = (2.0**16, 2.0**12, 2.0**8, 2.0**4, 1.0, 2.0**-4)
SAMPLES_PER_PARAMETER = 10_000


class GradientSample(NamedTuple):
    loss: float
    gradient: Tensor  # some entries of each parameter's gradient, on the CPU
    is_finite: bool  # of the whole gradient


class Difference(NamedTuple):
    """Relative differences. They are infinite if only the reference is finite."""

    loss: float
    gradient: float

    def is_within_tolerance(self, dtype: torch.dtype) -> bool:
        return all(value <= limit for value, limit in zip(self, TOLERANCE[dtype], strict=True))


def sample_gradient(
    model: Method, compute_loss: Callable[[Batch], Loss], batch: Batch, dtype: torch.dtype
) -> GradientSample:
    """Compute the mean loss of `batch` and sample its gradient, without accumulating into `.grad`.

    The sample leaves out the depth estimator, whose gradient through a renderer is ill-conditioned: rounding alone
    changes it completely. In fp16, the loss scale is lowered until the gradient is finite, as in training.
    """
    parameters = [p for p in model.parameters() if p.requires_grad]
    excluded = set(model.depth_estimator.parameters()) if model.depth_estimator else set()
    for scale in FP16_LOSS_SCALES if dtype == torch.float16 else (1.0,):
        torch.manual_seed(0)
        with autocast(batch.exo.device, dtype):
            loss = compute_loss(batch).per_pair.mean()
        gradients = torch.autograd.grad(loss * scale, parameters, materialize_grads=True)
        if is_finite := bool(torch.nn.utils.get_total_norm(gradients).isfinite()):
            break
    samples = [
        gradient.flatten()[:: max(1, gradient.numel() // SAMPLES_PER_PARAMETER)].cpu()
        for parameter, gradient in zip(parameters, gradients, strict=True)
        if parameter not in excluded
    ]
    return GradientSample(loss.item(), torch.cat([torch.zeros(0), *samples]) / scale, is_finite)


def compare_gradients(actual: GradientSample, expected: GradientSample) -> Difference:
    """Return how far `actual` is from `expected`, relative to the latter."""
    gradient_error = (actual.gradient - expected.gradient).norm() / expected.gradient.norm().clamp(min=1e-12)
    return Difference(
        abs(actual.loss - expected.loss) / max(abs(expected.loss), 1e-12),
        float(gradient_error) if actual.is_finite or not expected.is_finite else math.inf,
    )


@contextmanager
def perturb_zero_parameters(model: Method) -> Iterator[None]:
    """Give random values to the parameters that are all zero, and afterwards restore them and the buffers.

    A zero-initialized output layer makes the loss independent of the layers before it, which would hide their errors.
    """
    parameters = [p for p in model.parameters() if p.requires_grad and p.ndim > 1 and not p.any()]
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in parameters:
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * 0.2 / parameter[0].numel() ** 0.5)
    try:
        yield
    finally:
        with torch.no_grad():
            for parameter in parameters:
                parameter.zero_()
            for name, buffer in buffers.items():
                model.get_buffer(name).copy_(buffer)
