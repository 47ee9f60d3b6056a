"""A whole prediction as one CUDA graph, captured once for each input shape.

torch.compile would take minutes for each shape, while a request waits. Capturing eager kernels takes one prediction.
"""

import threading
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.methods.method import Method, Prediction
from fourdiff_core.noise import NoiseStream, PredrawnSeeds, RecordingSeeds, draw_noise
from fourdiff_core.runtime.compiling import get_static_inputs

MAX_SHAPES = 32  # the least recently used graph is dropped
MAX_STEPS = 100  # a graph grows with the sampling steps, so longer predictions run eagerly
TOLERANCE = 1 / 255  # the mean absolute difference from the eager image

_capture_lock = threading.Lock()  # torch allows one capture at a time in a process


@dataclass(frozen=True)
class _CapturedPrediction:
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    noise: list[list[Tensor]]
    noise_streams: list[NoiseStream]
    output: Prediction

    def replay(self, inputs: dict[str, Tensor], seeds: list[int]) -> Prediction:
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor)
        noise = draw_noise(self.noise_streams, seeds, self.output.ego.device)
        for static_stream, stream in zip(self.noise, noise, strict=True):
            for static_values, values in zip(static_stream, stream, strict=True):
                static_values.copy_(values)
        self.graph.replay()
        return self.output.mapped(Tensor.clone)


class GraphedSampler:
    """Runs `model.generate` on a GPU. Call it under the same autocast each time.

    A shape runs eagerly the first time, so that a single prediction pays for no capture. The second time it is
    captured, and the graph's image is compared with the eager one. If either fails, all later calls run eagerly.
    """

    def __init__(self, model: Method) -> None:
        self.model = model
        self.is_enabled = True
        self.capture_count = 0
        self._graphs: OrderedDict[Any, _CapturedPrediction | None] = OrderedDict()
        self._stream: torch.cuda.Stream | None = None
        self._lock = threading.Lock()  # the graphs share their memory

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphedSampler, (self.model,)

    def generate(self, batch: Batch, steps: int | None) -> Prediction:
        if not self.is_enabled or (steps or 0) > MAX_STEPS:
            return self.model.generate(batch, steps)
        inputs = get_static_inputs(batch)
        key = steps, *((name, x.shape, x.dtype) for name, x in inputs.items())
        with self._lock:
            if key not in self._graphs:
                self._graphs[key] = None
                if len(self._graphs) > MAX_SHAPES:
                    self._graphs.popitem(last=False)
                return self.model.generate(Batch.from_tensors(inputs, batch.seeds), steps)
            self._graphs.move_to_end(key)
            if captured := self._graphs[key]:
                return captured.replay(inputs, batch.seeds)
            seeds = RecordingSeeds(batch.seeds)
            expected = self.model.generate(Batch.from_tensors(inputs, seeds), steps)
            try:
                self._graphs[key] = self._capture(inputs, seeds, steps, expected)
            except Exception as error:
                self.is_enabled = False
                self._graphs.clear()
                warnings.warn(f"Sampling continues without CUDA graphs, which failed: {error}", stacklevel=2)
            return expected

    def _capture(
        self, inputs: dict[str, Tensor], seeds: RecordingSeeds, steps: int | None, expected: Prediction
    ) -> _CapturedPrediction:
        device = expected.ego.device
        static_inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        noise = draw_noise(seeds.streams, list(seeds), device)
        batch = Batch.from_tensors(static_inputs, PredrawnSeeds(len(seeds), noise))
        pool = next((captured.graph.pool() for captured in self._graphs.values() if captured), None)
        graph = torch.cuda.CUDAGraph()
        torch.clear_autocast_cache()  # a graph must not read casts that are freed when autocast ends
        self._stream = self._stream or torch.cuda.Stream(device)  # a pool reuses memory only within one stream
        capture = torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local")
        # The outer contexts restore the current stream, which `capture` does not if it fails.
        with _capture_lock, torch.cuda.device(device), torch.cuda.stream(self._stream), capture:
            output = self.model.generate(batch, steps)
        captured = _CapturedPrediction(graph, static_inputs, noise, seeds.streams, output)
        error = float((captured.replay(inputs, list(seeds)).ego - expected.ego).abs().mean())
        if not error <= TOLERANCE and expected.ego.isfinite().all():
            raise RuntimeError(f"the graph's image differs from the eager one by {error:.3g}.")
        self.capture_count += 1
        return captured
