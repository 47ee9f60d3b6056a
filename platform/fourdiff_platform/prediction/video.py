"""An MP4 of the exo view, the generated view and the truth, side by side."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fourdiff_platform.io.locations import Location
from fourdiff_platform.io.terminal import say
from fourdiff_platform.prediction.footage import Frame, Recording, StoredTake
from fourdiff_platform.prediction.workers import Workers

if TYPE_CHECKING:
    from fourdiff_core.pipeline import Pipeline
    from fourdiff_core.video.painting import Painted

SIDE, TICKS = 256, 90_000


class Clip(NamedTuple):
    frames: list[Painted]
    panels: list[dict[str, Image.Image]]  # what is shown beside each
    seen: list[float]  # the share of each that a camera saw; empty for a model without a prior
    remarks: list[str]  # on the video's first frame


def predict_video(
    workers: Workers, footage: Recording | StoredTake, out: Location, seed: int, steps: int | None, steady: bool
) -> None:
    """Every frame starts from the same noise. They are steadied here, in order, so the workers' parts have no seam."""
    clips = workers.map("Predict", partial(_painter, footage, seed, steps, steady))
    with tempfile.NamedTemporaryFile(prefix="fourdiff-", suffix=".mp4") as file:
        _encode(_pictures(clips, footage.times), footage.times, file.name)
        out.copy_from(Location.of(file.name))
    say(f"Wrote {len(footage.times)} frames to {out}.")


def _painter(
    footage: Recording | StoredTake, seed: int, steps: int | None, steady: bool, pipeline: Pipeline
) -> Callable[[range], Clip]:
    from fourdiff_core.batch import Batch, Views
    from fourdiff_core.inputs.images import Window, ego_window
    from fourdiff_core.inputs.shots import Shot
    from fourdiff_core.remarks import SHOWS, seen_shares
    from fourdiff_core.video.painting import background_of, frames_at_once, paint

    config, size = pipeline.config, pipeline.config.size
    wants_depth, side = config.needs_depth() or pipeline.model.uses_stored_depth, max(size, SIDE)

    def framed(frame: Frame) -> Batch:
        ego_K = np.array(pipeline.card.ego_K) if frame.ego_K is None else frame.ego_K
        if isinstance(footage, StoredTake) and frame.truth is not None:
            ego_K = ego_window(*frame.truth.shape[1::-1]).intrinsics(ego_K, size).numpy()
        views = [
            Shot(pixels, K, depth if wants_depth else None).framed(pose, config)
            for pixels, K, pose, depth in zip(frame.exo, frame.exo_K, frame.ego_from_exo, frame.exo_depth, strict=True)
        ]
        return pipeline.batch_of(Views.join(views, axis=1), ego_K, seed)

    def beside(frame: Frame) -> dict[str, Image.Image]:
        height, width, _ = frame.exo[0].shape
        exo = Window(0, 0, width, height).resized(frame.exo[0], side, 2 * max(1, round(side * width / height / 2)))
        panels = {"exo": Image.fromarray(exo.permute(1, 2, 0).numpy())}
        if frame.truth is not None:
            square = ego_window(*frame.truth.shape[1::-1]).image(frame.truth, size)
            panels["truth"] = Image.fromarray(square.permute(1, 2, 0).numpy())
        return panels

    def samples(numbers: list[int]) -> Batch:
        return Batch.join([framed(frame) for number in numbers for frame in footage.read(range(number, number + 1))])

    background = background_of(pipeline, len(footage.times), samples) if steady else None

    def paint_clip(numbers: range) -> Clip:
        clip, frames = Clip([], [], [], []), footage.read(numbers)
        while some := list(islice(frames, frames_at_once(pipeline.device, size))):
            batch = Batch.join([framed(frame) for frame in some])
            prediction, painted = paint(pipeline, batch, numbers[len(clip.frames)], background, steps)
            if isinstance(footage, Recording) and numbers[len(clip.frames)] == 0:
                clip.remarks.extend(x for x in pipeline.remarks(batch, prediction) if not x.startswith(SHOWS))
            clip.seen.extend(seen_shares(prediction.prior).tolist() if prediction.prior else [])
            clip.frames.extend(painted)
            clip.panels.extend(map(beside, some))
        return clip

    return paint_clip


def _pictures(clips: Iterable[Clip], times: np.ndarray) -> Iterator[np.ndarray]:
    from fourdiff_core.inputs.images import to_pixels
    from fourdiff_core.remarks import video_remarks
    from fourdiff_core.video.steadying import Steadier

    steadier, clock, seen = Steadier(), iter(times), []
    for clip in clips:
        for remark in clip.remarks:
            say(remark)
        seen += clip.seen
        for frame, panels in zip(clip.frames, clip.panels, strict=True):
            ego = Image.fromarray(to_pixels(steadier(frame, next(clock))))
            yield _side_by_side({"exo": panels["exo"], "generated": ego} | panels, panels["exo"].height)
        del clip  # or it would be held while the next is made
    for remark in video_remarks(np.array(seen), times) if seen else []:
        say(remark)


def _side_by_side(panels: dict[str, Image.Image], side: int) -> np.ndarray:
    images = [image if image.height == side else image.resize((side, side)) for image in panels.values()]
    for title, image in zip(panels, images, strict=True):
        image.paste(_label(title), (0, 0), _label(title))
    return np.hstack([np.asarray(image) for image in images])


@cache
def _label(title: str) -> Image.Image:
    label = Image.new("RGBA", (96, 24))
    ImageDraw.Draw(label).text((6, 4), title, "white", ImageFont.load_default(14), stroke_width=1, stroke_fill="black")
    return label


def _encode(pictures: Iterator[np.ndarray], times: np.ndarray, path: str) -> None:
    rate = Fraction(1 / np.median(np.diff(times)) if len(times) > 1 else 1).limit_denominator(1001)
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", rate, {"crf": "16", "preset": "veryfast"})
        stream.cctx.time_base = Fraction(1, TICKS)
        for number, (picture, time) in enumerate(zip(pictures, times, strict=True)):
            if number == 0:
                stream.cctx.height, stream.cctx.width, _ = picture.shape
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = round(time * TICKS), Fraction(1, TICKS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
