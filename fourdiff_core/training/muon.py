"""Muon (Jordan et al., 2024), for convolutions as well as linear layers.

torch's own works in bf16 on every device, which takes most of a training step on a CPU that only emulates it.
"""

from collections import defaultdict
from functools import reduce

import torch
from torch import Tensor

MIN_SIDE = 32  # a narrower matrix is a network's input or output, which Adam suits better
MOMENTUM = 0.95
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 4  # Newton and Schulz's iteration, with Muon's coefficients
ADAM_RMS = 0.2  # updates are scaled to about the size of Adam's, so that both take one rate


def suits_muon(weight: Tensor) -> bool:
    if weight.ndim == 4 and not weight.is_contiguous(memory_format=torch.channels_last):
        return False  # its matrix would be a copy
    return weight.ndim in (2, 4) and min(_matrix(weight).shape) >= MIN_SIDE


class Muon:
    """It works on views of the weights as matrices, which share their memory."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.matrices = {weight: _matrix(weight.detach()) for weight in weights}
        self._states: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    def step(self, learning_rate: float, is_finite: Tensor | None = None) -> None:
        """Update the weights and clear their gradients, so that Adam, which also holds them, skips them.

        Args:
            learning_rate: The rate that Adam would use.
            is_finite: A boolean scalar on the device. If it is false, neither weights nor momenta change.
        """
        groups: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)  # by the shorter side
        for weight, matrix in self.matrices.items():
            if weight.grad is not None:
                direction = self._update_momentum(weight, is_finite)
                is_tall = len(matrix) > matrix.shape[1]
                groups[min(matrix.shape)].append((matrix.T, direction.T) if is_tall else (matrix, direction))
        for group in groups.values():
            factors = _compute_orthogonalizing_factors(torch.stack([x @ x.T for _, x in group]))
            if is_finite is not None:
                factors = factors * is_finite
            for (matrix, direction), factor in zip(group, factors, strict=True):
                matrix.addmm_(factor, direction, alpha=-learning_rate * ADAM_RMS * matrix.shape[1] ** 0.5)

    def _update_momentum(self, weight: Tensor, is_finite: Tensor | None) -> Tensor:
        """Move the gradient into the momentum, and return Nesterov's direction as a matrix."""
        assert weight.grad is not None
        gradient = _matrix(weight.grad)
        weight.grad = None
        state = self.state_of(weight)
        if not state:
            state["momentum_buffer"] = torch.zeros_like(self.matrices[weight])
        momentum = state["momentum_buffer"]
        if is_finite is not None:
            gradient = gradient.where(is_finite, momentum)
        return gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)

    def state_of(self, weight: Tensor) -> dict[str, Tensor]:
        return self._states[weight]


def _compute_orthogonalizing_factors(gram: Tensor) -> Tensor:
    """For the Gram matrices x xᵀ [N, M, M] of wide matrices x, return F [N, M, M] such that F x is nearly orthogonal.

    Each iteration multiplies x by a polynomial in x xᵀ, so all of them can run on that smaller matrix, in a batch.
    """
    a, b, c = QUINTIC
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-14)[:, None, None]
    gram = gram / squared_norm
    factors = []
    for iteration in range(1, ITERATIONS + 1):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        factors.append(factor)
        if iteration < ITERATIONS:
            gram = factor @ gram @ factor
    return reduce(torch.bmm, factors) * squared_norm.rsqrt()


def _matrix(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).flatten(1) if weight.ndim == 4 else weight
