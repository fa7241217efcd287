"""The rules for folders, applied to names alone."""

import asyncio
from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Response

from fewsight.datasets.label_files import GivenLabels
from fewsight.datasets.listing import File, Listing, split_path
from fewsight.errors import ImageError
from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.context import ChangeCall
from fewsight_service.api.http.encoded import unbase64
from fewsight_service.api.http.openapi import json_body, operation
from fewsight_service.api.http.replies import json_reply
from fewsight_service.api.requests import FileList, NoParameters
from fewsight_service.api.schemas import Layout
from fewsight_service.episodes.changing.stager import data_set_reader
from fewsight_service.problems import InvalidError
from fewsight_service.records import ROLES

router = APIRouter(tags=["Uploads"])


@router.post("/layouts", response_model=Layout, **operation(body=json_body(FileList)))
async def lay_out(call: ChangeCall, _: NoParameters) -> Response:
    """From a folder's file names and label files, each image's role and label, as a zip of it would be read."""
    settings = call.service.settings
    most = sum(map(settings.most, ROLES))
    body = await receive_json(call, FileList, settings.max_json_bytes, max_values=100_000 + 4 * most)

    def text(path: str) -> bytes:
        if path not in body.texts:
            raise ImageError("unreadable_file", "Its content was not sent")
        return unbase64(body.texts[path].encode())

    def file(path: str) -> File:
        return File(split_path(path), 1 << 10, partial(text, path), _refuse_zips)

    given = GivenLabels(file(body.labels), split_path(body.root)) if body.labels else None
    reader = replace(
        data_set_reader(settings),
        labelled=body.labelled,
        labels=given,
        strays_to_pool=body.strays_to_pool,
        picked=body.picked,
    )
    files = await asyncio.to_thread(lambda: list(map(file, body.paths)))
    as_sent = {each.read: path for each, path in zip(files, body.paths, strict=True)}
    kinds = await asyncio.to_thread(reader.wanted, files)
    zips = [each for each, kind in kinds.items() if kind == "zip" and body.picked]
    unread = {each for each, kind in kinds.items() if kind == "text" and body.picked and not body.labelled}
    unread.update(zips)
    if zips and "image" not in kinds.values():
        listing = Listing([], [])
    else:
        listing = await asyncio.to_thread(reader.files, [each for each in files if each not in unread])

    def build() -> Layout:
        layout = Layout.of(listing, lambda entry: as_sent.get(entry.read, entry.path), labelled=body.labelled)
        layout.zips = [as_sent[each.read] for each in zips]
        return layout

    return await json_reply(build, len(body.paths))


def _refuse_zips(start: int, size: int) -> bytes:
    raise InvalidError(
        "zips_not_sent", "The images are in zips. Send those, in one zip, to the episode itself."
    )
