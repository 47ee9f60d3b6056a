"""What training, scoring and serving ask of a model. docs/methods.md explains how to write one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from fourdiff_core.batch import Batch, Views
from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.methods.prior import Prior
from fourdiff_core.networks.config import DepthConfig
from fourdiff_core.networks.depth import DepthEstimator


class Loss(NamedTuple):
    per_pair: Tensor  # [B]
    logs: Mapping[str, Tensor] = MappingProxyType({})  # [B] each; their means go into the run's log


class Prediction(NamedTuple):
    ego: Tensor  # [B, 3, S, S], in [0, 1]
    depth: Tensor | None = None  # [B, S, S]
    prior: Prior | None = None

    def rows(self, rows: slice) -> Prediction:
        return self.mapped(lambda x: x[rows])

    def cpu(self) -> Prediction:
        return self.mapped(Tensor.cpu)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Prediction:
        depth = None if self.depth is None else change(self.depth)
        return Prediction(change(self.ego), depth, self.prior and self.prior.mapped(change))


class Sighting(NamedTuple):
    """The wearer's pose as each of N views shows it alone."""

    exo_from_ego: Tensor  # [N, 4, 4]
    confidence: Tensor  # [N], the probability that this is a wearer's head
    spread: Tensor  # [N], about the error to expect of the gaze, in radians


def frozen[Network: nn.Module](network: Network) -> Network:
    """Marks a network that the method's constructor loads again every time, such as a pretrained download.

    It is never trained, stays in evaluation mode, and is left out of checkpoints.
    """
    vars(network)["_fourdiff_frozen"] = True
    return network.requires_grad_(False).eval()


def depth_estimator_for(config: DepthConfig) -> DepthEstimator:
    estimator = DepthEstimator(config)
    if config.frozen_weights():
        frozen(estimator.network)
    return estimator


class Method(nn.Module, ABC):
    """A pair's loss and prediction should depend on that pair and its seed alone, not on what shares its batch."""

    Config: ClassVar[type[ModelConfig]] = ModelConfig
    uses_stored_depth: ClassVar[bool] = False  # whether batches from a store should have `exo_depth`
    has_static_predict: ClassVar[bool] = True  # false if `predict` reads tensors on the host, and so cannot be captured

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def loss(self, batch: Batch) -> Loss: ...

    @abstractmethod
    def predict(self, batch: Batch, steps: int | None = None) -> Prediction:
        """`steps` means nothing to a method that does not sample step by step."""

    @property
    def depth_estimator(self) -> DepthEstimator | None:
        """Eq. 3, if the method has it. Its network then has a rate of its own, and it places clicked points."""
        return None

    @property
    def has_depth(self) -> bool:
        return self.depth_estimator is not None

    def depth_of(self, view: Views) -> Tensor:
        """[1, S, S], of one view of one pair, for a method that `has_depth`."""
        assert self.depth_estimator is not None
        return self.depth_estimator(view.exo[0], None, None if view.given_depth is None else view.given_depth[0])

    def sight(self, views: Views) -> Sighting:
        """Of all B V views, for a method whose config `finds_pose`. It must not read their poses."""
        raise NotImplementedError(f"{type(self).__name__} cannot find the wearer's pose.")

    def prior_at(self, batch: Batch, depth: Tensor) -> Prior | None:
        """The prior alone, given the depth [B, S, S] of `batch.exo`. It is what the page shows while a point moves."""
        return None

    def references(self, batch: Batch) -> dict[str, Tensor]:
        """Images that an evaluation scores beside the prediction, by the name of their row."""
        return {}

    @classmethod
    def cached_network(cls, config: Any, part: str, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The frozen network for one entry of `config.cacheable()`, without the rest of the model."""
        raise NotImplementedError(f"{cls.__name__} cannot compute {part} ahead of training.")

    def accepts_cache(self, part: str) -> bool:
        """Whether this model would itself compute what `cached_network` does. A subclass may have replaced that."""
        return False

    def forward(self, batch: Batch) -> Loss:
        """`loss`, checked. This is what training calls and what DistributedDataParallel wraps."""
        loss = self.loss(batch)
        self._require(isinstance(loss, Loss), "loss", "a Loss", type(loss).__name__)
        for name, values in {"per_pair": loss.per_pair, **loss.logs}.items():
            self._require_shape(values, (len(batch),), "loss", f"one value for each pair in {name}")
        return loss

    @torch.no_grad()
    def generate(self, batch: Batch, steps: int | None = None) -> Prediction:
        """`predict`, checked, in fp32 and within [0, 1]. This is what validation, scoring and serving call.

        The target image and its cached latent are withheld, so that a method cannot leak them into its scores.
        """
        prediction = self.predict(replace(batch, ego=None, moments=None), steps)
        self._require(isinstance(prediction, Prediction), "predict", "a Prediction", type(prediction).__name__)
        self._require_shape(prediction.ego, tuple(batch.exo.shape), "predict", "an image for each pair")
        return prediction._replace(ego=prediction.ego.clamp(0, 1)).mapped(Tensor.float)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for network in self.frozen_networks().values():
            network.eval()
        return self

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def is_built_in(self) -> bool:
        """Some shortcuts are taken only for models whose code is known to allow them."""
        return type(self).__module__.startswith("fourdiff_core.")

    def frozen_networks(self) -> dict[str, nn.Module]:
        """Those marked by `frozen`, unless a subclass has made them trainable again."""
        marked = {name: network for name, network in self.named_modules() if "_fourdiff_frozen" in vars(network)}
        return {name: x for name, x in marked.items() if not any(p.requires_grad for p in x.parameters())}

    def own_weights(self) -> dict[str, Tensor]:
        """What a checkpoint holds: everything but the frozen networks."""
        left_out = tuple(f"{name}." for name in self.frozen_networks())
        return {name: x for name, x in self.state_dict().items() if not name.startswith(left_out)}

    def _require_shape(self, value: Any, shape: tuple[int, ...], function: str, wanted: str) -> None:
        found = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        self._require(found == list(shape), function, f"{wanted}, as a tensor {list(shape)}", found)

    def _require(self, holds: bool, function: str, wanted: str, found: object) -> None:
        if not holds:
            raise InputError(f"{type(self).__name__}.{function} must return {wanted}, not {found}.")
