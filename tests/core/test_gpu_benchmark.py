"""benchmarks/gpu.py cannot import the platform, so it has its own copy of the presets."""

import pytest
import torch

from fourdiff_core.hub import random_weights
from fourdiff_core.methods import model_config
from fourdiff_platform.runs.presets import PRESETS
from fourdiff_platform.runs.settings import configure
from helpers.paths import ROOT
from helpers.servers import python


@pytest.fixture
def cases(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import gpu_cases

    return gpu_cases


@pytest.mark.parametrize("preset", PRESETS)
def test_benchmark_case_is_the_preset(cases, preset):
    config = configure({"preset": preset})
    assert model_config(cases.MODEL_SETTINGS[preset]) == config.model
    assert cases.OPTIMIZER_SETTINGS[preset] == {"clip_norm": config.optimizer.clip_norm, "muon": config.optimizer.muon}
    meta = torch.device("meta")
    with random_weights():
        loss = cases.build_model(preset, meta)(cases.make_batch(config.model, 2, 2).to(meta))
    assert loss.per_pair.shape == (2,)


def test_benchmark_imports_only_the_core():
    assert python("import sys, benchmarks.gpu; print('fourdiff_platform' in sys.modules)", cwd=ROOT) == "False\n"
