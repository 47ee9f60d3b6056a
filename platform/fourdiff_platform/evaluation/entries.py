"""What can be scored: a saved model, or a folder of another method's images."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fourdiff_core.config import MAX_VIEWS, ModelConfig, check_steps, check_views
from fourdiff_core.errors import InputError
from fourdiff_core.metrics.names import metric_weights
from fourdiff_platform.evaluation.settings import EvaluationSettings
from fourdiff_platform.io.images import open_image
from fourdiff_platform.io.locations import Location, concurrently
from fourdiff_platform.io.terminal import warn
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.runs.run import SeenScenes
from fourdiff_platform.runs.software import this_software
from fourdiff_platform.store.identity import ids_of, labels_of
from fourdiff_platform.store.instants import Instants, views_of
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.shards import Split, evenly_spaced

PROTOCOL = 2  # raise it when the same model and settings would get other scores
TASK_PAIRS = 64
SUFFIXES = ("png", "jpg", "jpeg", "webp")


@dataclass(frozen=True)
class Entry:
    name: str
    source: SavedModel | Location  # the second is a folder of predictions
    config: ModelConfig
    split: Split
    train: Split  # whose mean image is a reference
    labels: pa.Table  # of the pairs to score: `pair` is the number in the split; a folder's have a `file`
    settings: EvaluationSettings
    protocol: dict[str, Any]
    views: np.ndarray  # [pairs, views]: the rows of the split that each pair is given
    all_views: np.ndarray | None  # for a video, likewise: those whose depth aligns its frames
    manifest: Manifest

    @property
    def tasks(self) -> list[list[int]]:
        """The places in `labels` that are scored together: some pairs, or a video's frames in order."""
        places = list(range(len(self.labels)))
        return (
            _clips(self.labels)
            if self.settings.video
            else [places[at : at + TASK_PAIRS] for at in places[::TASK_PAIRS]]
        )

    @property
    def locations(self) -> list[Location]:
        return [*(self.source.locations if isinstance(self.source, SavedModel) else [self.source]), self.split.store]

    @classmethod
    def of_model(
        cls, model: SavedModel, settings: EvaluationSettings, manifest: Manifest | None = None, name: str | None = None
    ) -> Self:
        """On the pairs of `manifest`, or else on those of the store that it was trained on."""
        config = model.config.for_prediction(settings.solver)
        check_steps(config, settings.steps)
        check_views(config, settings.views)
        manifest = manifest or model.own_manifest()
        if not (seen := model.seen(manifest.location)).complete:
            warn(f"{model.name} does not record all the scenes that it was trained on, so none is called unseen.")
        split, labels = _chosen(manifest, settings, seen)
        _check_store(model.name, config, settings, manifest, split)
        train, sampling = Split(manifest, "train"), config.sampling()
        if not len(train) and (own := model.training_manifest()):
            train = Split(own, "train")
        protocol = {
            "run": model.name,
            "step": model.card.training.get("step"),
            "method": config.method,
            "trained_on_lpips": config.trained_on_lpips(),
            "trained_by": model.software,
            "weights_sha256": model.card.weights_sha256 or model.verify(),
            "frozen": model.card.frozen,
            "framing": config.framing,
            "sample_steps": (sampling and sampling.steps) if settings.steps is None else settings.steps,
            "views": settings.views,
            "exo_depth": settings.exo_depth or config.needs_depth(),
            "solver": sampling and sampling.solver,
            "seed": settings.seed,
        } | _protocol(manifest, settings, config.size, len(labels))
        protocol |= {key: True for key in ("estimate_pose", "video") if getattr(settings, key)}
        rows = labels["pair"].to_numpy()
        return cls(
            name or model.name,
            model,
            config,
            split,
            train,
            labels,
            settings,
            protocol,
            views_of(split, rows, settings.views),
            Instants.of(split).views(rows, MAX_VIEWS) if settings.video else None,
            manifest,
        )

    @classmethod
    def of_folder(cls, folder: Location, manifest: Manifest, settings: EvaluationSettings) -> Self:
        """Its images are TAKE/CAMERA/FRAME.png. A scene is seen if the store's train split has it."""
        if settings.estimate_pose or settings.video:
            raise InputError("--estimate-pose and --video score a model, and do not go with --predictions.")
        split, labels = _chosen(manifest, settings, SeenScenes(sorted(manifest.scenes("train"))))
        files = _files_for(labels, folder)
        with open_image(folder / files[0], "The prediction") as image:
            size = image.height
            if image.width != size or size % 32 or not 32 <= size <= 1024:
                raise InputError(
                    f"{folder / files[0]} is {image.width} x {size}. Predictions must be squares whose side is a "
                    "multiple of 32, up to 1024. The paper's is 256."
                )
        protocol = {"predictions": str(folder)} | _protocol(manifest, settings, size, len(labels))
        labels = labels.append_column("file", pa.array(files))
        return cls(
            folder.name,
            folder,
            ModelConfig(size=size),
            split,
            Split(manifest, "train"),
            labels,
            settings,
            protocol,
            views_of(split, labels["pair"].to_numpy(), 1),
            None,
            manifest,
        )


def _check_store(
    name: str, config: ModelConfig, settings: EvaluationSettings, manifest: Manifest, split: Split
) -> None:
    wanting_depth = {"--exo-depth": settings.exo_depth, "--video": settings.video, name: config.needs_depth()}
    for what in (what for what, wants in wanting_depth.items() if wants and not split.has_depth()):
        raise InputError(
            f"{what} needs measured depth, and the {settings.split} pairs of {manifest.location} have no depth. "
            + ("Score it on another store." if what == name else "Leave it out.")
        )
    if settings.estimate_pose and not config.finds_pose():
        raise InputError(f"--estimate-pose: {name} has no pose head. `plus` learns one on a store that has a wearer.")
    if settings.estimate_pose and not manifest.has_wearer:
        raise InputError(f"--estimate-pose: {manifest.location} has no wearer to find. Leave it out.")


def _clips(labels: pa.Table) -> list[list[int]]:
    """The places of each take's frames from each camera, in order."""
    clips = defaultdict(list)
    for place, pair in enumerate(ids_of(labels)):
        clips[pair.take, pair.camera, pair.repeat].append((pair.frame, place))
    return [[place for _, place in sorted(clip)] for clip in clips.values()]


def _chosen(manifest: Manifest, settings: EvaluationSettings, seen: SeenScenes) -> tuple[Split, pa.Table]:
    split = Split(manifest, settings.split).required()
    count = len(split) if settings.video else settings.pairs or len(split)
    labels, scenes = labels_of(split, split.sample(count)), set(seen.scenes)
    if settings.video and settings.pairs:
        clips = _clips(labels)
        chosen = evenly_spaced(len(clips), max(1, round(settings.pairs * len(clips) / len(labels))))
        labels = labels.take(sorted(place for number in chosen for place in clips[number]))
    otherwise = False if seen.complete else None
    flags = [scene in scenes or otherwise for scene in labels["scene"].to_pylist()]
    return split, labels.append_column("seen", pa.array(flags, pa.bool_()))


def clip_scored(entry: Entry) -> np.ndarray:
    """Which of the entry's pairs get a CLIP score."""
    count = len(entry.labels)
    return np.isin(np.arange(count), evenly_spaced(count, entry.settings.clip_count(entry.config.size) or count))


def _files_for(labels: pa.Table, folder: Location) -> list[str]:
    stems = [pair.stem for pair in ids_of(labels)]
    takes = sorted({stem.partition("/")[0] for stem in stems})
    found: dict[str, list[str]] = {}
    for take, names in zip(takes, concurrently(lambda take: (folder / take).files(recursive=True), takes), strict=True):
        for name in names:
            stem, _, suffix = name.rpartition(".")
            camera, _, instant = stem.partition("/")
            frame, dash, repeat = instant.partition("-")
            if suffix.lower() in SUFFIXES and frame.isdecimal():
                found.setdefault(f"{take}/{camera}/{int(frame)}{dash}{repeat}", []).append(f"{take}/{name}")
    if missing := [stem for stem in stems if stem not in found]:
        raise InputError(
            f"{folder} lacks {len(missing)} of {len(stems)} predictions, such as {missing[0]}.png. Scores of other "
            "pairs could not be compared: give TAKE/CAMERA/FRAME.png for each pair of the split."
        )
    if twice := next((found[stem] for stem in stems if len(found[stem]) > 1), None):
        raise InputError(f"{folder} has both {twice[0]} and {twice[1]} for one pair. Remove one.")
    return [found[stem][0] for stem in stems]


def _protocol(manifest: Manifest, settings: EvaluationSettings, size: int, pairs: int) -> dict[str, Any]:
    from importlib.metadata import version

    return {
        "version": PROTOCOL,
        "store": str(manifest.location),
        "manifest": manifest.number,
        "fingerprint": manifest.fingerprint,
        "store_settings": manifest.settings,
        "synthetic": manifest.synthetic,
        "split": settings.split,
        "pairs": pairs,
        "clip_pairs": min(settings.clip_count(size) or pairs, pairs) if settings.clip else 0,
        "size": size,
        "metrics": settings.metrics,
        "metric_weights": {name: str(weights) for name, weights in metric_weights(settings.metrics).items()},
        "fourdiff": this_software(),
        "software": {name: version(name) for name in ("torch", "timm", "pillow")},
    }
