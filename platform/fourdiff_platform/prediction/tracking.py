"""The wearer's trajectory, from a video alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fourdiff_core.errors import InputError
from fourdiff_core.inputs.wearer import SURE
from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say
from fourdiff_platform.prediction.footage import Frame, Recording
from fourdiff_platform.prediction.workers import Workers

if TYPE_CHECKING:
    from fourdiff_core.inputs.shots import Shot
    from fourdiff_core.pipeline import Pipeline

DETECT_EVERY = 16  # frames, where a slow detector stands in for a pose head


class Found(NamedTuple):
    frame: int
    ego_from_exo: np.ndarray


def tracked(
    recording: Recording, workers: Workers, rig: list[np.ndarray], target: list[float] | None, out: Location
) -> Recording:
    """With poses for every frame, which are also written to `out`. `rig` is first_from_exo of each view."""
    from fourdiff_core.video.tracking import smooth_track

    blind, times = replace(recording, truth=None), recording.times
    by_head = workers.model.config.finds_pose() and target is None
    start = partial(_pose_head, blind, rig) if by_head else partial(_follower, blind, rig, target)
    found = [sighting for part in workers.map("Track", start) for sighting in part]
    if not found:
        raise _nobody(recording)
    frames, poses = (np.array(column) for column in zip(*found, strict=True))
    track = smooth_track(times, frames, poses)
    looked = len(times) if by_head else len(times[::DETECT_EVERY])
    bridged = " The others are bridged." if len(found) < looked else ""
    say(f"Found the wearer in {len(found)} of the {looked} frames that were searched.{bridged}")
    keyframes = [
        {"time": time, "ego_from_exo": pose} for time, pose in zip(times.tolist(), track.tolist(), strict=True)
    ]
    out.write_json(keyframes if len(times) > 1 else track.tolist())
    say(f"Wrote the trajectory to {out}. To change it, edit it and give it as --trajectory.")
    return replace(recording, poses=[track @ first_from_exo for first_from_exo in rig])


def _pose_head(recording: Recording, rig: list[np.ndarray], pipeline: Pipeline) -> Callable[[range], list[Found]]:
    from fourdiff_core.batch import Views
    from fourdiff_core.video.painting import frames_at_once

    def search(frames: range) -> list[Found]:
        views = (pipeline.placer.whole_views(_shots(frame), rig) for frame in recording.read(frames))
        sightings: list[tuple[np.ndarray, float]] = []
        while some := list(islice(views, frames_at_once(pipeline.device, pipeline.config.size))):
            poses, confidences = pipeline.placer.sight(Views.join(some))
            sightings += zip(poses.double().numpy(), confidences.tolist(), strict=True)
        return [Found(frame, pose) for frame, (pose, sure) in zip(frames, sightings, strict=True) if sure >= SURE]

    return search


def _follower(
    recording: Recording, rig: list[np.ndarray], target: list[float] | None, pipeline: Pipeline
) -> Callable[[range], list[Found]]:
    """The head follows the person, and looks at one point: `target`, or what lies ahead where they are first seen."""
    placer = pipeline.placer
    for frame in recording.read(range(0, len(recording.times), DETECT_EVERY)):
        if (wearer := placer.find_wearer(shots := _shots(frame), rig)).is_found:
            break
    else:
        raise _nobody(recording)
    if target is None:
        target = placer.on_the_scene(shots[0], wearer.target, at_least=wearer.target[2])
    point = target if len(target) == 3 else placer.on_the_scene(shots[0], target)

    def search(frames: range) -> list[Found]:
        frames = frames[-frames.start % DETECT_EVERY :: DETECT_EVERY]
        return [
            Found(number, placer.look_at(shots[0], wearer.head, point))
            for number, shots in zip(frames, map(_shots, recording.read(frames)), strict=True)
            if (wearer := placer.find_wearer(shots, rig)).is_found
        ]

    return search


def _shots(frame: Frame) -> list[Shot]:
    from fourdiff_core.inputs.shots import Shot

    return [Shot(pixels, K, None) for pixels, K in zip(frame.exo, frame.exo_K, strict=True)]


def _nobody(recording: Recording) -> InputError:
    return InputError(
        f"Found nobody in {recording.exo[0].file}. Give the wearer's poses as --trajectory. A trained model finds only "
        "wearers like those of its training data; zero-shot finds any person who has some of the scene ahead of them."
    )
