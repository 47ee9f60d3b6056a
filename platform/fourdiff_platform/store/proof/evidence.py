"""What one pair's images say of its pose."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from fourdiff_platform.store.pairs import Pair, decode_image
from fourdiff_platform.store.proof.epipolar import TOLERANCE, Matches
from fourdiff_platform.store.proof.mistakes import MISTAKES, OTHER, RIGHT, UNIT, UNITS, shortened
from fourdiff_platform.store.proof.photometric import CoarsePrior

FEW_MATCHES, MANY_MATCHES = 6, 25
UNLIKELY, VERY_UNLIKELY = 1e-4, 1e-6  # that as many matches would fit a wrong pose by chance
GOOD_CORRELATION, HIGH_CORRELATION, CLEAR_LEAD = 0.4, 0.7, 0.25  # a wrong pose's prior is seldom over 0.2
UNIT_SLACK = 2  # estimated depth may be off by nearly this factor


class Evidence(NamedTuple):
    finding: str | None  # RIGHT, a mistake, or None if the images do not say
    is_strong: bool  # enough to go by alone
    matches: int
    fitting: dict[str, int]  # the matches that fit the pose as it is, and with each mistake undone
    correlations: dict[str, float]  # the same for the prior; empty without stored depth
    length_ratio: float | None  # how many times too long the pose is for the stored depth


def examine(pair: Pair) -> Evidence:
    exo, ego, stored = decode_image(pair.exo), decode_image(pair.ego), pair.ego_from_exo.astype(np.float64)
    poses = {RIGHT: stored} | {name: mistake.undo(stored) for name, mistake in MISTAKES.items()}
    matches = Matches.between(exo, pair.exo_K, ego, pair.ego_K)
    fitting = {name: int((matches.errors(pose) < TOLERANCE).sum()) for name, pose in poses.items()}
    view = np.degrees(2 * np.arctan(ego.shape[1::-1] / np.diag(pair.ego_K)[:2] / 2)).mean()
    finding, is_strong = _by_matches(matches, stored, fitting, min(1, 2 * TOLERANCE / view))
    evidence = Evidence(finding, is_strong, len(matches.exo), fitting, {}, None)
    if not pair.exo_depth:
        return evidence

    prior = CoarsePrior(pair, exo, ego)
    correlations = {name: prior.correlation(pose) for name, pose in poses.items()}
    if finding == RIGHT and (ratio := _length_ratio(matches, stored, prior)):
        correlations[UNIT] = prior.correlation(shortened(stored, ratio))
        finding = RIGHT if 1 / UNIT_SLACK < ratio < UNIT_SLACK else UNIT
        return evidence._replace(finding=finding, correlations=correlations, length_ratio=ratio)
    correlations[UNIT], ratio = max((prior.correlation(shortened(stored, factor)), factor) for factor in UNITS)
    evidence = evidence._replace(correlations=correlations)
    seen = _by_prior(correlations)
    if seen is None or (finding in MISTAKES and finding != seen) or (finding == RIGHT and seen in MISTAKES):
        return evidence
    is_strong = evidence.is_strong or correlations[seen] >= HIGH_CORRELATION
    return evidence._replace(finding=seen, is_strong=is_strong, length_ratio={RIGHT: 1.0, UNIT: ratio}.get(seen))


def _by_matches(matches: Matches, stored: np.ndarray, fitting: dict[str, int], luck: float) -> tuple[str | None, bool]:
    """The finding, and whether it is strong. `luck` is the share of the ego image that is near any one line."""
    count, best = len(matches.exo), max(fitting, key=fitting.__getitem__)
    finding = RIGHT if 2 * fitting[RIGHT] > fitting[best] else best
    if fitting[finding] >= max(FEW_MATCHES, count / 4):
        chance = float(bdtrc(fitting[finding] - 1, count, luck))
        return finding if chance < UNLIKELY else None, chance < VERY_UNLIKELY
    if count >= MANY_MATCHES:
        errors = matches.errors(stored)[matches.consensus()]
        if len(errors) >= max(MANY_MATCHES, 0.4 * count) and np.median(errors) > 3 * TOLERANCE:
            return OTHER, False  # never strong, since two copies of one thing also match
    return None, False


def _by_prior(correlations: dict[str, float]) -> str | None:
    best = max(correlations, key=correlations.__getitem__)
    finding = best if correlations[best] > correlations[RIGHT] + CLEAR_LEAD else RIGHT
    return finding if correlations[finding] >= GOOD_CORRELATION else None


def _length_ratio(matches: Matches, stored: np.ndarray, prior: CoarsePrior) -> float | None:
    """Triangulated depth over stored depth, if enough matches have both."""
    ratios = (matches.depths(stored) / prior.depth_along(matches.exo))[matches.errors(stored) < TOLERANCE]
    return float(np.median(ratios[ratios > 0])) if (ratios > 0).sum() >= FEW_MATCHES else None
