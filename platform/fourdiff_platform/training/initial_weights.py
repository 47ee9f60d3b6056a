"""The weights that a new run starts from."""

from typing import Any

import torch

from fourdiff_core.card import frozen_names
from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.export import check_shapes, checked_weights, load_weights, shapes_in
from fourdiff_core.hub import random_weights
from fourdiff_core.methods import build_method, is_outside
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.methods.method import Method
from fourdiff_core.methods.plus.model import Plus
from fourdiff_core.training.depth_start import calibrate
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import warn
from fourdiff_platform.loader.collate import EVERYTHING, decode, parts_for
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.depth_fit import fitted_depth
from fourdiff_platform.training.job import Job
from fourdiff_platform.training.logger import Logger

CALIBRATION_PAIRS = 32


def check_initial(initial: SavedModel, config: ModelConfig) -> None:
    """That the weights are whole and fit the model, before any worker is started."""
    with random_weights(), torch.device("cpu" if is_outside(config.method) else "meta"):
        model = build_method(config)
    new = {name: list(x.shape) for name, x in _pose_head(model).items()}
    with initial.weights_file() as file:
        initial.card.check_hash(Location.of(file).sha256(), initial)
        try:
            check_shapes(model, new | _for_model(shapes_in(file), model), initial)
        except InputError as error:
            remedy = (
                f"Give the method and the model settings that it was trained with: its method is {initial.card.method}."
            )
            raise InputError(f"--init-from: {error}\n{remedy}") from None
    if initial.card.frozen != frozen_names(config):
        warn(f"{initial.name} was trained with other frozen networks, {initial.card.frozen}, so it has to adapt.")


def start_weights(model: Method, job: Job, split: Split, dtype: torch.dtype, logger: Logger) -> float | None:
    """Returns the share of the ego image that the prior then covers, if it was measured."""
    if initial := job.initial:
        with initial.weights_file() as file:
            weights = _for_model(checked_weights(initial.card, file, initial), model)
            load_weights(model, _pose_head(model) | weights, initial)
    if not isinstance(model, FourDiff | Plus):
        return None
    radius = model.config.prior.head_radius if isinstance(model, FourDiff) else model.config.lookup.head_radius
    model.head_radius.fill_(radius if job.manifest.has_wearer else 0)
    if model.depth is None or initial:
        return None

    if model.config.fits_depth:
        if split.has_depth():
            use_cache = job.run.config.use_cache
            model.depth.load_state_dict(
                fitted_depth(model.config, split, model.device, dtype, use_cache, logger.progress)
            )
        else:
            logger.send("warning", message="The store has no depth to fit the U-Net to, so it starts from scratch.")
    pairs = split.pairs(rows := split.sample(CALIBRATION_PAIRS))
    batch = decode(pairs, model.config, [0] * len(pairs), parts_for(model, *EVERYTHING)).to(model.device)
    caches = (cache for cache in job.caches if cache.part == "disparity" and model.accepts_cache(cache.part))
    cached = (torch.from_numpy(x.read_records(split.pieces(rows))).to(batch.exo) for x in caches)
    s, t, method, coverage = calibrate(model, batch, dtype, next(cached, None))
    fitted = f"Fitted the depth's scale s = {s:.4g} and shift t = {t:.4g} to the {method}. "
    covered = f"The exo image, moved into the ego camera, covers {coverage:.0%} of it."
    logger.send("note", message=covered if model.config.needs_depth() else fitted + covered)
    return coverage


def _pose_head(model: Method) -> dict[str, torch.Tensor]:
    """Weights to start from need not have one, since only a store with a wearer trains it."""
    return model.pose.state_dict(prefix="pose.") if isinstance(model, Plus) and model.pose else {}


def _for_model(weights: dict[str, Any], model: Method) -> dict[str, Any]:
    drops_head = isinstance(model, Plus) and model.pose is None
    return {name: x for name, x in weights.items() if not (drops_head and name.startswith("pose."))}
