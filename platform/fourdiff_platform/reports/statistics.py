"""From per-pair scores to means, and to intervals that are bootstrapped over takes.

A take's pairs show one scene a second apart, so it is takes that are independent, not pairs.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourdiff_core.metrics.names import FLICKER, METRICS, POSE_ERRORS

RESAMPLES, CONFIDENCE = 2000, 0.95
MAX_DRAWS = 1 << 22  # held at once, however many takes there are
BOOTSTRAP = {"unit": "take", "resamples": RESAMPLES, "confidence": CONFIDENCE, "kind": "percentile"}


class Estimate(NamedTuple):
    mean: float  # or the median, of a pose's errors
    interval: tuple[float, float] | None  # None with a single take


def estimates(columns: dict[str, np.ndarray], takes: np.ndarray) -> dict[str, Estimate]:
    """Of each column's values that are not NaN. Columns that are known for the same pairs share their resamples."""
    groups = defaultdict(list)
    found: dict[str, Estimate] = {}
    for name, values in columns.items():
        if name not in POSE_ERRORS:
            groups[np.isnan(values).tobytes()].append(name)
        elif (known := ~np.isnan(values)).any():
            found[name] = _median(values[known], np.unique(takes[known], return_inverse=True)[1])
    for names in groups.values():
        if (known := ~np.isnan(columns[names[0]])).any():
            _, take = np.unique(takes[known], return_inverse=True)
            sums = np.stack([np.bincount(take, columns[name][known]) for name in names], axis=1)
            found |= zip(names, _bootstrap(sums, np.bincount(take)), strict=True)
    return {name: found[name] for name in columns if name in found}


def _bootstrap(sums: np.ndarray, counts: np.ndarray) -> list[Estimate]:
    """From each take's sums [takes, columns] and its number of pairs."""
    means, takes = (sums.sum(0) / counts.sum()).tolist(), len(counts)
    if takes < 2:
        return [Estimate(mean, None) for mean in means]
    random, resampled, at_once = np.random.default_rng(0), [], max(1, MAX_DRAWS // takes)
    table = np.column_stack([sums, counts])
    for start in range(0, RESAMPLES, at_once):
        drawn = random.integers(takes, size=(min(at_once, RESAMPLES - start), takes))
        totals = np.stack([np.bincount(row, minlength=takes) for row in drawn]) @ table
        resampled.append(totals[:, :-1] / totals[:, -1:])
    ends = np.quantile(np.concatenate(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0).T.tolist()
    return [Estimate(mean, (low, high)) for mean, (low, high) in zip(means, ends, strict=True)]


def _median(values: np.ndarray, take: np.ndarray) -> Estimate:
    order, takes, random, medians = np.argsort(values), take.max() + 1, np.random.default_rng(0), []
    values, take = values[order], take[order]
    if takes < 2:
        return Estimate(float(np.median(values)), None)
    for _ in range(RESAMPLES):
        below = np.bincount(random.integers(takes, size=takes), minlength=takes)[take].cumsum()
        medians.append(values[np.searchsorted(below, below[-1] / 2)])
    low, high = np.quantile(medians, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return Estimate(float(np.median(values)), (low, high))


def rows_of(samples: pa.Table) -> dict[str, pa.Table]:
    return {row: samples.filter(pc.field("row") == row) for row in samples["row"].unique().to_pylist()}


def subsets_of(pairs: pa.Table) -> dict[str, np.ndarray]:
    """Which pairs are in each subset that has any."""
    seen, unseen = (x.fill_null(False).to_numpy() for x in (pairs["seen"], pc.invert(pairs["seen"])))  # or unknown
    activity = pairs["activity"].to_numpy()
    subsets = {"all": np.ones_like(seen), "unseen": unseen, "seen": seen}
    subsets |= {f"activity:{name}": activity == name for name in np.unique(activity)}
    return {name: inside for name, inside in subsets.items() if inside.any()}


def metrics_of(samples: pa.Table) -> dict[str, np.ndarray]:
    """A pair without a mask is all inside it, so where some pairs have masks, its masked score is its plain one."""
    columns = {name: samples[name] for name in (*METRICS, FLICKER, *POSE_ERRORS) if name in samples.column_names}
    masked = (name for name in list(columns) if f"{name}_masked" in samples.column_names)
    columns |= {f"{name}_masked": pc.coalesce(samples[f"{name}_masked"], columns[name]) for name in masked}
    return {name: column.to_numpy() for name, column in columns.items()}


def summarise(pairs: pa.Table) -> dict[str, dict[str, Estimate]]:
    """{subset: {metric: estimate}} of one row's samples."""
    takes, metrics = take_numbers(pairs), metrics_of(pairs)
    return {
        subset: estimates({name: x[inside] for name, x in metrics.items()}, takes[inside])
        for subset, inside in subsets_of(pairs).items()
    }


def take_numbers(pairs: pa.Table) -> np.ndarray:
    return np.unique(pairs["take"].to_numpy(), return_inverse=True)[1]
