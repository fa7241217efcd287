"""Requests. Each is safe to send again, since a change carries a key by which the server knows a repeat."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from fewsight_client.errors import ApiError, FewsightError, UnreachableError
from fewsight_client.results import ModelInfo, Notice, Problem

PASSING = (408, 429, 502, 503, 504)  # the statuses that sending again may mend
_LONGEST_CHANGE = 3600  # seconds for which a change may outlast timeouts without using up its retries
_LONGEST_WAIT = 300  # seconds; a server that asks for more gets its refusal raised


class Transport:
    def __init__(
        self, url: str, api_key: str | None, timeout: float, retries: int, warn: Callable[[Notice], None]
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise FewsightError(f"The URL must begin with http:// or https://, and {url!r} doesn't.")
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise FewsightError("The API key holds a character that no key has.")
        try:
            self.http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx.Timeout(timeout, connect=min(10, timeout)),
            )
        except httpx.InvalidURL as error:
            raise FewsightError(f"The URL is invalid: {error}") from None
        self.warn = warn
        self.retries = retries

    @cached_property
    def limits(self) -> dict[str, int]:
        return ModelInfo(**self.get("/model")).limits

    def get(self, path: str, **params: Any) -> Any:
        return self.send("GET", path, params).json()

    def pages(self, path: str, field: str, **params: Any) -> Iterator[Any]:
        params.setdefault("limit", 1000)
        while True:
            yield from (page := self.get(path, **params))[field]
            if not page["next_cursor"]:
                return
            params["cursor"] = page["next_cursor"]

    def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any],
        *,
        retries: int | None = None,
        stream: bool = False,
        **request: Any,
    ) -> httpx.Response:
        query = {name: value for name, value in params.items() if value is not None}
        patience = time.monotonic() + _LONGEST_CHANGE * ("Idempotency-Key" in request.get("headers", ()))
        failures, most = 0, self.retries if retries is None else retries
        failure: FewsightError
        while True:
            wait = backoff(failures)
            if hasattr(request.get("content"), "seek"):
                request["content"].seek(0)
            try:
                response = self.http.send(
                    self.http.build_request(method, path, params=query, **request), stream=stream
                )
                if response.is_success:
                    break
                response.read()
                failure, timed_out = ApiError(_problem(response)), response.status_code == 504
                wait = max(wait, _retry_after(response))
                if response.status_code not in PASSING or wait > _LONGEST_WAIT:
                    raise failure
            except httpx.TransportError as error:
                failure, timed_out = self._unreachable(error), isinstance(error, httpx.ReadTimeout)
            # A change that is still at work is no failure: its repeat waits for it.
            failures += not (most and timed_out and time.monotonic() < patience and self.is_ready())
            if failures > most:
                raise failure
            time.sleep(wait)
        if response.headers.get("content-type", "").startswith("text/html"):
            raise FewsightError(
                f"{response.url.path} answered with a web page. Is the URL a Fewsight server's?"
            )
        if not stream:  # or a cycle in httpx keeps the request's body until the next garbage collection
            response.stream = httpx.ByteStream(b"")
        return response

    def is_ready(self) -> bool:
        try:
            return self.send("GET", "/readyz", {}, retries=0).is_success
        except (ApiError, UnreachableError):
            return False

    @contextmanager
    def download(self, path: str, **params: Any) -> Iterator[Iterator[bytes]]:
        try:
            with closing(self.send("GET", path, params, stream=True)) as response:
                yield response.iter_bytes()
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: httpx.TransportError) -> UnreachableError:
        address = self.http.base_url.copy_with(userinfo=b"")
        failure = UnreachableError(f"No answer from {address}: {str(error) or type(error).__name__}")
        failure.__cause__ = error
        return failure


def keyed(headers: Mapping[str, str], key: str | None = None) -> dict[str, str]:
    """The headers for all tries of one change."""
    return {**headers, "Idempotency-Key": key or secrets.token_urlsafe(18)}


def backoff(failures: int) -> float:
    return min(0.25 * 2.0**failures, 8)


def segment(text: str | int) -> str:
    """Text as one part of a path. An empty one, dots or a slash would name another route."""
    if not str(text).strip(".") or "/" in str(text):
        raise FewsightError(f"{text!r} is no id, tag or version.")
    return quote(str(text), safe="")


def _retry_after(response: httpx.Response) -> float:
    value = response.headers.get("retry-after", "0")
    with suppress(ValueError):
        return int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def _problem(response: httpx.Response) -> Problem:
    with suppress(ValidationError):
        return Problem.model_validate_json(response.content)
    detail = f"The server, or a proxy before it, answered {response.status_code} {response.reason_phrase}."
    return Problem(status=response.status_code, code="http_error", detail=detail)
