"""The one reader of the videos that users give: which frames a player shows, when, and any stretch of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple, Self

import av
import numpy as np
from av.stream import Disposition
from av.video.frame import PictureType

from fourdiff_core.errors import InputError
from fourdiff_platform.io.display import Display
from fourdiff_platform.io.locations import Location

MAX_FRAMES = 1_000_000
INDEXED = ("mov", "matroska")  # where a seek is exact
# No playlist, which could name other files.
FORMATS = (*INDEXED, "avi", "mpegts", "mpeg", "flv", "asf", "mxf", "dv", "gif", "ivf", "yuv4mpegpipe")
RAW_STREAMS = ("h264", "hevc", "mpegvideo", "m4v", "obu", "mjpeg", "jpeg_pipe")
FORMAT_NAMES = "MP4, MOV, MKV, WebM, AVI, MPEG or other common"
STILL = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
UNTIMED_FPS = 25  # FFmpeg's
CLOCK_JUMP = 10  # seconds. In a broadcast format, a longer step is a new clock and not a pause.


class Keyframe(NamedTuple):
    """Where decoding can start."""

    frame: int  # in the order that they are shown
    packet: int  # in the order that they are stored
    stamp: int | None
    position: int | None


@dataclass(frozen=True)
class Video:
    file: Location
    times: np.ndarray  # of its frames, in seconds from the first
    keyframes: list[Keyframe]
    display: Display

    @property
    def size(self) -> tuple[int, int]:
        return self.display.size

    @classmethod
    def open(cls, file: Location) -> Self:
        """Decodes it once. Timestamps may be missing or in the wrong order, and not every packet is a frame."""
        stored: list[tuple[int | None, int | None, int | None, bool]] = []
        shown: list[int] = []
        keyframes: list[Keyframe] = []

        def noted(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
            for packet in packets:
                stored.append((packet.pts, packet.dts, packet.pos, packet.is_keyframe))
                yield packet

        with _opened(file) as stream:
            display = Display(stream)
            stream.cctx.options = {"skip_loop_filter": "all"}  # these pixels are never seen
            try:
                for frame in _decoded(stream, noted(_packets(stream)), 0):
                    if frame.is_corrupt:
                        raise _damaged(file, len(shown))
                    if max(stream.frames, len(shown) + 1) > MAX_FRAMES:
                        raise InputError(f"{file} has over {MAX_FRAMES} frames. Cut it into parts.")
                    if not shown:
                        display.start(frame)
                    stamp, _, position, is_key = stored[frame.pts]
                    if is_key and frame.key_frame and frame.pict_type == PictureType.I:
                        keyframes.append(Keyframe(len(shown), frame.pts, stamp, position))
                    shown.append(frame.pts)
            except av.InvalidDataError:
                raise _damaged(file, len(shown)) from None
            if not shown:
                raise InputError(f"{file} has no frame that can be decoded. Copy or encode it again.")
            times = _times(stream, [stored[number][:2] for number in shown])
        return cls(file, times, keyframes, display)

    def read(self, frames: range) -> Iterator[np.ndarray]:
        """uint8 [H, W, 3] in sRGB, all of one size."""
        key = next((key for key in reversed(self.keyframes) if 0 < key.frame <= frames.start), None)
        first, done = key.frame if key else 0, 0
        with _opened(self.file) as stream:
            decoded = _from_keyframe(stream, key) if key else _decoded(stream, _packets(stream), 0)
            for frame in islice(decoded, frames.start - first, frames.stop - first, frames.step):
                yield self.display.picture(frame)
                done += 1
        if done < len(frames):
            raise _damaged(self.file, frames[done])


def _packets(stream: Any) -> Iterator[av.Packet]:
    """From the first keyframe, since a recording may have been cut anywhere."""
    packets = (packet for packet in stream.container.demux(stream) if packet.size)
    return dropwhile(lambda packet: not packet.is_keyframe, packets)


def _decoded(stream: Any, packets: Iterable[av.Packet], first: int) -> Iterator[Any]:
    """In the order that they are shown, each with the number of its packet as its `pts`."""
    for number, packet in enumerate(chain(packets, [None]), first):
        if packet is not None:
            packet.pts = number
        yield from stream.cctx.decode(packet)


def _from_keyframe(stream: Any, key: Keyframe) -> Iterator[av.VideoFrame]:
    packets: Iterator[av.Packet]
    if key.stamp is not None and stream.container.format.name.startswith(INDEXED):
        stream.container.seek(key.stamp - 1, stream=stream)
        packets = dropwhile(lambda packet: (packet.pts, packet.pos) != (key.stamp, key.position), _packets(stream))
    else:
        packets = islice(_packets(stream), key.packet, None)
    # Some frames before a keyframe are stored after it.
    return dropwhile(lambda frame: frame.pts != key.packet, _decoded(stream, packets, key.packet))


def _times(stream: Any, stamps: list[tuple[int | None, int | None]]) -> np.ndarray:
    """From the frames' times of showing, or else of decoding. If neither will do, they are evenly spaced."""
    form = stream.container.format
    longest = CLOCK_JUMP if form.flags & av.format.Flags.ts_discont.value else np.inf
    showing, decoding = np.sort(np.array(stamps, np.float64), axis=0).T
    for ticks in [decoding] if form.name == "avi" else [showing, decoding]:  # AVI's times of showing are guesses
        times = (ticks - ticks[0]) * float(stream.time_base)
        if times[0] == 0 and ((np.diff(times) > 0) & (np.diff(times) < longest)).all():
            return times
    return np.arange(len(stamps)) / float(stream.guessed_rate or UNTIMED_FPS)


def _damaged(file: Location, frame: int) -> InputError:
    return InputError(f"{file} is damaged at frame {frame}. Copy or encode it again.")


@contextmanager
def _opened(file: Location) -> Iterator[Any]:
    """Its main video stream, which is never its cover."""
    options = {"format_whitelist": ",".join(FORMATS + RAW_STREAMS)}
    try:
        with file.open() as source, av.open(source, options=options) as container:
            moving = [x for x in container.streams.video if x.cctx and not x.disposition & STILL]
            if not moving:
                raise InputError(f"{file} has no video stream that can be decoded.")
            yield max(moving, key=lambda stream: Disposition.default in stream.disposition)
    except FileNotFoundError:
        raise InputError(f"There is no file {file}.") from None
    except av.FFmpegError as error:
        raise InputError(f"{file} is not a whole {FORMAT_NAMES} video ({error.strerror}).") from None
