"""Responses that may be large, and so are built off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from fewsight.results import Notice
from fewsight_service.api.http.context import Call
from fewsight_service.api.schemas import Episode
from fewsight_service.episodes.reader import LoadedEpisode
from fewsight_service.episodes.writer import Change, Changed
from fewsight_service.records import Address
from fewsight_service.spool import Spool

_FEW = 200  # items, which take less time to serialise than to hand to a thread
_CHUNK_BYTES = 256 * 1024


async def json_reply(build: Callable[[], BaseModel], items: int) -> Response:
    def render() -> Response:
        return Response(build().model_dump_json(), media_type="application/json")

    return render() if items <= _FEW else await asyncio.to_thread(render)


async def episode_reply(
    call: Call, address: Address, episode: LoadedEpisode, notices: list[Notice]
) -> Response:
    model = call.service.episodes.model.fingerprint
    items = episode.header.image_count + len(notices)
    return await json_reply(lambda: Episode.of(address.id, model, episode, notices), items)


async def change_reply(call: Call, address: Address, changed: Changed) -> Response:
    response = await episode_reply(call, address, changed.episode, changed.notices)
    if changed.created:
        response.status_code = 201
        response.headers["Location"] = f"/episodes/{address.id}"
    return response


async def edit_reply(call: Call, address: Address, change: Change) -> Response:
    """Applies a change that adds no image."""
    return await change_reply(call, address, await call.service.episodes.writer.apply(address, change))


class ZipReply(StreamingResponse):
    """Sends a spool and closes it."""

    media_type = "application/zip"

    def __init__(self, spool: Spool, filename: str) -> None:
        headers = {
            "Content-Length": str(spool.size),
            "Content-Disposition": f'attachment; filename="{filename}"',
        }
        super().__init__(self._chunks(), headers=headers)
        self._spool = spool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._spool.close()

    async def _chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, self._spool.size, _CHUNK_BYTES):
            yield await asyncio.to_thread(self._spool.read, start, _CHUNK_BYTES)
