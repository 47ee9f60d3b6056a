"""The compiled training step and the graphed sampler give the eager results, and fall back when they do not."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from fourdiff_core import Loss, Pipeline
from fourdiff_core.card import ModelCard
from fourdiff_core.devices import default_device
from fourdiff_core.methods import BUILT_IN, build_method
from fourdiff_core.noise import PairRandom, PredrawnSeeds, RecordingSeeds, draw_noise
from fourdiff_core.runtime import compiling
from fourdiff_core.training import ddp, engine
from fourdiff_core.training.engine import TrainingEngine
from helpers.models import CPU, make_view_batch, requires_gpu, tiny_config, tiny_model
from helpers.servers import need

DEVICE = default_device()
PLUS = {"model__method": "plus", "model__draft__mirrors": True}
COUNTERS = torch._dynamo.utils.counters


@pytest.fixture(autouse=True)
def reset_compiler():
    need(compiling.select_compile_options(DEVICE), "torch.compile needs g++")
    torch._dynamo.reset()
    COUNTERS.clear()


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    backend = "nccl" if DEVICE.type == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def use_backend(monkeypatch, backend):
    monkeypatch.setattr(engine, "select_compile_options", lambda device: {"backend": backend})


def get_first_moments(engine):
    moments = engine.tensors()["optimizer"].items()
    return torch.cat([x.flatten() for name, x in moments if name.endswith(("/exp_avg", "/momentum_buffer"))])


def assert_compiled_steps_equal_eager(changes, distributed=False):
    """The learning rates are tiny, so that each step's gradient is compared at the same weights."""
    optimizer = replace(tiny_config(**changes).optimizer, lr=1e-7, depth_lr=1e-9)
    model = tiny_model(**changes).to(DEVICE)
    eager = TrainingEngine(deepcopy(model), optimizer, torch.float32)
    compiled = TrainingEngine(model, optimizer, torch.float32, distributed)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert compiled.compile([make_view_batch(model.config, count) for count in (1, 4)]) is None
        graph_count = COUNTERS["stats"]["unique_graphs"]
        for step, view_count in enumerate([1, 3, 2, 4, 1, 1, 1]):
            micro_batches = [make_view_batch(model.config, view_count, 10 * step + 2 * i) for i in range(1 + step % 2)]
            if step == 4 and (views := micro_batches[0].views):
                micro_batches[0] = replace(micro_batches[0], views=views.pad_images(40))
            actual, expected = (x.train_step(micro_batches, 1 / 4).read() for x in (compiled, eager))
            assert actual.loss == pytest.approx(expected.loss, rel=1e-3)
            assert actual.logs == pytest.approx(expected.logs, rel=1e-2)
            with compiled.averaged() as averaged:
                averaged.generate(micro_batches[0].to(DEVICE))
    assert (get_first_moments(compiled) - get_first_moments(eager)).norm() < 5e-3 * get_first_moments(eager).norm()
    assert not COUNTERS["graph_break"] and COUNTERS["stats"]["unique_graphs"] == graph_count
    assert graph_count == (2 if model.config.training_views() else 1)  # for one view, and for several
    assert not COUNTERS["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("changes", [{}, PLUS], ids=["4diff", "plus"])
def test_inductor_equals_eager_under_ddp_without_graph_breaks_or_recompiles(changes, process_group):
    assert_compiled_steps_equal_eager(changes, distributed=True)


@pytest.mark.parametrize("changes", [{}, PLUS], ids=["4diff", "plus"])
def test_graph_split_at_ddp_buckets_equals_eager(changes, process_group, monkeypatch):
    if DEVICE.type == "cpu":
        use_backend(monkeypatch, "aot_eager")
    monkeypatch.setattr(ddp, "BUCKET_MEGABYTES", 0.05)
    monkeypatch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 20_000)
    assert_compiled_steps_equal_eager(changes, distributed=True)
    assert COUNTERS["aot_autograd"]["total"] > 1


@pytest.mark.parametrize("method", ["3dim", "pix2pix", "gnt"])
def test_baselines_trace_without_graph_breaks(method, monkeypatch):
    use_backend(monkeypatch, "eager")
    assert_compiled_steps_equal_eager({"model__method": method})


@requires_gpu
@pytest.mark.parametrize("changes", [{}, PLUS], ids=["4diff", "plus"])
def test_cuda_graphs_without_triton_equal_eager(changes, monkeypatch):
    use_backend(monkeypatch, "cudagraphs")
    assert_compiled_steps_equal_eager(changes)


@pytest.mark.parametrize(("capability", "key"), [((7, 0), "backend"), ((9, 0), "options")])
def test_a_v100_gets_cuda_graphs_without_triton(capability, key, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    value = compiling.select_compile_options(torch.device("cuda"))[key]
    assert value == "cudagraphs" or value["triton.cudagraphs"]


def raise_compile_error(graph, example_inputs):
    raise RuntimeError("no such kernel")


def compile_gelu_as_sine(graph, example_inputs):
    """Miscompiles a layer that a new denoiser's zero-initialized output hides."""
    for node in graph.graph.nodes:
        if "gelu" in str(node.target):
            node.target, node.kwargs = (lambda x: 30 * x.sin()), {}
    graph.recompile()
    return graph


@pytest.mark.parametrize(("backend", "reason"), [(raise_compile_error, "no such"), (compile_gelu_as_sine, "differs")])
def test_failed_startup_check_falls_back_to_eager_and_changes_no_state(backend, reason, monkeypatch):
    use_backend(monkeypatch, backend)
    config = tiny_config()
    torch.manual_seed(0)
    model = build_method(config.model)
    checked, unchecked = (TrainingEngine(x, config.optimizer, torch.float32) for x in (model, deepcopy(model)))
    batch = make_view_batch(config.model, 1)
    assert reason in checked.compile([batch]) and not checked.is_compiled
    assert checked.train_step([batch], 1 / 2).read() == unchecked.train_step([batch], 1 / 2).read()
    torch.testing.assert_close(checked.tensors(), unchecked.tensors(), rtol=0, atol=0)


def test_loss_that_reads_seed_values_is_not_compiled(monkeypatch):
    class SecondDraw(type(tiny_model())):
        def loss(self, batch):
            return Loss(super().loss(replace(batch, seeds=[seed + 1 for seed in batch.seeds])).per_pair)

    use_backend(monkeypatch, "eager")
    config = tiny_config()
    checked = TrainingEngine(SecondDraw(config.model), config.optimizer, torch.float32)
    assert "PredrawnSeeds" in checked.compile([make_view_batch(config.model, 1)])


def test_predrawn_noise_equals_each_seeds_own_generator():
    def draw_all(seeds):
        first, second = PairRandom(seeds, CPU), PairRandom(seeds, CPU, salt=5)
        return first.normal((3, 40)), second.uniform(), first.uniform((2,))

    draw_all(recorder := RecordingSeeds([0, 1]))
    actual = draw_all(PredrawnSeeds(3, draw_noise(recorder.streams, [7, 8, 9], CPU)))
    first, second = torch.Generator().manual_seed(8), torch.Generator().manual_seed(8 ^ 5)
    expected = torch.randn(3, 40, generator=first), torch.rand((), generator=second), torch.rand(2, generator=first)
    torch.testing.assert_close(tuple(x[1] for x in actual), expected, rtol=0, atol=0)


@requires_gpu
@pytest.mark.parametrize("method", BUILT_IN)
def test_sampler_captures_once_for_each_shape_and_equals_eager(method):
    model = tiny_model(model__method=method)
    card = ModelCard.of(model.config, [], {})
    eager, graphed = Pipeline(model, card, cuda_graphs=False), Pipeline(model, card)
    batches = [make_view_batch(model.config, 1 + i % 2, 10 * i, pair_count=1 + i % 2) for i in range(8)]
    for batch, actual in zip(batches, [graphed.predict(batch, 3) for batch in batches], strict=True):
        torch.testing.assert_close(actual.ego, eager.predict(batch, 3).ego, atol=1e-2, rtol=0)
    assert graphed.sampler.capture_count == 2 and graphed.sampler.is_enabled


@requires_gpu
@pytest.mark.parametrize("fault", ["host_state", "host_sync"])
def test_sampler_falls_back_with_a_warning(fault):
    class Uncapturable(type(tiny_model())):
        call_count = 0

        def predict(self, batch, steps=None):
            self.call_count += 1
            value = self.call_count / 10 if fault == "host_state" else batch.exo.mean().item()
            return super().predict(batch, steps)._replace(ego=torch.full_like(batch.exo, value))

    model = Uncapturable(tiny_config().model)
    pipeline = Pipeline(model, ModelCard.of(model.config, [], {}), cuda_graphs=True)
    batch = make_view_batch(model.config, 1)
    pipeline.predict(batch)
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        pipeline.predict(batch)
    assert pipeline.predict(batch).ego.isfinite().all() and torch.rand(1, device="cuda") < 1


@requires_gpu
@pytest.mark.parametrize("method", BUILT_IN)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_eager_step_never_synchronizes_with_the_gpu(method, dtype):
    model = tiny_model(model__method=method).cuda()
    eager = TrainingEngine(model, tiny_config(model__method=method).optimizer, dtype)
    batch = make_view_batch(model.config, 2)
    eager.train_step([batch], 1 / 2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        metrics = eager.train_step([batch], 1 / 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metrics.read().loss > 0
