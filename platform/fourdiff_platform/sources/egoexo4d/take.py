"""One take as pairs. A bad camera costs that camera, and a bad frame that frame."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from fourdiff_platform.io.locations import Location
from fourdiff_platform.sources.egoexo4d.calibration import GoPro, find_gopro, read_aria, read_gopro_rows
from fourdiff_platform.sources.egoexo4d.catalog import Take
from fourdiff_platform.sources.egoexo4d.lenses import UPRIGHT_FROM_SENSOR, GoProLens
from fourdiff_platform.sources.egoexo4d.points import project_points
from fourdiff_platform.sources.egoexo4d.poses import Poses, disagreement, read_poses, read_times
from fourdiff_platform.sources.egoexo4d.problems import BadData, damaged
from fourdiff_platform.sources.egoexo4d.rectifying import Rectifier, ego_rectifier, exo_rectifier
from fourdiff_platform.sources.egoexo4d.settings import EgoExo4DSettings
from fourdiff_platform.sources.egoexo4d.spans import covers_take
from fourdiff_platform.sources.egoexo4d.video import FPS, open_video
from fourdiff_platform.store.manifest import Drop
from fourdiff_platform.store.pairs import Pair, encode_depth, encode_image, encode_mask

DEEPEST_TRIPOD = 2.5  # metres below the wearer's head at its lowest; anything lower is under the floor


@dataclass
class _Feed:
    """A camera's frames, in step with the take's poses."""

    file: Location
    view: Rectifier
    frames: Iterator[np.ndarray | None]
    lost: int = 0

    def next(self) -> np.ndarray | None:
        frame = next(self.frames)
        self.lost += frame is None
        return frame


def read_take(take: Take, settings: EgoExo4DSettings) -> Iterator[Pair | Drop]:
    cv2.setNumThreads(1)  # takes run side by side
    try:
        yield from _read(take, settings)
    except BadData as problem:
        yield problem.costs("take", take.download)


def _read(take: Take, settings: EgoExo4DSettings) -> Iterator[Pair | Drop]:
    aria = read_aria(take.aria_calibration)
    poses = yield from _poses(take, settings.fps)
    gopros = yield from _gopros(take, poses)
    world_from_sensor = poses.world_from_device @ aria.device_from_sensor
    if take.camera_pose:
        yield from _cross_check(take, take.camera_pose, poses, world_from_sensor, gopros)

    frames = poses.frames.tolist()
    ego = _open(take.ego_videos, lambda _: ego_rectifier(aria.lens, settings.size), frames, 1.0)
    exos = {}
    for name, (lens, _, _) in gopros.items():
        try:
            exos[name] = _open(
                take.exo_videos[name], partial(_exo_view, lens, settings), frames, lens.width / lens.height
            )
        except BadData as problem:
            yield problem.costs("camera", take.download, name)
    if not exos:
        raise BadData("no usable exo camera", "each of its cameras was dropped.")
    depths = {}
    if take.points:
        try:
            projected = project_points(take.points, {name: (gopros[name], exo.view) for name, exo in exos.items()})
            depths = {name: encode_depth(depth) for name, depth in projected.items() if depth.any()}
        except BadData as problem:
            yield problem.costs("point cloud", take.download)

    mask = encode_mask(ego.view.mask)
    elsewhere: Counter[str] = Counter()
    ego_from_worlds = UPRIGHT_FROM_SENSOR @ np.linalg.inv(world_from_sensor)
    for frame, graph, ego_from_world in zip(frames, poses.graphs, ego_from_worlds, strict=True):
        ego_pixels = ego.next()
        ego_image = None if ego_pixels is None else encode_image(ego.view(ego_pixels))
        for name, exo in exos.items():
            pixels = exo.next()
            if graph != gopros[name].graph:
                elsewhere[name] += 1
            elif pixels is not None and ego_image is not None:
                yield Pair(
                    *(take.name, name, take.split, take.scene, take.activity, frame),
                    exo=encode_image(exo.view(pixels)),
                    ego=ego_image,
                    exo_K=exo.view.K,
                    ego_K=ego.view.K,
                    ego_from_exo=ego_from_world @ gopros[name].world_from_camera,
                    exo_depth=depths.get(name),
                    ego_mask=mask,
                )
    for name, feed in {take.aria: ego, **exos}.items():
        if feed.lost:
            yield damaged(feed.file, "it ends early or is broken in places").costs(
                "frame", take.download, name, feed.lost
            )
    for name, count in elsewhere.items():
        yield _other_world(take).costs("frame", take.download, name, count)


def _poses(take: Take, fps: float) -> Generator[Drop, None, Poses]:
    steps = np.arange(0, len(take.frames) - 0.5, FPS / fps)
    frames = take.frames.start + np.floor(steps + 0.5).astype(int)
    times = read_times(take.timesync, take.aria, take.first_row, frames)
    known = np.isfinite(times)
    gap = BadData("gap in timesync", f"{take.timesync} has no time for {take.aria} there.")
    if not known.any():
        raise gap
    if not known.all():
        yield gap.costs("frame", take.download, count=int((~known).sum()))
    poses = read_poses(take.trajectory, frames[known], times[known])
    if lost := int(known.sum()) - len(poses.frames):
        yield Drop(take.name, "frame", "no pose", f"{take.trajectory} has no row within 10 ms.", count=lost)
    return poses


def _gopros(take: Take, poses: Poses) -> Generator[Drop, None, dict[str, GoPro]]:
    rows, gopros = read_gopro_rows(take.gopro_calibration), {}
    for name in take.exo_videos:
        try:
            gopro = find_gopro(rows, name, take.gopro_calibration, partial(covers_take, take, name))
            heights = poses.world_from_device[poses.graphs == gopro.graph, 2, 3]
            if not len(heights):
                raise _other_world(take)
            if (below := heights.min() - gopro.world_from_camera[2, 3]) > DEEPEST_TRIPOD:
                raise BadData("under the floor", f"{take.gopro_calibration} puts it {below:.1f} m below the wearer.")
            gopros[name] = gopro
        except BadData as problem:
            yield problem.costs("camera", take.download, name)
    return gopros


def _other_world(take: Take) -> BadData:
    return BadData("another world frame", f"its graph_uid in {take.gopro_calibration} is not the trajectory's.")


def _cross_check(
    take: Take, file: Location, poses: Poses, world_from_sensor: np.ndarray, gopros: dict[str, GoPro]
) -> Iterator[Drop]:
    by_frame = dict(zip(poses.frames.tolist(), world_from_sensor, strict=True))
    try:
        conflict = disagreement(file, take.aria, by_frame, {name: g.world_from_camera for name, g in gopros.items()})
    except BadData as problem:
        yield problem.costs("cross-check", take.download)
        return
    if conflict:
        raise conflict


def _exo_view(lens: GoProLens, settings: EgoExo4DSettings, video_side: int) -> Rectifier:
    return exo_rectifier(lens, settings.exo_side(video_side))


def _open(files: list[Location], view_for: Callable[[int], Rectifier], frames: list[int], aspect: float) -> _Feed:
    """The first of `files` that can be used. `view_for` takes that video's shorter side."""
    problems = []
    for file in files:
        try:
            (width, height), pixels = open_video(file, frames, aspect)
            return _Feed(file, view_for(min(width, height)), pixels)
        except BadData as problem:
            problems.append(problem)
    raise problems[0]
