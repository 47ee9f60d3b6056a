"""A run's folder: what it is, how far it has come, and which checkpoints it has."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from fourdiff_core.errors import InputError
from fourdiff_core.formats import DamagedFile
from fourdiff_core.metrics.names import lower_is_better
from fourdiff_core.settings import flatten, suggestion
from fourdiff_platform.io.home import home, run_location, sweep_location
from fourdiff_platform.io.lease import is_being_written
from fourdiff_platform.io.locations import Location
from fourdiff_platform.runs.settings import TrainConfig, train_config
from fourdiff_platform.runs.software import UNRECORDED, Software
from fourdiff_platform.runs.sweep_state import SweepState, is_sweep
from fourdiff_platform.store.manifest import Manifest, find_manifest

FORMAT = 1
CHECKPOINT_FORMAT = 1
RECORD_FILE, DAMAGE_FILE = "checkpoint.json", "damaged.txt"
Which = Literal["best", "last"]


class SeenScenes(NamedTuple):
    """The scenes that some weights were trained on, in this run and in those that it started from."""

    scenes: list[str]
    complete: bool = True  # false if some of that training did not record its scenes

    def __or__(self, other: SeenScenes) -> SeenScenes:
        return SeenScenes(sorted({*self.scenes, *other.scenes}), self.complete and other.complete)


@dataclass(frozen=True)
class DataPin:
    """The exact pairs that a run trains on."""

    store: str
    manifest: int
    fingerprint: str
    scenes: list[str]  # of its train split

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(str(manifest.location), manifest.number, manifest.fingerprint, sorted(manifest.scenes("train")))

    def open(self, store: Location) -> Manifest:
        manifest = Manifest.open(store, self.manifest)
        if manifest.fingerprint != self.fingerprint:
            raise InputError(
                f"The run began with other data:\n  data: {self.store} ({self.fingerprint[:12]}) -> "
                f"{manifest.location} ({manifest.fingerprint[:12]})\nGive the store it began with, or a new --name."
            )
        return manifest


@dataclass(frozen=True)
class Checkpoint:
    """A folder whose `checkpoint.json`, written last, says that it is whole. It is also an export."""

    location: Location
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Location) -> Self:
        return cls(folder, (folder / RECORD_FILE).read_versioned(CHECKPOINT_FORMAT, "step", "validation", "files"))

    @property
    def step(self) -> int:
        return self.record["step"]

    @property
    def scores(self) -> dict[str, float]:
        return self.record["validation"]

    def verify(self, name: str, copy: Location | None = None) -> None:
        """Checks one of its files, or a copy of that file, against the recorded hash."""
        file = copy or self.location / name
        if file.size() is None or file.sha256() != self.record["files"][name]:
            raise DamagedCheckpoint(f"{self.location / name} is not the file that was saved.")

    @contextmanager
    def fetched(self, name: str) -> Iterator[Path]:
        """One of its files on this machine's disk, checked against its hash."""
        if (self.location / name).size() is None:
            self.verify(name)
        with (self.location / name).on_this_disk() as path:
            self.verify(name, Location.of(path))
            yield path


class DamagedCheckpoint(DamagedFile):
    """A run can go back to the checkpoint before this one."""


@dataclass(frozen=True)
class Run:
    """Opening a run imports no method. Only `config` does, for a method from outside the package."""

    location: Location
    id: str
    settings: dict[str, Any]  # by dotted name
    data: DataPin
    inherited: SeenScenes | None = None  # through `init_from`; None if it was not recorded
    software: list[Software] = field(default_factory=list)  # each fourdiff that has trained it

    @classmethod
    def open(cls, location: Location) -> Self:
        file = location / "run.json"
        saved = file.read_versioned(FORMAT, "id", "config", "data")
        try:
            inherited = SeenScenes(**saved["inherited"]) if saved.get("inherited") else None
            data, software = DataPin(**saved["data"]), saved.get("fourdiff", [UNRECORDED])
            return cls(location, saved["id"], flatten(saved["config"]), data, inherited, software)
        except (TypeError, AttributeError) as error:
            raise DamagedFile(f"{file} is not a run that this fourdiff can read ({error}).") from None

    @classmethod
    def find(cls, text: str) -> Self:
        """By name, path or URI. A sweep stands for its winner."""
        if not is_run(location := run_or_winner(text)):
            hint = suggestion(location.name, [*(home() / "runs").folders(), *(home() / "sweeps").folders()])
            raise InputError(
                f"There is no run at {location}.{hint} `fourdiff runs` lists runs; `fourdiff train` makes one."
            )
        return cls.open(location)

    def write(self) -> None:
        saved = {"format": FORMAT, "id": self.id, "config": asdict(self.config), "data": asdict(self.data)}
        more = {"inherited": self.inherited and self.inherited._asdict(), "fourdiff": self.software}
        (self.location / "run.json").write_json(saved | more)

    @cached_property
    def config(self) -> TrainConfig:
        try:
            return train_config(self.settings)
        except InputError as error:
            raise InputError(f"In {self.location / 'run.json'}: {error}") from None

    def with_settings(self, changes: dict[str, Any]) -> Self:
        return replace(self, settings=self.settings | changes)

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def steps(self) -> int:
        return self.settings["steps"]

    @property
    def metric(self) -> str:
        return self.settings["validation.metric"]

    def store(self) -> Location:
        """Where its store is now. A FOURDIFF_HOME that was moved or copied has taken its own stores along."""
        recorded = Location.of(self.data.store)
        root = self.location / ("../../../.." if (self.location / "..").name == "trials" else "../..")
        if root.contains(recorded):
            return recorded
        parts = recorded.path.split("/")
        beside = [root / "/".join(parts[-count:]) for count in (2, 1, 3, 4)] + [home() / "data" / recorded.name]
        found = find_manifest(self.data.fingerprint, [beside[0], recorded, *beside[1:]])
        return found.location if found else recorded

    def manifest(self) -> Manifest:
        return self.data.open(self.store())

    def checkpoint_folder(self, step: int) -> Location:
        return self.location / "checkpoints" / f"{step:09d}"

    def checkpoints(self) -> list[Checkpoint]:
        """The whole ones, oldest first."""
        return self._survey()[0]

    def damaged_checkpoints(self) -> dict[Location, str]:
        """Those that are known to be damaged, each with the reason."""
        return self._survey()[1]

    def _survey(self) -> tuple[list[Checkpoint], dict[Location, str]]:
        whole, damaged = [], {}
        for name in (self.location / "checkpoints").folders():
            folder = self.location / "checkpoints" / name
            try:
                checkpoint = Checkpoint.open(folder)
            except FileNotFoundError:  # it is still being written
                continue
            except DamagedFile as error:
                damaged[folder] = str(error)
                continue
            with suppress(FileNotFoundError):
                damaged[folder] = (folder / DAMAGE_FILE).read().decode()
            if folder not in damaged:
                whole.append(checkpoint)
        return whole, damaged

    def last_step(self) -> int:
        return max((checkpoint.step for checkpoint in self.checkpoints()), default=0)

    def merit(self, scores: dict[str, float]) -> float:
        """Higher is better. A checkpoint that was not validated loses to any that was."""
        if self.metric not in scores:
            return -float("inf")
        return -scores[self.metric] if lower_is_better(self.metric) else scores[self.metric]

    def best_of(self, checkpoints: list[Checkpoint]) -> Checkpoint:
        return max(checkpoints, key=lambda checkpoint: (self.merit(checkpoint.scores), checkpoint.step))

    def checkpoint(self, which: Which = "best") -> Checkpoint:
        checkpoints, damaged = self._survey()
        if not checkpoints:
            why = " ".join(damaged.values()) or "Continue it with its `fourdiff train` command."
            raise InputError(
                f"The run {self.location} has no checkpoint{' that is whole' if damaged else ' yet'}. {why}"
            )
        return self.best_of(checkpoints) if which == "best" else checkpoints[-1]

    def state(self) -> str:
        if is_being_written(self.location):
            return "running"
        if self.last_step() >= self.steps:
            return "finished"
        return "failed" if (self.location / "error.txt").size() is not None else "interrupted"


def is_run(location: Location) -> bool:
    return (location / "run.json").size() is not None


def run_at(location: Location) -> Run | None:
    return Run.open(location) if is_run(location) else None


def run_or_winner(text: str) -> Location:
    location = run_location(text)
    if not is_run(location) and is_sweep(sweep := sweep_location(text)):
        if winner := (state := SweepState.open(sweep)).winner:
            return state.folder(winner)
        raise InputError(f"The sweep {sweep} has no winner yet. Finish it with its `fourdiff sweep` command.")
    return location
