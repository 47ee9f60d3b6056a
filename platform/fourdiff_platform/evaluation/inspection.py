"""`fourdiff inspect`: what a store holds, the verdict on its poses, and pictures of its geometry."""

from collections import defaultdict
from dataclasses import asdict
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.config import ModelConfig
from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_core.inputs.images import to_pixels
from fourdiff_core.methods.fourdiff.config import PriorConfig
from fourdiff_core.methods.prior import render_prior
from fourdiff_core.networks.depth import DPT
from fourdiff_core.training.depth_start import fit_scale
from fourdiff_platform.evaluation.plausibility import expects_wearer, find_flags
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import counted, say, show_table, warn
from fourdiff_platform.loader.collate import decode
from fourdiff_platform.reports.pages import render
from fourdiff_platform.reports.sheets import depth_colours, png, sheet
from fourdiff_platform.store.manifest import SPLITS, Manifest
from fourdiff_platform.store.pairs import Pair, from_table
from fourdiff_platform.store.proof.verdict import keep, prove
from fourdiff_platform.store.shards import Split, read_rows

HEADER = ("split", "activity", "scenes", "takes", "pairs")
FLAGS_SHOWN = 12
FILL_PIXELS = 4  # sparse depth is spread this far, to be seen


def inspect(manifest: Manifest, out: Location, pairs: int, midas: bool) -> dict[str, Any]:
    """Returns what it found, as `--json` prints it."""
    table = counts(manifest)
    show_table(HEADER, table)
    verdict, has_wearer, flags = prove(manifest), expects_wearer(manifest), find_flags(manifest)
    keep(manifest, verdict)
    if manifest.in_metres and not has_wearer:
        say("The store has no wearer, so none is looked for.")
    for flag in flags[:FLAGS_SHOWN]:
        warn(f"{flag.take} {flag.camera} cannot be right: {flag.problem}")

    shown = []
    for flag in flags[:FLAGS_SHOWN]:
        shard, row = flag.example
        shown.append(
            (from_table(read_rows(manifest.location, shard, np.array([row])))[0], f" FLAGGED: {flag.problem}.")
        )
    for name in SPLITS:
        split = Split(manifest, name)
        shown += [(pair, "") for pair in split.pairs(split.sample(pairs))]
    pictures = [_picture(pair, note, has_wearer, midas) for pair, note in shown]
    found = {"verdict": verdict, "has_wearer": has_wearer, "flags": flags, "pictures": pictures}
    out.write(render("inspection.html", manifest=manifest, header=HEADER, counts=table, **found))
    say(f"{counted(len(flags), 'camera')} flagged. Page: {out}")
    (warn if verdict.poses == "wrong" else say)(verdict.summary)
    return {
        **asdict(verdict),
        "metric": manifest.in_metres,
        "wearer": has_wearer,
        "flagged": [{"take": flag.take, "camera": flag.camera, "problem": flag.problem} for flag in flags],
        "counts": [dict(zip(HEADER, row, strict=True)) for row in table],
        "page": str(out),
    }


def counts(manifest: Manifest) -> list[tuple[str, str, str, int, int]]:
    trained_on = manifest.scenes("train")
    takes, pairs = defaultdict(set), defaultdict[tuple[str, str, str], int](int)
    for shard in manifest.shards:
        for take in shard.takes:
            key = shard.split, take.activity, "seen" if take.scene in trained_on else "unseen"
            takes[key].add(take.take)
            pairs[key] += take.rows
    return [(*key, len(takes[key]), pairs[key]) for key in sorted(pairs, key=lambda k: (SPLITS.index(k[0]), k))]


def _picture(pair: Pair, note: str, has_wearer: bool, midas: bool) -> tuple[str, bytes]:
    batch = decode([pair], ModelConfig(), [0]).to(torch.device("cpu"))
    assert batch.ego is not None
    config = PriorConfig(radius=2.5)
    head_radius = config.head_radius if has_wearer else 0
    depth, origin = _depth(batch, head_radius, midas)
    row = {"exo": _marked(batch)}
    if depth is not None:
        # A point of unknown depth is NaN, which the renderer leaves out.
        prior, _ = render_prior(batch, depth.where(depth > 0, torch.nan), config, head_radius)
        row |= {"depth": depth_colours(depth[0].numpy()), "prior": to_pixels(prior.colour[0])}
    row["ego"] = to_pixels(batch.ego[0])
    return f"{pair.split}: {pair.take}, {pair.camera}, frame {pair.frame}. {origin}{note}", png(sheet([row]))


def _depth(batch: Batch, head_radius: float, midas: bool) -> tuple[Tensor | None, str]:
    if batch.exo_depth is not None and batch.exo_depth.any():
        depth = batch.exo_depth[0].numpy()
        distance, nearest = distance_transform_edt(depth == 0, return_indices=True)
        return torch.from_numpy(np.where(distance <= FILL_PIXELS, depth[tuple(nearest)], 0))[None], "Stored depth."
    if not midas:
        return None, "No stored depth."
    with torch.no_grad():
        disparity = _midas()(batch.exo)
    (s, t, _), _ = fit_scale(batch, disparity, head_radius)
    return 1 / (s * disparity + t), "Depth by MiDaS, with its scale fitted to this pair."


@cache
def _midas() -> DPT:
    say("Some pairs have no depth, so MiDaS estimates it (1.4 GB, once). --no-midas skips this.")
    return DPT(pretrained=True).eval()


def _marked(batch: Batch) -> np.ndarray:
    """The exo image with a ring on the ego camera, and a line along its gaze."""
    image, K, pose = to_pixels(batch.exo[0]), batch.exo_K[0].numpy(), batch.ego_from_exo[0].numpy()
    ahead = pose.copy()
    ahead[2, 3] -= 0.15 * np.linalg.norm(pose[:3, 3])
    (*head, z), (*gaze, _) = wearer_in_exo(K, pose), wearer_in_exo(K, ahead)
    if z > 0:
        start, end = (np.clip(point, -1e4, 1e4).astype(int).tolist() for point in (head, gaze))
        for colour, width in (((0, 0, 0), 4), ((0, 255, 80), 2)):
            cv2.line(image, start, end, colour, width, cv2.LINE_AA)
            cv2.circle(image, start, 9, colour, width, cv2.LINE_AA)
    return image
