"""Says where one training step waits for a pretend `cuda:0`. That patches torch, so this is a program.

It takes a JSON list of cases, {"settings": the model's, "precision": "bf16", "cached": ["moments"]}, and prints a line
of JSON for each: how often the host waited, by place. Nothing is computed, so the paper's size costs no more than any.
"""

import json
import os
import sys
import weakref
from functools import cache

import pretend_cuda
import torch

from fourdiff_core.batch import Batch, Views
from fourdiff_core.config import OptimizerConfig
from fourdiff_core.hub import random_weights
from fourdiff_core.methods import build_method, model_config
from fourdiff_core.runtime.precision import choose_dtype
from fourdiff_core.runtime.transfers import upload_batch
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.training.ranks import Ranks
from fourdiff_platform.training.step_queue import StepQueue
from helpers.pretend_streams import install_pretend_cuda

PAIRS = 2
aten, plain_dispatch = torch.ops.aten, pretend_cuda.dispatch
pinned = weakref.WeakSet()  # of storages, so that a view of a pinned tensor is pinned too


def dispatch(func, args, kwargs):
    """The pretend device's own, but it knows pinned memory, and makes up the values that it has not computed."""
    op = func.overloadpacket
    if op is aten._fused_sgd_:
        return None
    if op is aten.is_pinned:
        return not args[0].is_cuda and args[0].untyped_storage() in pinned
    if op is aten._to_copy and args[0].is_cuda and kwargs.get("device") == torch.device("cpu"):
        pretend_cuda.sync("copy to host")
        return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
    if op is aten.copy_ and args[1].is_cuda and args[2:] == (True,) and dispatch(aten.is_pinned.default, args, {}):
        return args[0]
    if op in (aten.nonzero, aten.bincount) and args[0].is_cuda:
        pretend_cuda.sync(op.__name__)
        shape = (1, args[0].ndim) if op is aten.nonzero else (1,)
        return pretend_cuda.wrap(torch.empty(shape, dtype=torch.long, device="meta"))

    before = pretend_cuda.S.syncs.copy() if op is aten._to_copy and kwargs.get("non_blocking") else None
    result = plain_dispatch(func, args, kwargs)
    if before is not None and dispatch(aten.is_pinned.default, args, {}):
        pretend_cuda.S.syncs = before
    if op in (aten._pin_memory, aten.pin_memory) or kwargs.get("pin_memory"):
        pinned.add(result.untyped_storage())
    return result


def check_the_count(device):
    """A copy is free only if it is both pinned and non-blocking."""
    for pin in (False, True):
        for non_blocking in (False, True):
            pretend_cuda.S.syncs.clear()
            (torch.ones(2).pin_memory() if pin else torch.ones(2)).to(device, non_blocking=non_blocking)
            assert pretend_cuda.S.syncs.total() == (0 if pin and non_blocking else 1)


@cache
def model_on(device, config):
    """With no memory behind its weights. What is neither a weight nor a buffer stays on the CPU, as in training."""

    def without_values(module, name, parameter):
        return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with random_weights(), torch.nn.modules.module.register_module_parameter_registration_hook(without_values):
        model = build_method(config)
    with pretend_cuda.gpu(backing="meta"):
        return model.to(device)


def blank_batch(config, cached):
    """On the CPU, as a loader gives it."""
    exo, ego = torch.zeros(2, PAIRS, 3, config.size, config.size, dtype=torch.uint8)
    K, pose = torch.eye(3).repeat(PAIRS, 1, 1), torch.eye(4).repeat(PAIRS, 1, 1)
    stored = {part: torch.zeros(PAIRS, *config.cacheable()[part].shape, dtype=torch.float16) for part in cached}
    if config.training_views():
        size, present = torch.ones(PAIRS, 2, 2), torch.ones(PAIRS, 2, dtype=torch.bool)
        stored["views"] = Views(*(torch.stack([x, x], dim=1) for x in (exo, K, pose, exo)), size, present)
    return Batch(exo, K, K, pose, list(range(PAIRS)), ego, torch.ones_like(ego[:, 0], dtype=torch.bool), **stored)


def waits(settings, precision, cached):
    config = model_config(settings)
    model, batch = model_on(pretend_cuda.DEVICE, config), blank_batch(config, cached)
    with pretend_cuda.gpu(backing="meta") as device:
        check_the_count(device)
        engine = TrainingEngine(
            model, OptimizerConfig(clip_norm=1, muon=config.method == "plus"), choose_dtype(precision, device)
        )
        queue = StepQueue(Ranks(device))
        pretend_cuda.S.syncs.clear()
        queue.push(1, engine.train_step([upload_batch(batch, device)], 1 / PAIRS), False, False)
        assert not list(queue.pop_finished(wait=False))
    return pretend_cuda.S.syncs


if __name__ == "__main__":
    install_pretend_cuda()
    pretend_cuda.dispatch = dispatch
    for case in json.loads(sys.argv[1]):
        print(json.dumps(waits(**case)), flush=True)
    os._exit(0)  # the patched torch does not survive its own destructors
