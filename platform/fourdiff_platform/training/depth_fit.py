"""The small presets' stand-in for MiDaS: a U-Net fitted to a store's depth once, and kept beside the store.

Like real pretrained weights, it is the same for every seed.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from fourdiff_core.methods.fourdiff.config import FourDiffConfig
from fourdiff_core.methods.plus.config import PlusConfig
from fourdiff_platform.io.locations import Location, StorageError
from fourdiff_platform.loader.reader import DecodeSpec, StreamSpec
from fourdiff_platform.loader.sampler import Sampler
from fourdiff_platform.store.shards import Split

if TYPE_CHECKING:
    import torch

VERSION = 1  # raise it when the same settings would give other weights
BATCH = {"unet": 16, "folded": 8}
WithDepth = FourDiffConfig | PlusConfig
MAX_SKIPPED = 50  # batches without any depth, for each step of the fit


def fitted_file(config: WithDepth, split: Split) -> Location:
    shards = [shard.sha256 for shard in split.shards]
    key = json.dumps([VERSION, config.size, config.framing, config.depth.width, config.depth.fit_steps, shards])
    return (
        split.store
        / "cache"
        / f"depth-{config.depth.network}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.safetensors"
    )


def fitted_depth(
    config: WithDepth,
    split: Split,
    device: torch.device,
    dtype: torch.dtype,
    use_cache: bool,
    progress: Callable[[str, int, int, str], None],
) -> dict[str, torch.Tensor]:
    """The state of a `DepthEstimator`."""
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load, save

    from fourdiff_core.networks.depth import DepthEstimator
    from fourdiff_core.training.depth_start import pretrain_depth
    from fourdiff_platform.loader.stream import iter_local_batches

    file, steps = fitted_file(config, split), config.depth.fit_steps
    if use_cache:
        with suppress(FileNotFoundError, SafetensorError):
            return load(file.read())
    torch.manual_seed(0)
    depth = DepthEstimator(config.depth).to(device)
    sampler = Sampler(split.row_groups, min(BATCH[config.depth.network], len(split)), seed=1)
    decode_spec = DecodeSpec(config.size, config.framing, parts=("exo_depth",))
    batches = iter_local_batches(
        StreamSpec(split, sampler, range(steps * MAX_SKIPPED), decode_spec), range(sampler.batch_size)
    )
    with_depth = (batch for batch in batches if batch.exo_depth is not None and batch.exo_depth.any())
    with closing(batches):
        pretrain_depth(
            depth,
            with_depth,
            steps,
            dtype,
            lambda step, error: progress("Fit depth", step, steps, f"error {error:.1%}"),
        )
    weights = {name: x.contiguous().cpu() for name, x in depth.state_dict().items()}
    if use_cache:
        with suppress(StorageError):  # a store may be read-only
            file.write(save(weights))
    return weights
