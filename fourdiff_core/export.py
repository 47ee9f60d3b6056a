"""A trained model on disk: `model.json` and `model.safetensors`. Nothing is pickled."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from fourdiff_core.card import CARD_FILE, WEIGHTS_FILE, ModelCard
from fourdiff_core.config import Solver
from fourdiff_core.errors import InputError
from fourdiff_core.formats import DamagedFile
from fourdiff_core.hub import random_weights
from fourdiff_core.methods import build_method
from fourdiff_core.methods.method import Method
from fourdiff_core.settings import differences


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    storages, separate = set(), {}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = (tensor.clone() if storage in storages else tensor).contiguous()  # tied weights share one
        storages.add(storage)
    save_file(separate, path)
    path.chmod(mode)  # safetensors leaves it readable by its owner alone, whatever the umask


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedFile(f"{path} is missing or damaged ({error}). Copy or export it again.") from None


def save_model(folder: Path, card: ModelCard, weights: dict[str, Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_tensors(weights, folder / WEIGHTS_FILE)
    (folder / CARD_FILE).write_bytes(card.to_json())


def load_model(folder: Path, solver: Solver | None = None, trust_code: bool = False) -> tuple[Method, ModelCard]:
    """On the CPU. Fetches the frozen networks that the card names, if they are not in the Hugging Face cache."""
    if not (folder / CARD_FILE).is_file():
        raise InputError(f"{folder} has no {CARD_FILE}. Make such a folder with `fourdiff export RUN {folder}`.")
    card = ModelCard.from_json((folder / CARD_FILE).read_bytes(), folder / CARD_FILE)
    return model_from(card, folder / WEIGHTS_FILE, folder, solver, trust_code), card


def model_from(card: ModelCard, weights: Path, origin: object, solver: Solver | None, trust_code: bool) -> Method:
    config = card.config(origin, trust_code).for_prediction(solver)
    tensors = checked_weights(card, weights, origin)
    with random_weights("trained"):
        model = build_method(config)
    load_weights(model, tensors, origin)
    return model


def checked_weights(card: ModelCard, file: Path, origin: object) -> dict[str, Tensor]:
    tensors = load_tensors(file)
    if card.weights_sha256:
        with file.open("rb") as data:
            card.check_hash(hashlib.file_digest(data, "sha256").hexdigest(), origin)
    return tensors


def load_weights(model: Method, weights: dict[str, Tensor], origin: object) -> None:
    check_shapes(model, {name: list(x.shape) for name, x in weights.items()}, origin)
    model.load_state_dict(weights, strict=False)


def shapes_in(file: Path) -> dict[str, list[int]]:
    return {name: list(x.shape) for name, x in load_tensors(file).items()}  # the file is mapped, not read


def check_shapes(model: Method, shapes: Mapping[str, list[int]], origin: object) -> None:
    if wrong := differences(shapes, {name: list(x.shape) for name, x in model.own_weights().items()}):
        lines = [f"{origin} holds another model's weights. Shapes in it, and in the model:", *wrong[:5]]
        raise InputError("\n".join(lines))
