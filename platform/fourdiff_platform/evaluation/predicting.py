"""A model's pictures of some of an entry's pairs: one by one or as a video, from the true pose or from its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.config import ModelConfig
from fourdiff_core.inputs.wearer import SURE
from fourdiff_core.methods.method import Prediction
from fourdiff_core.methods.plus.config import LookupConfig
from fourdiff_core.methods.zero_shot.config import ZeroShotConfig
from fourdiff_core.pipeline import Pipeline
from fourdiff_core.placing import with_pose
from fourdiff_core.runtime.transfers import upload_batch
from fourdiff_core.video.flicker import Flicker
from fourdiff_core.video.painting import background_of, can_steady, paint
from fourdiff_core.video.steadying import Steadier
from fourdiff_core.video.tracking import smooth_track
from fourdiff_platform.evaluation.entries import Entry
from fourdiff_platform.loader.collate import decode, parts_for
from fourdiff_platform.runtime.prefetch import prefetch_decoding
from fourdiff_platform.store.identity import ids_of
from fourdiff_platform.store.timing import frame_times

Measures = dict[str, dict[str, np.ndarray]]  # by row and name, a value for each pair


class Predicted(NamedTuple):
    places: list[int]
    batch: Batch  # with the true pose
    prediction: Prediction
    others: dict[str, Tensor]  # the same model's pictures when it is run another way, by row
    measures: Measures


def iter_batches(entry: Entry, groups: list[list[int]], parts: list[str], device: torch.device) -> Iterator[Batch]:
    """Yield a batch on `device` for each group of indices into `entry.labels`. Threads decode the later ones."""
    for batch in prefetch_decoding(partial(_read_batch, entry, parts), groups):
        yield upload_batch(batch, device)


def _read_batch(entry: Entry, parts: list[str], places: list[int]) -> Batch:
    pairs = ids_of(entry.labels.take(places))
    if entry.settings.video:  # every frame starts from the same noise
        pairs = [pair._replace(frame=0) for pair in pairs]
    seeds = [pair.seed(entry.settings.seed) for pair in pairs]
    return _decoded(entry, entry.views[places], entry.config, seeds, parts)


class Predictor:
    """For one of an entry's tasks."""

    def __init__(self, pipeline: Pipeline, entry: Entry, places: list[int], at_once: int) -> None:
        self.pipeline, self.entry, self.places, settings = pipeline, entry, places, entry.settings
        self.spans = [slice(start, start + at_once) for start in range(0, len(places), at_once)]
        self.parts = parts_for(pipeline.model, "ego", "ego_mask") + (["given_depth"] if settings.exo_depth else [])
        self.times = frame_times(entry.manifest, entry.labels["frame"].take(places).to_numpy())
        self.poses = self._estimated_poses() if settings.estimate_pose else None
        self.steady = settings.video and can_steady(pipeline.config)

    def predictions(self, with_others: bool) -> Iterator[Predicted]:
        others = {}
        if with_others and self.poses is not None:
            others["true_pose"] = self._pictures(None, self.steady)
        if with_others and self.steady:
            others["single_frames"] = self._pictures(self.poses, False)
        flicker = Flicker(LookupConfig.head_radius if self.entry.manifest.has_wearer else 0)
        for span, (batch, prediction) in zip(self.spans, self._pictures(self.poses, self.steady), strict=True):
            pictures = {row: next(rest)[1].ego for row, rest in others.items()}
            measures: Measures = {"model": {} if self.poses is None else pose_errors(self.poses[span], batch)}
            if self.entry.settings.video:
                assert batch.ego is not None
                videos = {"model": prediction.ego, **pictures} | ({"truth": batch.ego} if with_others else {})
                for row, values in self._flicker(flicker, span, videos).items():
                    measures.setdefault(row, {})["flicker"] = values
            yield Predicted(self.places[span], batch, prediction, pictures, measures)

    def _pictures(self, poses: Tensor | None, steady: bool) -> Iterator[tuple[Batch, Prediction]]:
        pipeline, steps, steadier = self.pipeline, self.entry.settings.steps, Steadier()

        def samples(numbers: list[int]) -> Batch:
            return self._read([self.places[number] for number in numbers])

        background = background_of(pipeline, len(self.places), samples) if steady else None
        for span, batch in zip(self.spans, self._iter_batches(), strict=True):
            given = batch
            if poses is not None:
                assert batch.views is not None
                views = with_pose(batch.views, poses[span])
                given = replace(batch, ego_from_exo=views.ego_from_exo[:, 0], views=views)
            if background is None:
                yield batch, pipeline.predict(given, steps)
                continue
            prediction, frames = paint(pipeline, given, span.start, background, steps)
            steadied = [steadier(frame, time) for frame, time in zip(frames, self.times[span], strict=True)]
            yield batch, prediction._replace(ego=torch.stack(steadied).to(pipeline.device))

    def _estimated_poses(self) -> Tensor:
        views = (batch.views for batch in self._iter_batches())
        poses, confidence = map(torch.cat, zip(*(self.pipeline.placer.sight(x) for x in views if x), strict=True))
        if not self.entry.settings.video:
            return poses
        found = np.flatnonzero((confidence >= confidence.max().clamp(max=SURE)).numpy())
        return torch.from_numpy(smooth_track(self.times, found, poses.double().numpy()[found])).float()

    def _flicker(self, flicker: Flicker, span: slice, videos: dict[str, Tensor]) -> dict[str, np.ndarray]:
        entry, places = self.entry, self.places[span]
        assert entry.all_views is not None
        with_views = ZeroShotConfig(size=entry.config.size)
        truth = _decoded(entry, entry.all_views[places], with_views, [0] * len(places), ["ego", "given_depth"])
        frames = torch.stack(list(videos.values()), dim=1).cpu()
        instants = zip(truth.to(frames.device).split(1), frames, strict=True)
        return dict(zip(videos, torch.stack([flicker(*x) for x in instants], dim=1).double().numpy(), strict=True))

    def _read(self, places: list[int]) -> Batch:
        return _read_batch(self.entry, self.parts, places).to(self.pipeline.device)

    def _iter_batches(self) -> Iterator[Batch]:
        return iter_batches(self.entry, [self.places[span] for span in self.spans], self.parts, self.pipeline.device)


def pose_errors(ego_from_exo: Tensor, truth: Batch) -> dict[str, np.ndarray]:
    """The distance between the two heads, and the angle between the two directions of view."""
    found, true = (np.linalg.inv(x.double().cpu().numpy()) for x in (ego_from_exo, truth.ego_from_exo))
    cosine = (found[:, :3, 2] * true[:, :3, 2]).sum(1).clip(-1, 1)
    return {
        "head_cm": 100 * np.linalg.norm(found[:, :3, 3] - true[:, :3, 3], axis=1),
        "gaze_deg": np.degrees(np.arccos(cosine)),
    }


def _decoded(entry: Entry, rows: np.ndarray, config: ModelConfig, seeds: list[int], parts: list[str]) -> Batch:
    return decode(entry.split.pairs(rows.ravel()), config, seeds, parts, rows.shape[1])
