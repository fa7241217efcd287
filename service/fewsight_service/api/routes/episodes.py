"""Episodes as wholes. Each change is all or nothing."""

import asyncio
import secrets
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, cast

from fastapi import APIRouter, Path, Query, Response

from fewsight.datasets.listing import clean_box, clean_metadata, parse_box
from fewsight.datasets.words import clean_descriptions
from fewsight.results import Report
from fewsight_service.api.http.bodies import receive_json
from fewsight_service.api.http.changes import run_change, run_edit, run_upload
from fewsight_service.api.http.context import Call, ChangeCall, ReadCall, existing_label
from fewsight_service.api.http.openapi import (
    ACCEPTED,
    EPISODE_BODY,
    LOCATION,
    change,
    json_body,
    operation,
)
from fewsight_service.api.http.replies import episode_reply
from fewsight_service.api.requests import (
    AtVersion,
    ClassPatch,
    CreateParameters,
    EpisodePatch,
    LabelParameters,
    ListParameters,
    NoParameters,
)
from fewsight_service.api.schemas import Episode, EpisodeList, EpisodeSummary
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.planning import moves
from fewsight_service.episodes.planning.edits import class_of
from fewsight_service.episodes.planning.plans import Change, ChangedOptions, renaming
from fewsight_service.problems import NotFoundError
from fewsight_service.records import Address, StoredEpisode
from fewsight_service.settings import NAME_PATTERN

router = APIRouter(tags=["Episodes"])

_BODY = EPISODE_BODY | {"required": False}
_SUCCESS: dict[int | str, dict[str, Any]] = {
    201: {"model": Episode, "description": "Created.", "headers": LOCATION},
    202: ACCEPTED,
}


@router.post(
    "/episodes",
    status_code=201,
    response_model=Episode,
    **operation(404, 409, 412, 503, 507, body=_BODY, success=_SUCCESS),
)
async def create_episode(call: ChangeCall, parameters: Annotated[CreateParameters, Query()]) -> Response:
    """If any image can't be read, nothing is created, and the 422 names every such image."""
    return await put_episode(call, f"ep_{secrets.token_hex(12)}", parameters)


@router.put(
    "/episodes/{id}",
    response_model=Episode,
    **operation(404, 409, 412, 503, 507, body=_BODY, success=_SUCCESS),
)
async def put_episode(
    call: ChangeCall,
    id: Annotated[str, Path(pattern=f"^{NAME_PATTERN}$")],
    parameters: Annotated[CreateParameters, Query()],
) -> Response:
    """Creates the episode under this id, or replaces it atomically. Safe to retry."""
    address, episodes = call.address(id), call.service.episodes
    options = _options(parameters.model_dump(), given=call.request.query_params)
    episodes.writer.check(options)  # fail before the upload
    if not call.idempotency_key:  # a repeat finds the episode as its first try left it
        with suppress(NotFoundError):
            call.terms().check(await episodes.reader.header(address))
    return await run_upload(
        call,
        address,
        parameters,
        call.service.settings.max_images,
        lambda address, sent, terms: episodes.importer.put(address, sent, options, terms),
    )


@router.patch("/episodes/{id}", **change(body=json_body(EpisodePatch)))
async def update_episode(call: ChangeCall, id: str, _: NoParameters) -> Response:
    """Changes its options, and renames, merges or describes classes."""
    patch = await receive_json(call, EpisodePatch)
    options = _options(patch.model_dump(), given=patch.model_fields_set)
    names = {existing_label(old): call.label(new) for old, new in patch.rename_classes.items()}
    changed = [*options, *["class names"] * bool(names), *["descriptions"] * bool(patch.descriptions)]
    edit = renaming(f"Changed {', '.join(changed)}", names, options, merge=patch.merge)
    return await run_edit(call, id, await _describing(call, edit, patch.descriptions))


@router.patch("/episodes/{id}/classes", **change(body=json_body(ClassPatch)))
async def update_class(
    call: ChangeCall, id: str, parameters: Annotated[LabelParameters, Query()]
) -> Response:
    """Sets a class's `description`, or its `metadata`. Describing a new label makes a class with no images."""
    label, patch = existing_label(parameters.label), await receive_json(call, ClassPatch)
    given = patch.model_fields_set
    metadata = {label: clean_metadata(patch.metadata)} if "metadata" in given else {}
    descriptions = {label: patch.description} if "description" in given else {}

    def check(episode: StoredEpisode) -> moves.Moved:
        if not descriptions:
            class_of(episode.snapshot.members, label)
        return moves.unchanged(episode)

    edit = Change(f"Changed the {' and the '.join(sorted(given))} of {label}", check, metadata=metadata)
    return await run_edit(call, id, await _describing(call, edit, descriptions))


@router.delete("/episodes/{id}", status_code=204, **operation(404, 409, 412, 503))
async def delete_episode(call: ChangeCall, id: str, _: NoParameters) -> Response:
    """Deletes the episode and its pictures, those of its past too, at once."""

    async def delete(address: Address, terms: Terms) -> None:
        await call.service.episodes.writer.delete(address, terms)
        call.service.episodes.watcher.forget(address)

    return await run_change(call, call.address(id), delete)


@router.get("/episodes", **operation(409, 503))
async def list_episodes(call: ReadCall, parameters: Annotated[ListParameters, Query()]) -> EpisodeList:
    """The tenant's episodes, without their classes."""
    episodes, before = call.service.episodes, int(parameters.cursor) if parameters.cursor else None
    headers, after = await episodes.reader.page(call.tenant, parameters.limit, before)
    model = episodes.model.fingerprint
    return EpisodeList(
        episodes=[EpisodeSummary.from_header(id_, model, header) for id_, header in headers.items()],
        next_cursor=str(after) if after else None,
    )


@router.get("/episodes/{id}", response_model=Episode, **operation(404, 409, 503, 507))
async def get_episode(call: ReadCall, id: str, at: AtVersion) -> Response:
    """Its classes, and each support image's significance."""
    address, reader = call.address(id), call.service.episodes.reader
    if (
        call.header("if-none-match") == "*"
    ):  # an ETag doesn't stand for `pool_count` or `model`, so none matches
        return Response(status_code=304, headers={"ETag": (await reader.header_of(address, at.version)).etag})
    return await episode_reply(call, address, await reader.loaded(address, at.version), [])


@router.get("/episodes/{id}/report", **operation(404, 409, 503, 507))
async def get_report(call: ReadCall, id: str, at: AtVersion) -> Report:
    """Leave-one-out: each support image classified by the others. A class of one image has no accuracy."""
    return await call.service.episodes.reader.report(call.address(id), at.version)


async def _describing(call: Call, edit: Change, given: Mapping[str, str | None]) -> Change:
    """Only a label that is new must be within today's limit."""
    descriptions = await asyncio.to_thread(clean_descriptions, given, existing_label)

    def checked(episode: StoredEpisode) -> moves.Moved:
        for label in descriptions.keys() - episode.snapshot.classes.keys():
            call.label(label)
        return edit.edit(episode)

    return replace(edit, edit=checked, descriptions=descriptions)


def _options(values: dict[str, Any], given: Container[str]) -> ChangedOptions:
    values["normal"] = values["normal"] and existing_label(values["normal"])
    if crop := values["crop"]:
        values["crop"] = parse_box(crop) if isinstance(crop, str) else clean_box(crop)
    return cast(
        ChangedOptions, {name: values[name] for name in ChangedOptions.__annotations__ if name in given}
    )
