"""An episode's other images: the holdout that measures it, the pool that awaits labels, and the rejects."""

import asyncio
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fewsight.datasets.listing import metadata_of
from fewsight.results import Role
from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.changes import add_images, run_edit
from fewsight_service.api.http.context import Call, ChangeCall, ReadCall
from fewsight_service.api.http.openapi import (
    PICTURE,
    QUERIES_BODY,
    SUPPORT_BODY,
    change,
    json_body,
    operation,
    upload,
)
from fewsight_service.api.http.replies import next_cursor, picture_reply
from fewsight_service.api.requests import (
    ImageMoves,
    ListParameters,
    NoParameters,
    SupportParameters,
    UploadParameters,
)
from fewsight_service.api.schemas import ImagePage, ListedImage
from fewsight_service.episodes.planning import edits, moves
from fewsight_service.episodes.planning.plans import Change
from fewsight_service.records import StoredEpisode, images_of, labels_of

router = APIRouter(prefix="/episodes/{id}", tags=["Holdout, pool and rejects"])

Listed = Annotated[ListParameters, Query()]
_MOST_VALUES = 500_000


@router.patch("/images", **change(body=json_body(ImageMoves)))
async def move_images(call: ChangeCall, id: str, _: NoParameters) -> Response:
    """Labels, moves or marks many images as one change. They keep their ids, and none is embedded again."""
    images = (await receive_json(call, ImageMoves, call.service.settings.max_json_bytes, _MOST_VALUES)).images

    def wanted() -> list[moves.Move]:
        return [
            moves.Move(
                each.id,
                each.label and call.label(each.label),
                None if each.stays else each.role,
                each.marks(each.id, call.service.settings),
            )
            for each in images
        ]

    verb = "Marked" if all(image.stays for image in images) else "Labelled or moved"
    planned = await asyncio.to_thread(wanted)

    def edit(episode: StoredEpisode) -> moves.Moved:
        if seen := {each.id: (each.was.role, each.was.label) for each in images if each.was}:
            moves.check_places(episode, seen)
        return moves.move(episode, planned)

    return await run_edit(call, id, Change(f"{verb} {len(images):,} of its images", edit))


@router.post("/holdout", **upload(SUPPORT_BODY))
async def add_holdout(
    call: ChangeCall, id: str, parameters: Annotated[SupportParameters, Query()]
) -> Response:
    """Adds labelled images that only ever measure. A label that the support lacks is a stranger."""
    return await add_images(call, id, "holdout", parameters)


@router.get("/holdout", **operation(404, 409, 503))
async def list_holdout(call: ReadCall, id: str, parameters: Listed) -> ImagePage:
    """Class by class."""
    return await _page(call, id, "holdout", parameters)


@router.post("/pool", **upload(QUERIES_BODY))
async def add_pool(call: ChangeCall, id: str, parameters: Annotated[UploadParameters, Query()]) -> Response:
    """Adds images that have no label yet."""
    return await add_images(call, id, "pool", parameters)


@router.get("/pool", **operation(404, 409, 503, 507))
async def list_pool(call: ReadCall, id: str, parameters: Listed) -> ImagePage:
    """In the order in which it is best labelled, with the current guesses. Any first `limit` make a good batch."""
    images, total = await call.service.episodes.measurer.next_to_label(
        call.address(id), parameters.span.start, parameters.limit
    )
    return ImagePage(
        images=[ListedImage(**vars(image)) for image in images], next_cursor=next_cursor(parameters, total)
    )


@router.post("/rejects", **upload(QUERIES_BODY))
async def add_rejects(
    call: ChangeCall, id: str, parameters: Annotated[UploadParameters, Query()]
) -> Response:
    """Adds examples of what is none of the classes. A query that is more like them is `unknown`."""
    return await add_images(call, id, "reject", parameters)


@router.get("/rejects", **operation(404, 409, 503))
async def list_rejects(call: ReadCall, id: str, parameters: Listed) -> ImagePage:
    """Each with the class that it was retired from, if any."""
    return await _page(call, id, "reject", parameters)


def _add_shared_routes(role: Role, name: str) -> None:
    @router.delete(f"/{name}", name=f"empty_{name}", **change())
    async def empty(call: ChangeCall, id: str, _: NoParameters) -> Response:
        """Removes all of its images."""
        return await run_edit(call, id, Change(f"Emptied the {name}", moves.within(role, lambda _: ({}, []))))

    pictured: dict[str, Any] = {
        "response_class": Response,
        **operation(404, 409, 503, success={200: PICTURE}),
    }

    @router.get(f"/{name}/{{image_id}}", name=f"get_{role}_picture", **pictured)
    async def picture(call: ReadCall, id: str, image_id: str, _: NoParameters) -> Response:
        """The stored picture."""
        return await picture_reply(call, call.address(id), image_id, role)

    @router.delete(f"/{name}/{{image_id}}", name=f"remove_{role}_image", **change())
    async def remove(call: ChangeCall, id: str, image_id: str, _: NoParameters) -> Response:
        """Removes the image."""
        removal = moves.within(role, partial(edits.remove_image, image_id=image_id))
        return await run_edit(call, id, Change(f"Removed an image from the {name}", removal))


_add_shared_routes("holdout", "holdout")
_add_shared_routes("pool", "pool")
_add_shared_routes("reject", "rejects")


async def _page(call: Call, id: str, role: Role, parameters: ListParameters) -> ImagePage:
    manifest = (await call.service.episodes.reader.stored(call.address(id))).contents[role]
    rows = list(zip(images_of(manifest), labels_of(manifest), strict=True))
    images = [
        ListedImage(
            id=image.id,
            name=image.name,
            digest=image.digest,
            label=label or None,
            confidence=None,
            metadata=metadata_of(image.metadata),
            objects=image.objects,
        )
        for image, label in rows[parameters.span]
    ]
    return ImagePage(images=images, next_cursor=next_cursor(parameters, len(rows)))
