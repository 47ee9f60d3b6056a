"""From what a user calls RUN to a model: a run, a sweep, a checkpoint, an export, a Hub repository or zero-shot."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fourdiff_core.card import CARD_FILE, WEIGHTS_FILE, ModelCard, hub_export, zero_shot_card
from fourdiff_core.config import ModelConfig, Solver
from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_core.hub import HubFiles, is_hub_name
from fourdiff_core.methods import build_method
from fourdiff_core.methods.zero_shot.config import ZERO_SHOT, ZeroShotConfig
from fourdiff_core.networks.pretrained import ZOEDEPTH
from fourdiff_platform.io.home import home
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say, warn
from fourdiff_platform.runs.run import RECORD_FILE, Checkpoint, Run, SeenScenes, Which, is_run, run_at, run_or_winner
from fourdiff_platform.runs.software import UNRECORDED, Software
from fourdiff_platform.store.manifest import Manifest, find_manifest, stores_in

if TYPE_CHECKING:
    from fourdiff_core.pipeline import Pipeline

MAX_ANCESTORS = 20


@dataclass(frozen=True)
class SavedModel:
    name: str
    folder: Location | HubFiles
    card: ModelCard
    trusted: bool  # whether outside code that it names may be run
    run: Run | None = None

    def __str__(self) -> str:
        return f"hf://{self.folder}" if isinstance(self.folder, HubFiles) else str(self.folder)

    @cached_property
    def config(self) -> ModelConfig:
        return self.card.config(self, self.trusted)

    @property
    def locations(self) -> list[Location]:
        """What a worker must be able to read. It fetches a Hub repository by itself."""
        return [self.folder] if isinstance(self.folder, Location) else []

    @property
    def software(self) -> list[Software]:
        return self.card.training.get("fourdiff", [UNRECORDED])

    def weights(self) -> Location:
        return self.folder / WEIGHTS_FILE if isinstance(self.folder, Location) else Location.of(self.folder.download())

    @contextmanager
    def weights_file(self) -> Iterator[Path]:
        """On this machine's disk, and not yet checked against its hash."""
        if (weights := self.weights()).size() is None:
            self.card.check_hash(None, self)
        with weights.on_this_disk() as file:
            yield file

    def verify(self) -> str:
        """Reads the weights, and returns their hash."""
        sha256 = self.weights().sha256() if self.weights().size() else None
        self.card.check_hash(sha256, self)
        return str(sha256)

    def pipeline(self, device: Any = None, solver: Solver | None = None, **options: Any) -> Pipeline:
        from fourdiff_core.export import model_from
        from fourdiff_core.pipeline import Pipeline

        with self.weights_file() as file:
            model = model_from(self.card, file, self, solver, self.trusted)
        return Pipeline(model, self.card, device, copy=False, **options)

    def training_manifest(self, *stores: Location) -> Manifest | None:
        """An export names its data only by a fingerprint, so look for that in `stores` and in FOURDIFF_HOME."""
        if self.run:
            return self.run.manifest()
        return find_manifest(self.card.training.get("data"), [*stores, *stores_in(home())])

    def own_manifest(self) -> Manifest:
        if manifest := self.training_manifest():
            return manifest
        raise InputError(f"{self} was trained on a store that is not in {home() / 'data'}. Name one with --data STORE.")

    def seen(self, *stores: Location, ancestors: int = 0) -> SeenScenes:
        """Cards from before version 0.3 do not list their scenes, which are then found from their run or store."""
        if recorded := self.card.training.get("seen"):
            return SeenScenes(**recorded)
        if self.run:
            return seen_by(self.run, ancestors)
        manifest = self.training_manifest(*stores)
        return SeenScenes(sorted(manifest.scenes("train"))) if manifest else SeenScenes([], complete=False)


class ZeroShotModel(SavedModel):
    """The built-in model that needs no training, and so has no folder, no weights of its own and no store."""

    def __str__(self) -> str:
        return ZERO_SHOT

    def weights(self) -> Location:
        raise InputError(f"{ZERO_SHOT} has no weights of its own. It is built in: give its name wherever a RUN goes.")

    def verify(self) -> str:
        ZOEDEPTH.check()
        return ZOEDEPTH.revision

    def pipeline(self, device: Any = None, solver: Solver | None = None, **options: Any) -> Pipeline:
        from fourdiff_core.pipeline import Pipeline

        if ZOEDEPTH.missing():
            say(f"Downloading {ZOEDEPTH.repository} (1.4 GB), once.")
        return Pipeline(build_method(self.config), self.card, device, copy=False, **options)

    def training_manifest(self, *stores: Location) -> None:
        return None

    def own_manifest(self) -> Manifest:
        raise InputError(f"{ZERO_SHOT} has no data of its own. Give a photograph as --exo, or a store as --data STORE.")


def zero_shot(size: int = ZeroShotConfig.size) -> SavedModel:
    return ZeroShotModel(ZERO_SHOT, ZOEDEPTH, zero_shot_card(size), trusted=False)


def seen_by(run: Run, ancestors: int = 0) -> SeenScenes:
    inherited = run.inherited
    if inherited is None and (parent := run.settings.get("init_from")):
        inherited = SeenScenes([], complete=False)
        with suppress(FourdiffError):
            if ancestors < MAX_ANCESTORS:
                inherited = find_model(parent).seen(ancestors=ancestors + 1)
    return SeenScenes(run.data.scenes) | (inherited or SeenScenes([]))


def find_model(text: str, which: Which = "best", trust_code: bool = False, root: Location | None = None) -> SavedModel:
    """The runs of `root`, which is FOURDIFF_HOME by default, are the user's own, and so is the code that they name."""
    if names_hub_repository(text):
        return _from_hub(text, trust_code)
    for folder in (run_or_winner(text), Location.of(text)):
        if (folder / CARD_FILE).size() is not None:
            return _in_folder(folder, trust_code, root)
        if is_run(folder):
            break
    else:
        if text == ZERO_SHOT:
            return zero_shot()
    run = Run.find(text)
    checkpoint = run.checkpoint(which)
    for problem in [] if root else run.damaged_checkpoints().values():
        warn(f"{problem} Using step {checkpoint.step} of {run.name}.")
    return of_checkpoint(checkpoint, run, trust_code, root)


def of_checkpoint(
    checkpoint: Checkpoint, run: Run | None, trust_code: bool, root: Location | None = None
) -> SavedModel:
    folder = checkpoint.location
    try:
        checkpoint.verify(CARD_FILE)
    except InputError as error:
        raise InputError(f"{error} Restore it, or delete {folder} to use the run's next best checkpoint.") from None
    card = ModelCard.from_json((folder / CARD_FILE).read(), folder / CARD_FILE)
    card = replace(card, weights_sha256=checkpoint.record["files"][WEIGHTS_FILE])
    is_own = run is not None and any(((root or home()) / kind).contains(folder) for kind in ("runs", "sweeps"))
    return SavedModel(run.name if run else folder.name, folder, card, trust_code or is_own, run)


def names_hub_repository(text: str) -> bool:
    """ "user/repo" is a path if there is a folder called "user" here."""
    return text.startswith("hf://") or (is_hub_name(text) and not os.path.exists(text.partition("/")[0]))


def _in_folder(folder: Location, trust_code: bool, root: Location | None) -> SavedModel:
    if (folder / RECORD_FILE).size() is not None:
        return of_checkpoint(Checkpoint.open(folder), run_at(folder / "../.."), trust_code, root)
    return SavedModel(
        folder.name, folder, ModelCard.from_json((folder / CARD_FILE).read(), folder / CARD_FILE), trust_code
    )


def _from_hub(text: str, trust_code: bool) -> SavedModel:
    try:
        files = hub_export(text)
    except FourdiffError as error:
        if text.startswith("hf://"):
            raise
        raise type(error)(f"There is no run or export at {Location.of(text)}. {error}") from None
    card = ModelCard.from_json(files.path(CARD_FILE).read_bytes(), f"hf://{files}/{CARD_FILE}")
    return SavedModel(files.repository.partition("/")[2], files, card, trust_code)
