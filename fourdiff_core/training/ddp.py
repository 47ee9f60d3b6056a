"""Sharing gradients between workers."""

import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook, fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from fourdiff_core.networks.hub_depth import HubDepth
from fourdiff_core.runtime.compiling import LossModule

# torch.compile splits its graph at each bucket, so that the all-reduce of one overlaps the backward pass of the next.
# DDP's default of 25 MB would split the paper's model into 80 graphs.
BUCKET_MEGABYTES = 200


def wrap_in_ddp(loss_module: LossModule, compress_to: torch.dtype | None) -> DistributedDataParallel:
    """Average each bucket of gradients while the backward pass computes the next, in `compress_to` if it is given."""
    model = loss_module.model
    # DDP waits for the gradient of every trainable weight, unless it looks at each step for those that got none.
    all_used = model.is_built_in and not any(isinstance(network, HubDepth) for network in model.modules())
    ddp = DistributedDataParallel(
        loss_module, gradient_as_bucket_view=True, find_unused_parameters=not all_used, bucket_cap_mb=BUCKET_MEGABYTES
    )
    loss_module.splits_graph = sum(p.nbytes for p in model.parameters() if p.requires_grad) > BUCKET_MEGABYTES * 2**20
    if compress_to:  # fp16 has the range only for gradients that are loss-scaled
        ddp.register_comm_hook(None, fp16_compress_hook if compress_to == torch.float16 else bf16_compress_hook)
    return ddp
