"""Scores on a fixed set with fixed seeds, shared out among the ranks."""

import math
from dataclasses import replace

from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.methods.method import Method
from fourdiff_core.metrics import Scorer
from fourdiff_core.training.engine import TrainingEngine
from fourdiff_platform.loader.collate import decode, parts_for
from fourdiff_platform.reports.sheets import SheetRow, comparison, png, sheet
from fourdiff_platform.runs.settings import TrainConfig
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.logger import Logger, Stage
from fourdiff_platform.training.ranks import Ranks

SHEET_ROWS = 6


class Validator:
    def __init__(self, config: TrainConfig, split: Split, model: Method, ranks: Ranks, logger: Logger) -> None:
        rows = split.sample(config.validation.pairs)
        self.count, self.ranks, self.logger = len(rows), ranks, logger
        mine = rows[ranks.rank :: ranks.size]
        self.batch = (
            decode(split.pairs(mine), config.model, mine.tolist(), parts_for(model, "ego")) if len(mine) else None
        )
        self.scorer, self.metrics = Scorer(), dict.fromkeys(["psnr", "ssim", config.validation.metric])
        self.has_fixed_depth = "disparity" in config.model.cacheable() and model.accepts_cache("disparity")
        if self.batch:
            self.scorer.load(self.metrics, ranks.device)
        self.disparities: dict[tuple[int, ...], Tensor] = {}

    def __call__(self, engine: TrainingEngine, batch_size: int) -> tuple[dict[str, float], bytes | None]:
        """Of the averaged weights: mean scores, and a sheet of this rank's first pairs."""
        if not self.count:
            return {}, None
        scores: list[dict[str, list[float]]] = []
        rows: list[SheetRow] = []
        with engine.averaged() as model:
            for batch in self.batch.split(batch_size) if self.batch else []:
                self.logger.enter(Stage.VALIDATING)
                batch = batch.to(engine.device)
                assert batch.ego is not None
                prediction = model.generate(self._with_disparity(batch, model) if self.has_fixed_depth else batch)
                scored = self.scorer({"model": prediction.ego}, batch.ego, self.metrics)["model"]
                scores.append({name: x.tolist() for name, x in scored.items()})
                rows += [comparison(batch, prediction, i) for i in range(min(len(batch), SHEET_ROWS - len(rows)))]
        self.logger.enter(Stage.SAVING)
        scores = [part for parts in self.ranks.gather(scores) for part in parts]
        means = {name: math.fsum(x for part in scores for x in part[name]) / self.count for name in scores[0]}
        return means, png(sheet(rows)) if rows else None

    def _with_disparity(self, batch: Batch, model: Method) -> Batch:
        """A frozen network's output is the same at every validation."""
        assert model.depth_estimator is not None
        if (key := tuple(batch.seeds)) not in self.disparities:
            self.disparities[key] = model.depth_estimator.network(batch.exo).cpu()
        disparity = self.disparities[key].to(batch.exo.device)
        return replace(
            batch, disparity=disparity, views=batch.views and replace(batch.views, disparity=disparity[:, None])
        )
