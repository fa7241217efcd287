"""Responses that may be large, and so are built off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fewsight.images import media_type
from fewsight.results import Notice, Role
from fewsight_service.api.http.context import Call
from fewsight_service.api.requests import ListParameters
from fewsight_service.api.schemas import Episode
from fewsight_service.episodes.changing.writer import Changed
from fewsight_service.episodes.loading.reader import LoadedEpisode
from fewsight_service.records import Address
from fewsight_service.spool import Spool

_FEW = 200  # items, which take less time to serialise than to hand to a thread
_CHUNK_BYTES = 256 * 1024


async def json_reply(build: Callable[[], BaseModel], items: int | None = None) -> Response:
    """Leave `items` out if `build` reads a fitted state, whose tensors may be on a GPU."""

    def render() -> Response:
        return Response(build().model_dump_json(), media_type="application/json")

    return render() if items is not None and items <= _FEW else await asyncio.to_thread(render)


async def episode_reply(
    call: Call,
    address: Address,
    episode: LoadedEpisode,
    notices: list[Notice],
    added: list[str] | None = None,
) -> Response:
    model = call.service.episodes.model.fingerprint
    response = await json_reply(lambda: Episode.of(address.id, model, episode, notices, added))
    response.headers["ETag"] = episode.header.etag
    return response


async def change_reply(call: Call, address: Address, changed: Changed) -> Response:
    episode, (_, created, notices, added, _) = changed
    response = await episode_reply(call, address, episode, list(notices), added)
    if created:
        response.status_code = 201
        response.headers["Location"] = call.path(f"/episodes/{address.id}")
    return response


async def picture_reply(
    call: Call, address: Address, image_id: str, role: Role, version: str | None = None
) -> Response:
    picture = await call.service.episodes.reader.picture(address, image_id, role, version)
    headers = {"Cache-Control": "private, max-age=300", "Vary": "Authorization"}
    return Response(picture, headers=headers, media_type=media_type(picture))


def next_cursor(parameters: ListParameters, total: int) -> str | None:
    return str(parameters.span.stop) if parameters.span.stop < total else None


class FileReply(StreamingResponse):
    """Sends a spool and closes it."""

    def __init__(self, spool: Spool, filename: str, media_type: str) -> None:
        headers = {
            "Content-Length": str(spool.size),
            "Content-Disposition": f'attachment; filename="{filename}"',
        }
        super().__init__(self._chunks(), headers=headers, media_type=media_type)
        self._spool = spool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._spool.close()

    async def _chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, self._spool.size, _CHUNK_BYTES):
            yield await asyncio.to_thread(self._spool.read, start, _CHUNK_BYTES)
