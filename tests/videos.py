"""Videos for tests, encoded on the spot."""

from fractions import Fraction

import av


def write_video(path, images, rate=10, *, codec="libx264", times=None, prepare=None, convert=None, **options):
    """`times` are in milliseconds. `prepare` is given the stream, and `convert` is for `reformat`."""
    with av.open(str(path), "w") as container:
        stream = None
        for number, image in enumerate(images):
            if stream is None:
                stream = container.add_stream(codec, Fraction(rate), options)
                (stream.width, stream.height), stream.pix_fmt = image.size, "yuv420p"
                if times:
                    stream.codec_context.time_base = Fraction(1, 1000)
                if prepare:
                    prepare(stream)
            frame = av.VideoFrame.from_image(image).reformat(format=stream.pix_fmt, **convert or {})
            frame.pts, frame.time_base = (
                (times[number], Fraction(1, 1000)) if times else (number, 1 / Fraction(rate))
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
