"""An episode's past: versions, undo and tags."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Response
from pydantic import BaseModel

from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.changes import run_change, run_edit
from fewsight_service.api.http.context import Call, ChangeCall, ReadCall
from fewsight_service.api.http.openapi import change, json_body, operation
from fewsight_service.api.requests import TAG_PATTERN, VERSION_PATTERN, NoParameters, TagTarget
from fewsight_service.api.schemas import Tag, VersionList
from fewsight_service.episodes.changing.writer import Changed
from fewsight_service.episodes.planning import history
from fewsight_service.episodes.planning.plans import Change, forgetting
from fewsight_service.records import Address, Header
from fewsight_service.settings import NAME_PATTERN

router = APIRouter(prefix="/episodes/{id}", tags=["Versions"])

TagName = Annotated[str, Path(pattern=TAG_PATTERN)]
_STATUSES = (404, 409, 412, 503, 507)


@router.get("/versions", **operation(404, 409, 503))
async def list_versions(call: ReadCall, id: str, _: NoParameters, response: Response) -> VersionList:
    """The latest ones, and every tagged one."""
    header, versions = await call.service.episodes.reader.versions(call.address(id))
    response.headers["ETag"] = header.etag
    return VersionList.of(versions)


@router.delete("/versions", response_model=VersionList, **operation(*_STATUSES))
async def forget_versions(call: ChangeCall, id: str, _: NoParameters) -> Response:
    """Forgets the untagged past, and with it every picture that only the past held."""

    async def reply(call: Call, address: Address, _: Changed) -> Response:
        header, versions = await call.service.episodes.reader.versions(address)
        return _with_etag(VersionList.of(versions), header)

    return await run_edit(call, id, forgetting(), reply)


@router.post("/versions/{version}/restore", **change())
async def restore_version(
    call: ChangeCall, id: str, version: Annotated[str, Path(pattern=VERSION_PATTERN)], _: NoParameters
) -> Response:
    """Undoes all that later versions did, as a new version. A tag's holdout is put back too."""
    restore = call.service.episodes.writer.restore
    return await run_change(call, call.address(id), lambda address, terms: restore(address, version, terms))


@router.post("/undo/{name}", **change())
async def undo_change(
    call: ChangeCall, id: str, name: Annotated[str, Path(pattern=f"^{NAME_PATTERN}$")], _: NoParameters
) -> Response:
    """Takes back the last change, which was sent with this `Undo-Name`, whichever sets, options or tags it touched."""
    undo = call.service.episodes.writer.undo
    return await run_change(call, call.address(id), lambda address, terms: undo(address, name, terms))


@router.put("/tags/{tag}", response_model=Tag, **operation(*_STATUSES, body=json_body(TagTarget)))
async def put_tag(call: ChangeCall, id: str, tag: TagName, _: NoParameters) -> Response:
    """Pins a version, with today's holdout and pool. Callers of `?version=TAG` see no change until it is set again."""
    target = await receive_json(call, TagTarget)

    async def reply(_: Call, __: Address, changed: Changed) -> Response:
        if tag not in changed.receipt.tags:  # a late repeat, after the tag was removed
            raise history.tag_not_found(tag)
        return _with_etag(Tag(tag=tag, version=changed.receipt.tags[tag]), changed.receipt.header)

    tagging = partial(
        history.tagged, tag=tag, wanted=str(target.version), most=call.service.settings.max_tags
    )
    return await run_edit(call, id, Change("", edit_versions=tagging), reply)


@router.delete("/tags/{tag}", status_code=204, **operation(*_STATUSES))
async def delete_tag(call: ChangeCall, id: str, tag: TagName, _: NoParameters) -> Response:
    """Its version stays only if it is among the latest."""

    async def reply(*_: object) -> Response:
        return Response(status_code=204)

    return await run_edit(call, id, Change("", edit_versions=partial(history.untagged, tag=tag)), reply)


def _with_etag(body: BaseModel, header: Header) -> Response:
    return Response(body.model_dump_json(), headers={"ETag": header.etag}, media_type="application/json")
