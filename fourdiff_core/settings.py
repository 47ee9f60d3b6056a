"""Plain dataclasses as typed settings: declaring a field, and building one from nested dicts."""

import dataclasses
import difflib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, get_type_hints

from fourdiff_core.errors import InputError


class UnknownSetting(InputError):
    def __init__(self, name: str, hint: str) -> None:
        super().__init__(name, hint)
        self.name, self.hint = name, hint

    def __str__(self) -> str:
        return f"There is no setting {self.name!r}.{self.hint} --help lists them all."


class Setting(NamedTuple):
    type: Any
    default: Any
    description: str
    hub_name: bool


def setting[T](default: T, description: str, hub_name: bool = False, **bounds: float) -> T:
    """A dataclass field with its help text and bounds (pydantic's, such as `ge`), which `build` enforces.

    With `hub_name`, a value such as "user/repo" is pinned to its current revision when a run first uses it.
    """
    finite = {"allow_inf_nan": False} if isinstance(default, float) else {}
    metadata = {"description": description, "hub_name": hub_name, **bounds, **finite}
    return dataclasses.field(default=default, metadata=metadata)


def leaves(cls: Any, prefix: str = "") -> dict[str, Setting]:
    """Every setting of a nested dataclass, by its dotted name."""
    found: dict[str, Setting] = {}
    types = get_type_hints(cls)
    for field in dataclasses.fields(cls):
        if dataclasses.is_dataclass(kind := types[field.name]):
            found |= leaves(kind, f"{prefix}{field.name}.")
        else:
            described = field.metadata.get("description", ""), field.metadata.get("hub_name", False)
            found[prefix + field.name] = Setting(kind, field.default, *described)
    return found


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}. Hyphens in names become underscores."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = prefix + str(key).replace("-", "_")
        more = flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
        if twice := flat.keys() & more.keys():
            raise InputError(f"{min(twice)} is set twice, as {flat[min(twice)]!r} and {more[min(twice)]!r}. Keep one.")
        flat |= more
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One line for each setting that is not the same in both."""
    old, new = flatten(old), flatten(new)
    return [f"  {key}: {old.get(key)!r} -> {new.get(key)!r}" for key in old | new if old.get(key) != new.get(key)]


def suggestion(name: str, known: Collection[str], cutoff: float = 0.6) -> str:
    """A sentence with the likely meaning of a misspelt or misplaced name, or nothing."""
    last = name.rpartition(".")[2]
    close = [key for key in known if key.endswith(f".{last}")] or difflib.get_close_matches(name, known, 1, cutoff)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def check_names(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UnknownSetting(name, suggestion(name, known))


def build[T](cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """An instance of `cls` from nested or dotted values, converted to the declared types and checked.

    `prefix` is how the user addresses these settings, such as "model.".
    """
    from pydantic import TypeAdapter, ValidationError

    flat = flatten(values, prefix)
    check_names(flat, leaves(cls, prefix))
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *groups, last = name.removeprefix(prefix).split(".")
        group = nested
        for part in groups:
            group = group.setdefault(part, {})
        group[last] = value
    try:
        return TypeAdapter(cls).validate_python(nested)
    except ValidationError as error:
        raise InputError("\n".join(_explain(problem, prefix) for problem in error.errors())) from None


def _explain(problem: Mapping[str, Any], prefix: str) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    name = prefix + ".".join(str(part) for part in problem["loc"])
    return f"Setting {name} cannot be {problem['input']!r}: {problem['msg'].replace('Input should', 'it should')}."
