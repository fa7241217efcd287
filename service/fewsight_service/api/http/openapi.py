"""The parts of the OpenAPI document that FastAPI can't see, as the routes read their own bodies."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fewsight_service import problems
from fewsight_service.api.http.errors import MEDIA_TYPE
from fewsight_service.api.http.examples import example
from fewsight_service.api.requests import (
    ClassPatch,
    EncodedImages,
    EpisodePatch,
    FileList,
    ImageMoves,
    ImagePatch,
    NewEpisode,
    TagTarget,
    UploadList,
)
from fewsight_service.api.schemas import Episode, Job, Problem

_REFERENCE = "#/components/schemas/{model}"
_ERRORS = {error.status: error for error in problems.ServiceError.__subclasses__()}
BINARY = {"schema": {"type": "string", "format": "binary"}}

_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "The `ETag` of the view that the change is made from. 412 if the episode has changed since.",
    "schema": {"type": "string"},
}
_IF_NONE_MATCH = {
    "name": "If-None-Match",
    "in": "header",
    "description": "`*` makes the change only if there is no such episode yet, and is otherwise a 412.",
    "schema": {"type": "string"},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "New for each change. A repeat gives the first one's outcome, and does nothing.",
    "schema": {"type": "string", "maxLength": 255},
}
_UNDO_NAME = {
    "name": "Undo-Name",
    "in": "header",
    "description": "A name of your own, by which `POST /episodes/{id}/undo/{name}` takes the change back.",
    "schema": {"type": "string", "maxLength": 64},
}
_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`respond-async` makes the upload a job, and answers once the body is in.",
    "schema": {"type": "string"},
}
LOCATION = {"Location": {"schema": {"type": "string"}}}
ACCEPTED = {"model": Job, "description": "With `Prefer: respond-async`.", "headers": LOCATION}
PICTURE = {"content": {"image/jpeg": BINARY, "image/png": BINARY}}

_ALWAYS = (401, 403, 422, 429)
_WITH_STORE = (500,)
_WITH_BODY = (400, 408, 413, 415)


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    return {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {
            "description": _ERRORS[status].__doc__,
            "headers": {name: {"schema": {"type": "string"}} for name in _ERRORS[status].headers},
            "content": {MEDIA_TYPE: _schema(Problem)},
        }
        for status in sorted(statuses)
    }


def operation(
    *statuses: int, body: dict[str, Any] | None = None, success: dict[int | str, dict[str, Any]] | None = None
) -> dict[str, Any]:
    """A route decorator's arguments, for a route that needs a key and may also fail with `statuses`."""
    extra: dict[str, Any] = {"security": [{"key": []}, {}]}
    if 412 in statuses:
        extra["parameters"] = [
            _IF_MATCH,
            _IF_NONE_MATCH,
            _IDEMPOTENCY_KEY,
            _UNDO_NAME,
            *[_PREFER] * (202 in (success or {})),
        ]
    if body:
        extra["requestBody"] = {"required": True, **body}
    responses = errors(
        *statuses, *_ALWAYS, *(_WITH_BODY if body else ()), *(_WITH_STORE if 503 in statuses else ())
    )
    return {"openapi_extra": extra, "responses": responses | (success or {})}


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    return {"content": {"application/json": _schema(model)}}


def images_body(description: str, json: type[BaseModel] = EncodedImages) -> dict[str, Any]:
    files = {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"type": "array", "items": BINARY["schema"]},
    }
    content = {"multipart/form-data": {"schema": files}, "application/json": _schema(json)}
    return {"description": description, "content": content | {"application/zip": BINARY, "image/*": BINARY}}


SUPPORT_BODY = images_body(
    "Multipart files whose field names are their labels, a zip with a folder for each class, or JSON. "
    "With `?label=`, also one image."
)
EPISODE_BODY = images_body(
    f"{SUPPORT_BODY['description']} JSON may give `descriptions`, with images or without.", NewEpisode
)
QUERIES_BODY = images_body("Multipart files under any field name, one image, a zip, or JSON.")


def change(**more: Any) -> dict[str, Any]:
    """`operation`, for a route that changes an existing episode and answers with it."""
    return {"response_model": Episode, **operation(404, 409, 412, 413, 503, 507, **more)}


def upload(body: dict[str, Any]) -> dict[str, Any]:
    return change(body=body | {"required": False}, success={202: ACCEPTED})


def complete(document: dict[str, Any], *, has_keys: bool) -> None:
    models = (
        Problem,
        ClassPatch,
        EncodedImages,
        EpisodePatch,
        FileList,
        ImageMoves,
        ImagePatch,
        NewEpisode,
        TagTarget,
        UploadList,
    )
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
    document["components"]["schemas"] |= schemas["$defs"]
    description = "Needed when the service has FEWSIGHT_API_KEYS."
    document["components"]["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer", "description": description}
    }
    for path, routes in document["paths"].items():
        for route in routes.values():
            source = example(route["operationId"], path, has_keys=has_keys)
            route["x-codeSamples"] = [{"lang": "Shell", "source": source}]
            for parameter in route.get("parameters", ()):  # a query can leave a value out, but has no null
                parameter["schema"] |= parameter["schema"].pop("anyOf", [{}])[0]
