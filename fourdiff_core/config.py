"""The settings that every method has, and those of diffusion and of the optimiser. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

from fourdiff_core.errors import InputError
from fourdiff_core.hub import HubFiles
from fourdiff_core.settings import setting

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Framing = Literal["squeeze", "crop"]
Solver = Literal["ddim", "dpm++"]
MAX_VIEWS = 5


class Sampling(NamedTuple):
    """How a method that generates step by step does so, unless it is told otherwise."""

    steps: int
    max_steps: int
    solver: str
    min_steps: int = 1


class Cacheable(NamedTuple):
    """A frozen network's output for one pair, which `fourdiff cache` can store."""

    network: str  # a short name, for the cache's folder
    weights: HubFiles | None
    image: Literal["exo", "ego"]  # what the network is given
    shape: tuple[int, ...]


@dataclass(frozen=True)
class ModelConfig:
    """A method with settings of its own names a subclass of this as its `Config`."""

    method: str = setting(
        "4diff", "4diff, plus, a baseline (3dim, pix2pix or gnt), or your own as package.module:Class."
    )
    size: int = setting(256, "Side of the model's exo and ego images.", ge=16, le=1024)
    framing: Framing = setting("squeeze", "How the exo image becomes square: squeezed, or cropped around the wearer.")

    def __post_init__(self) -> None:
        """A subclass checks here that its settings fit together, and raises InputError if they do not."""

    def frozen_weights(self) -> dict[str, HubFiles]:
        """The downloads that a saved model names instead of holding, by the part of the model that they are."""
        return {}

    def downloads(self) -> list[HubFiles]:
        """All that training from the start must fetch."""
        return list(self.frozen_weights().values())

    def cacheable(self) -> dict[str, Cacheable]:
        """By the field of `Batch` that each fills."""
        return {}

    def sampling(self) -> Sampling | None:
        return None

    def needs_depth(self) -> bool:
        """Whether the model has no estimate of its own, so that each image must come with its measured depth."""
        return False

    def finds_pose(self) -> bool:
        """Whether the model has a pose head."""
        return False

    def without_wearer(self) -> Self:
        """These settings for a store in whose exo images nobody wears the ego camera."""
        return self

    def trained_on_lpips(self) -> bool:
        """Reports say so beside such a model's scores."""
        return False

    def training_views(self) -> int | None:
        """The most exo views that a training pair gets, for a method that reads `Batch.views`."""
        return None

    def for_prediction(self, solver: Solver | None = None) -> Self:
        """These settings as a trained model is loaded with them."""
        return self

    def require_size(self, minimum: int = 1, multiple_of: int = 1, because: str = "") -> None:
        if self.size < minimum:
            raise InputError(f"model.size must be at least {minimum} for {self.method}, not {self.size}.")
        if self.size % multiple_of:
            raise InputError(f"model.size ({self.size}) must be a multiple of {because} ({multiple_of}).")


def check_steps(config: ModelConfig, steps: int | None) -> None:
    sampling = config.sampling() or Sampling(1, 1000, "")
    if steps is not None and not sampling.min_steps <= steps <= sampling.max_steps:
        raise InputError(
            f"steps must be from {sampling.min_steps} to {sampling.max_steps} for this model, not {steps}."
        )


def check_views(config: ModelConfig, count: int) -> None:
    if config.training_views() is None and count != 1:
        raise InputError(f"The method {config.method} takes one exo view, not {count}. `plus` takes several.")
    if not 1 <= count <= MAX_VIEWS:
        raise InputError(f"Give from 1 to {MAX_VIEWS} exo views, not {count}.")


@dataclass(frozen=True)
class DiffusionConfig:
    objective: Literal["noise", "flow", "flow_image"] = setting(
        "noise", "Predict the noise (the paper), or flow matching that predicts the velocity or the clean image."
    )
    train_steps: int = setting(1000, "Noise levels of the `noise` objective.", ge=2)
    shift: float = setting(1.0, "For flow matching: above 1, training and sampling favour noisier times.", gt=0)
    times: Literal["uniform", "logit_normal"] = setting("uniform", "How training draws its noise levels.")
    solver: Solver = setting("ddim", "For the `noise` objective. DPM-Solver++ (2M) is the better in a few steps.")
    sample_steps: int = setting(20, "DDIM or Euler steps for one image.", ge=1, le=1000)

    def __post_init__(self) -> None:
        if self.solver not in get_args(Solver):
            raise InputError(f"The solver must be ddim or dpm++, not {self.solver!r}.")
        if self.solver != "ddim" and self.objective != "noise":
            raise InputError(
                f"The {self.solver} solver is for the `noise` objective, and this model's is {self.objective}."
            )
        if self.sample_steps > self.train_steps:
            raise InputError("model.diffusion.sample_steps cannot exceed model.diffusion.train_steps.")


@dataclass(frozen=True)
class OptimizerConfig:
    lr: float = setting(1e-4, "Adam's rate for the denoiser, s and t.", gt=0)
    depth_lr: float = setting(1e-5, "Adam's rate for the depth network.", gt=0)
    beta1: float = setting(0.9, "Adam's first-moment decay.", ge=0, lt=1)
    beta2: float = setting(0.999, "Adam's second-moment decay.", gt=0, lt=1)
    warmup_steps: int = setting(0, "Steps over which the rates rise from zero.", ge=0)
    decay_steps: int = setting(0, "Step by which the rates have fallen to a twentieth; 0 keeps them constant.", ge=0)
    clip_norm: float = setting(0.0, "Largest gradient norm of each of the two groups; 0 does not clip.", ge=0)
    ema_decay: float = setting(0.9999, "Decay of the averaged weights, after their warm-up.", ge=0, lt=1)
    muon: bool = setting(False, "Train the hidden weight matrices by Muon at the same rate, and only the rest by Adam.")
