"""Images as a program or a command line names them -> entries that can be read on any thread."""

import io
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from fewsight.datasets.folders import read_file, read_folder, read_zip
from fewsight.datasets.listing import Entry, LayoutError, Listing, clean_boxes, clean_label, clean_name
from fewsight.errors import ImageError
from fewsight.images.rendering import flatten

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Entry

Images = str | os.PathLike[str] | Mapping[str, Iterable[ImageSource]] | Iterable[ImageSource]

_LARGEST_COPY = (2048, 2048)


@contextmanager
def open_listing(path: Path, *, labelled: bool, zip_encoding: str | None = None) -> Iterator[Listing]:
    """A folder's or a zip's images, with paths that begin with `path`. A local zip may be of any size."""
    with ExitStack() as stack:
        try:
            if path.is_dir():
                listing = read_folder(path, labelled=labelled)
            else:
                file = stack.enter_context(path.open("rb"))
                if file.read(2) != b"PK":
                    raise LayoutError("bad_zip", "This is neither a folder nor a zip.")
                listing = read_zip(
                    file, labelled=labelled, encoding=zip_encoding, max_unpacked=sys.maxsize, max_files=10**6
                )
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
    if isinstance(image, Image.Image):
        try:
            image = _snapshot(image)
        except OSError as error:  # Pillow opens lazily, so a damaged file shows only now
            return Entry(label, name, name, 0, partial(_fail, str(error)))
    if not isinstance(image, bytes):
        raise TypeError(f"An image is a path, bytes or a PIL image, not {type(image).__name__}.")
    return Entry(label, name, name, len(image), partial(bytes, image))


def several(images: Iterable[ImageSource]) -> Iterable[ImageSource]:
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("Expected several images, such as a list of paths, but got one path or one file.")
    return images


@contextmanager
def open_images(images: Images, *, labelled: bool) -> Iterator[Listing]:
    """A folder or a zip; or else each label's images if they are `labelled`, and any images if not."""
    if isinstance(images, str | os.PathLike):
        with open_listing(Path(images).expanduser(), labelled=labelled) as listing:
            yield listing
    elif not labelled:
        yield Listing([as_entry(image, name=f"image[{n}]") for n, image in enumerate(several(images))], [])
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
        raise TypeError("Labelled images are a folder, a zip, or a mapping from each label to its images.")


def with_boxes(entries: Sequence[Entry], boxes: Mapping[str, Sequence[Sequence[float]]]) -> list[Entry]:
    """Each key is the end of one image's path: its name or, where two share that, some folders too."""
    marked = list(entries)
    for key, its_boxes in boxes.items():
        ending = "/" + unicodedata.normalize("NFC", os.fspath(key))
        paths = (unicodedata.normalize("NFC", f"/{entry.path}") for entry in entries)
        places = [place for place, path in enumerate(paths) if path.endswith(ending)]
        if len(places) != 1:
            raise LayoutError(
                "invalid_box", f"The boxes of {key!r} fit {len(places)} support images, and not one."
            )
        marked[places[0]] = replace(entries[places[0]], boxes=clean_boxes(its_boxes))
    return marked


def _snapshot(image: Image.Image) -> bytes:
    """As a file, for the one decoder; and at once, because the frames of a video share one object."""
    copy = flatten(ImageOps.exif_transpose(image))
    copy.thumbnail(_LARGEST_COPY)
    copy.save(buffer := io.BytesIO(), "TIFF", compression="raw", icc_profile=image.info.get("icc_profile"))
    return buffer.getvalue()


def _fail(cause: str) -> bytes:
    raise ImageError("corrupt_image", f"The image is damaged or incomplete: {cause}")
