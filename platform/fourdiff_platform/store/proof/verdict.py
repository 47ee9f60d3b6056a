"""The evidence of some pairs as one verdict on a store."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import StorageError
from fourdiff_platform.io.terminal import counted
from fourdiff_platform.store.manifest import SPLITS, Manifest
from fourdiff_platform.store.pairs import Pair
from fourdiff_platform.store.proof.epipolar import TOLERANCE
from fourdiff_platform.store.proof.evidence import Evidence, examine
from fourdiff_platform.store.proof.mistakes import OTHER, RIGHT, UNIT, remedy
from fourdiff_platform.store.shards import GROUP_ROWS, Split

THOROUGH, QUICK = 48, 6  # pairs checked by `inspect`, and before a run
AGREEING = 3  # pairs that settle a finding when none is strong
Outcome = Literal["right", "wrong", "unproved"]


@dataclass(frozen=True)
class Verdict:
    poses: Outcome
    mistake: str | None
    unit: Outcome  # whether the poses' lengths are in the unit of the stored depth
    length_ratio: float | None
    pairs_checked: int
    pairs_for: int
    pairs_against: int
    matches: int
    matches_fitting: int
    prior_correlation: float | None
    summary: str


def prove(manifest: Manifest, count: int = THOROUGH) -> Verdict:
    return judge(_sample(manifest, count), manifest.settings["source"])


def quick_verdict(manifest: Manifest) -> Verdict:
    """The one that `inspect` kept for these pairs, or else one from a few of them."""
    with suppress(FileNotFoundError, InputError, KeyError, TypeError):
        return Verdict(**(manifest.location / "poses.json").read_json()[manifest.fingerprint])
    return prove(manifest, QUICK)


def keep(manifest: Manifest, verdict: Verdict) -> None:
    with suppress(StorageError):  # a store may be read-only
        (manifest.location / "poses.json").write_json({manifest.fingerprint: asdict(verdict)})


def _sample(manifest: Manifest, count: int) -> list[Pair]:
    """From equal stretches of the store: of a few neighbours in each, the pair whose cameras are turned least.

    Those match best, and no usual mistake changes that angle.
    """
    splits = [Split(manifest, name) for name in SPLITS]
    starts = np.cumsum([0, *map(len, splits)])
    chosen = []
    for stretch in np.array_split(np.arange(starts[-1]), min(count, starts[-1])):
        rows = stretch[max(0, (len(stretch) - GROUP_ROWS) // 2) :][:GROUP_ROWS]
        pairs = [
            pair
            for split, start in zip(splits, starts, strict=False)
            for pair in split.pairs(rows[(rows >= start) & (rows < start + len(split))] - start)
        ]
        chosen.append(max(pairs, key=lambda pair: np.trace(pair.ego_from_exo)))
    return chosen


def judge(pairs: list[Pair], source: str = "listing") -> Verdict:
    found = [examine(pair) for pair in pairs]
    votes = Counter(x.finding for x in found if x.finding)
    mistake = next((name for name, _ in votes.most_common() if name != RIGHT and _is_settled(name, found)), None)
    is_right = votes[RIGHT] >= 0.9 * votes.total() and _is_settled(RIGHT, found)
    poses: Outcome = "wrong" if mistake else "right" if is_right else "unproved"
    # The figures are of the pairs that the verdict rests on.
    basis = [x for x in found if x.finding == (mistake or RIGHT)] if poses != "unproved" else found
    ratio = _median([x.length_ratio for x in basis if x.length_ratio]) if poses != "unproved" else None
    unit: Outcome = "wrong" if mistake == UNIT else "right" if ratio else "unproved"

    checked = f"of the {counted(len(pairs), 'pair')} checked"
    if mistake:
        what = "do not fit the images" if mistake == OTHER else f"are {mistake}"
        sentences = [f"The poses are wrong: they {what}, in {votes[mistake]} {checked}.", *_figures(basis, mistake)]
        if votes[RIGHT] and mistake != UNIT:  # a pair without depth is right in any unit
            pair = next(pair for pair, x in zip(pairs, found, strict=True) if x.finding == mistake)
            sentences += [f"They are right in {votes[RIGHT]}, and one that is wrong is {pair.take} {pair.camera}."]
        if mistake == UNIT:
            sentences += [f"Their lengths are {_figure(ratio or 0)} times what the depth implies."]
        sentences += [remedy(mistake, source)]
    elif is_right:
        sentences = [f"The poses are right: the images confirm {votes[RIGHT]} {checked}.", *_figures(basis, RIGHT)]
        sentences += [_on_the_unit(pairs, ratio)]
    else:
        sentences = [
            f"The poses are unproved: the images confirm {votes[RIGHT]} {checked} and contradict "
            f"{votes.total() - votes[RIGHT]}.",
            *_figures(basis, RIGHT),
            "Views that are far apart or small have too little in common to tell, so look at the pictures.",
        ]
    return Verdict(
        poses=poses,
        mistake=mistake,
        unit=unit,
        length_ratio=ratio,
        pairs_checked=len(pairs),
        pairs_for=votes[RIGHT],
        pairs_against=votes.total() - votes[RIGHT],
        matches=sum(x.matches for x in basis),
        matches_fitting=sum(x.fitting[RIGHT] for x in basis),
        prior_correlation=_correlation(basis, RIGHT),
        summary=" ".join(sentences),
    )


def _is_settled(finding: str, found: list[Evidence]) -> bool:
    own, decided = [x for x in found if x.finding == finding], sum(x.finding is not None for x in found)
    strong = sum(x.is_strong for x in own)
    if finding == RIGHT:
        return len(own) >= AGREEING or strong > 0
    if finding == OTHER:
        return len(own) >= max(AGREEING, len(found) / 6, 0.75 * decided)
    is_common = len(own) >= max(decided / 4, len(found) / 10)
    return strong >= AGREEING or (is_common and (len(own) >= AGREEING or (strong > 0 and len(own) == decided)))


def _figures(basis: list[Evidence], finding: str) -> list[str]:
    sentences = []
    if matches := sum(x.matches for x in basis):
        fitting = {name: sum(x.fitting[name] for x in basis) for name in basis[0].fitting}
        better = f", and {fitting[finding]} once that is undone" if finding in fitting.keys() - {RIGHT} else ""
        lines = f"are within {TOLERANCE:g}° of their epipolar lines"
        sentences.append(f"Of {counted(matches, 'matched feature')}, {fitting[RIGHT]} {lines}{better}.")
    if (correlation := _correlation(basis, RIGHT)) is not None:
        undone = _correlation(basis, finding) if finding not in (RIGHT, OTHER) else None
        better = "" if undone is None else f", and {undone:.2f} once that is undone"
        if correlation or undone:  # sparse depth gives too little of a prior to tell
            sentences.append(f"The prior correlates {correlation:z.2f} with the ego image{better}.")
    return sentences


def _on_the_unit(pairs: list[Pair], ratio: float | None) -> str:
    if ratio:
        return "Their lengths are in the unit of the stored depth."
    baseline = float(np.median([np.linalg.norm(pair.ego_from_exo[:3, 3]) for pair in pairs]))
    return (
        "Their unit is unproved, since epipolar lines are the same at any scale and only stored depth can show it. "
        f"The cameras are typically {_figure(baseline)} apart."
    )


def _correlation(basis: list[Evidence], finding: str) -> float | None:
    """Of the pairs that have enough depth for a prior."""
    return _median([x.correlations[finding] for x in basis if any(x.correlations.values())])


def _figure(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _median(values: list[float]) -> float | None:
    return float(np.median(values)) if values else None
