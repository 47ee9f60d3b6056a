"""A study with the user's flags: the settings of each of its trials, checked before Ray or torch is loaded."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from fourdiff_core.errors import InputError
from fourdiff_core.hub import is_hub_name
from fourdiff_core.methods import config_class
from fourdiff_core.methods.fourdiff.config import FourDiffConfig
from fourdiff_core.settings import build, leaves
from fourdiff_platform.io.home import home
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.presets import PRESETS
from fourdiff_platform.runs.run import run_at
from fourdiff_platform.runs.settings import (
    TrainConfig,
    Values,
    check_run_name,
    configure,
    describes_a_run,
    layered,
    preset_of,
    with_revisions,
)
from fourdiff_platform.runs.sweep_state import SweepState, is_sweep
from fourdiff_platform.sweeps.paper import DEFAULT
from fourdiff_platform.sweeps.study import MAX_TRIALS, Study, SweepSettings, typed_search

_OWN = leaves(SweepSettings)
_SHAPING = ("preset", "model.method", "steps")  # a variant's other changes leave the defaults of its settings alone
# Half of the demo's budget, so that the default sweep fits a laptop, and the metric of Table 3.
_IN_A_SWEEP: dict[str, Values] = {
    "demo": {"steps": 1200, "checkpoint_every": 300, "validation.metric": "lpips", "validation.pairs": 48}
}


class Trial(NamedTuple):
    variant: str | None  # None in a search
    values: Values  # what sets it apart


@dataclass(frozen=True)
class SweepPlan:
    name: str
    study: Study
    given: Values  # by this command and by the earlier ones of this sweep
    stored: dict[str, Values] = field(default_factory=dict)  # what those came to for each variant, and "" for none

    @classmethod
    def of(cls, study: Study, flags: Values, file: str | None) -> Self:
        given = layered({}, file) | study.settings | flags
        # A name in FOURDIFF_CONFIG is that of the cluster's run.
        name = (study.settings | flags).get("name") or _default_name(study, given)
        check_run_name(name)
        earlier, stored = _earlier_settings((home() / "sweeps" / name).reach(), given)
        plan = cls(name, study, earlier | given, stored)
        fields = leaves(TrainConfig) | leaves(type(plan.base.model), "model.")
        plan = replace(plan, study=replace(study, search=typed_search(study.search, fields)))
        if study.tables and plan.base.model.method == "plus":
            raise InputError(f"The study {study.name} is of the paper's model. For `plus`, use plus-parts.")
        if (trials := len(study.variants) * plan.settings.seeds) > MAX_TRIALS:
            raise InputError(f"That is {trials} trials; the limit is {MAX_TRIALS}.")
        for variant, changes in [*study.variants.items(), *((None, x) for x in _corners(plan.study.search))]:
            try:
                plan.config(changes, variant)
            except InputError as error:
                raise InputError(f"In {variant or 'search'}: {error}") from None
        return plan

    @property
    def location(self) -> Location:
        return home() / "sweeps" / self.name

    @cached_property
    def settings(self) -> SweepSettings:
        return build(SweepSettings, {name: x for name, x in self.given.items() if name in _OWN})

    @cached_property
    def base(self) -> TrainConfig:
        return self.config({})

    def config(self, changes: Values, variant: str | None = None, revisions: Values | None = None) -> TrainConfig:
        """`revisions` are those of the Hub networks that a trial has already begun with."""
        base = self.stored.get("", {})
        stored = self.stored.get(variant or "") or (None if "steps" in changes else base)
        values = {name: base[name] for name in _SHAPING[:2] if base} | {
            n: x for n, x in self.given.items() if n not in _OWN
        }
        # A setting that only some of the study's methods have goes to those.
        common = (PRESETS[preset_of(values)] | values).get("model.method", "4diff")
        methods = {common, *(other.get("model.method", common) for other in self.study.variants.values())}
        own = leaves(config_class(str(changes.get("model.method", common))), "model.")
        others = {name for method in methods for name in leaves(config_class(str(method)), "model.")} - own.keys()
        values = {name: x for name, x in values.items() if name not in others} | changes
        if not stored or stored["preset"] != preset_of(values):
            return with_revisions(
                configure(_IN_A_SWEEP.get(preset_of(values), {}) | {"wandb.group": self.name} | values)
            )
        return with_revisions(configure(values, stored | (revisions or {})))

    def to_store(self) -> tuple[Values, dict[str, Values]]:
        """What a later command needs, to go on with the same settings whatever the presets have become."""
        settings = {"": self.base.values}
        for variant, changes in self.study.variants.items():
            kept = {name: x for name, x in changes.items() if name in _SHAPING or is_hub_name(str(x))}
            settings[variant] = self.config(kept, variant).values
        return {name: x for name, x in self.given.items() if name != "reuse"}, settings

    def comparisons(self, skipped: dict[str, str]) -> dict[str, Trial]:
        """A seed of every variant comes before the next seed of any."""
        seeds = range(self.base.seed, self.base.seed + self.settings.seeds)
        return {
            f"{variant}-seed{seed}": Trial(variant, values | {"seed": seed})
            for seed in seeds
            for variant, values in self.study.variants.items()
            if variant not in skipped
        }

    def inexpressible(self, store_has_depth: bool) -> dict[str, str]:
        """Those of the paper's variants that would not be what their name says, with the reason."""
        model = self.base.model
        reasons = {}
        if not self.study.tables or not isinstance(model, FourDiffConfig):
            return {}
        if model.encoder.network == "patches":
            reasons["clip-encoder"] = "this preset has no pretrained encoder to replace"
        if model.depth.network == "unet" and not store_has_depth:
            reasons["depth-from-scratch"] = (
                "the store has no depth to pretrain on, so every variant starts from scratch"
            )
        if model.depth.frozen:
            reasons["depth-from-scratch"] = "depth is frozen here, so it would stay random"
        for name in self.study.variants.keys() - {"4diff"}:
            if self.config(self.study.variants[name], name).identity == self.base.identity:
                reasons[name] = "these settings are this variant already"
        return {name: why for name, why in reasons.items() if name in self.study.variants}


def _default_name(study: Study, given: Values) -> str:
    store = re.sub(r"[^\w.+=-]", "_", str(given.get("data") or "").rstrip("/").rpartition("/")[2])[:30]
    preset = None if preset_of(given) == "demo" else preset_of(given)
    return "-".join(filter(None, ["sweep" if study.name == DEFAULT else study.name, preset, store]))


def _earlier_settings(location: Location, given: Values) -> tuple[Values, dict[str, Values]]:
    """What `to_store` gave, for a sweep that is being continued."""
    if not is_sweep(location):
        return {}, {}
    state = SweepState.open(location)
    runs = {name: run for name in state.trials if (run := run_at(state.folder(name)))}
    if describes_a_run({n: x for n, x in given.items() if n not in _OWN}) and not any(
        x.last_step() for x in runs.values()
    ):
        return {}, {}  # it holds nothing yet
    if state.settings or not runs:
        # The store may have been named by a relative path, or have moved with FOURDIFF_HOME.
        usual = (run for name, run in runs.items() if "data" not in state.trials[name].values)
        store = {"data": str(run.store())} if state.given.get("data") and (run := next(usual, None)) else {}
        return state.given | store, state.settings
    # A sweep from before version 0.3 has its settings only in its trials. The plainest one stands for the sweep.
    settings = {}
    for name in sorted(runs, key=lambda name: len(state.trials[name].values), reverse=True):
        record, run = state.trials[name], runs[name]
        plain = configure({key: run.settings[key] for key in _SHAPING}).values
        unchanged = {key: plain[key] for key in record.values if key in plain and key not in _SHAPING}
        values = run.config.values | unchanged | {"name": None, "data": str(run.store()), "cpus_per_worker": 0}
        settings[record.variant or ""] = values
    settings[""] = configure({"model.method": "4diff"}, values).values if "model.method" in record.values else values
    seeds = {record.values["seed"] for record in state.trials.values() if record.variant}
    counts = {"seed": min(seeds), "seeds": len(seeds)} if seeds else {"seed": values["seed"]}
    return counts, settings


def _corners(search: Values) -> list[Values]:
    ends = {name: [x["low"], x["high"]] if isinstance(x, dict) else x for name, x in search.items()}
    return [{name: value} for name, values in ends.items() for value in values]
