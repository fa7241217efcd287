"""Queries, and how they and the holdout fare."""

from base64 import b64encode
from dataclasses import fields
from itertools import chain
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fewsight.datasets.animations import Animations
from fewsight.datasets.listing import metadata_of, parse_box
from fewsight.errors import FewsightError, ImageError
from fewsight.images import media_type
from fewsight.results import Options
from fewsight_service.api.answers import Answer, Failure
from fewsight_service.api.http.context import QueryCall, ReadCall, existing_label
from fewsight_service.api.http.openapi import QUERIES_BODY, operation
from fewsight_service.api.http.replies import json_reply
from fewsight_service.api.http.uploads import uploaded
from fewsight_service.api.requests import (
    AnswerParameters,
    BodyParameters,
    ClassifyParameters,
    NoParameters,
)
from fewsight_service.api.schemas import (
    Activity,
    Classification,
    Day,
    Embedding,
    Embeddings,
    VersionEvaluation,
)
from fewsight_service.problems import InvalidError

router = APIRouter(tags=["Classify"])

_FIXED_ITEMS = 4  # an answer and its evidence
_HEATMAP_ITEMS = 32


@router.post(
    "/episodes/{id}/classify",
    response_model=Classification,
    **operation(404, 409, 503, 507, body=QUERIES_BODY),
)
async def classify(call: QueryCall, id: str, parameters: Annotated[ClassifyParameters, Query()]) -> Response:
    """An unreadable image gets an `error`, and the others are answered. If none is readable, it is a 422."""
    address, episodes = call.address(id), call.service.episodes
    asked, animations = _asked(parameters), Animations()
    async with uploaded(call, parameters, call.service.settings.max_queries) as listing:
        done = await episodes.predictor.classify(
            address,
            animations.watching(listing.entries),
            asked,
            parameters.version,
            parameters.keep,
            with_pictures=parameters.pictures,
            is_activity=parameters.activity,
        )
    (header, support), outcomes = done.episode, done.answers

    def build() -> Classification:
        answers = [
            Answer.of(entry.path, outcome, support.origin)
            for entry, outcome in zip(listing.entries, outcomes, strict=True)
        ]
        for answer in chain(answers, *(each.objects or () for each in answers)):
            answer.metadata = metadata_of(support.snapshot.metadata.get(answer.label or "", ""))
        for place, image_id in done.kept.items():
            answers[place].id = image_id
        for place, picture in done.pictures.items():
            answers[place].picture = f"data:{media_type(picture)};base64,{b64encode(picture).decode()}"
        model = episodes.model.fingerprint
        return Classification(
            episode_id=id,
            version=header.version,
            method=header.method,
            model=model,
            predictions=answers,
            warnings=done.warnings + animations.warnings,
        )

    return await json_reply(
        build,
        sum(1 + len(getattr(each, "objects", None) or ()) for each in outcomes)
        * (
            _FIXED_ITEMS
            + min(parameters.top_k, header.class_count)
            + _HEATMAP_ITEMS * (parameters.regions + parameters.pictures)
        ),
    )


@router.post("/embeddings", response_model=Embeddings, **operation(503, 507, body=QUERIES_BODY))
async def embed(call: QueryCall, parameters: Annotated[BodyParameters, Query()]) -> Response:
    """One vector for each image, for your own search or clustering. Nothing is stored."""
    episodes = call.service.episodes
    async with uploaded(call, parameters, call.service.settings.max_queries) as listing:
        vectors = await episodes.predictor.vectors(listing.entries)

    def build() -> Embeddings:
        embeddings = [
            Embedding(name=entry.path, vector=None, error=Failure(code=each.code, message=each.message))
            if isinstance(each, ImageError)
            else Embedding(name=entry.path, vector=each, error=None)
            for entry, each in zip(listing.entries, vectors, strict=True)
        ]
        return Embeddings(model=episodes.model.fingerprint, embeddings=embeddings)

    return await json_reply(build, _HEATMAP_ITEMS * len(vectors))


@router.get("/episodes/{id}/evaluation", **operation(404, 409, 503, 507))
async def get_evaluation(
    call: ReadCall, id: str, parameters: Annotated[AnswerParameters, Query()]
) -> VersionEvaluation:
    """Scores today's holdout. Images that repeat the support are named in `leaks`, and not scored."""
    async with call.cancel_on_disconnect():
        header, evaluation, accepted = await call.service.episodes.measurer.evaluate(
            call.address(id), parameters.version, _asked(parameters)
        )
    return VersionEvaluation(version=header.version, accepted=accepted, **vars(evaluation))


@router.get("/episodes/{id}/activity", **operation(404, 409, 503))
async def get_activity(call: ReadCall, id: str, _: NoParameters) -> Activity:
    """Counts of its queries by day, across replicas, and whether they have drifted."""
    tallies, drift = await call.service.episodes.watcher.activity(call.address(id))
    days = [
        Day(
            date=day,
            queries=each.queries,
            labels=dict(each.labels.most_common()),
            unknown_share=each.unknown / each.queries,
            mean_confidence=each.confidence / each.queries,
        )
        for day, each in tallies.items()
    ]
    return Activity(days=days, drift=drift)


def _asked(parameters: AnswerParameters) -> dict[str, Any]:
    values = parameters.model_dump(include={field.name for field in fields(Options)}, exclude_none=True)
    values["classes"] = tuple(sorted(set(map(existing_label, parameters.classes)))) or None
    if "box" in values:
        values["box"] = parse_box(values["box"])
    try:
        Options(**values)  # fail before the upload
    except FewsightError as error:
        raise InvalidError("invalid_parameter", str(error)) from None
    return values
