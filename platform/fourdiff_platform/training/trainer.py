"""One rank's share of a run: its model, optimiser, data, validation and checkpoints."""

import math
from collections.abc import Callable, Generator

import psutil
import torch

from fourdiff_core.batch import Batch
from fourdiff_core.card import ModelCard
from fourdiff_core.hub import random_weights
from fourdiff_core.methods import build_method
from fourdiff_core.methods.method import Method
from fourdiff_core.runtime.precision import autocast, choose_dtype, precast
from fourdiff_core.training.engine import StepMetrics, TrainingEngine
from fourdiff_core.training.micro_batches import pairs_that_fit
from fourdiff_platform.loader.collate import decode, parts_for
from fourdiff_platform.loader.reader import DecodeSpec, StreamSpec
from fourdiff_platform.loader.sampler import Sampler, get_batch_slots
from fourdiff_platform.loader.stream import iter_local_batches, load_batch
from fourdiff_platform.runs.checkpoints import CheckpointWriter, restore
from fourdiff_platform.runs.models import seen_by
from fourdiff_platform.store.shards import Split
from fourdiff_platform.training.health import Health
from fourdiff_platform.training.initial_weights import start_weights
from fourdiff_platform.training.job import Job
from fourdiff_platform.training.logger import Logger, Stage
from fourdiff_platform.training.ranks import Ranks
from fourdiff_platform.training.validation import Validator

CPU_MEMORY_SHARE, GPU_MEMORY_SHARE = 0.5, 0.9
CAMERA_PAIRS = 32
COMPILE_FROM_STEPS = 5_000  # compiling takes minutes


class Trainer:
    def __init__(self, job: Job, ranks: Ranks, logger: Logger) -> None:
        self.job, self.ranks, self.logger = job, ranks, logger
        self.config = config = job.run.config
        self.split = Split(job.manifest, "train")
        self.batch_slots = get_batch_slots(ranks.rank, ranks.size, config.batch_size)
        dtype = choose_dtype(config.precision, ranks.device)
        model = self._build_model(dtype)
        # Before any training, so that a metric's download cannot fail just when there is something to save.
        self.validator = Validator(config, Split(job.manifest, "val"), model, ranks, logger)

        coverage = job.resume.record["start_coverage"] if job.resume else None
        if ranks.rank == 0 and not job.resume:
            coverage = start_weights(model, job, self.split, dtype, logger)
        self.engine = self._build_engine(model, dtype)
        if job.resume:
            restore(self.engine, job.resume, ranks.fetched_once_a_node)
        self.health = Health(coverage, dtype)
        self.writer = CheckpointWriter(job.run)

        pairs = self.split.pairs(self.split.sample(CAMERA_PAIRS))
        self.ego_K = decode(pairs, config.model, [], []).ego_K.median(0).values.tolist()
        max_views = min(config.model.training_views() or 1, int(job.instants.count.max()) if job.instants else 1)
        sampler = Sampler(self.split.row_groups, config.batch_size, config.seed, job.instants, max_views)
        steps = range(self.engine.steps, config.steps)
        self.stream_spec = StreamSpec(self.split, sampler, steps, self._get_decode_spec())
        probe = self._load_probe(1, max_views)
        probe_bytes = sum(tensor.nbytes for tensor in probe.get_tensors().values())
        self.pair_bytes = round(probe_bytes * sampler.mean_view_count / max_views)
        self.probe = probe.to(ranks.device)
        requested = config.micro_batch_size or pairs_that_fit(self.engine, self.probe, self._memory())
        self.micro_batch = min(requested, job.max_micro_batch or requested)
        compiles_by_default = ranks.device.type == "cuda" and config.steps >= COMPILE_FROM_STEPS
        if compiles_by_default if config.compile is None else config.compile:
            self._compile_step()

    def _build_model(self, dtype: torch.dtype) -> Method:
        torch.manual_seed(self.config.seed)
        if self.job.resume or self.job.initial:
            with random_weights("trained"):
                model = build_method(self.config.model)
        else:
            model = build_method(self.config.model)
        model.to(self.ranks.device)
        if model.is_built_in:
            precast(dtype, *model.frozen_networks().values())
        return model

    def _build_engine(self, model: Method, dtype: torch.dtype) -> TrainingEngine:
        compress = self.config.compress_gradients
        if compress is None:
            compress = self.ranks.device.type == "cuda" and dtype != torch.float32
        return TrainingEngine(model, self.config.optimizer, dtype, self.ranks.size > 1, compress)

    def _get_decode_spec(self) -> DecodeSpec:
        model, config = self.engine.model, self.config.model
        caches = tuple(cache for cache in self.job.caches if model.accepts_cache(cache.part))
        needs_ego = not (model.is_built_in and any(cache.part == "moments" for cache in caches))
        parts = parts_for(model, "ego") if needs_ego else parts_for(model)
        return DecodeSpec(config.size, config.framing, tuple(parts), bool(config.training_views()), caches)

    def _load_probe(self, pair_count: int, view_count: int) -> Batch:
        """Return a batch with the stream's fields. It is the same at every start, so a resume compiles alike."""
        rows = self.split.sample(pair_count)
        instants = self.job.instants
        rows = instants.views(rows, view_count) if instants else rows[:, None]
        return load_batch(self.split, rows, self.stream_spec.decode)

    def _compile_step(self) -> None:
        """Compile each shape of micro-batch. If any rank's differs from the eager one, all ranks stay eager."""
        self.logger.send("note", message="Compiling the step, and checking it against the eager one.")
        sizes = {
            len(self.batch_slots[start : start + self.micro_batch])
            for start in range(0, len(self.batch_slots), self.micro_batch)
        }
        view_counts = {1, self.stream_spec.sampler.max_views}
        probes = [self._load_probe(size, view_count) for size in sorted(sizes) for view_count in sorted(view_counts)]
        self.logger.enter(Stage.COMPILING)
        failures = self.ranks.gather(self.engine.compile(probes))
        if any(failures):
            self.engine.disable_compile()
            rank, reason = next((rank, reason) for rank, reason in enumerate(failures) if reason)
            self.logger.send("warning", message=f"Training continues without compiling. On rank {rank}, {reason}.")

    def _memory(self) -> int:
        if (device := self.ranks.device).type == "cuda":
            return int(torch.cuda.get_device_properties(device).total_memory * GPU_MEMORY_SHARE)
        return int(psutil.virtual_memory().total * CPU_MEMORY_SHARE / self.ranks.local_size)

    @property
    def pairs_at_once(self) -> int:
        return min(self.micro_batch, math.ceil(self.config.batch_size / self.ranks.size))

    def describe(self) -> str:
        precision = str(self.engine.dtype).removeprefix("torch.")
        text = f"{self.ranks.size} x {self.ranks.device.type}, {precision}, {self.pairs_at_once} pairs at a time"
        return f"{text}, compiled" if self.engine.is_compiled else text

    def iter_batches(self) -> Generator[Batch]:
        """Yield this rank's part of each step that is still to be taken."""
        if (controller := self.job.stream_controller) is None:
            return iter_local_batches(self.stream_spec, self.batch_slots)
        from fourdiff_platform.loader.ray_shard import get_dataset_shard, iter_shard_batches

        shard = get_dataset_shard()
        return iter_shard_batches(
            shard, controller, self.stream_spec, self.ranks.rank, self.ranks.size, self.pair_bytes
        )

    def train_step(self, batch: Batch, before_sync: Callable[[], None]) -> StepMetrics:
        # DDP averages gradients over the ranks, whose shares of the batch need not be equal.
        return self.engine.train_step(
            batch.split(self.micro_batch), self.ranks.size / self.config.batch_size, before_sync
        )

    def checkpoint(self, validating: bool) -> dict[str, float]:
        """Saves the run, unless its output is not finite. Returns the validation scores, if there are any."""
        engine, run = self.engine, self.job.run
        self.logger.enter(Stage.VALIDATING)
        with torch.no_grad(), autocast(engine.device, engine.dtype):
            probe_loss = engine.model(self.probe).per_pair.item()
        scores, sheet = self.validator(engine, min(self.micro_batch, 32)) if validating else ({}, None)
        self.health.before_checkpoint(engine.steps, [probe_loss, *scores.values()])
        if self.ranks.rank == 0:
            origin = {"run": run.name, "step": engine.steps, "validation": scores, "data": run.data.fingerprint}
            origin |= {
                "synthetic": self.job.manifest.synthetic,
                "seen": seen_by(run)._asdict(),
                "fourdiff": run.software,
            }
            record = {"validation": scores, "start_coverage": self.health.start_coverage}
            self.writer.save(engine, ModelCard.of(self.config.model, self.ego_K, origin), record)
        if scores:
            self.logger.send("validation", step=engine.steps, scores=scores, sheet=sheet)
        return scores
