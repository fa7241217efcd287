"""Any body that holds images (multipart, JSON, a zip, or one image) as a listing of spooled files."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import NoReturn

from fewsight.datasets.folders import read_zip
from fewsight.datasets.listing import Entry, Listing, clean_label
from fewsight.errors import ImageError
from fewsight_service.api.http.bodies import is_json, media_type, parse_json, receive
from fewsight_service.api.http.context import Call
from fewsight_service.api.http.multipart import Multipart, too_many_images
from fewsight_service.api.requests import BodyParameters, CreateParameters, EncodedImages, SupportParameters
from fewsight_service.problems import InvalidError
from fewsight_service.records import ROLES
from fewsight_service.settings import Settings
from fewsight_service.spool import Read, Spool

_MAX_NAME_LENGTH = 255
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_DATA_URL = re.compile(rb"data:[^,]{0,200};base64,", re.IGNORECASE)


@asynccontextmanager
async def uploaded(call: Call, parameters: BodyParameters, most: int) -> AsyncIterator[Listing]:
    """Support images, each with a clean label, if the parameters are a support route's; otherwise queries.

    The entries can be read within the block, which is cancelled if the client leaves.
    """
    with closing(Spool()) as spool:
        listing = await _Upload(call.service.settings, parameters, spool, most).receive(call)
        may_be_empty = isinstance(parameters, CreateParameters) and (
            parameters.empty or listing.options is not None
        )
        if not (listing.entries or may_be_empty):
            raise InvalidError("no_images", "The body holds no images.")
        async with call.cancel_on_disconnect():
            yield listing


class _Upload:
    def __init__(self, settings: Settings, parameters: BodyParameters, spool: Spool, most: int) -> None:
        self._settings = settings
        self._parameters = parameters
        self._spool = spool
        self._is_support = isinstance(parameters, SupportParameters)
        self._max_images = most
        label = parameters.label if isinstance(parameters, SupportParameters) else None
        self._label = None if label is None else clean_label(label, settings.max_label_length)

    async def receive(self, call: Call) -> Listing:
        settings, spool = self._settings, self._spool
        if isinstance(self._parameters, CreateParameters) and self._parameters.empty:
            await receive(call, _refuse_a_body, settings.max_request_bytes)
            return Listing([], [])
        if media_type(call.request).startswith("multipart/"):
            form = Multipart(call.request.headers["content-type"], spool, self._max_images)
            await receive(call, form.write, settings.max_request_bytes)
            parts = form.parts()
            return Listing([self._entry(p.field, p.filename, p.start, p.size) for p in parts], [])

        if is_json(call.request):
            await receive(call, spool.append, min(settings.max_json_bytes, settings.max_request_bytes))
            parse = self._from_json
        else:
            await receive(call, spool.append, settings.max_request_bytes)
            if spool.read(0, 4) not in _ZIP_MAGIC:
                name = self._parameters.filename
                return Listing([self._entry(None, name, 0, spool.size)] if spool.size else [], [])
            parse = self._from_zip
        async with call.service.parsing if spool.size > 1 << 20 else nullcontext():
            return await asyncio.to_thread(parse)

    def _from_zip(self) -> Listing:
        listing = read_zip(
            self._spool.file,
            labelled=self._is_support and self._label is None,
            encoding=self._parameters.zip_encoding,
            max_unpacked=self._settings.max_request_bytes,
            max_files=self._max_images,
            max_others=sum(self._settings.most(role) for role in ROLES[1:]),
            max_file_bytes=self._settings.max_image_bytes,
            max_label_length=self._settings.max_label_length,
        )
        entries = [
            replace(entry, label=self._label or entry.label, name=_short(entry.name), path=_short(entry.path))
            for entry in listing.entries
        ]
        return replace(listing, entries=entries)

    def _from_json(self) -> Listing:
        text = self._spool.read(0, self._spool.size)
        images = parse_json(EncodedImages, text, max_values=1000 + 20 * self._max_images).images
        if len(images) > self._max_images:
            raise too_many_images(self._max_images)
        entries = []
        for index, image in enumerate(images):
            start, encoded = self._spool.size, image.data.encode()
            self._spool.append(encoded)
            entry = self._entry(image.label, image.name or f"image-{index + 1}", start, 0)
            entries.append(
                replace(entry, read=partial(_unbase64, partial(self._spool.read, start, len(encoded))))
            )
        return Listing(entries, [])

    def _entry(self, label: str | None, name: str, start: int, size: int) -> Entry:
        name, limit = _short(name), self._settings.max_image_bytes
        if not self._is_support or self._label:
            label = self._label
        elif label is not None:
            label = clean_label(label, self._settings.max_label_length)
        else:
            raise InvalidError(
                "missing_label",
                f"{name} has no label. Give one image its class with ?label=, or send multipart files "
                "named by their labels, a zip of class folders, or JSON (as application/json) with labels.",
            )
        read = partial(self._spool.read, start, size) if size <= limit else partial(_refuse, size, limit)
        return Entry(label, name, name, size, read)


def _refuse_a_body(chunk: bytes) -> None:
    if chunk:
        raise InvalidError("invalid_parameter", "query.empty: an empty episode takes no body.")


def _short(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else "…" + name[1 - _MAX_NAME_LENGTH :]


def _refuse(size: int, limit: int) -> NoReturn:
    raise ImageError("image_too_large", f"The image has {size:,} bytes; the limit is {limit:,}.")


def _unbase64(read: Read) -> bytes:
    """Line breaks, the URL-safe alphabet and missing padding are all as tools write them."""
    text = read()
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    text = text.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ImageError(
            "invalid_base64",
            "`data` must be the file in base64, or a base64 data: URL. URLs are never fetched.",
        ) from None
