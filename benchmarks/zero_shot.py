"""`zero-shot` on real pairs: `python -m benchmarks.zero_shot LISTING`, a pairs.jsonl with depth.

The first line of each take and frame is the single view, and all of its lines are the several views.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from fourdiff_core import Pipeline
from fourdiff_core.inputs.images import ego_window
from fourdiff_core.metrics import Scorer
from fourdiff_platform.io.images import read_depth, read_photograph
from fourdiff_platform.io.locations import Location

SCORED_SIZE, METRICS = 256, ["lpips", "psnr"]


def framed(image: object) -> torch.Tensor:
    pixels = np.array(image)
    return ego_window(pixels.shape[1], len(pixels)).image(pixels, SCORED_SIZE)[None] / 255


def main(listing: Path) -> None:
    instants = defaultdict(list)
    for line in map(json.loads, listing.read_text().splitlines()):
        instants[line["take"], line["frame"]].append(line)
    pipeline, scorer, folder = Pipeline.from_pretrained("zero-shot"), Scorer(), Location.of(listing.parent)
    scores, seconds = defaultdict(list), defaultdict(list)
    for lines in instants.values():
        exo = [read_photograph(folder / line["exo"], "exo") for line in lines]
        depth = [read_depth(folder / line["exo_depth"], "exo_depth", x) for line, x in zip(lines, exo, strict=True)]
        K, poses = ([line[name] for line in lines] for name in ("exo_K", "ego_from_exo"))
        truth = read_photograph(folder / lines[0]["ego"], "ego")
        ego_K = ego_window(*truth.size).intrinsics(np.array(lines[0]["ego_K"]), pipeline.config.size)
        rows = {"The exo image, unmoved": framed(exo[0])}
        for name, count, given in [
            ("One view", 1, None),
            ("One view, with its depth", 1, depth[:1]),
            ("All views", len(lines), None),
            ("All views, with their depth", len(lines), depth),
        ]:
            start = time.perf_counter()
            rows[name] = framed(pipeline(exo[:count], K[:count], poses[:count], ego_K, exo_depth=given).ego)
            seconds[name].append(time.perf_counter() - start)
        for name, found in scorer(rows, framed(truth), METRICS).items():
            scores[name].append([found[metric].item() for metric in METRICS])
    print(f"{len(instants)} targets at {SCORED_SIZE} px. Rows with depth reuse the estimates of the row above.")
    for name, values in scores.items():
        lpips, psnr = np.mean(values, axis=0)
        print(f"  {name:<30} LPIPS {lpips:.3f}  PSNR {psnr:.1f}  {np.median(seconds.get(name, 0)):.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
