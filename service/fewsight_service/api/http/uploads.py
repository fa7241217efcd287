"""Any body that holds images (a form, JSON, a zip, or one image) as a listing of spooled files."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from fewsight.datasets.animations import first_frame_only
from fewsight.datasets.archive import Window
from fewsight.datasets.folders import DataSetReader
from fewsight.datasets.label_files import NAMES
from fewsight.datasets.listing import Entry, File, Listing, clean_label, clean_metadata
from fewsight.datasets.words import clean_descriptions
from fewsight.errors import ImageError
from fewsight.results import Annotation, Notice
from fewsight_service.api.http import encoded
from fewsight_service.api.http.bodies import is_json, media_type, parse_json, receive
from fewsight_service.api.http.context import Call
from fewsight_service.api.http.dispositions import Disposition
from fewsight_service.api.http.multipart import Multipart, Part, too_many_images
from fewsight_service.api.requests import (
    BodyParameters,
    CreateParameters,
    EncodedImages,
    NewEpisode,
    SupportParameters,
    UploadParameters,
    annotations,
)
from fewsight_service.episodes.changing.importer import Sent
from fewsight_service.episodes.changing.stager import Staged, data_set_reader
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.problems import InvalidError, TooLargeError
from fewsight_service.settings import Settings
from fewsight_service.spool import Read, Spool

_MAX_NAME_LENGTH = 255
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


@asynccontextmanager
async def uploaded(call: Call, parameters: BodyParameters, most: int) -> AsyncIterator[Listing]:
    """The entries can be read within the block, which is cancelled if the client leaves."""
    with closing(Spool()) as spool:
        listing = _with_images(
            await _Upload(call.service.settings, parameters, spool, most).receive(call), parameters
        )
        async with call.cancel_on_disconnect():
            yield listing


async def receive_upload(
    call: Call, parameters: UploadParameters, most: int, spool: Spool
) -> tuple[Callable[[Terms], Awaitable[Sent]], int]:
    """Read the body. Give what fetches the images, which a repeat never needs, and how many they are, if known."""
    upload = _Upload(call.service.settings, parameters, spool, most)
    is_empty = isinstance(parameters, CreateParameters) and parameters.empty
    imageless = "upload" if parameters.upload else "empty" if is_empty else None

    async def from_staged(name: str, terms: Terms) -> Sent:
        staged = await call.service.episodes.stager.staged(call.tenant, name, spool, with_images=True)
        terms.staged_bytes = staged.upload.size
        async with call.service.parsing.turn():
            listing = await asyncio.to_thread(upload.from_staged, staged)
        listing.warnings.extend(first_frame_only(staged.animations))
        return sent._replace(listing=_with_images(listing, parameters), is_staged=True)

    async def from_the_body(_: Terms) -> Sent:
        return sent

    listing = await (upload.receive_without_images(call, imageless) if imageless else upload.receive(call))
    sent = Sent(listing, parameters.skip_unreadable, descriptions=upload.descriptions)
    if not (imageless or sent.descriptions):
        _with_images(listing, parameters)
    if call.idempotency_key:
        await asyncio.to_thread(_digest, call, listing, spool)
    if parameters.upload:
        return partial(from_staged, parameters.upload), 0
    return from_the_body, len(listing.entries) + sum(map(len, listing.others.values()))


def staged_listing(staged: Staged, reader: DataSetReader) -> Listing:
    listed = staged.upload.list
    if listed.source != "images":
        return replace(reader, labels=staged.labels, picked=listed.source == "picked").files(staged.files)
    if len(staged.files) > reader.max_files:
        raise too_many_images(reader.max_files)
    entries = [
        Entry(
            each.label,
            each.path,
            each.path,
            file.size,
            file.read,
            metadata=each.metadata,
            checksum=file.checksum,
            objects=each.annotations,
            crop=file.crop,
        )
        for each, file in zip(listed.files, staged.files, strict=True)
    ]
    return Listing(entries, [])


def _with_images(listing: Listing, parameters: BodyParameters) -> Listing:
    """Only an export may make an episode that has none."""
    if not (listing.entries or (isinstance(parameters, CreateParameters) and listing.options is not None)):
        raise InvalidError("no_images", "The body holds no images.")
    return listing


def _digest(call: Call, listing: Listing, spool: Spool) -> None:
    """A form's boundary, which may differ between tries, is in neither the spool nor the listing."""
    call.content.update(repr([(each.label, each.path, each.size) for each in listing.entries]).encode())
    for start in range(0, spool.size, 1 << 20):
        call.content.update(spool.read(start, 1 << 20))


class _Field(NamedTuple):
    label: str
    name: str
    size: int
    read: Read
    zip: Window | None


class _Upload:
    def __init__(self, settings: Settings, parameters: BodyParameters, spool: Spool, most: int) -> None:
        self.descriptions: dict[str, str] = {}  # that a new episode's JSON gives
        self._settings = settings
        self._parameters = parameters
        self._spool = spool
        self._max_images = most
        label = parameters.label if isinstance(parameters, SupportParameters) else None
        self._label = None if label is None else clean_label(label, settings.max_label_length)
        self._needs_labels = isinstance(parameters, SupportParameters) and label is None
        self._reader = replace(
            data_set_reader(settings, most),
            labelled=self._needs_labels,
            encoding=parameters.zip_encoding,
            strays_to_pool=isinstance(parameters, SupportParameters) and parameters.strays_to_pool,
        )

    async def receive(self, call: Call) -> Listing:
        settings, spool, headers = self._settings, self._spool, call.request.headers
        parse: Callable[[], Listing]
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

    async def receive_without_images(self, call: Call, parameter: str) -> Listing:
        """Where that parameter stands for the images, a body may only describe a new episode's classes."""
        may_describe = isinstance(self._parameters, CreateParameters) and is_json(call.request)
        write = self._spool.append if may_describe else partial(_refuse_a_body, parameter)
        await receive(call, write, min(self._settings.max_json_bytes, self._settings.max_request_bytes))
        if self._spool.size:
            async with call.service.parsing.turn():
                if (await asyncio.to_thread(self._from_json)).entries:
                    raise InvalidError(
                        "invalid_parameter", f"query.{parameter}: the body then takes no images."
                    )
        return Listing([], [])

    def from_staged(self, staged: Staged) -> Listing:
        listing = staged_listing(staged, self._reader)
        if staged.upload.list.source != "images":
            return self._tidied(listing)
        entries = [
            replace(
                self._entry(each.label, each.name, 0, each.read, each.objects),
                metadata=each.metadata,
                checksum=each.checksum,
                crop=each.crop,
            )
            for each in listing.entries
        ]
        return Listing(entries, [])

    def _from_json(self) -> Listing:
        text = self._spool.read(0, self._spool.size)
        max_values = 5000 + 30 * self._max_images
        if isinstance(self._parameters, CreateParameters):
            body = parse_json(NewEpisode, text, max_values + 50 * self._settings.max_classes)
            label = partial(clean_label, max_length=self._settings.max_label_length)
            images, self.descriptions = body.images, clean_descriptions(body.descriptions, label)
        else:
            images = parse_json(EncodedImages, text, max_values).images
        if len(images) > self._max_images:
            raise too_many_images(self._max_images)
        entries = []
        for number, image in enumerate(images, 1):
            read = partial(_decoded, self._spool.append(image.data.encode()))
            name = image.name or f"image-{number}"
            entry = self._entry(image.label, name, 0, read, annotations(name, image.objects, self._settings))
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
            if len(fields) == 1 and self._is_a_data_set(members):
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

    def _is_a_data_set(self, members: Sequence[File]) -> bool:
        """Whether a zip has several folders, or files that label its images."""
        if len({each.parts[:-1] for each in members}) > 1:
            return True
        if not self._needs_labels or "text" not in self._reader.wanted(members).values():
            return False
        loose = [replace(each, parts=each.parts[-1:]) for each in members]
        return bool(replace(self._reader, strays_to_pool=True).files(loose).entries)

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

    def _entry(
        self,
        label: str | None,
        name: str,
        size: int,
        read: Read,
        objects: tuple[Annotation, ...] | None = None,
    ) -> Entry:
        name = _short(name)
        if objects is not None and isinstance(self._parameters, SupportParameters):
            return Entry(None, name, name, size, read, objects=objects)
        if not self._needs_labels:
            return Entry(self._label, name, name, size, read)
        if label is None:
            raise InvalidError(
                "missing_label",
                f"{name} has no label. Give one image its class with ?label=, or send multipart files "
                "named by their labels, a zip of class folders, or JSON (as application/json) with labels.",
            )
        return Entry(clean_label(label, self._settings.max_label_length), name, name, size, read)


def _refuse_a_body(parameter: str, chunk: bytes) -> None:
    if chunk:
        raise InvalidError("invalid_parameter", f"query.{parameter}: the request then takes no body.")


def _short(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else "…" + name[1 - _MAX_NAME_LENGTH :]


def _refuse(size: int, limit: int) -> NoReturn:
    raise ImageError("image_too_large", f"The image has {size:,} bytes; the limit is {limit:,}.")


def _decoded(read: Read) -> bytes:
    return encoded.unbase64(read())
