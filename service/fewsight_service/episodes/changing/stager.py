"""An upload in parts. Its images are reduced and its zips opened as they arrive, and one change then takes them all."""

import asyncio
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.folders import DataSetReader
from fewsight.datasets.label_files import GivenLabels
from fewsight.datasets.listing import File, digest_of, split_path, too_large
from fewsight.datasets.selection import Kind, may_mark_objects, may_measure_in_pixels
from fewsight.datasets.text import MAX_TEXT_BYTES, check_limit
from fewsight.errors import ImageError
from fewsight.images import Shape, has_more_frames, picture_size
from fewsight.results import Box
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.loading.reader import Reader
from fewsight_service.problems import BadImage, ConflictError, InvalidError
from fewsight_service.records import ROLES, Address, images_of
from fewsight_service.settings import Limits, Settings
from fewsight_service.spool import Read, Spool
from fewsight_service.store import Store
from fewsight_service.store.uploads import Arrived, FileList, Listed, Upload, arrival
from fewsight_service.tasks import chunks, each

__all__ = ["FileList", "Listed", "Staged", "Stager", "data_set_reader"]

_IMAGES_AT_ONCE = 32
_MANIFEST_BYTES_PER_IMAGE = 16 << 10
_KEPT_WHOLE = ("text", "mask")


class Staged(NamedTuple):
    """An upload's files, with those of each zip in its place."""

    upload: Upload
    files: list[File]
    labels: GivenLabels | None
    animations: list[str]  # the paths of those that had more frames than their pictures


def data_set_reader(limits: Limits, most: int | None = None) -> DataSetReader:
    """For a set of at most so many images. By default, for whichever set they may join."""
    return DataSetReader(
        max_unpacked=limits.max_request_bytes,
        max_files=most or sum(map(limits.most, ROLES)),
        max_others=sum(map(limits.most, ROLES[1:])) if most else 0,
        max_file_bytes=limits.max_image_bytes,
        max_label_length=limits.max_label_length,
    )


class Stager:
    def __init__(self, store: Store, engine: Engine, reader: Reader, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._reader = reader
        self._settings = settings

    async def open(
        self, tenant: str, name: str, listed: FileList, *, has_crop: bool
    ) -> tuple[FileList, list[int], str]:
        """Begin or resume. Give the list with its kinds, the places still wanted, images last, and the token.

        Unless the list `has_crop` of its own, which may be none, it takes its episode's.
        """
        header = listed.episode and await self._store.episodes.header(Address(tenant, listed.episode))
        listed = await asyncio.to_thread(self._with_kinds, listed)
        if header:
            crop = listed.crop if has_crop else header.crop
            listed = replace(listed, crop=crop, of_objects=listed.of_objects or header.finds_objects)
        settings = self._settings
        upload = await self._store.uploads.open(
            tenant, name, listed, settings.quota(tenant), settings.upload_seconds
        )
        wanted = _lacking(listed, await self._arrived(upload))
        return listed, wanted, await self._store.uploads.token(upload)

    async def add(self, tenant: str, name: str, sent: Mapping[int, File]) -> list[BadImage]:
        """Keep these files, which are known by their places in the list. Give the images that can't be read."""
        upload = await self._store.uploads.get(tenant, name)
        listed = upload.list.files
        if stray := [place for place in sent if place >= len(listed) or not listed[place].kind]:
            raise InvalidError("invalid_body", f"The upload doesn't want a file {stray[0]}.")
        kinds = {place: listed[place].kind for place in sent}
        plain = {place: file for place, file in sent.items() if kinds[place] != "zip"}
        is_export, images = upload.list.is_export, sum(file.kind == "image" for file in listed)
        files = [(f"data-{place}", listed[place].path, kinds[place], file) for place, file in plain.items()]
        arrived = {
            place: [file]
            for place, file in zip(plain, await self._keep(upload, files, is_export, images), strict=True)
        }
        reader = replace(data_set_reader(self._settings), encoding=upload.list.encoding)
        for place in sent.keys() - plain.keys():
            arrived[place] = await self._keep_zip(upload, reader, place, sent[place])
        await self._put(
            upload, {name: text for each in arrived.items() for name, text in arrival(*each).items()}
        )
        return [
            BadImage(place, file.path, *file.error) for place in sent for file in arrived[place] if file.error
        ]

    async def staged(self, tenant: str, name: str, spool: Spool, *, with_images: bool) -> Staged:
        """The files can be read for as long as `spool` is open. Without the images, they needn't have arrived."""
        upload = await self._store.uploads.get(tenant, name)
        listed, arrived = upload.list, await self._arrived(upload)
        if lacking := [
            at for at in _lacking(listed, arrived) if with_images or listed.files[at].kind != "image"
        ]:
            raise ConflictError(
                "upload_incomplete",
                f"{len(lacking):,} of the upload's files haven't arrived, "
                f"such as {listed.files[lacking[0]].path[-200:]}.",
            )
        contents: dict[str, Read] = {}
        kept = [file for files in arrived.values() for file in files if file.field or file.held_as]
        texts = [file.field for file in kept if file.field and file.kind in _KEPT_WHOLE]
        images = [file.field for file in kept if file.field and file.kind == "image"]
        for fields in chunks(texts, 1) + chunks(images if with_images else [], 2 * _IMAGES_AT_ONCE):
            values = await self._store.uploads.contents(upload, fields)
            contents.update(
                zip(fields, await asyncio.to_thread(list, map(spool.append, values)), strict=True)
            )
        for ids in chunks(
            [file.held_as for file in kept if file.held_as and with_images], 2 * _IMAGES_AT_ONCE
        ):
            values = await self._store.episodes.pictures(Address(tenant, listed.episode or ""), ids)
            contents.update(zip(ids, await asyncio.to_thread(list, map(spool.append, values)), strict=True))

        def build() -> Staged:
            files = {
                place: [
                    _file(each, contents, listed.crop)
                    for each in arrived.get(place, [Arrived(file.path, None)])
                ]
                for place, file in enumerate(listed.files)
            }
            labels = (
                None
                if listed.labels is None
                else GivenLabels(_as_named(files.pop(listed.labels)[0]), split_path(listed.root))
            )
            animations = [file.path for file in kept if file.has_more_frames]
            return Staged(upload, [file for some in files.values() for file in some], labels, animations)

        return await asyncio.to_thread(build)

    async def discard(self, tenant: str, name: str) -> None:
        await self._store.uploads.discard(tenant, name)

    async def _arrived(self, upload: Upload) -> dict[int, list[Arrived]]:
        """By place in the list. An image that the episode holds, with a complete picture, counts too."""
        listed, arrived = upload.list, await self._store.uploads.arrived(upload)
        needs_originals = listed.is_export or listed.may_have_boxes or listed.of_objects
        if not listed.episode or needs_originals or not any(file.digest for file in listed.files):
            return arrived
        episode = await self._reader.find(Address(upload.address.tenant, listed.episode))
        images = images_of(*episode.contents.values()) if episode else []
        held = {image.digest: image for image in images if image.is_complete and image.crop == listed.crop}
        return {
            place: [Arrived(file.path, "image", checksum=file.digest, held_as=image.id, is_cut=True)]
            for place, file in enumerate(listed.files)
            if file.kind == "image" and (image := held.get(file.digest or ""))
        } | arrived

    def _with_kinds(self, listed: FileList) -> FileList:
        kinds: list[Kind | None] = ["image"] * len(listed.files)
        if listed.source != "images":
            files = [File.at(file.path) for file in listed.files]
            reader = replace(data_set_reader(self._settings), picked=listed.source == "picked")
            wanted = reader.wanted([file for place, file in enumerate(files) if place != listed.labels])
            kinds = [
                "text" if place == listed.labels else wanted.get(file) for place, file in enumerate(files)
            ]
        return replace(
            listed,
            files=[file._replace(kind=kind) for file, kind in zip(listed.files, kinds, strict=True)],
            of_objects=listed.of_objects
            or any(
                may_mark_objects(file.path) for file, kind in zip(listed.files, kinds, strict=True) if kind
            ),
        )

    async def _keep_zip(self, upload: Upload, reader: DataSetReader, place: int, sent: File) -> list[Arrived]:
        archive = replace(sent, parts=split_path(upload.list.files[place].path))
        members = await asyncio.to_thread(reader.unzip, archive)
        kinds = await asyncio.to_thread(reader.wanted, members)
        is_export = any(file.parts[-1] == MANIFEST for file in kinds)
        files = [
            (f"data-{place}-{number}", file.path, kinds.get(file), file)
            for number, file in enumerate(members)
        ]
        return await self._keep(upload, files, is_export, len(kinds))

    async def _keep(
        self,
        upload: Upload,
        files: Sequence[tuple[str, str, Kind | None, File]],
        is_export: bool,
        images: int,
    ) -> list[Arrived]:
        """Store each file's picture or text under its field. `images` is how many its data set has."""
        needs_shapes = upload.list.may_have_boxes or any(
            may_measure_in_pixels(path) for _, path, kind, _ in files if kind
        )
        of_objects = (
            upload.list.of_objects
            or needs_shapes
            or any(may_mark_objects(path) for _, path, kind, _ in files if kind)
        )
        size = picture_size(exported=is_export, of_objects=of_objects)
        part = None if is_export else upload.list.crop

        def reduce(field: str, path: str, kind: Kind | None, file: File) -> tuple[Arrived, bytes]:
            checksum = None
            try:
                if kind in _KEPT_WHOLE:
                    limit = max(MAX_TEXT_BYTES, _MANIFEST_BYTES_PER_IMAGE * images * is_export)
                    check_limit(File.at(path), file.size, limit, "bytes")
                    return Arrived(path, kind, file.size, field), zlib.compress(file.read(), 1)
                if file.size > (limit := self._settings.max_image_bytes):
                    too_large(limit)
                checksum = digest_of(data := file.read())
                picture = self._engine.decoder.picture(data, size, part)
                shape = self._engine.decoder.shape(data) if needs_shapes else None
            except ImageError as error:
                return Arrived(path, kind, checksum=checksum, error=(error.code, error.message)), b""
            arrived = Arrived(path, kind, len(picture), field, checksum)
            return arrived._replace(
                shape=shape, has_more_frames=has_more_frames(data), is_cut=bool(part)
            ), picture

        arrived = {field: Arrived(path, None) for field, path, _, _ in files}
        texts = [file for file in files if file[2] in _KEPT_WHOLE]
        pictures = [file for file in files if file[2] == "image"]
        for some in chunks(texts, 1) + chunks(pictures, _IMAGES_AT_ONCE):
            reduced = await each(
                some, lambda file: self._engine.decode(partial(reduce, *file)), self._engine.window
            )
            await self._put(upload, {file.field: data for file, data in reduced if file.field})
            arrived |= {field: file for (field, *_), (file, _) in zip(some, reduced, strict=True)}
        return list(arrived.values())

    async def _put(self, upload: Upload, fields: Mapping[str, bytes]) -> None:
        quota = self._settings.quota(upload.address.tenant)
        await self._store.uploads.put(upload, fields, quota, self._settings.upload_seconds)


def _lacking(listed: FileList, arrived: Mapping[int, object]) -> list[int]:
    places = [place for place, file in enumerate(listed.files) if file.kind and place not in arrived]
    return sorted(places, key=lambda place: listed.files[place].kind == "image")


def _as_named(file: File) -> File:
    """A client sends a label file from elsewhere in a hidden folder, of which its user knows nothing."""
    return (
        replace(file, parts=file.parts[1:]) if len(file.parts) > 1 and file.parts[0].startswith(".") else file
    )


def _file(arrived: Arrived, contents: Mapping[str, Read], crop: Box | None) -> File:
    def refuse() -> NoReturn:
        raise ImageError(*arrived.error or ("unreadable_file", "Its content was not sent"))

    stored = contents.get(arrived.field or arrived.held_as, refuse)
    read = (lambda: zlib.decompress(stored())) if arrived.kind in _KEPT_WHOLE else stored
    file = File.at(arrived.path, arrived.size, read, checksum=arrived.checksum)
    return replace(
        file, shape=Shape(*arrived.shape) if arrived.shape else None, crop=crop if arrived.is_cut else None
    )
