"""A capture, or a folder of them, as pairs."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import counted, say, warn
from fourdiff_platform.sources.capture.finding import find_captures
from fourdiff_platform.sources.capture.frames import Frame
from fourdiff_platform.sources.capture.pairing import Cameras, choose_sources
from fourdiff_platform.sources.capture.pictures import (
    depth_in_view,
    mask_in_view,
    read_depth_file,
    read_picture,
    size_as_taken,
    upright,
)
from fourdiff_platform.sources.capture.scale import triangulated_depth, typical_depth
from fourdiff_platform.sources.capture.settings import CaptureSettings
from fourdiff_platform.sources.capture.splitting import are_near, split_captures, split_frames
from fourdiff_platform.sources.capture.survey import Survey, Surveyed, survey
from fourdiff_platform.sources.plan import IngestPlan, Unit
from fourdiff_platform.store.manifest import SPLITS, Drop
from fourdiff_platform.store.pairs import MAX_DEPTH, Pair, encode_depth, encode_image, encode_mask
from fourdiff_platform.store.shards import SHARD_ROWS

USUAL_DEPTH = 2.0  # what a scene of unknown scale is brought to, where it has to be rescaled
KEPT_DEPTHS = 0.5, 10  # a single one keeps its own lengths in this range, which 16-bit thousandths hold well
NO_SOURCE = "no other frame of its split sees enough of it from far enough. Lower --min-overlap or --min-baseline."


class _Target(NamedTuple):
    take: str
    ego: Surveyed
    sources: list[Surveyed]


def plan_capture(source: Location, settings: CaptureSettings) -> IngestPlan:
    surveys = [survey(capture, settings) for capture in find_captures(source)]
    dropped = [drop for found in surveys for drop in found.dropped]
    surveys = [found for found in surveys if found.frames]
    has_sensor = all(any(x.has_sensor_depth for x in found.frames) for found in surveys)
    in_metres = has_sensor if settings.metric is None else settings.metric
    settings = replace(settings, exo_size=settings.exo_size or settings.size, metric=in_metres)
    by_capture = split_captures([found.name for found in surveys], settings) if len(surveys) > 1 else {}
    units: list[Unit] = []
    for found in surveys:
        depth = _checked_depth(found, settings)
        unit = " m" if in_metres else ", in an unknown unit"
        say(f"{found.name}: {counted(len(found.frames), 'frame')}. The scene's typical depth is {depth:.3g}{unit}.")
        is_kept = in_metres or (not by_capture and KEPT_DEPTHS[0] <= depth <= KEPT_DEPTHS[1])
        targets, lost = _targets(found, Cameras.of(found.frames, depth), by_capture.get(found.name), settings)
        if 2 * sum(drop.count for drop in lost) > len(found.frames) and any(x.frame.depth for x in found.frames):
            _check_units_agree(found, depth)
        units += _units(found.name, targets, 1.0 if is_kept else USUAL_DEPTH / depth, settings)
        dropped += lost
    stored = {"source": "capture", "capture": str(source / ".." if source.name == "transforms.json" else source)}
    return IngestPlan(stored | asdict(settings), in_metres, units, dropped, has_wearer=False)


def _checked_depth(found: Survey, settings: CaptureSettings) -> float:
    depth = typical_depth(found.frames)
    if settings.metric and any(x.frame.depth for x in found.frames) and not 0.05 < depth < MAX_DEPTH:
        raise InputError(
            f"{found.name}: its depth files put the scene {depth:.3g} m away. Give the length of their unit, such as "
            "--depth-unit 1 for metres, or pass --metric false if the poses are not in metres."
        )
    return depth


def _check_units_agree(found: Survey, depth: float) -> None:
    """Poses in another unit than the depth seem all too near or too far apart, so no pair is left to show it."""
    if (seen := triangulated_depth(found.frames)) and not 1 / 4 < seen / depth < 4:
        raise InputError(
            f"{found.name}: its poses and its depth files are in different units. The poses put the scene about "
            f"{seen:.3g} away, and the depth files {depth:.3g}. Convert the poses to metres, or give --depth-unit, "
            "the length of the depth files' unit in that of the poses."
        )


def _targets(
    found: Survey, cameras: Cameras, whole: str | None, settings: CaptureSettings
) -> tuple[dict[str, list[_Target]], list[Drop]]:
    """Each split's pairs are made of its own frames. `whole` is the split of a capture that is one of several."""
    frames, dropped = found.frames, []

    def drop(numbers: np.ndarray, lost: str, reason: str, detail: str) -> None:
        if len(numbers):
            dropped.append(Drop(found.name, lost, reason, detail, frames[numbers[0]].frame.name, len(numbers)))

    is_listed = not whole and settings.listed_splits and any(x.frame.split for x in frames)
    if whole or is_listed:
        splits = np.array([whole or x.frame.split for x in frames], "U5")
    else:
        splits = split_frames(len(frames), settings).astype("U5")
    drop(np.flatnonzero(splits == "none"), "frame", "in no split", "--listed-splits false would keep it.")
    starts = np.maximum.accumulate(np.where(np.r_[True, splits[1:] != splits[:-1]], np.arange(len(frames)), 0))

    targets: dict[str, list[_Target]] = {}
    held_out = np.empty(0, int)
    for split in reversed(SPLITS):
        own = np.flatnonzero(splits == split)
        near = are_near(cameras, own, held_out, settings.gap)
        remedy = "Lower --gap, or the shares" + (", or pass --listed-splits false." if is_listed else ".")
        drop(own[near], "frame", "near a held-out frame", f"it would leak into the scores. {remedy}")
        chosen = choose_sources(cameras, own[~near], settings)
        if len(own) and not chosen and split != "train":
            warn(f"{found.name} gives no {split} pairs. Raise --{split}-share, or lower --min-overlap.")
        kept = own[~near]
        if split != "train" and not (whole or is_listed):  # a frame that is in no pair need not be held out
            paired = np.array([x for target, sources in chosen.items() for x in (target, *sources)], int)
            splits[np.setdiff1d(kept, paired)], kept = "train", np.unique(paired)
        drop(np.setdiff1d(kept, list(chosen)), "target", "no source", NO_SOURCE)
        held_out = np.r_[held_out, kept]
        targets[split] = []
        for target, sources in chosen.items():
            take = found.name if whole else f"{found.name}-{split}-{frames[starts[target]].number}"
            targets[split].append(_Target(take, frames[target], [frames[x] for x in sources]))
    return targets, dropped


def _units(scene: str, targets: dict[str, list[_Target]], scale: float, settings: CaptureSettings) -> Iterator[Unit]:
    length = SHARD_ROWS // settings.sources
    for split in SPLITS:
        for start in range(0, len(targets.get(split, [])), length):
            part = targets[split][start : start + length]
            versions = [scale, [(x.take, x.ego.version, [source.version for source in x.sources]) for x in part]]
            inputs = {"frames": hashlib.sha256(repr(versions).encode()).hexdigest()}
            yield Unit(f"{scene} {split} {start}", inputs, partial(_pairs, scene, split, part, scale, settings))


def _pairs(
    scene: str, split: str, targets: list[_Target], scale: float, settings: CaptureSettings
) -> Iterator[Pair | Drop]:
    stored = lru_cache(maxsize=256)(partial(_stored, scale=scale))  # one frame is in many pairs
    for take, target, sources in targets:
        for source in sources:
            try:
                ego, exo = stored(target.frame, settings.size), stored(source.frame, settings.exo_size)
            except InputError as error:
                yield Drop(take, "pair", "damaged file", str(error), source.frame.name)
                continue
            ego_from_exo = np.linalg.inv(ego.world_from_camera) @ exo.world_from_camera
            ego_from_exo[:3, 3] *= scale
            yield Pair(
                *(take, source.frame.name, split, scene, "Other", target.number),
                exo=exo.image,
                ego=ego.image,
                exo_K=exo.K,
                ego_K=ego.K,
                ego_from_exo=ego_from_exo,
                exo_depth=exo.depth,
                ego_mask=ego.mask,
            )


class _Stored(NamedTuple):
    image: bytes
    K: np.ndarray
    world_from_camera: np.ndarray
    depth: bytes | None
    mask: bytes | None


def _stored(frame: Frame, side: int, scale: float) -> _Stored:
    picture = read_picture(frame, side)
    size = size_as_taken(picture, frame)
    mask = mask_in_view(frame, size)
    depth = depth_in_view(frame, size, read_depth_file(frame) if frame.depth else None) * scale
    if mask is not None:
        depth *= mask
    return _Stored(
        encode_image(picture.pixels),
        picture.K,
        picture.world_from_camera,
        encode_depth(upright(depth, frame)) if depth.any() else None,
        None if mask is None else encode_mask(upright(mask, frame)),
    )
