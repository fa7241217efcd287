"""Requests, sent again only where that is safe."""

import itertools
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

_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_PERHAPS_DONE = (502, 503, 504)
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
        self._retries = retries

    @cached_property
    def limits(self) -> dict[str, int]:
        return ModelInfo(**self.get("/model")).limits

    def get(self, path: str, **params: Any) -> Any:
        return self.send("GET", path, params, safe=True).json()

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
        safe: bool,
        stream: bool = False,
        **request: Any,
    ) -> httpx.Response:
        """`safe` says that doing it twice is the same as doing it once."""
        query = {name: value for name, value in params.items() if value is not None}
        for attempt in itertools.count():
            is_last, wait = attempt >= self._retries, min(0.25 * 2**attempt, 8)
            try:
                response = self.http.send(
                    self.http.build_request(method, path, params=query, **request), stream=stream
                )
                if not response.is_success:
                    response.read()
            except httpx.TransportError as error:
                if is_last or not (safe or isinstance(error, _UNSENT)):
                    raise self._unreachable(error) from error
            else:
                if response.is_success:
                    break
                wait = max(wait, _retry_after(response))
                may_retry = response.status_code == 429 or (safe and response.status_code in _PERHAPS_DONE)
                if is_last or not may_retry or wait > _LONGEST_WAIT:
                    raise ApiError(_problem(response))
            time.sleep(wait)
        if response.headers.get("content-type", "").startswith("text/html"):
            raise FewsightError(
                f"{response.url.path} answered with a web page. Is the URL a Fewsight server's?"
            )
        return response

    @contextmanager
    def download(self, path: str, **params: Any) -> Iterator[Iterator[bytes]]:
        try:
            with closing(self.send("GET", path, params, safe=True, stream=True)) as response:
                yield response.iter_bytes()
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: httpx.TransportError) -> UnreachableError:
        address = self.http.base_url.copy_with(userinfo=b"")
        return UnreachableError(f"No answer from {address}: {str(error) or type(error).__name__}")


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
