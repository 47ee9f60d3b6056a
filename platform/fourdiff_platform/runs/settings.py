"""A run's settings, and their layers: the preset or the stored run, FOURDIFF_CONFIG, --config, flags."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from fourdiff_core.config import ModelConfig, OptimizerConfig, Precision
from fourdiff_core.errors import InputError
from fourdiff_core.hub import is_hub_name, pinned
from fourdiff_core.methods import BUILT_IN, config_class, is_outside, model_config
from fourdiff_core.methods.fourdiff.config import FourDiffConfig
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT
from fourdiff_core.settings import build, check_names, flatten, leaves, setting, suggestion
from fourdiff_platform.runs.presets import PRESETS, method_values

Values = dict[str, Any]  # settings by dotted name
# These say how a run is carried out. It may go on with other values of them; any other change makes another run.
FREE = (
    *("preset", "name", "data", "steps", "workers", "device", "micro_batch_size", "precision", "use_cache"),
    *("checkpoint_every", "log_every", "max_failures", "cpus_per_worker", "wandb."),
    *("min_workers", "wait_minutes"),
    *("compile", "profile_steps", "compress_gradients", "model.prior.backend"),
)


@dataclass(frozen=True)
class ValidationConfig:
    pairs: int = setting(512, "Fixed pairs of the `val` split that are scored at each checkpoint.", ge=0, le=20_000)
    metric: Literal["lpips", "psnr", "ssim"] = setting("lpips", "Picks the best checkpoint. LPIPS downloads VGG16.")


@dataclass(frozen=True)
class WandbConfig:
    project: str | None = setting(None, "Also log to this Weights & Biases project.")
    group: str | None = setting(None, "Its group.")


@dataclass(frozen=True)
class TrainConfig:
    preset: str = setting("demo", f"The starting point for all other settings: {', '.join(PRESETS)}.")
    name: str | None = setting(None, "The run's folder under runs/. By default the preset, then the store's name.")
    data: str | None = setting(None, "A pair store. The small presets default to built-in rooms.")
    steps: int = setting(300_000, "Optimisation steps. Raise it to extend a finished run.", ge=1, le=100_000_000)
    batch_size: int = setting(128, "Pairs in a step, over all workers.", ge=1, le=65_536)
    micro_batch_size: int = setting(0, "Pairs that a worker holds at once; 0 fits them to its memory.", ge=0)
    workers: int = setting(1, "Training processes, each with one GPU where the cluster has GPUs.", ge=1)
    min_workers: int = setting(0, "When nodes are missing, go on with as few as this many; 0 needs them all.", ge=0)
    wait_minutes: float = setting(30.0, "How long to wait for missing nodes, or for a worker that hangs.", gt=0)
    cpus_per_worker: int = setting(0, "The most threads for a CPU worker; 0 shares out all the cores.", ge=0)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "`auto` uses GPUs if the cluster can give any.")
    precision: Precision = setting("auto", "`auto` is bf16 where it is native, fp16 on older GPUs, else fp32.")
    compile: bool | None = setting(None, "Compile the step. By default, on GPUs in runs of 5,000 steps or more.")
    profile_steps: int = setting(0, "Write a profiler trace of this many steps from each worker.", ge=0, le=200)
    compress_gradients: bool | None = setting(None, "Share gradients in 16 bits. By default, between GPUs.")
    seed: int = setting(0, "Of the first weights, the order of pairs and the noise.", ge=0, lt=2**32)
    init_from: str | None = setting(None, "Start from the best weights of this run, export or Hub repository.")
    use_cache: bool = setting(True, "Use what `fourdiff cache` has stored for this model.")
    checkpoint_every: int = setting(2000, "Steps between validations and checkpoints.", ge=1)
    log_every: int = setting(50, "Steps averaged into a line of the log.", ge=1)
    max_failures: int = setting(10, "Lost workers or outages in a row, with no new checkpoint, before giving up.", ge=0)
    model: ModelConfig = field(default_factory=FourDiffConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        check_run_name(self.name)
        if self.workers > self.batch_size:
            raise InputError(
                f"{self.workers} workers cannot share a batch of {self.batch_size}. Use fewer, or raise --batch-size."
            )

    @property
    def values(self) -> Values:
        return flatten(asdict(self))

    @property
    def identity(self) -> Values:
        """The settings that decide what is learnt."""
        return {name: value for name, value in self.values.items() if not is_free(name)}


def is_free(name: str) -> bool:
    return name in FREE or f"{name.partition('.')[0]}." in FREE


def describes_a_run(given: Values) -> bool:
    """Whether the user said what to train, and not only which run to go on with and how."""
    return any(name in ("preset", "data") or not is_free(name) for name in given)


def check_run_name(name: object) -> None:
    if name is not None and not re.fullmatch(r"\w[\w.+=-]{0,99}", str(name)):
        raise InputError(f"The name {name!r} must be up to 100 letters, digits and . _ + = -, with no slash.")


def layered(flags: Mapping[str, Any], file: str | None = None, use_environment: bool = True) -> Values:
    """All that the user has set."""
    values: Values = {}
    for path in filter(None, [os.environ.get("FOURDIFF_CONFIG") if use_environment else None, file]):
        from fourdiff_platform.io.yaml_files import read_yaml

        values |= flatten(read_yaml(path))
    return values | flatten(flags)


def preset_of(values: Values) -> str:
    preset = str(values.get("preset", TrainConfig.preset))
    if preset not in PRESETS:
        raise InputError(
            f"There is no preset {preset!r}.{suggestion(preset, PRESETS)} Use one of {', '.join(PRESETS)}."
        )
    return preset


def configure(given: Values, stored: Values | None = None) -> TrainConfig:
    """What the user gave, over what an earlier command stored, over the preset."""
    if not stored or given.get("preset", stored["preset"]) != stored["preset"]:
        stored = {}
    preset = preset_of(stored | given)
    method = str((PRESETS[preset] | stored | given).get("model.method", ModelConfig.method))
    if method == ZERO_SHOT:
        raise InputError(f"{ZERO_SHOT} has nothing to train: give its name wherever a RUN goes. Or train `plus`.")
    defaults = _preset_for(preset, method)
    if stored:
        kept = stored if method == stored["model.method"] else _without_method(stored, method)
        given = {name: _keeping_revision(value, stored.get(name)) for name, value in given.items()}
        # A setting that is newer than the stored run has its plain default, which is how that run behaved.
        return train_config((kept if kept is stored else defaults | kept) | given)
    return _scheduled(train_config(defaults | given), given)


def train_config(values: Values) -> TrainConfig:
    """Of complete values, with no preset under them."""
    model = model_config({name.removeprefix("model."): x for name, x in values.items() if name.startswith("model.")})
    rest = {name: value for name, value in values.items() if not name.startswith("model.")}
    check_names(rest, leaves(TrainConfig) | leaves(type(model), "model."))
    return replace(build(TrainConfig, rest), model=model)


def with_revisions(config: TrainConfig) -> TrainConfig:
    """With each network that is named by its Hub repository pinned to the commit that the name stands for now."""
    values = config.values
    names = [name for name, it in leaves(type(config.model), "model.").items() if it.hub_name]
    changes = {name: pinned(values[name]) for name in names if is_hub_name(values[name] or "")}
    return train_config(values | changes) if changes else config


def _preset_for(preset: str, method: str) -> Values:
    """A preset sizes every built-in method. Another method takes only the part for the one that it extends."""
    cls = config_class(method)
    if is_outside(method):
        cls = next((config for config, _ in BUILT_IN.values() if issubclass(cls, config)), ModelConfig)
    known = leaves(cls, "model.")
    return {
        name: x
        for name, x in (PRESETS[preset] | method_values(preset, method)).items()
        if name in known or not name.startswith("model.")
    }


def _without_method(stored: Values, method: str) -> Values:
    """What of one method's settings also holds for another."""
    known = leaves(config_class(method), "model.")
    dropped = {name for each in (method, stored["model.method"]) for name in method_values(stored["preset"], each)}
    return {n: x for n, x in stored.items() if n not in dropped and (n in known or not n.startswith("model."))}


def _keeping_revision(value: Any, stored: Any) -> Any:
    return stored if isinstance(value, str) and is_hub_name(value) and str(stored).startswith(f"{value}@") else value


def _scheduled(config: TrainConfig, given: Values) -> TrainConfig:
    """A new run gets its preset's whole schedule, however short or long it is."""
    optimizer = config.optimizer
    if optimizer.decay_steps and "optimizer.decay_steps" not in given:
        optimizer = replace(optimizer, decay_steps=config.steps)
    if "optimizer.warmup_steps" not in given:
        optimizer = replace(optimizer, warmup_steps=min(optimizer.warmup_steps, config.steps // 10))
    return replace(config, optimizer=optimizer)
