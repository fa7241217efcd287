"""Uploaded files to the pictures that are kept. All are read before any is embedded, to refuse quickly."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from fewsight.errors import ImageError
from fewsight.listing import Entry, digest_of
from fewsight_service.engine import Engine, Read
from fewsight_service.problems import unreadable
from fewsight_service.spool import Spool
from fewsight_service.store.records import Image
from fewsight_service.tasks import each


class Intake(NamedTuple):
    images: list[tuple[str, Image]]  # with their labels, in the order sent
    pictures: dict[str, Read]  # by image id


async def take_in(entries: Sequence[Entry], engine: Engine, spool: Spool) -> Intake:
    """The pictures wait in `spool`. Raises an error that names every image that can't be read."""
    pictures: dict[str, Read] = {}

    def reduce(entry: Entry) -> Image | ImageError:
        try:
            data = entry.read()
            picture = engine.decoder.picture(data)
        except ImageError as error:
            return ImageError(error.code, error.message)  # without the traceback, which holds the bytes
        image_id = f"img_{secrets.token_hex(10)}"
        pictures[image_id] = spool.append(picture)
        return Image(
            image_id, entry.name, entry.digest or digest_of(data), len(picture) + engine.feature_bytes
        )

    results = await each(entries, lambda entry: engine.decode(lambda: reduce(entry)), engine.window)
    images = [
        (entry.label, result)
        for entry, result in zip(entries, results, strict=True)
        if entry.label and isinstance(result, Image)
    ]
    if len(images) < len(entries):
        raise unreadable(entries, results)
    return Intake(images, pictures)
