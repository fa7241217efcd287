"""Files that every viewer shows, and Pillow refuses."""

import io
import random
import re
import zlib

from PIL import Image, JpegImagePlugin, PngImagePlugin

PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_LARGEST_PROFILE = 16 << 20
_COULD_PASS_THE_LIMIT = PngImagePlugin.MAX_TEXT_CHUNK // 1100  # Deflate shrinks nothing further than that
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_NOISE = random.Random(0).randbytes(64).replace(b"\xff", b"")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")


def open_png(data: bytes) -> Image.Image:
    """Pillow's limit on inflated metadata can be lifted only for the whole process, so it never sees large chunks."""
    kept, profile, at = [], None, len(PNG_MAGIC)
    start = 0
    while at + 12 <= len(data):
        end, kind = at + 12 + int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if kind in (b"iCCP", b"zTXt", b"iTXt") and end - at > _COULD_PASS_THE_LIMIT:
            keyword, _, rest = data[at + 8 : end - 4].partition(b"\0")
            if kind == b"iCCP" and profile is None:
                profile = _inflated(rest[1:])
            if not keyword.endswith(b"exif") or len(_inflated(rest[1:])) >= PngImagePlugin.MAX_TEXT_CHUNK:
                kept.append(data[start:at])
                start = end
        at = len(data) if kind == b"IEND" else end
    image = PngImagePlugin.PngImageFile(io.BytesIO(b"".join([*kept, data[start:]])))
    if kept:  # which also tells that the file isn't bare
        image.info.setdefault("icc_profile", profile)
    return image


def _inflated(data: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, _LARGEST_PROFILE)
    except zlib.error:
        return b""


def lacks_its_end(jpeg: bytes) -> bool:
    return jpeg.find(_JPEG_SCAN, max(0, jpeg.rfind(_JPEG_END))) >= 0


def without_its_end(data: bytes, size: tuple[int, int]) -> Image.Image:
    """A JPEG that lacks only its end marker, decoded for that size.

    Given the marker, libjpeg would also fill a file that is cut short with grey. But only such a file
    reads on into whatever is put before the marker.
    """
    body = (data.rstrip(b"\0") if data.endswith(bytes(16)) else data).removesuffix(b"\xff")
    last = (_RESTART.findall(body, body.rfind(_JPEG_SCAN)) or [b"\xd7"])[-1][0]
    filler = _NOISE + bytes([0xFF, 0xD0 + (last + 1) % 8]) + _NOISE  # with the restart marker that is due
    plain, filled = (
        JpegImagePlugin.JpegImageFile(io.BytesIO(body + more + _JPEG_END)) for more in (b"", filler)
    )
    for image in (plain, filled):
        image.draft(None, size)
    if plain.tobytes() != filled.tobytes():
        raise OSError("the file is cut short")
    return plain
