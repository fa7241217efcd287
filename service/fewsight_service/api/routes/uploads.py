"""Uploads in parts. One is staged here, and then given to an episode's route as `?upload=`."""

import asyncio
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from fewsight.datasets.listing import File, clean_box, clean_metadata
from fewsight_service.api.http.bodies import media_type, receive, receive_json
from fewsight_service.api.http.context import ChangeCall, ReadCall
from fewsight_service.api.http.multipart import Multipart, too_many_images
from fewsight_service.api.http.openapi import BINARY, json_body, operation
from fewsight_service.api.http.replies import json_reply
from fewsight_service.api.http.uploads import staged_listing
from fewsight_service.api.requests import LayoutParameters, NoParameters, UploadList, annotations
from fewsight_service.api.schemas import Layout, Upload, UploadPart
from fewsight_service.episodes.changing.stager import FileList, Listed, data_set_reader
from fewsight_service.problems import InvalidError, UnsupportedError
from fewsight_service.records import ROLES
from fewsight_service.settings import NAME_PATTERN
from fewsight_service.spool import Spool

router = APIRouter(prefix="/uploads/{name}", tags=["Uploads"])

Name = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$")]
_PART_BODY = {
    "description": "Files, each under its place in the upload's list.",
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "additionalProperties": BINARY["schema"]}}
    },
}


@router.put("", **operation(404, 409, 503, 507, body=json_body(UploadList)))
async def open_upload(call: ChangeCall, name: Name, _: NoParameters) -> Upload:
    """Lists the files, and says which to send. The same list again resumes the upload; another begins it afresh."""
    settings = call.service.settings
    most = sum(map(settings.most, ROLES))
    body = await receive_json(call, UploadList, settings.max_json_bytes, max_values=100_000 + 30 * most)
    if body.source == "images" and len(body.files) > most:
        raise too_many_images(most)

    def listed() -> FileList:
        files = [
            Listed(
                file.path,
                None,
                file.label and call.label(file.label),
                clean_metadata(file.metadata),
                file.digest,
                None
                if (objects := annotations(file.path, file.objects, settings)) is None
                else [(each.label, each.box) for each in objects],
            )
            for file in body.files
        ]
        labels = None if body.labels is None else [file.path for file in files].index(body.labels)
        crop = None if body.crop is None else clean_box(body.crop)
        of_objects = any(file.objects is not None for file in files)
        return FileList(
            files, body.source, labels, body.root, body.zip_encoding, body.episode, crop, of_objects
        )

    opened, wanted, token = await call.service.episodes.stager.open(
        call.tenant, name, await asyncio.to_thread(listed), has_crop="crop" in body.model_fields_set
    )
    return Upload(
        name=name,
        token=token,
        total=sum(file.kind is not None for file in opened.files),
        wanted=wanted,
        deciding=sum(opened.files[place].kind != "image" for place in wanted),
    )


@router.post("", **operation(404, 503, 507, body=_PART_BODY))
async def add_to_upload(call: ChangeCall, name: Name, _: NoParameters) -> UploadPart:
    """Sends some of the files, in any order and to any replica. Safe to repeat."""
    if not media_type(call.request).startswith("multipart/"):
        raise UnsupportedError("unsupported_media_type", "Send the files as multipart/form-data (curl -F).")
    settings = call.service.settings
    with closing(Spool()) as spool:
        form = Multipart(call.request.headers["content-type"], spool, sum(map(settings.most, ROLES)))
        await receive(call, form.write, settings.max_request_bytes)
        sent = {}
        for (field, *_rest), start, size in form.parts():
            if not (field.isascii() and field.isdecimal() and len(field) < 10):
                raise InvalidError(
                    "invalid_body", f"The field {field[:64]!r} is not a place in the upload's list."
                )
            sent[int(field)] = File.at(
                field, size, partial(spool.read, start, size), partial(_at, spool, start)
            )
        async with call.cancel_on_disconnect():
            return UploadPart(unreadable=await call.service.episodes.stager.add(call.tenant, name, sent))


@router.get("/layout", response_model=Layout, **operation(400, 404, 409, 413, 503, 507))
async def get_upload_layout(
    call: ReadCall, name: Name, parameters: Annotated[LayoutParameters, Query()]
) -> Response:
    """Each image's role and label. It needs only the zips and the label files to have arrived."""
    reader = replace(data_set_reader(call.service.settings), **parameters.model_dump())
    with closing(Spool()) as spool:
        staged = await call.service.episodes.stager.staged(call.tenant, name, spool, with_images=False)
        async with call.service.parsing.turn():
            listing = await asyncio.to_thread(staged_listing, staged, reader)
    return await json_reply(partial(Layout.of, listing, labelled=parameters.labelled), len(staged.files))


@router.delete("", status_code=204, **operation(503))
async def discard_upload(call: ChangeCall, name: Name, _: NoParameters) -> None:
    """Discards what has arrived, if anything has."""
    await call.service.episodes.stager.discard(call.tenant, name)


def _at(spool: Spool, start: int, at: int, size: int) -> bytes:
    return spool.read(start + at, size)
