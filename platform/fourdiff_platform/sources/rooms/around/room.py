"""A random room that is furnished on every side. The wearer stands at x = y = 0 and faces the table, towards +y."""

from typing import NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.around.paints import BLACK, WHITE, Paint, colour, patterned, wood
from fourdiff_platform.sources.rooms.around.solids import Solid, moved, placement, solid, standing
from fourdiff_platform.sources.rooms.around.things import Table, ornament
from fourdiff_platform.sources.rooms.cameras import Vector

HEIGHT = 2.7


class Room(NamedTuple):
    solids: list[Solid]
    lamp: Vector
    table: Table


def furnish(rng: np.random.Generator) -> Room:
    """Its furniture stays at least 2 m from the wearer, which leaves a ring for the tripods."""
    halves, pale = rng.uniform(2.55, 3.0, 2), colour(rng, (0.05, 0.4), (0.65, 0.9))
    floor = wood(rng, "planks", 1.8) if rng.random() < 0.5 else patterned(rng, ["tiles"], 1.8, colour(rng, (0, 0.4)))
    solids = [
        solid("box", (0, 0, -0.1), (*halves + 0.1, 0.1), floor),
        standing("box", (0, 0, HEIGHT), (*halves + 0.1, 0.1), Paint(WHITE)),
        standing("box", (0, 0.3, 0), (*rng.uniform(1, 1.6, 2), 0.005), patterned(rng, ["plaid", "blotches"], 1.5)),
    ]
    for side in range(4):
        length, distance = np.roll(halves, side)
        solids += moved(_wall(rng, length, pale), placement(turn=side * np.pi / 2) @ placement((0, distance, 0)))
    table = Table(rng.uniform(0.65, 0.9), 0.12, rng.uniform(0.85, 1.05), rng.uniform(0.86, 0.98))
    solids = moved(solids, placement(turn=rng.uniform(0, 2 * np.pi))) + _table(rng, table)
    return Room(solids, (rng.uniform(-1, 1), rng.uniform(-0.3, 1.3), HEIGHT - 0.2), table)


def _table(rng: np.random.Generator, table: Table) -> list[Solid]:
    frame = wood(rng)
    # Seldom bare wood, which has the colour of the hands above it.
    cloth = patterned(rng, ["plaid", "tiles", "dots", "grain"], 0.6, colour(rng, (0.1, 0.6), (0.5, 0.85)))
    top = frame if rng.random() < 0.15 else cloth
    middle, half_depth = (table.near + table.far) / 2, (table.far - table.near) / 2
    legs = [
        standing("box", (x, y, 0), (0.03, 0.03, table.height / 2 - 0.02), frame)
        for x in (0.06 - table.half_width, table.half_width - 0.06)
        for y in (table.near + 0.06, table.far - 0.06)
    ]
    return [*legs, solid("box", (0, middle, table.height - 0.025), (table.half_width, half_depth, 0.025), top)]


def _wall(rng: np.random.Generator, half_length: float, pale: Vector) -> list[Solid]:
    """Along x, with the room towards -y."""
    paper = patterned(rng, ["bricks", "stripes", "planks", "dots"], 1.6, pale)
    paper = paper._replace(other=np.add(paper.colour, paper.other) / 2)
    solids = [standing("box", (0, 0.1, 0), (half_length + 0.1, 0.1, HEIGHT / 2), paper)]
    for share in (-0.56, 0, 0.56):
        piece = (_cabinet, _cabinet, _bookcase, _window, _door)[rng.integers(5)]
        solids += moved(piece(rng), placement((share * half_length + rng.uniform(-0.1, 0.1), 0, 0)))
    return solids


def _framed(bottom: float, half_width: float, half_height: float, frame: Paint, inside: Paint) -> list[Solid]:
    centre = 0, 0, bottom + half_height
    return [
        solid("box", centre, (half_width, 0.03, half_height), frame),
        solid("box", centre, (half_width - 0.05, 0.035, half_height - 0.05), inside),
    ]


def _cabinet(rng: np.random.Generator) -> list[Solid]:
    """With an ornament on it and a picture above it."""
    width, height = rng.uniform(0.4, 0.6), rng.uniform(0.6, 0.95)
    body = standing(
        "box", (0, -0.22, 0), (width, 0.22, height / 2), patterned(rng, ["tiles", "planks"], 1.7, colour(rng))
    )
    picture = patterned(rng, ["blotches"], 1.4)
    return [
        body,
        *moved(ornament(rng), placement((rng.uniform(-0.3, 0.3), -0.22, height)) @ np.diag([1.8, 1.8, 1.8, 1])),
        *_framed(rng.uniform(1.2, 1.4), rng.uniform(0.3, 0.55), rng.uniform(0.25, 0.4), Paint(BLACK), picture),
    ]


def _bookcase(rng: np.random.Generator) -> list[Solid]:
    width, shelves = rng.uniform(0.4, 0.6), int(rng.integers(3, 6))
    books = [
        standing("box", (0, -0.2, 0.08 + 0.4 * shelf), (width - 0.05, 0.13, 0.15), patterned(rng, ["spines"], 1.2))
        for shelf in range(shelves)
    ]
    return [standing("box", (0, -0.15, 0), (width, 0.15, 0.2 * shelves + 0.03), wood(rng)), *books]


def _window(rng: np.random.Generator) -> list[Solid]:
    width, curtain = rng.uniform(0.35, 0.48), patterned(rng, ["spines", "dots", "plaid"], 1.0, colour(rng))
    sky = Paint((0.55, 0.78, 1), (0.95, 0.97, 1), "tiles", 1.6)
    curtains = [standing("box", (x, -0.06, 0.7), (0.12, 0.04, 0.78), curtain) for x in (-width, width)]
    return [*_framed(0.9, width, 0.6, Paint(WHITE), sky), *curtains]


def _door(rng: np.random.Generator) -> list[Solid]:
    knob = solid("ball", (0.32, -0.07, 1.0), (0.04, 0.04, 0.04), Paint(BLACK))
    return [*_framed(0, 0.47, 1.03, Paint(WHITE), wood(rng, period=1.5)), knob]
