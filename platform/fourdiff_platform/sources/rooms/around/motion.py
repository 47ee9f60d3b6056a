"""How the wearer's head and hands move in a take."""

from typing import NamedTuple

import numpy as np

from fourdiff_platform.sources.rooms.cameras import world_from_camera


class Posture(NamedTuple):
    world_from_ego: np.ndarray
    stance: np.ndarray  # [3], the point on the floor between the feet
    wrists: np.ndarray  # [2, 3], left and right
    twists: np.ndarray  # [2], from -1 to 1: how far each palm is turned down


class Motion(NamedTuple):
    """Each coordinate is a sum of two slow waves, so that the motion is smooth however finely it is sampled."""

    table_height: float
    eye_height: float
    rates: np.ndarray  # [13, 2], radians in a take
    phases: np.ndarray  # [13, 2]

    @classmethod
    def random(cls, rng: np.random.Generator, table_height: float) -> Motion:
        rates, phases = rng.uniform((3, 7), (7, 13), (13, 2)), rng.uniform(0, 2 * np.pi, (13, 2))
        return cls(table_height, table_height + rng.uniform(0.56, 0.66), rates, phases)

    def at(self, time: float) -> Posture:
        """`time` runs from 0 to 1."""
        waves = np.sin(self.rates * time + self.phases) @ (0.7, 0.3)
        (step, lean, turn, nod, sway), hands, twists = np.split(waves, [5, 11])
        stance = np.array([0.12 * step, -0.13, 0])
        eye = np.array([stance[0] + 0.04 * sway, 0.05 + 0.04 * lean, self.eye_height - 0.02 * lean])
        resting = np.array([(stance[0] + x, 0.29, self.table_height + 0.17) for x in (-0.2, 0.2)])
        wrists = resting + hands.reshape(2, 3) * (0.06, 0.06, 0.08)
        # The gaze strays around the hands, but never so far that they leave the view.
        x, y, z = wrists.mean(0) + np.array([0, 0.1, 0]) - eye
        yaw, pitch = np.arctan2(x, y) + np.radians(24 * turn), 0.5 * np.arctan2(-z, y) + np.radians(12 + 9 * nod)
        return Posture(world_from_camera(eye, yaw, pitch), stance, wrists, twists)
