"""Images as a program or a command line names them -> entries that can be read on any thread."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fewsight.datasets.disk import read_file
from fewsight.datasets.folders import DataSetReader
from fewsight.datasets.label_files import GivenLabels
from fewsight.datasets.listing import (
    Entry,
    File,
    LayoutError,
    Listing,
    clean_box,
    clean_boxes,
    clean_label,
    clean_name,
)
from fewsight.datasets.paths import Endings, parts_of
from fewsight.errors import ImageError
from fewsight.images.deep import of_array
from fewsight.images.levels import png_info, stretch_of
from fewsight.images.rendering import flatten
from fewsight.results import Annotation

PathLike = str | os.PathLike[str]
ImageSource = PathLike | bytes | bytearray | memoryview | IO[bytes] | Image.Image | NDArray[Any] | Entry


class Frame(NamedTuple):
    """An image with all that is of interest in it: `[{"label": "nut", "box": [x0, y0, x1, y1]}]`, or `[]`."""

    image: ImageSource
    objects: Iterable[Mapping[str, Any]]


Images = PathLike | Mapping[Any, Iterable[ImageSource]] | Iterable[ImageSource] | Iterable[Frame]

_LARGEST_COPY = (2048, 2048)


@contextmanager
def open_listing(
    path: Path, *, labelled: bool, zip_encoding: str | None = None, labels: PathLike | None = None
) -> Iterator[Listing]:
    """A folder's or a zip's images, with paths that begin with `path`. A local zip may be of any size."""
    reader = DataSetReader(labelled=labelled, encoding=zip_encoding)
    if labels is not None:
        table = Path(labels).expanduser()
        file = File(tuple(table.as_posix().split("/")), table.stat().st_size, partial(read_file, table))
        reader.labels = GivenLabels(file, path.resolve().parts)
    with ExitStack() as stack:
        try:
            if path.is_dir():
                listing = reader.folder(path)
            else:
                archive = stack.enter_context(path.open("rb"))
                if archive.read(2) != b"PK":
                    raise LayoutError("bad_zip", "This is neither a folder nor a zip.")
                listing = reader.zip(archive)
        except LayoutError as error:
            raise type(error)(error.code, f"{clean_name(str(path))}: {error.message}") from None

        def rooted(entries: list[Entry]) -> list[Entry]:
            return [replace(entry, path=clean_name(str(path / entry.path))) for entry in entries]

        others = {role: rooted(entries) for role, entries in listing.others.items()}
        yield replace(listing, entries=rooted(listing.entries), others=others)


def as_entry(image: ImageSource, label: str | None = None, name: str = "image") -> Entry:
    """`name` is for an image that has no path."""
    if isinstance(image, Entry):
        return image
    if isinstance(image, str | os.PathLike):
        path = clean_name(os.fspath(image))
        return Entry(label, Path(path).name, path, 0, partial(read_file, image))
    if isinstance(path_of_a_file := getattr(image, "name", None), str):
        name = clean_name(path_of_a_file)
    try:
        data = _bytes_of(image)
    except OSError as error:  # Pillow opens lazily, so a damaged file shows only now
        damage = ImageError("corrupt_image", f"The image is damaged or incomplete: {error}")
        return Entry(label, name, name, 0, partial(_fail, damage))
    except ImageError as error:
        return Entry(label, name, name, 0, partial(_fail, error.detached()))
    return Entry(label, Path(name).name if name == path_of_a_file else name, name, len(data), lambda: data)


def several(images: Iterable[ImageSource]) -> Iterable[ImageSource]:
    """One image can often be iterated too: a file by its lines, and an array by its rows."""
    is_one_array = (
        isinstance(images, np.ndarray)
        and images.dtype.kind in "buif"
        and (images.ndim < 3 or images.shape[2:] in ((1,), (3,), (4,)))
    )
    if is_one_array or isinstance(images, str | bytes | bytearray | os.PathLike) or hasattr(images, "read"):
        raise TypeError("Expected several images, such as a list of paths, but got one path, file or array.")
    return images


@contextmanager
def open_images(images: Images, *, labelled: bool) -> Iterator[Listing]:
    """A folder or a zip; or else each label's images or some frames if they are `labelled`, and any images if not."""
    if isinstance(images, str | os.PathLike):
        with open_listing(Path(images).expanduser(), labelled=labelled) as listing:
            yield listing
    elif not labelled:
        yield Listing(
            [
                as_entry(image, name=f"image[{n}]")
                for n, image in enumerate(several(cast(Iterable[ImageSource], images)))
            ],
            [],
        )
    elif isinstance(images, Mapping):
        entries: list[Entry] = []
        for label, members in images.items():
            numbered = enumerate(several(members))
            if not (
                found := [as_entry(image, clean_label(str(label)), f"{label}[{n}]") for n, image in numbered]
            ):
                raise LayoutError("no_images", f"The class {label!r} has no images.")
            entries += found
        yield Listing(entries, [])
    else:
        yield Listing([_frame(each, f"frame[{n}]") for n, each in enumerate(images)], [])


def _frame(frame: object, name: str) -> Entry:
    if not isinstance(frame, Frame):
        raise TypeError(
            "Labelled images are a folder, a zip, a mapping from each label to its images, or a list of `Frame`."
        )
    entry = as_entry(frame.image, None, name)
    try:
        objects = [
            Annotation(clean_label(str(each["label"])), clean_box(each["box"])) for each in frame.objects
        ]
    except (KeyError, TypeError):
        raise LayoutError(
            "invalid_box", f'{entry.path}: each object must be {{"label": …, "box": [x0, y0, x1, y1]}}.'
        ) from None
    except LayoutError as error:
        raise LayoutError(error.code, f"{entry.path}: {error.message}") from None
    return replace(entry, objects=tuple(objects))


def with_boxes(entries: Sequence[Entry], boxes: Mapping[str, Sequence[Sequence[float]]]) -> list[Entry]:
    """Each key is the end of one image's path: its name or, where two share that, some folders too."""
    marked = list(entries)
    endings = Endings((parts_of(entry.path), place) for place, entry in enumerate(entries if boxes else ()))
    for key, its_boxes in boxes.items():
        if len(places := endings.find(parts_of(os.fspath(key)))) != 1:
            raise LayoutError(
                "invalid_box", f"The boxes of {key!r} fit {len(places)} support images, and not one."
            )
        marked[places[0]] = replace(entries[places[0]], boxes=clean_boxes(its_boxes))
    return marked


def _bytes_of(image: object) -> bytes:
    """At once: a file may be closed later, and a camera writes each frame over the last."""
    if isinstance(image, np.ndarray):
        image = of_array(image)
    if isinstance(image, Image.Image):
        return _snapshot(image)
    data = image.read() if hasattr(image, "read") and not isinstance(image, io.TextIOBase) else image
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(
            "An image is a path, bytes, a file opened with 'rb', a PIL image or a numpy array, "
            f"not {type(image).__name__}."
        )
    return bytes(data)


def _snapshot(image: Image.Image) -> bytes:
    """As a file, for the one decoder."""
    copy = flatten(ImageOps.exif_transpose(image))
    copy.thumbnail(_LARGEST_COPY)
    buffer = io.BytesIO()
    if stretch_of(copy):
        copy.save(buffer, "PNG", compress_level=0, pnginfo=png_info(copy))
    else:
        copy.save(buffer, "TIFF", compression="raw", icc_profile=image.info.get("icc_profile"))
    return buffer.getvalue()


def _fail(error: ImageError) -> bytes:
    raise error.detached()
