"""What a sweep varies: variants to compare, a space to search, or both. From a YAML file, or built in."""

import itertools
import math
import re
from dataclasses import dataclass, field
from typing import Any

from fourdiff_core.errors import InputError
from fourdiff_core.settings import Setting, flatten, setting, suggestion
from fourdiff_platform.evaluation.settings import EvaluationSettings
from fourdiff_platform.runs.settings import Values

MAX_TRIALS = 1000
_KEYS = ("settings", "variants", "grid", "search", "seeds", "trials")
_FIXED = ("name", "seed", "validation.metric")
_NOT_SEARCHED = (*_FIXED, "steps", "checkpoint_every", "data", "preset", "workers", "device", "cpus_per_worker")
RESERVED = ("mean_image", "prior", "vae")  # the names of the reference rows


@dataclass(frozen=True)
class SweepSettings:
    seeds: int = setting(1, "Seeds for each variant, counting up from --seed. Raise it to add more.", ge=1, le=100)
    trials: int = setting(8, "Trials of a search. Raise it to search on.", ge=1, le=MAX_TRIALS)
    at_once: int = setting(0, "Trials that run together; 0 is as many as the cluster holds.", ge=0)
    reuse: str | None = setting(None, "Copy this sweep's finished trials that are the same, instead of training them.")
    test: EvaluationSettings = field(default_factory=EvaluationSettings)


@dataclass(frozen=True)
class Study:
    name: str
    variants: dict[str, Values] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)  # for each setting, a list, or its low, high and log
    settings: Values = field(default_factory=dict)  # of training and of the sweep; flags override them
    tables: tuple[int, ...] = ()  # of the paper
    rescored: dict[str, tuple[str, Values]] = field(default_factory=dict)  # further rows: a variant, and test settings
    contrasts: dict[str, dict[str, str]] = field(default_factory=dict)  # further tables: by title, each row's label


def read_study(path: str) -> Study:
    from fourdiff_platform.io.yaml_files import read_yaml

    saved = read_yaml(path)
    for key in saved.keys() - _KEYS:
        raise InputError(f"{path} has `{key}`.{suggestion(key, list(_KEYS))} A study has {', '.join(_KEYS)}.")
    named = {
        name: _settings(values, f"{path}: the variant {name}") for name, values in _mapping(saved, "variants", path)
    }
    for name in named:
        if not re.fullmatch(r"\w[\w.+=-]{0,79}", name):
            raise InputError(f"{path}: the variant {name!r} must be named in letters, digits and . _ + = -.")
        if name in RESERVED:
            raise InputError(f"{path}: {name} is the name of a reference row in the tables. Rename that variant.")
    grid = _settings(saved.get("grid"), f"{path}: grid")
    variants = _crossed(named, grid, path) if grid else named
    search = _space(_settings(saved.get("search"), f"{path}: search"))
    if not variants and not search:
        raise InputError(f"{path} varies nothing. Give it `variants`, `grid` or `search`.")
    for name in {name for values in variants.values() for name in values} & set(_FIXED):
        raise InputError(f"{path}: variants cannot differ in {name}. Put it under `settings`; for seeds, give `seeds`.")
    own = {key: saved[key] for key in ("seeds", "trials") if key in saved}
    name = re.sub(r"[^\w.+=-]", "_", path.rpartition("/")[2].rpartition(".")[0])[:60].lstrip(".+=-") or "study"
    settings = _settings(saved.get("settings"), f"{path}: settings")
    for key in own.keys() & settings.keys():
        raise InputError(f"{path}: {key} is set twice, at the top and under `settings`. Keep one.")
    return Study(name, variants, search, settings | own)


def _mapping(saved: Values, key: str, path: str) -> list[tuple[str, Any]]:
    if not isinstance(found := saved.get(key) or {}, dict):
        raise InputError(f"{path}: `{key}` must hold `name: value` lines, not {found!r}.")
    return list(found.items())


def _settings(values: Any, where: str) -> Values:
    if not isinstance(values or {}, dict):
        raise InputError(f"{where} must hold settings, such as `optimizer.lr: 1e-3`, not {values!r}.")
    try:
        return flatten(values or {})
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _crossed(named: dict[str, Values], grid: Values, path: str) -> dict[str, Values]:
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{path}: in the grid, {name} needs a list of values, such as [1, 2].")
        for variant in (variant for variant, changes in named.items() if name in changes):
            raise InputError(f"{path}: {name} is set both by the grid and by the variant {variant}. Keep one.")
    if (count := math.prod(map(len, grid.values())) * max(1, len(named))) > MAX_TRIALS:
        raise InputError(f"{path} has {count} variants; the limit is {MAX_TRIALS}. Use `search` instead.")
    variants: dict[str, Values] = {}
    for (prefix, values), *point in itertools.product((named or {"": {}}).items(), *grid.values()):
        words = [prefix, *(f"{name.rpartition('.')[2]}={value}" for name, value in zip(grid, point, strict=True))]
        name = re.sub(r"[^\w.+=-]", "_", "+".join(filter(None, words)))
        name = name if len(name) <= 80 else f"{name[:70]}+{len(variants)}"
        if name in variants:
            raise InputError(f"{path}: the grid gives {name} twice. Remove the repeated value.")
        variants[name] = values | dict(zip(grid, point, strict=True))
    return variants


def _space(flat: Values) -> dict[str, Any]:
    """A range's ends stay as they were written, until the plan knows the method and so the setting's type."""
    space: dict[str, Any] = {}
    for name, value in flat.items():
        owner, _, part = name.rpartition(".")
        if part in ("low", "high", "log") and isinstance(space.setdefault(owner, {}), dict):
            space[owner][part] = value
        else:
            space[name] = value
    return space


def typed_search(search: dict[str, Any], fields: dict[str, Setting]) -> dict[str, Any]:
    for name in search:
        if name not in fields or name in _NOT_SEARCHED:
            raise InputError(f"{name} is not a setting that can be searched.{suggestion(name, fields)}")
    return {
        name: choice if isinstance(choice, list) and choice else _range(choice, fields[name].type, name)
        for name, choice in search.items()
    }


def _range(given: Any, kind: Any, where: str) -> dict[str, Any]:
    try:
        low, high = kind(given["low"]), kind(given["high"])
        log = {"true": True, "false": False}[str(given.get("log", "false")).lower()]
        if kind in (int, float) and -math.inf < low < high < math.inf and (low > 0 or not log):
            return {"low": low, "high": high, "log": log}
    except AttributeError, KeyError, TypeError, ValueError:
        pass
    raise InputError(f"{where} needs a list of values, or a range of numbers: {{low: 1e-6, high: 1e-3, log: true}}.")
