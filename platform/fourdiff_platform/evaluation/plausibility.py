"""Cameras that cannot be right, found from the matrices alone."""

import io
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from PIL import Image

from fourdiff_core.inputs.cameras import wearer_in_exo
from fourdiff_platform.io.locations import concurrently
from fourdiff_platform.store.manifest import SPLITS, Manifest, Shard
from fourdiff_platform.store.pairs import Pair, from_table
from fourdiff_platform.store.shards import Split, read_rows
from fourdiff_platform.store.wearer import is_in_view, suggests_wearer

NEAREST, FARTHEST = 0.3, 40.0  # metres between a tripod and the wearer
INSTANTS = 3  # checked in each take of each shard


class Flag(NamedTuple):
    take: str
    camera: str
    problem: str
    example: tuple[Shard, int]


def expects_wearer(manifest: Manifest) -> bool:
    """A listing's store that does not say is judged as a new one would be."""
    if manifest.wearer is not None or manifest.settings["source"] != "listing" or not manifest.in_metres:
        return manifest.has_wearer
    splits = [Split(manifest, name) for name in SPLITS]
    pairs = [pair for split in splits for pair in split.pairs(split.sample(64))]
    return suggests_wearer([(pair.exo_K, _size(pair.exo), pair.ego_from_exo) for pair in pairs])


def find_flags(manifest: Manifest) -> list[Flag]:
    """A camera is flagged for what is true of every pair that is checked: a wearer may leave its view for a while."""
    if manifest.settings["source"] == "capture":  # it has no wearer, and its pairs were chosen for what they share
        return []
    has_wearer = expects_wearer(manifest)

    def check(shard: Shard) -> list[tuple[tuple[str, str], list[str], tuple[Shard, int]]]:
        rows = _rows_to_check(manifest, shard)
        pairs = from_table(read_rows(manifest.location, shard, rows))
        return [
            ((p.take, p.camera), problems(p, has_wearer), (shard, int(r))) for p, r in zip(pairs, rows, strict=True)
        ]

    found = defaultdict(list)
    for checked in concurrently(check, manifest.shards):
        for camera, wrong, example in checked:
            found[camera].append((wrong, example))
    flags = []
    for (take, name), checks in found.items():
        always = [problem for problem in checks[0][0] if all(problem in wrong for wrong, _ in checks)]
        if always:
            flags.append(Flag(take, name, "; ".join(always), checks[0][1]))
    return flags


def _rows_to_check(manifest: Manifest, shard: Shard) -> np.ndarray:
    labels = read_rows(manifest.location, shard, np.arange(shard.rows), ["take", "camera"]).to_pydict()
    by_camera = defaultdict(list)
    for row, camera in enumerate(zip(labels["take"], labels["camera"], strict=True)):
        by_camera[camera].append(row)
    shares = np.linspace(0, 1, INSTANTS)
    return np.unique([rows[round(share * (len(rows) - 1))] for rows in by_camera.values() for share in shares])


def problems(pair: Pair, has_wearer: bool) -> list[str]:
    exo_size, ego_size = _size(pair.exo), _size(pair.ego)
    distance = float(np.linalg.norm(pair.ego_from_exo[:3, 3]))
    found = []
    if has_wearer:
        *_, z = wearer_in_exo(pair.exo_K, pair.ego_from_exo)
        if distance < NEAREST:
            found.append(f"it is within {NEAREST} m of the wearer, as a head-mounted camera is")
        elif distance > FARTHEST:
            found.append(f"it is over {FARTHEST:g} m from the wearer: are the lengths metres?")
        elif z <= 0:
            found.append("the wearer is behind it: is the pose inverted, or in other axes?")
        elif not is_in_view(pair.exo_K, exo_size, pair.ego_from_exo):
            found.append("the wearer is outside its view")
        if pair.ego_from_exo[1, 1] < -0.7:
            found.append("it is upside down to the ego camera: are the axes y down, z forward?")
    if not found and not _views_meet(pair, exo_size, ego_size, distance or 1.0):
        found.append("the two views share nothing: is the pose inverted, or in other axes?")
    return found


def _size(image: bytes) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(image)).size)


def _views_meet(pair: Pair, exo_size: np.ndarray, ego_size: np.ndarray, baseline: float) -> bool:
    u, v, z = np.meshgrid(*(np.linspace(0, side, 9) for side in exo_size), baseline * np.geomspace(0.1, 100, 31))
    points = np.linalg.inv(pair.exo_K) @ np.stack([u * z, v * z, z]).reshape(3, -1)
    x, y, z = pair.ego_K @ (pair.ego_from_exo[:3, :3] @ points + pair.ego_from_exo[:3, 3:])
    return bool(((z > 0) & (x >= 0) & (x <= ego_size[0] * z) & (y >= 0) & (y <= ego_size[1] * z)).any())
