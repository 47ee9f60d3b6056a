import pytest
import torch

from fourdiff_core.methods import build_method
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.runs.settings import configure, layered
from fourdiff_platform.sources.rooms.takes import film

CPU = torch.device("cpu")
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_gpu)]


def resolve(flags, file=None):
    return configure(layered(flags, file))


def tiny_config(**changes):
    return resolve({"preset": "tiny"} | {name.replace("__", "."): value for name, value in changes.items()})


def awake(model):
    """A new denoiser outputs zeros, which would hide most mistakes."""
    with torch.no_grad():
        networks = [getattr(model, name) for name in ("denoiser", "drafter") if hasattr(model, name)]
        for parameter in (parameter for network in networks for parameter in network.parameters()):
            if not parameter.any():
                parameter.normal_(0, 0.05)
    return model


def tiny_model(**changes):
    torch.manual_seed(0)
    return awake(build_method(tiny_config(**changes).model))


def room_pairs(rooms=1, size=32):
    return [pair for room in range(rooms) for pair in film(0, room, 0, "train", size, 2, 2)]


def room_batch(config, rooms=1):
    pairs = room_pairs(rooms, config.size)
    return decode(pairs, config, list(range(len(pairs)))).to(CPU)


def make_view_batch(config, view_count, first_seed=0, pair_count=2):
    """Each pair has `view_count` views, if the method takes several."""
    view_count = view_count if config.training_views() else 1
    pairs = [pair for room in range(pair_count) for pair in film(0, room, 0, "train", config.size, 4, 1)]
    rows = [pairs[4 * index + view] for index in range(pair_count) for view in range(view_count)]
    parts = ["ego", "given_depth"] if config.needs_depth() else ["ego"]
    return decode(rows, config, list(range(first_seed, first_seed + pair_count)), parts, view_count)
