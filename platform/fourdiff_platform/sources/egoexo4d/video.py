"""Chosen frames of a frame-aligned video, by decoding forward: its keyframes are too far apart for seeking."""

import io
import itertools
from collections.abc import Generator, Iterator
from typing import Any

import av
import numpy as np

from fourdiff_platform.io.display import Display
from fourdiff_platform.io.locations import Location, StorageError
from fourdiff_platform.sources.egoexo4d.problems import BadData, damaged, missing

FPS = 30
HOLE = bytes(16)  # what a download leaves where it has not written. H.264 never holds it, yet may decode it quietly.


def open_video(file: Location, wanted: list[int], aspect: float) -> tuple[tuple[int, int], Iterator[np.ndarray | None]]:
    """Its width and height, and one RGB frame for each ascending index, or None where it is damaged or has ended.

    Raises BadData if it cannot be used at all. `aspect` is its calibration's width over height.
    """
    frames = _decode(file, wanted)
    first = next(frames, None)
    if first is None:
        raise damaged(file, "none of the frames that are needed can be decoded")
    height, width = first[1].shape[:2]
    if abs(width / height / aspect - 1) > 0.01:
        frames.close()
        raise BadData(
            "video does not fit its calibration", f"{file} is {width} x {height}, but its lens is {aspect:.2f} to 1."
        )
    return (width, height), _with_gaps(itertools.chain([first], frames), wanted)


def _with_gaps(frames: Iterator[tuple[int, np.ndarray]], wanted: list[int]) -> Iterator[np.ndarray | None]:
    index, pixels = next(frames, (-1, None))
    for frame in wanted:
        while pixels is not None and index < frame:
            index, pixels = next(frames, (-1, None))
        yield pixels if index == frame else None


class _Source:
    """FFmpeg takes a failed read for the end of the file, so the failure is kept here and raised afterwards."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file, self.seek, self.tell = file, file.seek, file.tell
        self.failure: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.failure else self.file.read(size)
        except (StorageError, FileNotFoundError) as error:
            self.failure = error if isinstance(error, StorageError) else StorageError(f"A video vanished: {error}")
            return b""

    def check(self) -> None:
        if self.failure:
            raise self.failure


def _decode(file: Location, wanted: list[int]) -> Generator[tuple[int, np.ndarray]]:
    try:
        source = _Source(file.open())
    except FileNotFoundError:
        raise missing(file) from None
    try:
        with source.file, av.open(source, format="mp4", buffer_size=1 << 18) as container:
            yield from _whole_frames(file, container, wanted)
    except av.FFmpegError:
        pass  # the frames from here on count as missing
    source.check()


def _whole_frames(file: Location, container: Any, wanted: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    if not container.streams.video:
        return
    stream = container.streams.video[0]
    if abs(float(stream.guessed_rate or 0) - FPS) > 0.1:
        raise BadData("video is not 30 fps", f"{file} has {float(stream.guessed_rate or 0):g} frames a second.")
    codec, display = stream.cctx, Display(stream)
    codec.thread_count = 1  # takes run side by side
    codec.options = {"err_detect": "explode"}  # FFmpeg otherwise paints over damage without a word
    start, ticks = stream.start_time or 0, float(1 / (stream.time_base * stream.guessed_rate))
    if wanted[0]:
        container.seek(start + int(wanted[0] * ticks), stream=stream)

    needed, sound, hurt = set(wanted), set(), False
    for packet in container.demux(stream):
        index = -1 if packet.pts is None else round((packet.pts - start) / ticks)
        # Damage spreads until the next keyframe.
        hurt = packet.is_corrupt or HOLE in bytes(packet) or (hurt and not packet.is_keyframe)
        if hurt and packet.size:
            continue
        # A frame that is not wanted, and that no other frame refers to, need not be decoded.
        codec.skip_frame = "DEFAULT" if index in needed else "NONREF"
        try:
            decoded = codec.decode(packet)
        except av.InvalidDataError:
            hurt = True
            continue
        if index in needed:
            sound.add(packet.pts)
        for frame in decoded:
            if frame.pts in sound and not frame.is_corrupt:
                yield round((frame.pts - start) / ticks), display.picture(frame)
