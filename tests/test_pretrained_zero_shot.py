"""`zero-shot` with its real networks, on real photographs. `make test-pretrained`."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from skimage import data

from fourdiff_core import Pipeline
from fourdiff_core.networks import zoedepth

pytestmark = pytest.mark.pretrained


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline.from_pretrained("zero-shot")


def test_its_depth_is_in_metres_and_a_second_view_is_located(pipeline, samples):
    lines = [json.loads(line) for line in (samples / "office/test_pairs.jsonl").read_text().splitlines()]
    ratios = []
    for line in lines[::18]:
        estimate = pipeline(Image.open(samples / "office" / line["exo"]), line["exo_K"], np.eye(4)).depth
        sensor = np.asarray(Image.open(samples / "office" / line["exo_depth"]).resize((512, 512), 0)) / 1000
        ratios.append(np.median(estimate[sensor > 0] / sensor[sensor > 0]))
    assert np.median(ratios) == pytest.approx(1, abs=0.15)

    photographs = [Image.open(samples / "office" / line["exo"]) for line in lines[:2]]
    batch = pipeline.prepare(photographs, [lines[0]["exo_K"]] * 2, [lines[0]["ego_from_exo"], None])
    error = np.linalg.inv(lines[1]["ego_from_exo"]) @ batch.views.ego_from_exo[0, 1].numpy()
    assert np.abs(error - np.eye(4)).max() < 0.2


def test_it_finds_a_head_only_where_there_is_one(pipeline):
    wearer = pipeline.find_wearer(Image.fromarray(data.astronaut()))
    assert "Found a person" in wearer.note and 160 < wearer.head[0] < 290 and 30 < wearer.head[1] < 190  # her head
    assert "nobody" in pipeline.find_wearer(Image.fromarray(data.coffee())).note


def test_zoedepth_with_static_shapes_equals_transformers_and_traces_on_the_meta_device(monkeypatch):
    network = zoedepth.ZoeDisparity().requires_grad_(False)
    photographs = data.astronaut(), data.rocket()[:, :427]
    images = torch.cat([F.interpolate(torch.tensor(x).permute(2, 0, 1)[None] / 255, 64) for x in photographs])
    expected = network(images)
    monkeypatch.setattr(zoedepth, "requires_static_shapes", lambda tensor: True)
    torch.testing.assert_close(network(images), expected, rtol=1e-3, atol=0)
    monkeypatch.undo()
    traced = torch.compile(network.to("meta"), backend="eager", fullgraph=True)
    assert traced(images.to("meta")).shape == expected.shape
