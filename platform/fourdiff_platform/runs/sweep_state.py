"""`sweep.json`: which trials a sweep has, what became of each, and which one won. Only its driver writes it.

Tune's own state is pickled and forgets ASHA's rungs, so a sweep resumes from this and from its trials' logs.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from fourdiff_core.formats import DamagedFile
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.software import UNRECORDED, Software

FORMAT = 1
TrialState = Literal["pending", "finished", "stopped", "failed"]


@dataclass
class TrialRecord:
    variant: str | None  # None in a search
    values: dict[str, Any]
    state: TrialState = "pending"
    error: str | None = None


@dataclass
class SweepState:
    location: Location
    search: dict[str, Any]
    trials: dict[str, TrialRecord] = field(default_factory=dict)
    winner: str | None = None  # set when the sweep has finished
    given: dict[str, Any] = field(default_factory=dict)  # all that its commands have set, by dotted name
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # of each variant, and under "" of none
    fourdiff: list[Software] = field(default_factory=list)

    @classmethod
    def open(cls, location: Location) -> Self:
        file = location / "sweep.json"
        saved = file.read_versioned(FORMAT, "search", "trials", "winner")
        try:
            trials = {name: TrialRecord(**record) for name, record in saved["trials"].items()}
        except (TypeError, AttributeError) as error:
            raise DamagedFile(f"{file} is not a sweep that this fourdiff can read ({error}).") from None
        more = saved.get("given", {}), saved.get("settings", {}), saved.get("fourdiff", [UNRECORDED])
        return cls(location, saved["search"], trials, saved["winner"], *more)

    def write(self) -> None:
        saved = {name: value for name, value in asdict(self).items() if name != "location"}
        (self.location / "sweep.json").write_json({"format": FORMAT, **saved})

    @property
    def is_finished(self) -> bool:
        return bool(self.winner) and all(record.state != "pending" for record in self.trials.values())

    def folder(self, trial: str) -> Location:
        return self.location / "trials" / trial

    def searched(self) -> dict[str, TrialRecord]:
        return {name: record for name, record in self.trials.items() if record.variant is None}


def is_sweep(location: Location) -> bool:
    return (location / "sweep.json").size() is not None
