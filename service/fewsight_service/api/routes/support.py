"""An episode's support images and classes."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from fewsight.results import Highlights
from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.changes import add_images, run_edit
from fewsight_service.api.http.context import ChangeCall, QueryCall, ReadCall, existing_label
from fewsight_service.api.http.openapi import PICTURE, SUPPORT_BODY, change, json_body, operation, upload
from fewsight_service.api.http.replies import json_reply, next_cursor, picture_reply
from fewsight_service.api.requests import (
    AddParameters,
    AtVersion,
    ClassParameters,
    ImagePatch,
    NoParameters,
    SupportListParameters,
)
from fewsight_service.api.schemas import ListedSupportImage, SupportPage
from fewsight_service.episodes.planning import edits, moves
from fewsight_service.episodes.planning.moves import within
from fewsight_service.episodes.planning.plans import Change, removing
from fewsight_service.records import StoredEpisode

router = APIRouter(prefix="/episodes/{id}/support", tags=["Support"])


@router.post("", **upload(SUPPORT_BODY))
async def add_support(call: ChangeCall, id: str, parameters: Annotated[AddParameters, Query()]) -> Response:
    """Adds images, and a class for each new label. This is also how a wrong answer is corrected."""
    return await add_images(call, id, "support", parameters, replacing=parameters.replace)


@router.get("", response_model=SupportPage, **operation(404, 409, 503, 507))
async def list_support(
    call: ReadCall, id: str, parameters: Annotated[SupportListParameters, Query()]
) -> Response:
    """The support, or one class of it, as given or with the likeliest misfiled first."""
    episode = await call.service.episodes.reader.loaded(call.address(id), parameters.version)
    if label := parameters.label and existing_label(parameters.label):
        edits.class_of(episode.support.snapshot.members, label)

    def build() -> SupportPage:
        images = [image for image in ListedSupportImage.of(episode) if label in (None, image.label)]
        if parameters.order == "doubt":
            images.sort(key=lambda image: -image.doubt)
        return SupportPage(images=images[parameters.span], next_cursor=next_cursor(parameters, len(images)))

    return await json_reply(build)


@router.delete("", **change())
async def remove_class(
    call: ChangeCall, id: str, parameters: Annotated[ClassParameters, Query()]
) -> Response:
    """Removes a class with its words and its images, or retires those into the rejects. An emptied episode survives."""
    return await run_edit(call, id, removing(existing_label(parameters.label), retire=parameters.retire))


@router.get("/{image_id}", response_class=Response, **operation(404, 409, 503, success={200: PICTURE}))
async def get_picture(call: ReadCall, id: str, image_id: str, at: AtVersion) -> Response:
    """The stored picture: a reduced copy without metadata."""
    return await picture_reply(call, call.address(id), image_id, "support", at.version)


@router.get("/{image_id}/regions", **operation(404, 409, 503, 507))
async def get_regions(call: QueryCall, id: str, image_id: str, _: NoParameters) -> Highlights:
    """Which part of the image its class was learned from, or else its `boxes` or `objects`."""
    return await call.service.episodes.predictor.regions(call.address(id), image_id)


@router.patch("/{image_id}", **change(body=json_body(ImagePatch)))
async def relabel_image(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
    """Marks its defects or objects, sets its `metadata`, or moves it to the end of another class, which may be new."""
    patch = await receive_json(call, ImagePatch)
    label = patch.label and call.label(patch.label)
    move = moves.Move(image_id, label, marks=patch.marks(image_id, call.service.settings))

    def edit(episode: StoredEpisode) -> moves.Moved:
        edits.find(episode.contents["support"], image_id)
        return moves.move(episode, [move])

    verb = (
        "Relabelled"
        if label
        else "Marked"
        if {"boxes", "objects"} & patch.model_fields_set
        else "Changed the metadata of"
    )
    return await run_edit(call, id, Change(f"{verb} an image", edit))


@router.delete("/{image_id}", **change())
async def remove_image(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
    """Removes the image, and its class if that leaves it with neither images nor words."""
    removal = within("support", partial(edits.remove_image, image_id=image_id))
    return await run_edit(call, id, Change("Removed an image", removal))
