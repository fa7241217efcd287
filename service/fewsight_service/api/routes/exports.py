"""An episode to take away: as a zip of its pictures, or as a model."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fewsight_service.api.http.changes import run_export
from fewsight_service.api.http.context import Call, ReadCall
from fewsight_service.api.http.openapi import ACCEPTED, BINARY, operation
from fewsight_service.api.http.replies import FileReply
from fewsight_service.api.requests import ExportParameters, NoParameters
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.problems import NotFoundError
from fewsight_service.spool import Spool

router = APIRouter(tags=["Episodes"])

_MEDIA_TYPES = {"zip": "application/zip", "onnx": "application/octet-stream"}
_FILE: dict[int | str, dict[str, Any]] = {200: {"content": dict.fromkeys(_MEDIA_TYPES.values(), BINARY)}}


@router.get(
    "/episodes/{id}/export",
    response_class=Response,
    **operation(404, 409, 503, 507, success={**_FILE, 202: ACCEPTED}),
)
async def export_episode(call: ReadCall, id: str, asked: Annotated[ExportParameters, Query()]) -> Response:
    """A zip of class folders, which `POST /episodes` reads back into the same options, images and answers.

    With `format=onnx`, a model that answers by itself. With `Prefer: respond-async` too, a job whose `file` is that.
    """
    address, episodes = call.address(id), call.service.episodes
    if asked.format != "onnx":
        return await _file(
            call, id, "zip", partial(episodes.exporter.export, address, asked.version, asked.format)
        )
    export = partial(episodes.shipper.export, address, asked.version, asked.max_error)

    async def write(into: Spool) -> None:
        await asyncio.to_thread(into.append, await export())

    async def keep(_: object, terms: Terms) -> None:
        model = await export(terms.count)
        await terms.before_commit()
        await episodes.shipper.keep(call.tenant, terms.job, model)

    return await (run_export(call, address, keep) if call.prefers_async else _file(call, id, "onnx", write))


@router.get("/jobs/{job_id}/file", response_class=Response, **operation(404, 503, 507, success=_FILE))
async def get_exported_model(call: ReadCall, job_id: str, _: NoParameters) -> Response:
    """The model that an export's job has made."""
    episode_id = await _exported(call, job_id)
    return await _file(
        call, episode_id, "onnx", partial(call.service.episodes.shipper.fetch, call.tenant, job_id)
    )


@router.delete("/jobs/{job_id}/file", status_code=204, **operation(404, 503))
async def discard_exported_model(call: ReadCall, job_id: str, _: NoParameters) -> None:
    """Frees its room in the store before it expires."""
    await _exported(call, job_id)
    await call.service.episodes.shipper.discard(call.tenant, job_id)


async def _exported(call: Call, job_id: str) -> str:
    """Give the id of the episode that a job has exported."""
    job = await call.service.episodes.jobs.read(call.tenant, job_id)
    if not (job.is_export and job.state == "succeeded"):
        raise NotFoundError("file_not_found", "Only an export that has succeeded has a file.")
    return job.episode_id


async def _file(call: Call, stem: str, suffix: str, write: Callable[[Spool], Awaitable[None]]) -> Response:
    spool = Spool()
    try:
        async with call.cancel_on_disconnect():
            await write(spool)
    except BaseException:
        spool.close()
        raise
    return FileReply(spool, f"{stem}.{suffix}", _MEDIA_TYPES[suffix])
