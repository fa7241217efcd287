"""An episode's support images and classes."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from fewsight.datasets.listing import clean_boxes
from fewsight.images import media_type
from fewsight.results import Highlights
from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.context import ChangeCall, QueryCall, ReadCall, existing_label
from fewsight_service.api.http.openapi import BINARY, SUPPORT_BODY, change, json_body, operation
from fewsight_service.api.http.replies import change_reply, edit_reply
from fewsight_service.api.http.uploads import uploaded
from fewsight_service.api.schemas import AddParameters, ClassParameters, ImagePatch, NoParameters
from fewsight_service.episodes import edits
from fewsight_service.episodes.writer import Change
from fewsight_service.records import Manifest

router = APIRouter(prefix="/episodes/{id}/support", tags=["Support"])

_PICTURE = {"content": {"image/jpeg": BINARY, "image/png": BINARY}}


@router.post("", **change(body=SUPPORT_BODY))
async def add_support(call: ChangeCall, id: str, parameters: Annotated[AddParameters, Query()]) -> Response:
    """Adds images, and a class for each new label. This is also how a wrong answer is corrected."""
    address, episodes = call.address(id), call.service.episodes
    header = await episodes.reader.header(address)  # fail before the upload
    async with uploaded(call, parameters) as listing:
        changed = await episodes.importer.add(
            address, listing, replace=parameters.replace, inspects=bool(header.normal)
        )
        return await change_reply(call, address, changed)


@router.delete("", **change())
async def remove_class(
    call: ChangeCall, id: str, parameters: Annotated[ClassParameters, Query()]
) -> Response:
    """Removes a class and its images. An emptied episode survives."""
    label = existing_label(parameters.label)
    return await edit_reply(
        call, call.address(id), Change(lambda manifest: edits.remove_class(manifest, label))
    )


@router.get("/{image_id}", response_class=Response, **operation(404, 409, 503, success={200: _PICTURE}))
async def get_picture(call: ReadCall, id: str, image_id: str, _: NoParameters) -> Response:
    """The stored picture: a reduced copy without metadata."""
    picture = await call.service.episodes.reader.picture(call.address(id), image_id)
    headers = {"Cache-Control": "private, max-age=300", "Vary": "Authorization"}
    return Response(picture, headers=headers, media_type=media_type(picture))


@router.get("/{image_id}/regions", **operation(404, 409, 503, 507))
async def get_regions(call: QueryCall, id: str, image_id: str, _: NoParameters) -> Highlights:
    """Which part of the image its class was learned from, or else its `boxes`."""
    return await call.service.episodes.predictor.regions(call.address(id), image_id)


@router.patch("/{image_id}", **change(body=json_body(ImagePatch)))
async def relabel_image(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
    """Marks its defects, or moves it to the end of another class, which may be new. Its id stays."""
    address, patch = call.address(id), await receive_json(call, ImagePatch)
    label, boxes = patch.label and call.label(patch.label), clean_boxes(patch.boxes)

    def edit(manifest: Manifest) -> edits.Edited:
        if "boxes" in patch.model_fields_set:
            manifest, _ = edits.mark(manifest, image_id, boxes)
        return edits.relabel(manifest, image_id, label) if label else (manifest, [])

    return await edit_reply(call, address, Change(edit))


@router.delete("/{image_id}", **change())
async def remove_image(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
    """Removes the image, and its class if it was the last."""
    return await edit_reply(
        call, call.address(id), Change(lambda manifest: edits.remove_image(manifest, image_id))
    )
