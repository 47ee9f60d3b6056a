"""What release 0.1.0 wrote: an export with random weights, the picture that it gave, and each preset's settings."""

import json

import numpy as np
from PIL import Image

from fourdiff_core import Pipeline
from fourdiff_core.settings import flatten
from fourdiff_platform.runs.settings import configure, train_config
from helpers.paths import ROOT

RELEASE = ROOT / "tests/golden/release-0.1.0"


def test_its_export_gives_the_same_picture():
    pipeline, exo = Pipeline.from_pretrained(RELEASE, "cpu", "fp32"), Image.radial_gradient("L").resize((32, 32))
    ego = pipeline(exo, pipeline.card.ego_K, np.eye(4), seed=1).ego
    assert np.abs(np.asarray(ego, int) - np.asarray(Image.open(RELEASE / "ego.png"))).mean() < 0.1


def test_its_runs_are_continued_by_the_commands_that_began_them():
    for preset, saved in json.loads((RELEASE / "settings.json").read_text()).items():
        stored = train_config(flatten(saved))
        assert configure({"preset": preset}, stored.values) == stored
        if preset == "paper":
            assert configure({"preset": preset}).identity == stored.identity
