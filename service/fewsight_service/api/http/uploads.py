"""Any body that holds images (a form, JSON, a zip, or one image) as a listing of spooled files."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from fewsight.datasets.archive import Window
from fewsight.datasets.folders import DataSetReader
from fewsight.datasets.label_files import NAMES
from fewsight.datasets.listing import Entry, File, Listing, clean_label, clean_metadata
from fewsight.errors import ImageError
from fewsight.results import Notice
from fewsight_service.api.http import encoded
from fewsight_service.api.http.bodies import is_json, media_type, parse_json, receive
from fewsight_service.api.http.context import Call
from fewsight_service.api.http.dispositions import Disposition
from fewsight_service.api.http.multipart import Multipart, Part, too_many_images
from fewsight_service.api.requests import BodyParameters, CreateParameters, EncodedImages, SupportParameters
from fewsight_service.problems import InvalidError, TooLargeError
from fewsight_service.records import ROLES
from fewsight_service.settings import Settings
from fewsight_service.spool import Read, Spool

_MAX_NAME_LENGTH = 255
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


@asynccontextmanager
async def uploaded(call: Call, parameters: BodyParameters, most: int) -> AsyncIterator[Listing]:
    """The entries can be read within the block, which is cancelled if the client leaves."""
    with closing(Spool()) as spool:
        listing = await receive_images(call, parameters, most, spool)
        async with call.cancel_on_disconnect():
            yield listing


async def receive_images(call: Call, parameters: BodyParameters, most: int, spool: Spool) -> Listing:
    """Support images, each with a clean label, if the parameters are a support route's; otherwise queries."""
    listing = await _Upload(call.service.settings, parameters, spool, most).receive(call)
    may_be_empty = isinstance(parameters, CreateParameters) and (
        parameters.empty or listing.options is not None
    )
    if not (listing.entries or may_be_empty):
        raise InvalidError("no_images", "The body holds no images.")
    return listing


def data_set_reader(settings: Settings, most: int) -> DataSetReader:
    return DataSetReader(
        max_unpacked=settings.max_request_bytes,
        max_files=most,
        max_others=sum(settings.most(role) for role in ROLES[1:]),
        max_file_bytes=settings.max_image_bytes,
        max_label_length=settings.max_label_length,
    )


class _Field(NamedTuple):
    label: str
    name: str
    size: int
    read: Read
    zip: Window | None


class _Upload:
    def __init__(self, settings: Settings, parameters: BodyParameters, spool: Spool, most: int) -> None:
        self._settings = settings
        self._parameters = parameters
        self._spool = spool
        self._max_images = most
        label = parameters.label if isinstance(parameters, SupportParameters) else None
        self._label = None if label is None else clean_label(label, settings.max_label_length)
        self._needs_labels = isinstance(parameters, SupportParameters) and label is None
        self._reader = replace(
            data_set_reader(settings, most), labelled=self._needs_labels, encoding=parameters.zip_encoding
        )

    async def receive(self, call: Call) -> Listing:
        settings, spool, headers = self._settings, self._spool, call.request.headers
        parse: Callable[[], Listing]
        if isinstance(self._parameters, CreateParameters) and self._parameters.empty:
            await receive(call, _refuse_a_body, settings.max_request_bytes)
            return Listing([], [])
        if media_type(call.request).startswith("multipart/"):
            form = Multipart(headers["content-type"], spool, self._max_images)
            await receive(call, form.write, settings.max_request_bytes)
            parts = form.parts()
            if len(parts) == 1 and spool.read(0, 4) not in _ZIP_MAGIC:  # a usual query needs no thread
                return self._from_form(parts)
            parse = partial(self._from_form, parts)
        elif is_json(call.request):
            await receive(call, spool.append, min(settings.max_json_bytes, settings.max_request_bytes))
            parse = self._from_json
        else:
            await receive(call, spool.append, settings.max_request_bytes)
            if (start := spool.read(0, 2048)).startswith(_ZIP_MAGIC):
                parse = lambda: self._tidied(self._reader.zip(spool.file))  # noqa: E731
            elif media_type(call.request) == "application/x-www-form-urlencoded" and encoded.is_form(start):
                parse = self._from_urlencoded
            else:
                name, read = self._parameters.filename, self._limited(0, spool.size)
                return Listing([self._entry(None, name, spool.size, read)] if spool.size else [], [])
        async with call.service.parsing.turn() if spool.size > 1 << 20 else nullcontext():
            return await asyncio.to_thread(parse)

    def _from_json(self) -> Listing:
        text = self._spool.read(0, self._spool.size)
        images = parse_json(EncodedImages, text, max_values=5000 + 20 * self._max_images).images
        if len(images) > self._max_images:
            raise too_many_images(self._max_images)
        entries = []
        for number, image in enumerate(images, 1):
            read = partial(_decoded, self._spool.append(image.data.encode()))
            entry = self._entry(image.label, image.name or f"image-{number}", 0, read)
            entries.append(replace(entry, metadata=clean_metadata(image.metadata)))
        return Listing(entries, [])

    def _from_urlencoded(self) -> Listing:
        if self._spool.size > (limit := self._settings.max_json_bytes):
            raise TooLargeError("request_too_large", f"The form is larger than the limit of {limit:,} bytes.")
        parts: list[Part] = []
        for field, value in encoded.form_fields(self._spool.read(0, self._spool.size)):
            if len(parts) == self._max_images:
                raise too_many_images(self._max_images)
            parts.append(Part(Disposition(field, None, None), self._spool.size, len(value)))
            self._spool.append(value)
        return self._from_form(parts)

    def _from_form(self, parts: Sequence[Part]) -> Listing:
        """A field's name is its class, unless a label file or a lone zip's class folders say otherwise."""
        fields = [self._field(part, number) for number, part in enumerate(parts, 1)]
        if self._needs_labels and any(each.name.rpartition("/")[2].lower() in NAMES for each in fields):
            return self._tidied(
                self._reader.files([File.at(each.name, each.size, each.read) for each in fields])
            )
        entries, warnings = [], []
        for label, name, size, read, archive in fields:
            if not archive:
                entries.append(self._entry(label, name, size, read))
                continue
            members = self._reader.members(archive)
            if len(fields) == 1 and len({each.parts[:-1] for each in members}) > 1:
                return self._tidied(self._reader.files(members))
            listing = replace(self._reader, labelled=False).files(members)
            entries += [self._entry(label, each.path, each.size, each.read) for each in listing.entries]
            warnings += listing.warnings
            if len(entries) > self._max_images:
                raise too_many_images(self._max_images)
        for doubt in dict.fromkeys(part.disposition.doubt for part in parts if self._needs_labels):
            warnings += [
                Notice("ambiguous_label", None, f"{doubt} To be exact, use ?label= or JSON.")
            ] * bool(doubt)
        return Listing(entries, warnings)

    def _field(self, part: Part, number: int) -> _Field:
        (label, filename, _), start, size = part
        read, first = self._limited(start, size), self._spool.read(start, min(size, 256))
        if filename is None and not encoded.is_binary(first):
            if not encoded.is_base64(first):
                raise InvalidError(
                    "not_a_file",
                    f"The part {label[:64]!r} is not a file. With curl, put @ before the path: "
                    "-F label=@photo.jpg. Options go in the query string.",
                )
            read = partial(_decoded, read)
        is_zip = first.startswith(_ZIP_MAGIC)
        archive = Window(lambda at, length: self._spool.read(start + at, length), size) if is_zip else None
        return _Field(label, f"image-{number}" if filename is None else filename, size, read, archive)

    def _limited(self, start: int, size: int) -> Read:
        limit = self._settings.max_image_bytes
        return partial(self._spool.read, start, size) if size <= limit else partial(_refuse, size, limit)

    def _tidied(self, listing: Listing) -> Listing:
        def tidy(entries: list[Entry], label: str | None = None) -> list[Entry]:
            return [
                replace(each, label=label or each.label, name=_short(each.name), path=_short(each.path))
                for each in entries
            ]

        others = {role: tidy(entries) for role, entries in listing.others.items()}
        return replace(listing, entries=tidy(listing.entries, self._label), others=others)

    def _entry(self, label: str | None, name: str, size: int, read: Read) -> Entry:
        name = _short(name)
        if not self._needs_labels:
            return Entry(self._label, name, name, size, read)
        if label is None:
            raise InvalidError(
                "missing_label",
                f"{name} has no label. Give one image its class with ?label=, or send multipart files "
                "named by their labels, a zip of class folders, or JSON (as application/json) with labels.",
            )
        return Entry(clean_label(label, self._settings.max_label_length), name, name, size, read)


def _refuse_a_body(chunk: bytes) -> None:
    if chunk:
        raise InvalidError("invalid_parameter", "query.empty: an empty episode takes no body.")


def _short(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else "…" + name[1 - _MAX_NAME_LENGTH :]


def _refuse(size: int, limit: int) -> NoReturn:
    raise ImageError("image_too_large", f"The image has {size:,} bytes; the limit is {limit:,}.")


def _decoded(read: Read) -> bytes:
    return encoded.unbase64(read())
