"""Models that turn an exo image and a pose into an ego image, and how a name leads to one. Needs no torch.

Each built-in method is a package with its settings in `config.py` and its network in `model.py`.
"""

import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.methods.fourdiff.config import FourDiffConfig
from fourdiff_core.methods.gnt.config import GNTConfig
from fourdiff_core.methods.pix2pix.config import Pix2PixConfig
from fourdiff_core.methods.plus.config import PlusConfig
from fourdiff_core.methods.threedim.config import ThreeDiMConfig
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT, ZeroShotConfig
from fourdiff_core.settings import build, flatten, leaves, suggestion

if TYPE_CHECKING:
    from fourdiff_core.methods.method import Method

BUILT_IN: dict[str, tuple[type[ModelConfig], str]] = {
    "4diff": (FourDiffConfig, "fourdiff_core.methods.fourdiff.model:FourDiff"),
    "plus": (PlusConfig, "fourdiff_core.methods.plus.model:Plus"),
    "3dim": (ThreeDiMConfig, "fourdiff_core.methods.threedim.model:ThreeDiM"),
    "pix2pix": (Pix2PixConfig, "fourdiff_core.methods.pix2pix.model:Pix2Pix"),
    "gnt": (GNTConfig, "fourdiff_core.methods.gnt.model:GNT"),
}  # those that can be trained
_IN_PACKAGE = BUILT_IN | {ZERO_SHOT: (ZeroShotConfig, "fourdiff_core.methods.zero_shot.model:ZeroShot")}
outside_modules: set[str] = set()  # from which this process has taken a method


def is_outside(method: str) -> bool:
    return method not in _IN_PACKAGE


def name_of(cls: type) -> str:
    path = f"{cls.__module__}:{cls.__qualname__}"
    if "." in cls.__qualname__:
        raise InputError(f"{path} cannot be imported by its name. Define it at the top level of its module.")
    return next((name for name, (_, built_in) in BUILT_IN.items() if built_in == path), path)


def method_class(method: str) -> type[Method]:
    """Of a built-in method's name, or of "package.module:Class", which runs that module's code."""
    if not is_outside(method):
        module, _, name = _IN_PACKAGE[method][1].partition(":")
        return getattr(import_module(module), name)
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", method):
        raise InputError(
            f"There is no method {method!r}.{suggestion(method, BUILT_IN)} Use {', '.join(BUILT_IN)}, or your own as "
            "package.module:Class."
        )
    return _outside_class(*method.split(":"))


def _outside_class(module: str, name: str) -> type[Method]:
    from fourdiff_core.methods.method import Method

    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that no file there takes the place of an installed library
    try:
        source = import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import the method {module}:{name}: {error}. Run the command in the folder that holds it, put "
            "that folder on PYTHONPATH, or install what is missing."
        ) from None
    found = getattr(source, name, None)
    if not (isinstance(found, type) and issubclass(found, Method)):
        where = getattr(source, "__file__", module)
        raise InputError(
            f"{where} has no subclass of fourdiff_core.Method called {name}.{suggestion(name, dir(source))}"
        )
    if found.__abstractmethods__:
        raise InputError(f"{module}:{name} must define {' and '.join(sorted(found.__abstractmethods__))}.")
    if not issubclass(found.Config, ModelConfig) or "__dataclass_fields__" not in vars(found.Config):
        raise InputError(f"{name}.Config must be a subclass of ModelConfig, decorated with @dataclass(frozen=True).")
    outside_modules.add(module)
    return found


def config_class(method: str) -> type[ModelConfig]:
    return method_class(method).Config if is_outside(method) else _IN_PACKAGE[method][0]


def built_in_settings() -> set[str]:
    return {name for config, _ in BUILT_IN.values() for name in leaves(config)}


def model_config(values: Mapping[str, Any]) -> ModelConfig:
    """The settings of the method that `values` name.

    A built-in method ignores the settings of the other built-in methods, so that one file can describe them all.
    """
    flat = flatten(values)
    method = str(flat.get("method", ModelConfig.method))
    cls = config_class(method)
    ignored = set() if is_outside(method) else built_in_settings() - leaves(cls).keys()
    return build(cls, {name: x for name, x in flat.items() if name not in ignored} | {"method": method}, "model.")


def build_method(config: ModelConfig) -> Method:
    """In evaluation mode, which only a training step leaves."""
    return method_class(config.method)(config).eval()
