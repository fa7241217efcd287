"""The routes that leave episodes as they are."""

import asyncio
import re
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response

from fewsight.images import media_type
from fewsight.results import Options, Report
from fewsight_service.api.context import QueryCall, ReadCall
from fewsight_service.api.openapi import BINARY, images_body, operation
from fewsight_service.api.replies import ZipReply, episode_reply, json_reply
from fewsight_service.api.schemas import (
    Classification,
    ClassifyParameters,
    Episode,
    EpisodeList,
    EpisodeSummary,
    ListParameters,
    NoParameters,
)
from fewsight_service.api.uploads import uploaded
from fewsight_service.episodes.edits import image_not_found
from fewsight_service.episodes.exporter import export
from fewsight_service.spool import Spool
from fewsight_service.store.truth import VanishedError

router = APIRouter()

_QUERIES = images_body("Multipart files under any field name, one image, a zip, or JSON.")
_PICTURE = {"content": {"image/jpeg": BINARY, "image/png": BINARY}}


@router.post(
    "/episodes/{id}/classify",
    tags=["Classify"],
    response_model=Classification,
    **operation(404, 409, 503, 507, body=_QUERIES),
)
async def classify(call: QueryCall, id: str, parameters: Annotated[ClassifyParameters, Query()]) -> Response:
    """An unreadable image gets an `error`, and the others are answered. If none is readable, it is a 422."""
    address, episodes = call.address(id), call.service.episodes
    options = Options(**parameters.model_dump(include={"top_k", "tau0", "unknown_below", "transductive"}))
    async with uploaded(call, parameters) as listing:
        fitted, answers = await episodes.classifier.classify(address, listing.entries, options)

    def build() -> Classification:
        head, model = fitted.head, call.service.engine.model.fingerprint
        return Classification(
            episode_id=id, version=head.version, method=head.method, model=model, predictions=answers
        )

    return await json_reply(build, len(answers) * min(options.top_k, fitted.head.class_count))


@router.get("/episodes", tags=["Episodes"], **operation(409, 503))
async def list_episodes(call: ReadCall, parameters: Annotated[ListParameters, Query()]) -> EpisodeList:
    """The tenant's episodes, without their classes."""
    before = int(parameters.cursor) if parameters.cursor else None
    heads, after = await call.service.episodes.store.ledger.page(call.tenant, parameters.limit, before)
    model = call.service.engine.model.fingerprint
    return EpisodeList(
        episodes=[EpisodeSummary.from_head(id_, model, head) for id_, head in heads.items()],
        next_cursor=str(after) if after else None,
    )


@router.get("/episodes/{id}", tags=["Episodes"], response_model=Episode, **operation(404, 409, 503, 507))
async def get_episode(call: ReadCall, id: str, _: NoParameters) -> Response:
    """Its classes, and each support image's significance."""
    address = call.address(id)
    return await episode_reply(call, address, await call.service.episodes.reader.fitted(address), [])


@router.get("/episodes/{id}/report", tags=["Episodes"], **operation(404, 409, 503, 507))
async def get_report(call: ReadCall, id: str, _: NoParameters) -> Report:
    """Leave-one-out: each support image classified by the others. A class of one image has no accuracy."""
    state = (await call.service.episodes.reader.fitted(call.address(id))).support.state
    return await asyncio.to_thread(state.report) if state else Report(None, [], [])


@router.get(
    "/episodes/{id}/export",
    tags=["Episodes"],
    response_class=Response,
    **operation(404, 409, 503, 507, success={200: {"content": {"application/zip": BINARY}}}),
)
async def export_episode(call: ReadCall, id: str, _: NoParameters) -> Response:
    """A zip of class folders, which `POST /episodes` reads back into the same classes, images and answers."""
    address, episodes, spool = call.address(id), call.service.episodes, Spool()
    try:
        async with call.attended():
            await export(address, spool, episodes.store, episodes.reader)
    except BaseException:
        spool.close()
        raise
    return ZipReply(spool, f"{id}.zip")


@router.get(
    "/episodes/{id}/support/{image_id}",
    tags=["Support"],
    response_class=Response,
    **operation(404, 409, 503, success={200: _PICTURE}),
)
async def get_picture(call: ReadCall, id: str, image_id: str, _: NoParameters) -> Response:
    """The stored picture: a reduced copy without metadata."""
    address, episodes = call.address(id), call.service.episodes
    if re.fullmatch(r"img_[0-9a-f]{1,64}", image_id):
        with suppress(VanishedError):
            [picture] = await episodes.store.truth.pictures(address, [image_id])
            headers = {"Cache-Control": "private, max-age=300", "Vary": "Authorization"}
            return Response(picture, headers=headers, media_type=media_type(picture))
    await episodes.reader.head(address)  # to say so if it is the episode that is missing
    raise image_not_found(image_id)
