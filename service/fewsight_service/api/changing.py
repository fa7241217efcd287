"""The routes that create, change and delete episodes. Each is all or nothing."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Annotated, Any, cast

from fastapi import APIRouter, Path, Query, Response

from fewsight.listing import Notice, clean_label
from fewsight_service.api.bodies import receive_json
from fewsight_service.api.context import Call, ChangeCall
from fewsight_service.api.openapi import images_body, json_body, operation
from fewsight_service.api.replies import episode_reply
from fewsight_service.api.schemas import (
    AddParameters,
    ClassParameters,
    CreateParameters,
    Episode,
    EpisodePatch,
    ImagePatch,
    NoParameters,
    SupportParameters,
)
from fewsight_service.api.uploads import uploaded
from fewsight_service.episodes import edits
from fewsight_service.episodes.intake import take_in
from fewsight_service.episodes.writer import Change, Properties
from fewsight_service.problems import InvalidError
from fewsight_service.settings import NAME_PATTERN
from fewsight_service.spool import Spool
from fewsight_service.store.records import Address, Image, Manifest

router = APIRouter()

_SUPPORT = images_body(
    "Multipart files whose field names are their labels, a zip with a folder for each class, or JSON. "
    "With `?label=`, also one image."
)
_CREATED = {
    "model": Episode,
    "description": "Created.",
    "headers": {"Location": {"schema": {"type": "string"}}},
}


def _route(tag: str, **more: Any) -> dict[str, Any]:
    return {"tags": [tag], "response_model": Episode, **operation(404, 409, 503, 507, **more)}


@router.post(
    "/episodes",
    tags=["Episodes"],
    status_code=201,
    **operation(503, 507, body=_SUPPORT, success={201: _CREATED}),
    response_model=Episode,
)
async def create_episode(call: ChangeCall, parameters: Annotated[CreateParameters, Query()]) -> Response:
    """If any image can't be read, nothing is created, and the 422 names every such image."""
    return await put_episode(call, f"ep_{secrets.token_hex(12)}", parameters)


@router.put(
    "/episodes/{id}",
    tags=["Episodes"],
    **operation(409, 503, 507, body=_SUPPORT, success={201: _CREATED}),
    response_model=Episode,
)
async def put_episode(
    call: ChangeCall,
    id: Annotated[str, Path(pattern=f"^{NAME_PATTERN}$")],
    parameters: Annotated[CreateParameters, Query()],
) -> Response:
    """Creates the episode under this id, or replaces it atomically. Safe to retry."""
    properties = _properties(call, parameters.model_dump(include={"name", "method", "ttl_seconds"}))
    return await _upload(call, call.address(id), parameters, edits.replace_all, properties)


@router.patch("/episodes/{id}", **_route("Episodes", body=json_body(EpisodePatch)))
async def update_episode(call: ChangeCall, id: str, _: NoParameters) -> Response:
    """Changes its name, method or expiry, and renames or merges classes."""
    address, patch = call.address(id), await receive_json(call, EpisodePatch)
    properties = _properties(
        call, patch.model_dump(include={"name", "method", "ttl_seconds"}, exclude_unset=True)
    )
    names = {_existing_label(old): _label(call, new) for old, new in patch.rename_classes.items()}
    change = Change(lambda manifest: edits.rename(manifest, names, merge=patch.merge), properties)
    return await _apply(call, address, change)


@router.delete("/episodes/{id}", tags=["Episodes"], status_code=204, **operation(404, 409, 503))
async def delete_episode(call: ChangeCall, id: str, _: NoParameters) -> None:
    """Deletes the episode and its pictures at once."""
    await call.service.episodes.writer.delete(call.address(id))


@router.post("/episodes/{id}/support", **_route("Support", body=_SUPPORT))
async def add_support(call: ChangeCall, id: str, parameters: Annotated[AddParameters, Query()]) -> Response:
    """Adds images, and a class for each new label. This is also how a wrong answer is corrected."""
    address = call.address(id)
    await call.service.episodes.reader.head(address)  # fail before the upload
    return await _upload(
        call, address, parameters, edits.replace_classes if parameters.replace else edits.add
    )


@router.delete("/episodes/{id}/support", **_route("Support"))
async def remove_class(
    call: ChangeCall, id: str, parameters: Annotated[ClassParameters, Query()]
) -> Response:
    """Removes a class and its images. An emptied episode survives."""
    label = _existing_label(parameters.label)
    return await _apply(call, call.address(id), Change(lambda manifest: edits.remove_class(manifest, label)))


@router.patch("/episodes/{id}/support/{image_id}", **_route("Support", body=json_body(ImagePatch)))
async def relabel_image(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
    """Moves the image to the end of another class, which may be new. Its id stays."""
    address, label = call.address(id), _label(call, (await receive_json(call, ImagePatch)).label)
    return await _apply(call, address, Change(lambda manifest: edits.relabel(manifest, image_id, label)))


@router.delete("/episodes/{id}/support/{image_id}", **_route("Support"))
async def remove_image(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
    """Removes the image, and its class if it was the last."""
    return await _apply(
        call, call.address(id), Change(lambda manifest: edits.remove_image(manifest, image_id))
    )


async def _upload(
    call: Call,
    address: Address,
    parameters: SupportParameters,
    edit: Callable[[Manifest, list[tuple[str, Image]]], edits.Edited],
    properties: Properties | None = None,
) -> Response:
    """With `properties`, the episode need not exist."""
    async with uploaded(call, parameters) as listing:
        edits.check_counts(len({entry.label for entry in listing.entries}), 0, call.service.settings)
        with closing(Spool()) as spool:
            images, pictures = await take_in(listing.entries, call.service.engine, spool)
            change = Change(lambda old: edit(old, images), properties or {}, pictures, properties is not None)
            return await _apply(call, address, change, listing.warnings)


async def _apply(call: Call, address: Address, change: Change, notices: Sequence[Notice] = ()) -> Response:
    changed = await call.service.episodes.writer.apply(address, change)
    response = await episode_reply(call, address, changed.fitted, [*notices, *changed.notices])
    if changed.created:
        response.status_code = 201
        response.headers["Location"] = f"/episodes/{address.id}"
    return response


def _properties(call: Call, given: dict[str, Any]) -> Properties:
    if "method" in given and given["method"] not in call.service.engine.model.methods:
        raise InvalidError(
            "method_unavailable", f"This checkpoint has no heads for the method {given['method']}."
        )
    return cast(Properties, given)


def _label(call: Call, text: str) -> str:
    return clean_label(text, call.service.settings.max_label_length)


def _existing_label(text: str) -> str:
    """It may date from when the limit was higher."""
    return clean_label(text, max_length=3 * len(text))  # NFC can triple a text's length
