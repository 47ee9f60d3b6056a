"""`fourdiff cache`: runs the frozen networks over the training pairs once, as a resumable Ray Data job."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fourdiff_core.config import ModelConfig, Precision
from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.methods import method_class
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say
from fourdiff_platform.runtime.capacity import cluster_for
from fourdiff_platform.runtime.parallel_map import map_with_model
from fourdiff_platform.runtime.prefetch import prefetch_decoding
from fourdiff_platform.store.cache import Cache, caches_of
from fourdiff_platform.store.manifest import Manifest, Shard
from fourdiff_platform.store.pairs import Pair, from_table
from fourdiff_platform.store.shards import Split, read_rows


def fill_caches(
    manifest: Manifest, config: ModelConfig, precision: Precision, features: bool, local: bool = False
) -> None:
    caches = [cache for part, cache in caches_of(manifest.location, config).items() if features or part != "features"]
    if not caches:
        raise InputError(
            "This model has no pretrained network whose output could be cached. Did you mean --preset paper?"
        )
    shards = Split(manifest, "train").shards
    for cache in caches:
        if todo := cache.missing(shards):
            size = sum(shard.rows for shard in todo) * cache.record_bytes
            say(f"Caching {cache.part} of {len(todo)} of {len(shards)} shards: {size / 1e9:.2f} GB.")
            cluster = cluster_for(manifest.location.lasting(), local=local)
            cluster.fetch(filter(None, [config.cacheable()[cache.part].weights]))
            load = partial(_load, manifest.location, cache, config, precision)
            list(map_with_model(f"Cache {cache.part}", load, todo, cluster))
        say(f"{cache.folder} is complete. Training this model on this store uses it.")


def _load(
    store: Location, cache: Cache, config: ModelConfig, precision: Precision, device: Any
) -> Callable[[Shard], None]:
    import torch

    from fourdiff_core.runtime.precision import autocast, choose_dtype
    from fourdiff_core.runtime.transfers import HostCopy, upload_batch
    from fourdiff_platform.loader.collate import decode

    dtype, size = choose_dtype(precision, device), 32 if device.type == "cuda" else 4
    of_ego = config.cacheable()[cache.part].image == "ego"
    network = method_class(config.method).cached_network(config, cache.part, device)
    framing = ModelConfig(size=config.size, framing=config.framing)

    def decode_chunk(pairs: list[Pair]) -> Any:
        return decode(pairs, framing, [0] * len(pairs), ["ego"] if of_ego else [])

    def fill(shard: Shard) -> None:
        pairs = from_table(read_rows(store, shard, np.arange(shard.rows)))
        # An instant's cameras share one ego image, and a capture's targets share their sources.
        keys = [
            pair.ego if of_ego else pair.exo if config.framing == "squeeze" else row for row, pair in enumerate(pairs)
        ]
        distinct = dict(zip(keys, pairs, strict=True))
        distinct_pairs = list(distinct.values())
        chunks = [distinct_pairs[start : start + size] for start in range(0, len(distinct_pairs), size)]
        outputs = []
        for batch in prefetch_decoding(decode_chunk, chunks):
            batch = upload_batch(batch, device)
            with torch.no_grad(), autocast(device, dtype):
                outputs.append(HostCopy([network(batch.exo if batch.ego is None else batch.ego).half()]))
        records = torch.cat([output.wait()[0] for output in outputs])
        if not records.isfinite().all():
            raise FourdiffError(f"The {cache.part} of {shard.file} overflow in {dtype}. Pass --precision fp32.")
        place = {key: index for index, key in enumerate(distinct)}
        cache.file(shard).write(records[[place[key] for key in keys]].numpy().tobytes())

    return fill
