"""A video file -> upright frames at a chosen rate, in flat memory."""

import math
import os
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from fewsight_client.errors import FewsightError, ImageError
from fewsight_client.images import Example, printable, unreadable
from fewsight_client.results import Result

if TYPE_CHECKING:
    import av
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter
    from PIL import Image

Answer = TypeVar("Answer", bound=Result)

_KINDS = "3gp asf avi flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv"
VIDEO_SUFFIXES = frozenset(f".{kind}" for kind in _KINDS.split())
LONGEST_SIDE = 2048  # of a frame as it is classified
_ROUNDING = Fraction(1, 1000)  # seconds: Matroska keeps times in milliseconds
_SHORTFALL = 1  # seconds by which a whole video's frames may end before its stated end
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them
_SRGB_TRANSFER, _SRGB_PRIMARIES = 13, 1


class Frame(NamedTuple):
    time: float
    """Seconds from the first frame."""
    image: "Image.Image"


def frames(path: str | os.PathLike[str], fps: float = 1) -> Iterator[Frame | ImageError]:
    """The first frame of each 1/`fps` seconds, and never one twice. A damaged stretch gives one error."""
    try:
        import av  # noqa: F401
        import PIL  # noqa: F401
    except ImportError as error:
        raise FewsightError(
            f"{error}. Video needs: pip install 'fewsight[video]', or 'fewsight-client[video]' for the client alone"
        ) from None
    if not 0 < fps < math.inf:
        raise FewsightError(f"fps must be a number above 0, not {fps!r}.")
    return _frames(path, Fraction(str(fps)))


def answers(
    classify_many: Callable[[Iterable[Example]], Iterator[Answer | ImageError]],
    path: str | os.PathLike[str],
    fps: float,
) -> Iterator[Answer | ImageError]:
    """Each frame's answer with its time, and the video's own errors in their places."""
    found = frames(path, fps)
    read: deque[float | ImageError] = deque()

    def images() -> Iterator[Example]:
        for frame in found:
            read.append(frame if isinstance(frame, ImageError) else frame.time)
            if isinstance(frame, Frame):
                yield Example(frame.image, printable(path))

    for answer in classify_many(images()):
        while isinstance(time := read.popleft(), ImageError):
            yield time
        if isinstance(answer, ImageError):
            yield ImageError(answer.name, answer.code, answer.message, time)
        else:
            yield answer.model_copy(update={"time": time})
    yield from (error for error in read if isinstance(error, ImageError))


def _frames(path: str | os.PathLike[str], rate: Fraction) -> Iterator[Frame | ImageError]:
    import av

    name, due = printable(path), 0
    try:
        # A playlist that is named like a video could otherwise have FFmpeg fetch addresses.
        with av.open(
            f"file:{Path(path).expanduser()}",
            container_options={"protocol_whitelist": "file"},
            metadata_errors="replace",
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.disposition & stream.disposition.attached_pic:
                yield ImageError(name, "unreadable_video", "The file holds no video.")
                return
            if not stream.codec_context:
                yield ImageError(name, "unreadable_video", "Its codec is unknown. Convert it to H.264.")
                return
            aspect, scaler = stream.sample_aspect_ratio or 1, av.video.reformatter.VideoReformatter()
            for time, frame in _decoded(container, stream):
                if isinstance(frame, str):
                    yield ImageError(name, "damaged_video", frame, round(float(time), 3))
                elif (tick := math.floor((time + _ROUNDING) * rate)) >= due:
                    due = tick + 1
                    yield Frame(round(float(time), 3), _upright(frame, aspect, scaler))
    except OSError as error:
        yield unreadable(name, error)
    except av.FFmpegError as error:
        yield ImageError(name, "unreadable_video", f"The video can't be read: {error.strerror}.")


def _decoded(
    container: "InputContainer", stream: "av.VideoStream"
) -> Iterator[tuple[Fraction, "av.VideoFrame | str"]]:
    """Every sound frame with its time, or what is wrong there. After damage, frames are smeared until a key frame."""
    import av

    stream.codec_context.options = {"err_detect": "+explode"}  # or else it paints over damage
    step = 1 / Fraction(stream.guessed_rate or 25)
    time, origin, damaged = -step, None, False
    for packet in container.demux(stream):
        try:
            decoded: Iterable[av.VideoFrame | None] = stream.decode(packet)
        except av.InvalidDataError:
            decoded = [None]
        for frame in decoded:
            if frame is None or frame.is_corrupt:
                if not damaged:
                    yield (
                        time + step,
                        "The video is damaged here. Frames are left out until its next key frame.",
                    )
                damaged = True
                continue
            damaged = damaged and not frame.key_frame
            stamp = frame.pts * stream.time_base if frame.pts is not None and stream.time_base else None
            if stamp is not None and (origin is None or stamp - origin < time - _SHORTFALL):
                origin = stamp - time - step  # the start, or a clock that starts again in a joined recording
            time = time + step if stamp is None or origin is None else max(time, stamp - origin)
            step = frame.duration * stream.time_base if frame.duration and stream.time_base else step
            if not damaged:
                yield time, frame
    if time < 0 and not damaged:
        yield Fraction(0), "The video has no frame that can be read."
    elif (stated := _duration(container, stream)) > time + step + _SHORTFALL:
        yield time + step, f"The video is cut short: it should last {stated:.1f} seconds."


def _duration(container: "InputContainer", stream: "av.VideoStream") -> float:
    """The seconds that the file states for its pictures, or 0. Its sound may last longer."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if len(container.streams) == 1:
        return (container.duration or 0) / 1e6 - (container.start_time or 0) / 1e6
    return 0


def _upright(
    frame: "av.VideoFrame", pixel_aspect: Fraction | int, scaler: "VideoReformatter"
) -> "Image.Image":
    """As a player shows it: with square pixels, in sRGB, and turned or mirrored by its display matrix."""
    from PIL.Image import Transpose

    width, height = float(frame.width * pixel_aspect), frame.height
    scale = min(1, LONGEST_SIDE / max(width, height))
    is_hdr = frame.color_trc in _HDR_TRANSFERS
    image: Image.Image = scaler.reformat(
        frame,
        max(1, round(width * scale)),
        max(1, round(height * scale)),
        "rgb24",
        interpolation="BICUBIC",
        dst_color_trc=_SRGB_TRANSFER if is_hdr else None,
        dst_color_primaries=_SRGB_PRIMARIES if is_hdr else None,
        threads=1,
    ).to_image()
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
        if abs(b) > abs(a):
            image, a, d = image.transpose(Transpose.TRANSPOSE), c, b
        if a < 0:
            image = image.transpose(Transpose.FLIP_LEFT_RIGHT)
        if d < 0:
            image = image.transpose(Transpose.FLIP_TOP_BOTTOM)
    return image
