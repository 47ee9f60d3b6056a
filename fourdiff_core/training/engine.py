"""One optimisation step, and the state that steps accumulate."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.sgd import sgd

from fourdiff_core.batch import Batch
from fourdiff_core.config import OptimizerConfig
from fourdiff_core.errors import InputError
from fourdiff_core.methods.method import Method
from fourdiff_core.profiling import profile_region
from fourdiff_core.runtime.compiling import LossModule, select_compile_options
from fourdiff_core.runtime.precision import autocast
from fourdiff_core.training.ddp import wrap_in_ddp
from fourdiff_core.training.gradient_check import compare_gradients, perturb_zero_parameters, sample_gradient
from fourdiff_core.training.muon import Muon, suits_muon

CUDA_GRAPH_CALLS = 3  # torch.compile warms up in the first call, records in the second and replays from the third


class StepResult(NamedTuple):
    loss: float  # the weighted sum over this caller's pairs
    logs: dict[str, float]  # likewise
    grad_norm: float

    @property
    def applied(self) -> bool:
        """False if the gradient was not finite, so that the step changed nothing."""
        return math.isfinite(self.grad_norm)


class StepMetrics(NamedTuple):
    """A step's result, still on its device."""

    values: Tensor  # the loss, the gradient norm, and a value for each of `log_names`
    log_names: list[str]

    def read(self) -> StepResult:
        """Copy the values to the host, which waits for the step to finish."""
        loss, grad_norm, *logs = self.values.tolist()
        return StepResult(loss, dict(zip(self.log_names, logs, strict=True)), grad_norm)


class TrainingEngine:
    """The optimizers, the learning rate schedule, loss scaling and the EMA weights, around a model on its device.

    Args:
        model: The method to train.
        config: The optimizer's settings.
        dtype: The precision of autocast.
        distributed: Whether to average gradients over torch's default process group.
        compress_gradients: Whether to share them in 16 bits.
    """

    def __init__(
        self,
        model: Method,
        config: OptimizerConfig,
        dtype: torch.dtype,
        distributed: bool = False,
        compress_gradients: bool = False,
    ) -> None:
        self.model, self.config, self.dtype = model, config, dtype
        self.device = model.device
        self.loss_module = LossModule(model)
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise InputError(f"{type(model).__name__} has no weights to train. Give it a layer in its constructor.")
        self.module: nn.Module = self.loss_module
        if distributed:  # DDP copies rank 0's weights to the others, so it comes before the EMA starts from them
            self.module = wrap_in_ddp(self.loss_module, dtype if compress_gradients else None)
        estimator = model.depth_estimator
        in_estimator, in_network = (
            set(x.parameters()) if x else set() for x in (estimator, estimator and estimator.network)
        )
        depth = [p for p in self.parameters.values() if p in in_network]
        rest = [p for p in self.parameters.values() if p not in in_network]
        betas = config.beta1, config.beta2
        self.optimizer = torch.optim.Adam([{"params": rest}, {"params": depth}], betas=betas, fused=True)
        self.muon = Muon([p for p in rest if config.muon and suits_muon(p)])
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        # Depth is not averaged: it moves slowly, and a copy of DPT-L is a tenth of a V100's memory.
        self.averaged_parameters = {name: p for name, p in self.parameters.items() if p not in in_estimator}
        self.ema = {name: p.detach().clone() for name, p in self.averaged_parameters.items()}
        self.steps = 0

    @property
    def is_compiled(self) -> bool:
        return self.loss_module.compiled_loss is not None

    def get_learning_rates(self) -> tuple[float, float]:
        """Return the main and depth learning rates for the next step."""
        config = self.config
        factor = min(1.0, (self.steps + 1) / max(config.warmup_steps, 1))
        if config.decay_steps:
            factor *= max(0.05, 1 - self.steps / config.decay_steps)
        return config.lr * factor, config.depth_lr * factor

    def compile(self, micro_batches: list[Batch]) -> str | None:
        """Compile the loss, and compare it with the eager loss on each of `micro_batches`. No state changes.

        Args:
            micro_batches: One of each size that training uses, with one view and, if it has several, with the most.

        Returns:
            None if later steps are compiled. Otherwise they stay eager, and this is the reason.
        """
        options = select_compile_options(self.device)
        if options is None:
            return "torch.compile needs a C++ compiler, and there is no g++"
        micro_batches = [batch.to(self.device) for batch in micro_batches]
        with self._train_mode(), self._defer_gradient_sync(), perturb_zero_parameters(self.model):
            try:
                failure = self._compile_and_compare(micro_batches, options)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a compiler back end can raise anything
                failure = f"torch.compile raised {type(error).__name__}: {str(error).strip()[:500]}"
        if failure:
            self.disable_compile()
        return failure

    def disable_compile(self) -> None:
        self.loss_module.compiled_loss = None

    def _compile_and_compare(self, micro_batches: list[Batch], options: dict[str, Any]) -> str | None:
        references = [sample_gradient(self.model, self.module, batch, self.dtype) for batch in micro_batches]
        with autocast(self.device, self.dtype):
            self.loss_module.compile_loss(micro_batches, options)
        torch.cuda.empty_cache()  # CUDA graphs have a memory pool of their own
        for batch, expected in zip(micro_batches, references, strict=True):
            for _ in range(CUDA_GRAPH_CALLS if self.device.type == "cuda" else 1):
                actual = sample_gradient(self.model, self.module, batch, self.dtype)
            difference = compare_gradients(actual, expected)
            if not difference.is_within_tolerance(self.dtype):
                return (
                    f"the compiled loss differs from the eager one by {difference.loss:.2%}, and its gradient by "
                    f"{difference.gradient:.2%}"
                )
        return None

    def run_eager_reference(self, batch: Batch) -> None:
        """Run an eager forward pass that changes no state, so that a trace has the regions that compiling removes."""
        with torch.no_grad(), profile_region("eager_reference"), autocast(self.device, self.dtype):
            self.model(batch)

    def train_step(
        self, micro_batches: list[Batch], loss_weight: float, before_sync: Callable[[], None] = lambda: None
    ) -> StepMetrics:
        """Take one optimization step. On a GPU this only queues the work, and never waits for it.

        Args:
            micro_batches: The gradients of their losses are accumulated.
            loss_weight: Multiplies each pair's loss.
            before_sync: Is called before the last backward pass, in which DDP waits for the other workers.
        """
        totals: dict[str, Tensor] = {}
        with self._train_mode():
            for index, batch in enumerate(micro_batches):
                is_last = index == len(micro_batches) - 1
                if not self.model.is_built_in:
                    torch.manual_seed(batch.seeds[0] ^ 0x5EED)  # so that dropout is the same after a resume
                with nullcontext() if is_last else self._defer_gradient_sync():
                    with profile_region("forward"), autocast(self.device, self.dtype):
                        per_pair, logs = self.module(batch.to(self.device))
                    sums = torch.stack([x.detach().float() for x in (per_pair, *logs.values())]).sum(1) * loss_weight
                    if is_last:
                        before_sync()
                    with profile_region("backward"):
                        self.scaler.scale(per_pair.sum() * loss_weight).backward()
                for name, value in zip(["", *logs], sums, strict=True):
                    totals[name] = totals[name] + value if name in totals else value
                if index == 0 and not is_last and self.is_compiled:
                    self._clone_gradients()
        with profile_region("optimizer"):
            grad_norm = self._update_weights()
        self.steps += 1
        loss = totals.pop("")
        return StepMetrics(torch.stack([loss, grad_norm, *totals.values()]), list(totals))

    def _clone_gradients(self) -> None:
        """Move the gradients out of a CUDA graph's memory, which the next micro-batch overwrites."""
        for parameter in self.parameters.values():
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()

    @torch.no_grad()
    def _update_weights(self) -> Tensor:
        """Return the gradient's norm. If it is not finite, the fused kernels skip the update on the device."""
        self.scaler.unscale_(self.optimizer)
        groups = self.optimizer.param_groups
        gradients = [[p.grad for p in group["params"] if p.grad is not None] for group in groups]
        norms = [nn.utils.get_total_norm(x) if x else torch.zeros((), device=self.device) for x in gradients]
        grad_norm = torch.stack(norms).norm()
        is_finite = grad_norm.isfinite()  # gradients are shared by now, so every rank decides alike
        found_inf = (~is_finite).float()
        for group, group_norm, learning_rate in zip(groups, norms, self.get_learning_rates(), strict=True):
            group["lr"] = learning_rate
            if self.config.clip_norm:
                nn.utils.clip_grads_with_norm_(group["params"], self.config.clip_norm, group_norm)
        self.muon.step(groups[0]["lr"], is_finite)
        self.optimizer.found_inf = found_inf  # type: ignore[attr-defined]  # as GradScaler passes it
        self.optimizer.step()
        self._update_ema(found_inf)
        self.scaler.update()
        self.optimizer.zero_grad()
        return grad_norm

    def _update_ema(self, found_inf: Tensor) -> None:
        """Compute ema += (1 - decay) * (weight - ema) by fused SGD, which unlike lerp takes `found_inf`."""
        if not self.ema:
            return
        decay = min(self.config.ema_decay, (1 + self.steps) / (10 + self.steps))
        sgd(
            list(self.ema.values()),
            list(self.averaged_parameters.values()),
            [None] * len(self.ema),
            fused=True,
            found_inf=found_inf,
            lr=1 - decay,
            weight_decay=1,
            maximize=True,
            momentum=0,
            dampening=0,
            nesterov=False,
        )

    def _defer_gradient_sync(self) -> AbstractContextManager[object]:
        return self.module.no_sync() if isinstance(self.module, DistributedDataParallel) else nullcontext()

    @contextmanager
    def _train_mode(self) -> Iterator[None]:
        """Outside a step the model is in evaluation mode. No built-in layer behaves otherwise in training."""
        if self.model.is_built_in:
            yield
            return
        self.model.train()
        try:
            yield
        finally:
            self.model.eval()

    @contextmanager
    def averaged(self) -> Iterator[Method]:
        """The model with its averaged weights, under autocast, without a second copy of it."""
        live = {name: p.data for name, p in self.averaged_parameters.items()}
        try:
            for name, p in self.averaged_parameters.items():
                p.data = self.ema[name]
            with torch.no_grad(), autocast(self.device, self.dtype):
                yield self.model
        finally:
            for name, p in self.averaged_parameters.items():
                p.data = live[name]

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """All of the state that is tensors. `model` alone is enough to predict with."""
        moments = {
            f"{name}/{key}": value
            for name, p in self.parameters.items()
            for key, value in (
                self.muon.state_of(p) if p in self.muon.matrices else self.optimizer.state.get(p, {})
            ).items()
        }
        live = {name: p.detach() for name, p in self.averaged_parameters.items()}
        # A tied weight has several names, and each must hold the average.
        averages = {p: self.ema[name] for name, p in self.averaged_parameters.items()}
        tied = {name: averages[p] for name, p in self.model.named_parameters(remove_duplicate=False) if p in averages}
        return {"model": self.model.own_weights() | tied, "live": live, "optimizer": moments}

    def scalars(self) -> dict[str, Any]:
        return {"steps": self.steps, "loss_scale": self.scaler.state_dict()}

    @torch.no_grad()
    def restore(self, part: str, tensors: dict[str, Tensor]) -> None:
        """Takes back one part of `tensors()`. One at a time, so that a resume needs little more memory than a step."""
        if part == "optimizer":
            for key, value in tensors.items():
                name, _, moment = key.partition("/")
                p = self.parameters[name]
                if p in self.muon.matrices:
                    self.muon.state_of(p)[moment] = value.to(self.device, copy=True)
                    continue
                # Fused Adam walks raw memory, so a moment must be laid out as its parameter is.
                place = torch.empty((), device=self.device) if moment == "step" else torch.empty_like(p)
                self.optimizer.state[p][moment] = place.copy_(value)
        else:
            for name, place in self.tensors()[part].items():
                place.copy_(tensors[name])

    def restore_scalars(self, scalars: dict[str, Any]) -> None:
        self.steps = scalars["steps"]
        if scalars["loss_scale"]:
            self.scaler.load_state_dict(scalars["loss_scale"])
