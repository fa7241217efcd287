"""Every failure as application/problem+json."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from fewsight.datasets.listing import LayoutError, LayoutLimitError
from fewsight.datasets.marks import CropError
from fewsight.datasets.words import WordsError
from fewsight.errors import DeviceError
from fewsight_service.api.schemas import Problem
from fewsight_service.problems import (
    BadImage,
    ConflictError,
    InvalidError,
    ServiceError,
    TooLargeError,
    UnavailableError,
    UnparsableError,
)
from fewsight_service.telemetry import logs, metrics

MEDIA_TYPE = "application/problem+json"
CLIENT_LEFT = 499  # for logs and metrics: nobody receives it
EXPECTED = (ServiceError, LayoutError, DeviceError, RequestValidationError, HTTPException, ClientDisconnect)


def problem(
    status: int,
    code: str,
    detail: str,
    images: Sequence[BadImage] = (),
    headers: Mapping[str, str] | None = None,
    readings: dict[str, str] | None = None,
) -> Response:
    title = HTTPStatus(status).phrase
    body = Problem(
        title=title, status=status, code=code, detail=detail, errors=list(images) or None, readings=readings
    )
    return Response(body.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


def bug() -> Response:
    where = f"The log has the cause, under the request id {logs.request_id.get()}."
    return problem(500, "internal_error", f"This is a bug in Fewsight. {where}")


async def respond(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    if isinstance(error, HTTPException):
        return _routing_problem(request, error)
    readings = error.readings if isinstance(error, LayoutError) else None
    error = _translate(error)
    request.state.code = error.code
    if error.code in metrics.REFUSAL_REASONS:
        metrics.REFUSALS.labels(error.code).inc()
    if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR and error.__cause__:
        request.state.cause = f"{type(error.__cause__).__name__}: {error.__cause__}"
    return problem(error.status, error.code, error.detail, error.images, error.headers, readings)


def describe(errors: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's findings in a sentence. They are named by place: the input itself may be huge."""
    findings = []
    for error in errors[:5]:
        place = ".".join(str(part)[:64] for part in error["loc"]) or "The body"
        findings.append(
            f"{place}: {'not known here' if error['type'] == 'extra_forbidden' else error['msg']}."
        )
    return " ".join(findings)


def _translate(error: Exception) -> ServiceError:
    match error:
        case ServiceError():
            return error
        case LayoutLimitError():
            return TooLargeError(error.code, error.message)
        case WordsError() | CropError() | LayoutError(code="no_objects"):
            return ConflictError(error.code, error.message)
        case LayoutError(code="bad_zip"):
            return UnparsableError(error.code, error.message)
        case LayoutError():
            return InvalidError(error.code, error.message)
        case RequestValidationError():
            return InvalidError("invalid_parameter", describe(error.errors()))
    return UnavailableError("model_unavailable", str(error))


def _routing_problem(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    headers = dict(error.headers or {})
    # The router's own Allow names only the first route with this path.
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        path = getattr(request.scope.get("route"), "path", None)
        if methods := request.app.openapi()["paths"].get(path):
            headers["Allow"] = ", ".join([*methods, *["head"] * ("get" in methods)]).upper()
    detail = f"There is no {request.method} at this path. /docs lists the routes."
    return problem(status, status.name.lower(), detail, headers=headers)
