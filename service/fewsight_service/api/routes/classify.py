"""Queries."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from fewsight.results import Options
from fewsight_service.api.answers import Answer
from fewsight_service.api.http.context import QueryCall
from fewsight_service.api.http.openapi import images_body, operation
from fewsight_service.api.http.replies import json_reply
from fewsight_service.api.http.uploads import uploaded
from fewsight_service.api.schemas import BodyParameters, Classification, ClassifyParameters

router = APIRouter(tags=["Classify"])

_FIXED_ITEMS = 4  # an answer and its evidence
_HEATMAP_ITEMS = 32
_QUERIES = images_body("Multipart files under any field name, one image, a zip, or JSON.")


@router.post(
    "/episodes/{id}/classify", response_model=Classification, **operation(404, 409, 503, 507, body=_QUERIES)
)
async def classify(call: QueryCall, id: str, parameters: Annotated[ClassifyParameters, Query()]) -> Response:
    """An unreadable image gets an `error`, and the others are answered. If none is readable, it is a 422."""
    address, episodes = call.address(id), call.service.episodes
    options = Options(**parameters.model_dump(exclude=set(BodyParameters.model_fields)))
    async with uploaded(call, parameters) as listing:
        (header, support), outcomes = await episodes.predictor.classify(address, listing.entries, options)

    def build() -> Classification:
        answers = [
            Answer.of(entry.path, outcome, lambda at: (support.images[at].id, support.images[at].name))
            for entry, outcome in zip(listing.entries, outcomes, strict=True)
        ]
        model = episodes.model.fingerprint
        return Classification(
            episode_id=id, version=header.version, method=header.method, model=model, predictions=answers
        )

    return await json_reply(
        build,
        len(outcomes)
        * (_FIXED_ITEMS + min(options.top_k, header.class_count) + _HEATMAP_ITEMS * options.regions),
    )
