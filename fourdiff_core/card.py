"""`model.json`: what a saved model is, and where it came from. Needs no torch."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.formats import DamagedFile, parse_versioned
from fourdiff_core.hub import HubFiles
from fourdiff_core.inputs.cameras import intrinsics
from fourdiff_core.methods import is_outside, model_config
from fourdiff_core.methods.zero_shot.config import EGO_FOV, ZERO_SHOT, ZeroShotConfig
from fourdiff_core.settings import differences

FORMAT = 1
CARD_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"


@dataclass(frozen=True)
class ModelCard:
    """Reading a card runs no code. Only `config` does, for a method from outside the package."""

    settings: dict[str, Any]
    frozen: dict[str, str]  # the downloads that the model names instead of holding
    ego_K: list[list[float]]  # of the training data, in pixels of the output image
    training: dict[str, Any]  # the run, its step, validation scores, data, scenes and versions of fourdiff
    weights_sha256: str | None = None

    @classmethod
    def of(cls, config: ModelConfig, ego_K: list[list[float]], training: dict[str, Any]) -> Self:
        return cls(asdict(config), frozen_names(config), ego_K, training)

    @classmethod
    def from_json(cls, data: bytes, origin: object) -> Self:
        saved = parse_versioned(data, origin, FORMAT, "config", "frozen", "ego_K", "training")
        if not all(isinstance(saved[key], dict) for key in ("config", "frozen", "training")):
            raise DamagedFile(f"{origin} is not a fourdiff model card. Export the run again.")
        return cls(saved["config"], saved["frozen"], saved["ego_K"], saved["training"], saved.get("weights_sha256"))

    def to_json(self) -> bytes:
        saved = asdict(self)
        return json.dumps({"format": FORMAT, "config": saved.pop("settings"), **saved}, indent=1).encode()

    @property
    def method(self) -> str:
        return str(self.settings.get("method", ModelConfig.method))

    def check_hash(self, sha256: str | None, origin: object) -> None:
        """Of the weights' file; None if that is missing. The first exports did not record theirs."""
        if sha256 is None or sha256 != (self.weights_sha256 or sha256):
            raise DamagedFile(
                f"{origin}/{WEIGHTS_FILE} is not the file that was saved. Restore it, or export it again. If it is a "
                "checkpoint, you can delete its folder to use the run's next best one."
            )

    def config(self, origin: object, trust_code: bool = False) -> ModelConfig:
        if is_outside(self.method) and ":" in self.method and not trust_code:
            raise InputError(
                f"{origin} names the method {self.method}, so loading it imports and runs that module. If you trust "
                "that code and have it here, pass --trust-code, or trust_code=True in Python."
            )
        try:
            config = model_config(self.settings)
        except InputError as error:
            raise InputError(f"In {origin}: {error}") from None
        if changed := differences(self.frozen, frozen_names(config)):
            raise InputError(
                "\n".join([f"{origin} was trained with other frozen weights than it would get:", *changed])
            )
        return config


def frozen_names(config: ModelConfig) -> dict[str, str]:
    return {part: str(weights) for part, weights in config.frozen_weights().items()}


def zero_shot_card(size: int = ZeroShotConfig.size) -> ModelCard:
    """It was trained by nobody, on no scene."""
    training = {"run": ZERO_SHOT, "seen": {"scenes": [], "complete": True}, "fourdiff": []}
    return ModelCard.of(ZeroShotConfig(size=size), intrinsics(EGO_FOV, (size, size)).tolist(), training)


def hub_export(name: str) -> HubFiles:
    """An export that was published as "user/repo", at the revision that the name stands for now."""
    return HubFiles.named(name, CARD_FILE, WEIGHTS_FILE)
