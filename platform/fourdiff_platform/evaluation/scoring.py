"""A worker's part of an evaluation: some pairs of an entry, beside the references that keep its scores honest."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.config import ModelConfig
from fourdiff_core.errors import InputError
from fourdiff_core.geometry.fusing import nearest_rotation
from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.inputs.photographs import upright_rgb
from fourdiff_core.methods.method import Prediction
from fourdiff_core.metrics import Scorer
from fourdiff_core.pipeline import Pipeline
from fourdiff_core.runtime.precision import autocast
from fourdiff_platform.evaluation.entries import Entry, clip_scored
from fourdiff_platform.evaluation.predicting import Predicted, Predictor, iter_batches, pose_errors
from fourdiff_platform.io.images import open_image
from fourdiff_platform.io.locations import Location
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.reports.sheets import SheetRow, comparison, png
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.store.identity import ids_of

MEAN_PAIRS = 1024


class Scored(NamedTuple):
    samples: pa.Table  # a row for each pair and each row of the results
    hardware: str


class Means(NamedTuple):
    """Of the training pairs."""

    image: bytes  # a PNG
    ego_from_exo: Tensor


def training_means(entry: Entry) -> Means | None:
    if not (pairs := entry.train.pairs(entry.train.sample(MEAN_PAIRS))):
        return None
    total = torch.zeros(3, entry.config.size, entry.config.size)
    for start in range(0, len(pairs), 64):
        ego = decode(pairs[start : start + 64], ModelConfig(size=entry.config.size), [], ["ego"]).ego
        assert ego is not None
        total += ego.sum(0)
    exo_from_ego = torch.from_numpy(np.linalg.inv([pair.ego_from_exo for pair in pairs]).mean(0))
    exo_from_ego[:3, :3] = nearest_rotation(exo_from_ego[:3, :3])
    return Means(png(Image.fromarray(to_pixels(total / (255 * len(pairs))))), exo_from_ego.inverse())


class Evaluator:
    """Holds the metrics' networks, and one model at a time. `places` are positions in an entry's `labels`."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.scorer = device, Scorer()
        self.loaded: dict[str, Pipeline] = {}

    def score(
        self, entry: Entry, places: list[int], with_references: bool, means: Means | None, save_to: Location | None
    ) -> Scored:
        """The references that are made of the training pairs need their `means`."""
        with_clip, tables = clip_scored(entry), []
        for some, batch, prediction, others, measures in self._predictions(entry, places, with_references):
            rows = {"model": prediction.ego} | others
            if means:
                rows |= self._references(entry, batch, prediction, means.image)
                if entry.settings.estimate_pose:
                    measures["mean_pose"] = pose_errors(means.ego_from_exo.expand(len(batch), 4, 4), batch)
            # Rounded to 8 bits, so that the scores are those of the pictures that a user gets.
            rows = {row: (image.float().clamp(0, 1) * 255).round() / 255 for row, image in rows.items()}
            labels, scores = entry.labels.take(some), self._scores(entry, rows, batch, with_clip[some])
            for row in scores | measures:
                table = labels.add_column(1, "row", pa.array([row] * len(batch)))
                for name, values in (scores.get(row, {}) | measures.get(row, {})).items():
                    table = table.append_column(name, pa.array(values, from_pandas=True))
                tables.append(table)
            if save_to:
                for pair, pixels in zip(ids_of(labels), to_pixels(prediction.ego), strict=True):
                    (save_to / f"{pair.stem}.png").write(png(Image.fromarray(pixels)))
        hardware = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        precision = (
            ""
            if isinstance(entry.source, Location)
            else f", model in {self._pipeline(entry).dtype}".replace("torch.", "")
        )
        return Scored(pa.concat_tables(tables, promote_options="default"), hardware + precision)

    def draw(self, entry: Entry, places: set[int]) -> dict[int, SheetRow]:
        """A video's frame depends on the others, so its whole take is made again."""
        tasks = [x for x in entry.tasks if places.intersection(x)] if entry.settings.video else [[x] for x in places]
        return {
            place: comparison(predicted.batch, predicted.prediction, i)
            for task in tasks
            for predicted in self._predictions(entry, task, False)
            for i, place in enumerate(predicted.places)
            if place in places
        }

    def _scores(
        self, entry: Entry, rows: dict[str, Tensor], batch: Batch, with_clip: np.ndarray
    ) -> dict[str, dict[str, np.ndarray]]:
        """NaN where a pair has no such score."""
        assert batch.ego is not None
        scores: dict[str, dict[str, np.ndarray]] = {row: {} for row in rows}
        for metric in entry.settings.metrics:
            chosen = np.flatnonzero(with_clip | (metric != "clip")).tolist()
            if chosen:
                mask = None if batch.ego_mask is None else batch.ego_mask[chosen]
                images = {row: image[chosen] for row, image in rows.items()}
                for row, found in self.scorer(images, batch.ego[chosen], [metric], mask).items():
                    for name, values in found.items():
                        scores[row][name] = np.full(len(batch), np.nan)
                        scores[row][name][chosen] = values.cpu().numpy()
        return scores

    def _references(self, entry: Entry, batch: Batch, prediction: Prediction, mean: bytes) -> dict[str, Tensor]:
        assert batch.ego is not None
        background = self._tensor([Image.open(io.BytesIO(mean))])
        rows = {"mean_image": background.expand_as(batch.ego)}
        if prediction.prior:
            rows["prior"] = prediction.prior.filled(background)
        if isinstance(entry.source, SavedModel):
            pipeline = self._pipeline(entry)
            with torch.no_grad(), autocast(self.device, pipeline.dtype):
                rows |= pipeline.model.references(batch)
        return rows

    def _predictions(self, entry: Entry, places: list[int], with_others: bool) -> Iterator[Predicted]:
        usual = (32 if self.device.type == "cuda" else 2) * 256**2 // entry.config.size**2
        at_once = max(1, entry.settings.batch_size or usual)
        if isinstance(entry.source, Location):
            groups = [places[start : start + at_once] for start in range(0, len(places), at_once)]
            batches = iter_batches(entry, groups, ["ego", "ego_mask"], self.device)
            for some, batch in zip(groups, batches, strict=True):
                files = [entry.source / entry.labels["file"][place].as_py() for place in some]
                images = self._tensor([_prediction(file, entry.config.size) for file in files])
                yield Predicted(some, batch, Prediction(images), {}, {})
            return
        for predicted in Predictor(self._pipeline(entry), entry, places, at_once).predictions(with_others):
            if not predicted.prediction.ego.isfinite().all():
                raise InputError(f"{entry.source} gives images that are not finite. Score another checkpoint.")
            yield predicted

    def _pipeline(self, entry: Entry) -> Pipeline:
        assert isinstance(entry.source, SavedModel)
        if (key := str(entry.source)) not in self.loaded:
            self.loaded.clear()
            self.loaded[key] = entry.source.pipeline(self.device, entry.settings.solver)
        return self.loaded[key]

    def _tensor(self, images: list[Image.Image]) -> Tensor:
        return torch.from_numpy(np.array(images)).to(self.device).permute(0, 3, 1, 2) / 255


def _prediction(file: Location, size: int) -> Image.Image:
    with open_image(file, "The prediction") as image:
        if image.size != (size, size):
            raise InputError(
                f"{file} is {image.width} x {image.height}, and others are {size} x {size}. Make them alike."
            )
        return upright_rgb(image)
