"""Why a request fails. Each error carries its HTTP status, a stable code, and a sentence naming the cause."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from fewsight.datasets.listing import Entry
from fewsight.errors import FewsightError, ImageError


@dataclass(frozen=True)
class BadImage:
    index: int
    name: str
    code: str
    message: str


class ServiceError(FewsightError):
    status: ClassVar[int]
    headers: ClassVar[dict[str, str]] = {}

    def __init__(self, code: str, detail: str, images: Sequence[BadImage] = ()) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.images = images


class UnparsableError(ServiceError):
    """The request can't be parsed."""

    status = 400


class UnauthorizedError(ServiceError):
    """API keys are on, and the request has no valid one."""

    status = 401
    headers: ClassVar = {"WWW-Authenticate": "Bearer"}


class ForbiddenError(ServiceError):
    """API keys are off, and the request comes from another site's page."""

    status = 403


class NotFoundError(ServiceError):
    """There is no such episode, class, image, version, tag, job or upload. Another tenant's is not found either."""

    status = 404


class StalledError(ServiceError):
    """The body stopped arriving."""

    status = 408


class ConflictError(ServiceError):
    """The episode as it stands doesn't allow this."""

    status = 409


class StaleError(ServiceError):
    """The episode is not as `If-Match` or `If-None-Match` expects it. Nothing was changed."""

    status = 412


class TooLargeError(ServiceError):
    """Over a limit or the tenant's quota."""

    status = 413


class UnsupportedError(ServiceError):
    """The body's type or encoding is not accepted."""

    status = 415


class InvalidError(ServiceError):
    """A parameter, a label or an image is invalid."""

    status = 422


class OverloadedError(ServiceError):
    """Too many requests are pending. Nothing was done."""

    status = 429
    headers: ClassVar = {"Retry-After": "1"}


class RefusedError(ServiceError):
    """The store refuses the service's credentials or one of its commands. Trying again won't help."""

    status = 500


class UnavailableError(ServiceError):
    """The store or the model is unavailable, or the episode is being rebuilt."""

    status = 503
    headers: ClassVar = {"Retry-After": "2"}


class FullError(ServiceError):
    """The store is full. Nothing was changed."""

    status = 507


def unreadable(entries: Sequence[Entry], results: Sequence[object]) -> ServiceError:
    """Names every entry whose result is an ImageError."""
    bad = [
        BadImage(index, entry.path, result.code, result.message)
        for index, (entry, result) in enumerate(zip(entries, results, strict=True))
        if isinstance(result, ImageError)
    ]
    detail = f"{len(bad):,} of {len(entries):,} images can't be read. {bad[0].name}: {bad[0].message}"
    return InvalidError("unreadable_images", detail, bad)
