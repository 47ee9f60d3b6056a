"""The second stage of the training stream: decoding a block of pairs into one batch for each step."""

import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from fourdiff_core.batch import Batch
from fourdiff_core.config import MAX_VIEWS, ModelConfig
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.loader.reader import EncodedBlock, StepIdentity


@dataclass(frozen=True)
class _MultiViewConfig(ModelConfig):
    def training_views(self) -> int:
        return MAX_VIEWS


class DecodedStep(NamedTuple):
    identity: StepIdentity
    batch: Batch  # without seeds

    def to_buffers(self) -> list[bytes]:
        """Return a header and each tensor's memory. Strides are kept, since they decide the kernels' rounding."""
        arrays = {}
        for name, tensor in self.batch.get_tensors().items():
            order = tensor.dim_order()
            arrays[name] = np.ascontiguousarray(tensor.permute(order).numpy()), order
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps((self.identity, arrays), protocol=5, buffer_callback=buffers.append)
        header += bytes(-len(header) % 8)  # keeps the buffers that follow it in a block aligned
        return [header, *(bytes(buffer) for buffer in buffers)]

    @classmethod
    def from_buffers(cls, buffers: list[Any]) -> Self:
        """Images and cached records stay in `buffers`. The rest is copied, since a method may change it in place."""
        identity, arrays = pickle.loads(buffers[0], buffers=buffers[1:])
        tensors = {}
        for name, (array, order) in arrays.items():
            is_shared = array.dtype in (np.uint8, np.float16) and array.flags.aligned
            array = array if is_shared else array.copy()
            tensors[name] = torch.from_dlpack(array.transpose(np.argsort(order)))
        return cls(identity, Batch.from_tensors(tensors, []))


def decode_block(block: EncodedBlock) -> list[DecodedStep]:
    spec = block.spec
    config = (_MultiViewConfig if spec.has_views else ModelConfig)(size=spec.size, framing=spec.framing)
    unread_caches = [cache for cache in spec.caches if cache.part not in block.records]
    records = block.records | {cache.part: cache.read_records(block.pieces) for cache in unread_caches}
    steps = []
    start = 0
    for identity in block.identities:
        slot_count, view_count = np.shape(identity.rows)
        stop = start + slot_count * view_count
        batch = decode(block.pairs[start:stop], config, [], spec.parts, view_count)
        cached: dict[str, Any] = {part: torch.from_numpy(values[start:stop]) for part, values in records.items()}
        if batch.views:
            cached = {part: values.unflatten(0, (slot_count, view_count)) for part, values in cached.items()}
            batch = replace(batch, views=replace(batch.views, **cached))
        else:
            batch = replace(batch, **cached)
        steps.append(DecodedStep(identity, batch))
        start = stop
    return steps
