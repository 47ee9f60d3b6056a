"""Small things, which lie on the table or are held."""

from typing import NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.around.paints import BLACK, WHITE, Paint, colour, patterned, wood
from fourdiff_platform.sources.rooms.around.solids import Shape, Solid, moved, placement, solid, standing

LABELS = ("stripes", "dots", "plaid", "print", "blotches")


class Table(NamedTuple):
    half_width: float
    near: float  # the y of the wearer's edge
    far: float
    height: float


class Held(NamedTuple):
    """A thing that is gripped at the origin, about the z axis."""

    solids: list[Solid]
    radius: float  # where it is gripped


def lay_table(rng: np.random.Generator, table: Table) -> list[Solid]:
    """Flat things lie under the hands, and tall ones stand beyond their reach."""
    mat = [wood(rng, period=0.4), Paint(WHITE, BLACK, "print", 0.3), patterned(rng, LABELS, 0.35)][rng.integers(3)]
    board = standing("box", (0, 0, 0), (rng.uniform(0.16, 0.24), rng.uniform(0.11, 0.15), 0.006), mat)
    solids = moved([board], placement((rng.uniform(-0.1, 0.1), 0.36, 0), rng.uniform(-0.3, 0.3)))
    for x, y in rng.uniform((-0.2, 0.26), (0.2, 0.48), (rng.integers(1, 4), 2)):
        solids.append(standing("ball", (x, y, 0.006), (*rng.uniform(0.02, 0.04, 2), 0.018), Paint(colour(rng))))
    side = table.half_width - 0.13
    spots = [(-side, 0.28), (side, 0.28), (-side, 0.52), (side, 0.52)]
    spots += [(x, table.far - 0.13) for x in np.linspace(-side, side, 6)]
    for spot in spots:
        if rng.random() < 0.8:
            x, y = spot + rng.uniform(-0.03, 0.03, 2)
            solids += moved(ornament(rng), placement((x, y, 0), rng.uniform(0, np.pi)))
    return moved(solids, placement((0, 0, table.height)))


def ornament(rng: np.random.Generator) -> list[Solid]:
    """A bottle, a pot, a carton, a book or a plate with fruit, which stands on the origin."""
    label, plain, foot = patterned(rng, LABELS, 0.22), Paint(colour(rng)), (0, 0, 0)
    radius, half = rng.uniform(0.035, 0.05), rng.uniform(0.05, 0.09)
    match rng.integers(5):
        case 0:
            return [
                standing("cylinder", foot, (radius, radius, half), label),
                solid("ball", (0, 0, 2 * half), (radius, radius, radius), plain),
                standing("cylinder", (0, 0, 2 * half), (0.015, 0.015, 0.045), plain),
            ]
        case 1:
            return [
                standing("cylinder", foot, (radius + 0.035, radius + 0.035, 0.7 * half), label),
                solid("cylinder", (0, 0, 1.4 * half), (radius + 0.025, radius + 0.025, 0.001), plain),
            ]
        case 2:
            return [standing("box", foot, (0.07, 0.7 * radius, 1.2 * half), label)]
        case 3:
            return [standing("box", foot, (0.07, 0.09, 0.4 * radius), label)]
        case _:
            return [
                standing("cylinder", foot, (0.095, 0.095, 0.006), Paint(WHITE)),
                standing("ball", (0.01, 0, 0.01), (radius, radius, radius), plain),
            ]


def vessel(rng: np.random.Generator) -> Held:
    """A cup, a bottle or a fruit."""
    label, plain, radius = patterned(rng, LABELS, 0.16), Paint(colour(rng)), rng.uniform(0.03, 0.04)
    body = solid("cylinder", (0, 0, 0.015), (radius, radius, 0.065), label)
    kinds = (
        [body, solid("cylinder", (0, 0, 0.08), (0.85 * radius, 0.85 * radius, 0.001), plain)],
        [body, solid("cylinder", (0, 0, 0.1), (0.015, 0.015, 0.025), plain)],
        [solid("ball", (0, 0, 0.015), (1.2 * radius, 1.2 * radius, 0.055), plain)],
    )
    return Held(kinds[rng.integers(3)], radius)


def tool(rng: np.random.Generator) -> Held:
    """A spoon, a spatula, a hammer or a screwdriver."""
    heads: list[tuple[Shape, tuple[float, float, float]]] = [
        ("ball", (0.012, 0.028, 0.04)),
        ("box", (0.004, 0.03, 0.04)),
        ("box", (0.017, 0.045, 0.017)),
        ("cylinder", (0.005, 0.005, 0.04)),
    ]
    (shape, half), radius = heads[rng.integers(len(heads))], 0.013
    handle = solid("cylinder", (0, 0, 0.03), (radius, radius, 0.085), Paint(colour(rng)))
    return Held([handle, solid(shape, (0, 0, 0.11 + half[2]), half, Paint(colour(rng, (0, 0.6))))], radius)
