"""The default layout's pictures must not change: stores, runs and scores depend on them."""

import numpy as np
import pytest

from fourdiff_platform.sources.rooms.takes import film
from fourdiff_platform.store.pairs import decode_depth, decode_image

HASHES = {
    "exo": [61306, -7982, -65962, -193964, -24196, -85544],
    "ego": [74708, 68420, -25706, -13508, -112674, -72114],
    "centimetres": [40705, 57806, 56055, 148125, -70617, -174223],
    "poses": [-11786212, -3720447, 3176723, -16642814, 13317006, 7501144],
}


def linear_hash(values):
    """Sums with random signs. Unlike a digest, it moves only a little where another CPU rounds a few rays otherwise."""
    values = np.ravel(values).astype(np.float64)
    return (2 * np.random.RandomState(0).randint(2, size=(6, len(values))) - 1) @ values


def hashes():
    pairs = [*film(0, 0, 0, "train", 64, 3, 3), *film(3, 7, 1, "test", 64, 2, 2)]
    return {
        "exo": linear_hash([decode_image(pair.exo) for pair in pairs]),
        "ego": linear_hash([decode_image(pair.ego) for pair in pairs]),
        "centimetres": linear_hash([100 * decode_depth(pair.exo_depth) for pair in pairs]),
        "poses": linear_hash([1e6 * pair.ego_from_exo for pair in pairs]),
    }


def test_the_pictures_are_those_of_the_renderers_first_version():
    """One more grey level in every pixel would move a sum by about 500."""
    for name, found in hashes().items():
        assert found.tolist() == pytest.approx(HASHES[name], abs=250), name
