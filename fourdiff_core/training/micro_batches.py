"""How many pairs fit in one forward and backward pass."""

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from fourdiff_core.batch import Batch
from fourdiff_core.runtime.precision import autocast
from fourdiff_core.training.engine import TrainingEngine

HEADROOM = 1.6  # over what is kept for the backward pass: gradients in flight, frozen networks, fragmentation


def pairs_that_fit(engine: TrainingEngine, pair: Batch, budget: int) -> int:
    """From what a pass over `pair` keeps for its backward pass. `budget` is the bytes that the process may hold.

    It counts bytes instead of watching the allocator, so that the answer is the same each time that a run resumes.
    """
    model = engine.model
    weights = {p.untyped_storage().data_ptr() for p in model.parameters()}
    kept: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights and not _is_cast_weight(tensor):
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with (
        torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor),
        autocast(engine.device, engine.dtype),
    ):
        model(pair.to(engine.device))
    return max(1, int((budget - fixed_bytes(engine)) / (HEADROOM * max(1, sum(kept.values())) / len(pair))))


def fixed_bytes(engine: TrainingEngine) -> int:
    """What a step needs whatever the size of its batch."""
    trained = sum(p.nbytes for p in engine.parameters.values())
    copies = 3.5  # a gradient, Adam's two moments, and autocast's 16-bit weight
    if isinstance(engine.module, DistributedDataParallel):
        copies += 1.5  # DDP's bucket, which a new gradient stands beside until it is copied, and its 16-bit form
    return int(sum(x.nbytes for x in [*engine.model.parameters(), *engine.ema.values()]) + copies * trained)


def _is_cast_weight(tensor: Tensor) -> bool:
    """Autocast's copy of a weight does not grow with the batch. It is at most a cast and a transpose from its leaf."""
    node = tensor.grad_fn
    for _ in range(2):
        if node is None or len(node.next_functions) != 1:
            return False
        node = node.next_functions[0][0]
        if hasattr(node, "variable"):
            return True
    return False
