"""Images as a program holds them -> files in a request."""

import base64
import io
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, TypeVar

from fewsight_client.errors import ImageError
from fewsight_client.options import Objects
from fewsight_client.results import Metadata

T = TypeVar("T")

PART_BYTES = 24 << 20


class Pixels(Protocol):
    """A PIL image, or a numpy array of height x width (x 1, RGB or RGBA)."""

    @property
    def __array_interface__(self) -> Any: ...


@dataclass(frozen=True)
class Example:
    """An image with a name or metadata of your own, or a frame with all of its `objects`."""

    image: "Image"
    name: str | None = None
    metadata: Metadata | None = None
    objects: Objects | None = None


Image = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Pixels | Example


class File(NamedTuple):
    name: str
    data: bytes
    label: str | None = None
    metadata: Metadata | None = None
    objects: list[dict[str, Any]] | None = None


def read(image: Image, name: str) -> File | ImageError:
    """`name` is for an image that has no path."""
    if isinstance(image, Example):
        file = read(image.image, image.name or name)
        if isinstance(file, ImageError):
            return file
        return file._replace(name=image.name or file.name, metadata=image.metadata)
    path = image if isinstance(image, str | os.PathLike) else getattr(image, "name", None)
    name = printable(path) if isinstance(path, str | os.PathLike) else name
    try:
        return File(name, _bytes_of(image))
    except OSError as error:
        return unreadable(name, error)


def unreadable(name: str, error: OSError) -> ImageError:
    return ImageError(name, "unreadable_file", f"The file can't be read: {error.strerror or error}.")


def too_large(name: str, size: int, limits: dict[str, int]) -> ImageError | None:
    message = f"The image has {size:,} bytes; the limit is {limits['max_image_bytes']:,}."
    return ImageError(name, "image_too_large", message) if size > limits["max_image_bytes"] else None


def several(images: Iterable[Image]) -> Iterable[Image]:
    """One image can often be iterated too: a path by its letters, a file by its lines, an array by its rows."""
    shape = getattr(images, "shape", ())
    is_one_array = shape[2:] in ((1,), (3,), (4,)) or len(shape) == 2
    if is_one_array or isinstance(images, str | bytes | bytearray | os.PathLike) or hasattr(images, "read"):
        raise TypeError("Expected several images, such as a list of paths, but got one path, file or array.")
    return images


def read_all(images: Iterable[Image]) -> Iterator[File | ImageError]:
    return (read(image, f"image[{number}]") for number, image in enumerate(several(images)))


def printable(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).encode(errors="backslashreplace").decode()


def parts(
    items: Iterable[T], size_of: Callable[[T], int], most: int, limits: dict[str, int]
) -> Iterator[list[T]]:
    """As many as go into one request. Base64 makes them a third larger."""
    room = min(PART_BYTES, limits["max_json_bytes"] // 2, limits["max_request_bytes"] // 2)
    part: list[T] = []
    size = 0
    for item in items:
        if part and (len(part) == most or size + size_of(item) > room):
            yield part
            part, size = [], 0
        part.append(item)
        size += size_of(item)
    if part:
        yield part


def body(files: list[File]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The query's parameters, and the request's keywords. JSON keeps any label exact."""
    name, data, label, metadata, objects = files[0]
    if len(files) == 1 and data and metadata is None and objects is None and not data.startswith(b"PK"):
        return {"filename": name, "label": label}, {"content": data}
    images = [file._asdict() | {"data": base64.b64encode(file.data).decode()} for file in files]
    return {}, {"json": {"images": images}}


def _bytes_of(image: Any) -> bytes:
    buffer = io.BytesIO()
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "getexif"):
        from PIL import ImageOps

        upright = ImageOps.exif_transpose(image)
        if upright.mode in ("I", "F", "CMYK", "LAB", "PA"):  # which PNG can't hold
            upright.save(buffer, "TIFF", compression="tiff_adobe_deflate")
        else:
            (upright.convert("RGB") if upright.mode in ("YCbCr", "HSV") else upright).save(
                buffer, "PNG", compress_level=1
            )
    elif hasattr(image, "__array_interface__"):
        import numpy

        numpy.save(buffer, numpy.asarray(image), allow_pickle=False)
    elif hasattr(image, "read") and not isinstance(image, io.TextIOBase):
        buffer.write(image.read())
    else:
        raise TypeError(
            "An image is a path, bytes, a file opened with 'rb', a PIL image or a numpy array, "
            f"not {type(image).__name__}."
        )
    return buffer.getvalue()
