"""The wearer's body, with a face and with hands that hold things."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.around.motion import Posture
from fourdiff_platform.sources.rooms.around.paints import BLACK, Paint, colour, patterned
from fourdiff_platform.sources.rooms.around.solids import Solid, between, moved, placement, solid
from fourdiff_platform.sources.rooms.around.things import Held, tool, vessel
from fourdiff_platform.sources.rooms.cameras import Vector

ARM = 0.29  # metres from the shoulder to the elbow, and from there to the wrist
SKULL = (0, 0.005, -0.125)  # its centre in the ego camera's axes: far enough back that the nose is out of view
HAND_SCALE = 1.15  # larger than life, so that hands and what they hold show in a small image
UP = np.array([0, 0, 1.0])


class Hand(NamedTuple):
    solids: list[Solid]  # of a right hand, from the wrist along +y, with the thumb up and the palm towards -x
    roll: float  # radians by which its palm is usually turned down


class Wearer(NamedTuple):
    head: list[Solid]  # in the ego camera's axes
    hands: list[Hand]  # left and right
    skin: Paint
    shirt: Paint
    forearm: Paint
    trousers: Paint

    @classmethod
    def random(cls, rng: np.random.Generator) -> Wearer:
        tone = rng.random()
        skin = Paint(tone * np.array([0.95, 0.75, 0.63]) + (1 - tone) * np.array([0.5, 0.32, 0.22]))
        shirt = patterned(rng, ["stripes", "plaid", "dots"], 0.45, colour(rng))
        hands = [Hand(_hand(vessel(rng), skin), 0.3), Hand(_hand(tool(rng), skin), 0.85)]
        if rng.random() < 0.3:
            hands.reverse()
        forearm = shirt if rng.random() < 0.4 else skin
        return cls(_head(rng, skin), hands, skin, shirt, forearm, Paint(colour(rng, value=(0.15, 0.45))))

    def posed(self, posture: Posture) -> list[Solid]:
        skull = (posture.world_from_ego @ (*SKULL, 1))[:3]
        collar = skull + np.array([0, -0.06, -0.185])
        hips = posture.stance + 0.64 * collar[2] * UP
        solids = [
            *moved(self.head, posture.world_from_ego),
            between("cylinder", collar, skull, (0.045, 0.045), self.skin),
            between("cylinder", hips, collar - 0.05 * UP, (0.165, 0.1), self.shirt),
            solid("ball", collar - 0.05 * UP, (0.2, 0.103, 0.075), self.shirt),
            solid("ball", hips, (0.17, 0.105, 0.12), self.trousers),
        ]
        for side, hand, wrist, twist in zip((-1, 1), self.hands, posture.wrists, posture.twists, strict=True):
            outward = np.array([side, 0, 0])
            foot = posture.stance + 0.11 * outward
            solids += [
                between("cylinder", foot, hips + 0.085 * outward, (0.072, 0.075), self.trousers),
                solid("ball", foot + np.array([0, 0.06, 0.03]), (0.06, 0.14, 0.05), Paint(BLACK)),
                *self._arm(side, collar + 0.185 * outward - 0.055 * UP, wrist, hand, twist),
            ]
        return solids

    def _arm(self, side: int, shoulder: np.ndarray, wrist: np.ndarray, hand: Hand, twist: float) -> list[Solid]:
        elbow = _elbow(shoulder, wrist, np.array([0.6 * side, 0, -1]))
        x, y, _ = wrist - elbow
        mirror = np.diag([side * HAND_SCALE, HAND_SCALE, HAND_SCALE, 1])
        world_from_hand = placement(wrist, np.arctan2(-x, y), -side * (hand.roll + 0.35 * twist)) @ mirror
        return [
            solid("ball", shoulder, (0.055,) * 3, self.shirt),
            between("cylinder", shoulder, elbow, (0.047, 0.047), self.shirt),
            solid("ball", elbow, (0.047,) * 3, self.shirt),
            between("cylinder", elbow, wrist, (0.03, 0.03), self.forearm),
            between("ball", elbow + 0.2 * (elbow - wrist), wrist, (0.041, 0.041), self.forearm),
            *moved(hand.solids, world_from_hand),
        ]


def _elbow(shoulder: np.ndarray, wrist: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Of the places that are an arm's bone from both, the one that lies most `towards`."""
    half = (wrist - shoulder) / 2
    across = towards - half * (towards @ half) / (half @ half)
    return shoulder + half + across / np.linalg.norm(across) * np.sqrt(max(ARM**2 - half @ half, 0))


def _head(rng: np.random.Generator, skin: Paint) -> list[Solid]:
    """With x right, y down and z forward. Its features are large, so that they show in a small exo image."""
    shade = np.array([(0.1, 0.08, 0.07), (0.25, 0.14, 0.07), (0.42, 0.16, 0.06), (0.3, 0.3, 0.32)][rng.integers(4)])
    hair, length = Paint(shade, 0.6 * shade, "grain", 0.3), rng.uniform(0, 0.02)
    parts: list[tuple[Vector, Vector, Paint]] = [
        ((0, 0, 0), (0.088, 0.115, 0.1), skin),
        ((0, length - 0.022, -0.027), (0.097, 0.106 + length, 0.098), hair),
        ((0, 0.022, 0.096), (0.016, 0.027, 0.026), Paint(np.multiply(skin.colour, (1, 0.88, 0.85)))),
        ((0, 0.064, 0.075), (0.031, 0.011, 0.013), Paint((0.55, 0.1, 0.12))),
    ]
    for side in (-1, 1):
        parts += [
            ((0.037 * side, -0.005, 0.083), (0.024, 0.016, 0.014), Paint((1, 1, 1))),
            ((0.037 * side, -0.005, 0.093), (0.012, 0.013, 0.007), Paint(BLACK)),
            ((0.037 * side, -0.032, 0.084), (0.025, 0.006, 0.01), Paint(shade)),
            ((0.091 * side, 0.01, 0), (0.012, 0.026, 0.017), skin),
        ]
    return [solid("ball", np.add(SKULL, centre), half, paint) for centre, half, paint in parts]


def _hand(held: Held, skin: Paint) -> list[Solid]:
    """Closed around `held`."""
    reach = held.radius + 0.01
    grip = np.array([-reach, 0.085, 0])

    def around(angle: float, height: float) -> np.ndarray:
        return grip + np.array([reach * np.cos(angle), reach * np.sin(angle), height])

    def digit(joints: list[np.ndarray], radius: float) -> list[Solid]:
        # Ellipsoids that overlap at the joints take half as many solids as cylinders and balls.
        ends = [(a - 0.35 * (b - a), b + 0.35 * (b - a)) for a, b in pairwise(joints)]
        return [between("ball", start, end, (radius, radius), skin) for start, end in ends]

    solids = [
        solid("ball", (0, 0, 0), (0.028, 0.032, 0.03), skin),
        solid("ball", (0.003, 0.052, 0), (0.022, 0.062, 0.046), skin),
        *digit([np.array([-0.005, 0.02, 0.018]), around(-1.6, 0.04), around(-2.6, 0.048)], 0.013),
        *moved(held.solids, placement(grip)),
    ]
    bend = min(0.042 / reach, 1.4)
    for height in (-0.03, -0.01, 0.01, 0.03):
        solids += digit([np.array([0.005, 0.075, height]), around(bend, height), around(2 * bend, height)], 0.011)
    return solids
