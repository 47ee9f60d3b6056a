"""Whether pairs that do not say so have a wearer, from where their cameras are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_platform.store.proof.mistakes import MISTAKES

Sighting = tuple[np.ndarray, ArrayLike, np.ndarray]  # exo_K, the exo image's width and height, ego_from_exo


def is_in_view(exo_K: np.ndarray, size: ArrayLike, ego_from_exo: np.ndarray) -> bool:
    """Whether the ego camera is in the exo image, or just outside it."""
    u, v, z = wearer_in_exo(exo_K, ego_from_exo)
    return bool(z > 0 and np.abs(np.array([u, v]) / np.asarray(size) - 0.5).max() <= 0.6)


def suggests_wearer(sightings: Sequence[Sighting]) -> bool:
    """Exo cameras are aimed at a wearer, so half of them or more have the ego camera in view.

    That may hold only once a usual mistake is undone, and then the wearer's rules are what finds the mistake.
    """
    sample = sightings[:: len(sightings) // 500 + 1]
    changes = [lambda pose: pose, *(mistake.undo for mistake in MISTAKES.values())]
    return any(2 * sum(is_in_view(K, size, undo(pose)) for K, size, pose in sample) >= len(sample) for undo in changes)
