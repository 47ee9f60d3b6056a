"""One photograph and its cameras, or pairs of a store, to pictures."""

import io
import re
from argparse import Namespace
from typing import Any

import numpy as np
from PIL import Image

from fourdiff_core.config import check_views
from fourdiff_core.errors import InputError
from fourdiff_core.inputs.cameras import checked_pose
from fourdiff_platform.io.images import read_depth, read_photograph
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import Bar, say
from fourdiff_platform.prediction.cameras import exo_lenses, lens, matrix, point, rig
from fourdiff_platform.runs.models import SavedModel
from fourdiff_platform.store.identity import ids_of, labels_of
from fourdiff_platform.store.instants import views_of
from fourdiff_platform.store.manifest import Manifest
from fourdiff_platform.store.shards import Split


def predict_photograph(model: SavedModel, flags: Namespace, out: Location) -> None:
    check_views(model.config, count := len(flags.exo))
    photographs = [read_photograph(Location.of(file), "--exo") for file in flags.exo]
    depths = _depths(flags.exo_depth, photographs)
    exo_Ks = exo_lenses(flags.exo_K, flags.exo_fov, [photograph.size for photograph in photographs], photographs)
    ego_K = lens("ego", flags.ego_K, flags.ego_fov, (model.config.size,) * 2)
    points = {
        name: point(name, text, photographs[0].size)
        for name in ("head", "target")
        if (text := getattr(flags, name)) is not None
    }
    poses: list[Any] = [checked_pose(matrix("ego_from_exo", x), "--ego-from-exo") for x in flags.ego_from_exo or []]
    cameras = rig(flags.exo_from_world, count)
    exo_from_world = [np.linalg.inv(x) for x in cameras] if cameras else None
    if len(poses) not in (0, 1, count):
        raise InputError("Give --ego-from-exo once for each --exo, in the same order; or only for the first.")
    if points and poses:
        raise InputError("Give --ego-from-exo, or else --head and --target, but not both.")
    if points.keys() == {"head"}:
        raise InputError("--head needs --target, the pixel that the wearer looks at.")

    from fourdiff_platform.reports.sheets import depth_colours, png

    pipeline, first = model.pipeline(), (photographs[0], exo_Ks[0])
    if not poses:
        if "head" not in points:
            wearer = pipeline.find_wearer(photographs, exo_Ks, depths, exo_from_world)
            poses = [] if points or wearer.ego_from_exo is None else [wearer.ego_from_exo]
            points = {"head": wearer.head, "target": wearer.target} | points
            flags_again = " ".join(f"--{name}={','.join(map('{:g}'.format, x))}" for name, x in points.items())
            say(f"{wearer.note} To move, change {flags_again}")
        poses = poses or [pipeline.look_at(*first, points["head"], points["target"], depths[0])]
    every_pose = (poses + [None] * count)[:count]
    batch = pipeline.prepare(photographs, exo_Ks, every_pose, ego_K, flags.seed, depths, exo_from_world)
    result = pipeline.translation(batch, pipeline.predict(batch, flags.steps))

    pictures = {"ego.png": result.ego, "prior.png": result.prior}
    if result.seen is not None:
        pictures["seen.png"] = Image.fromarray(result.seen)
    if result.depth is not None:
        pictures["depth.png"] = Image.fromarray(depth_colours(result.depth))
        np.save(array := io.BytesIO(), result.depth)
        (out / "depth.npy").write(array.getvalue())
    if points:
        (out / "ego_from_exo.json").write_json(poses[0].tolist())
    for name, picture in pictures.items():
        if picture is not None:
            (out / name).write(png(picture))
    for remark in result.remarks:
        say(remark)
    say(
        f"Wrote {out / 'ego.png'}"
        + ("." if result.seen is None else ", and seen.png, which is black where it was filled.")
    )


def _depths(files: list[str] | None, photographs: list[Image.Image]) -> list[np.ndarray | None]:
    if files and len(files) not in (1, len(photographs)):
        raise InputError("Give --exo-depth once for each --exo, in the same order; or only for the first.")
    given = [read_depth(Location.of(file), "--exo-depth", x) for file, x in zip(files or [], photographs, strict=False)]
    return [*given, *[None] * (len(photographs) - len(given))]


def predict_pairs(
    model: SavedModel,
    manifest: Manifest,
    split_name: str | None,
    count: int,
    out: Location,
    seed: int,
    steps: int | None,
    views: int,
) -> None:
    """From the first of the test, val and train splits that has pairs, unless one is named."""
    splits = [Split(manifest, name) for name in ([split_name] if split_name else ["test", "val", "train"])]
    split = next((split for split in splits if len(split)), None)
    if split is None:
        raise InputError(f"{manifest.location} has no {split_name} pairs. Leave out --split.")

    from fourdiff_platform.loader.collate import decode, parts_for
    from fourdiff_platform.reports.sheets import comparison, png, sheet

    pipeline, rows = model.pipeline(), []
    numbers = split.sample(count)
    pairs, found = ids_of(labels_of(split, numbers)), split.pairs(views_of(split, numbers, views).ravel())
    with Bar("Predict", len(pairs)) as bar:
        for number, pair in enumerate(pairs):
            given, parts = found[number * views : (number + 1) * views], parts_for(pipeline.model, "ego")
            batch = decode(given, pipeline.config, [pair.seed(seed)], parts, views).to(pipeline.device)
            rows.append(comparison(batch, pipeline.predict(batch, steps), 0))
            name = re.sub(r"[^\w-]+", "_", f"{number:03d}-{pair.take}-{pair.camera}-{pair.frame}")[:60]
            (out / f"{name}.png").write(png(Image.fromarray(rows[-1]["prediction"])))
            bar.update(number + 1)
    (out / "sheet.png").write(png(sheet(rows)))
    say(f"Wrote {len(rows)} predictions and {out / 'sheet.png'}.")
