"""Colours, and the patterns that they are laid in."""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.cameras import Vector

BLACK, WHITE = (0.07, 0.06, 0.06), (0.88, 0.87, 0.84)


class Paint(NamedTuple):
    colour: Vector
    other: Vector = BLACK
    pattern: str = "plain"  # one of `textures.PATTERNS`, which says where each colour goes
    period: float = 1.0  # metres after which the pattern repeats
    shift: Vector = (0, 0)  # in periods, so that things with one pattern differ


def colour(
    rng: np.random.Generator, saturation: tuple[float, float] = (0.35, 0.9), value: tuple[float, float] = (0.3, 0.9)
) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value)))


def patterned(rng: np.random.Generator, patterns: Sequence[str], period: float, base: Vector | None = None) -> Paint:
    """One of `patterns`, at about this period: in two shades of `base`, or else in two unrelated colours."""
    if base is None:
        first, second = colour(rng), colour(rng, (0, 0.7), (0.5, 0.95))
    else:
        first, second = np.asarray(base), 0.55 * np.asarray(base) + 0.2 * colour(rng)
    return Paint(
        first, second, patterns[int(rng.integers(len(patterns)))], period * rng.uniform(0.8, 1.3), rng.random(2)
    )


def wood(rng: np.random.Generator, pattern: str = "grain", period: float = 0.8) -> Paint:
    light = np.array(colorsys.hsv_to_rgb(rng.uniform(0.05, 0.11), rng.uniform(0.3, 0.65), rng.uniform(0.4, 0.85)))
    return Paint(light, light * (0.62, 0.54, 0.48), pattern, period * rng.uniform(0.8, 1.3), rng.random(2))
