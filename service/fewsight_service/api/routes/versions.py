"""An episode's past: versions, undo and tags."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Response

from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.context import ChangeCall, ReadCall
from fewsight_service.api.http.openapi import change, json_body, operation
from fewsight_service.api.http.replies import apply, episode_reply
from fewsight_service.api.requests import TAG_PATTERN, VERSION_PATTERN, NoParameters, TagTarget
from fewsight_service.api.schemas import Tag, VersionList
from fewsight_service.episodes import history
from fewsight_service.episodes.plans import Change

router = APIRouter(prefix="/episodes/{id}", tags=["Versions"])

TagName = Annotated[str, Path(pattern=TAG_PATTERN)]
_STATUSES = (404, 409, 412, 503, 507)


@router.get("/versions", **operation(404, 409, 503))
async def list_versions(call: ReadCall, id: str, _: NoParameters, response: Response) -> VersionList:
    """The latest ones, and every tagged one."""
    header, versions = await call.service.episodes.reader.versions(call.address(id))
    response.headers["ETag"] = header.etag
    return VersionList.of(versions)


@router.delete("/versions", **operation(*_STATUSES))
async def forget_versions(call: ChangeCall, id: str, _: NoParameters, response: Response) -> VersionList:
    """Forgets the untagged past, and with it every picture that only the past held."""
    new = (
        await apply(call, call.address(id), Change("", edit_versions=partial(history.pruned, latest=1)))
    ).plan.new
    response.headers["ETag"] = new.header.etag
    return VersionList.of(new.versions)


@router.post("/versions/{version}/restore", **change())
async def restore_version(
    call: ChangeCall, id: str, version: Annotated[str, Path(pattern=VERSION_PATTERN)], _: NoParameters
) -> Response:
    """Undo: that version's support, rejects and options become a new version."""
    address = call.address(id)
    changed = await call.service.episodes.writer.restore(address, version, call.if_match)
    return await episode_reply(call, address, changed.episode, [])


@router.put("/tags/{tag}", **operation(*_STATUSES, body=json_body(TagTarget)))
async def put_tag(call: ChangeCall, id: str, tag: TagName, _: NoParameters, response: Response) -> Tag:
    """Callers of `?version=TAG` see no edit until the tag moves, and its version is kept."""
    address, target = call.address(id), await receive_json(call, TagTarget)
    tagging = partial(
        history.tagged, tag=tag, wanted=str(target.version), most=call.service.settings.max_tags
    )
    new = (await apply(call, address, Change("", edit_versions=tagging))).plan.new
    response.headers["ETag"] = new.header.etag
    return Tag(tag=tag, version=new.versions.tags[tag])


@router.delete("/tags/{tag}", status_code=204, **operation(*_STATUSES))
async def delete_tag(call: ChangeCall, id: str, tag: TagName, _: NoParameters) -> None:
    """Its version stays only if it is among the latest."""
    await apply(call, call.address(id), Change("", edit_versions=partial(history.untagged, tag=tag)))
