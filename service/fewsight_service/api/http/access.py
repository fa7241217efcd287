"""Who is asking, and whether there is room. Both are decided before any of the body is read."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from fewsight_service.problems import ForbiddenError, OverloadedError, UnauthorizedError, UnavailableError
from fewsight_service.settings import DEFAULT_TENANT, Settings, is_loopback
from fewsight_service.tasks import Shares
from fewsight_service.telemetry import metrics

Kind = Literal["query", "change", "read"]

_LAST_POLL_SECONDS = 2


class Tenants:
    def __init__(self, settings: Settings) -> None:
        # By digest, so that the time a look-up takes says nothing about the keys.
        self._by_key = {_digest(key.get_secret_value()): tenant for tenant, key in settings.api_keys}
        self._any_host = settings.allow_anonymous

    def identify(self, headers: Headers) -> str:
        if not self._by_key:
            self._refuse_other_sites(headers)
            return DEFAULT_TENANT
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthorizedError("missing_key", "Send an API key, as `Authorization: Bearer KEY`.")
        if not (tenant := self._by_key.get(_digest(key.strip()))):
            raise UnauthorizedError("invalid_key", "The API key is not known.")
        return tenant

    def _refuse_other_sites(self, headers: Headers) -> None:
        """Any page can make a browser post to localhost, or point its own name at 127.0.0.1 and read too."""
        host = headers.get("host", "localhost")
        if site := headers.get("sec-fetch-site"):
            foreign = site not in ("same-origin", "none")
        else:
            foreign = headers.get("origin", host).rpartition("://")[2] != host
        if foreign:
            raise ForbiddenError("cross_site_request", "Without API keys, other sites' pages are refused.")
        if not (self._any_host or is_loopback(_host_name(host))):
            raise ForbiddenError(
                "foreign_host",
                "Without API keys, the service answers only as localhost. To serve other names, "
                "set FEWSIGHT_API_KEYS or pass --allow-anonymous.",
            )


class Admission:
    """Each kind has its own allowance, so that a flood of one doesn't lock the others out. Tenants share each."""

    def __init__(self, limits: dict[Kind, int]) -> None:
        self._places = {kind: Shares(limit) for kind, limit in limits.items()}
        self._draining = False
        self._job_ended = float("-inf")
        for kind, limit in limits.items():
            metrics.PENDING.labels(kind).set(0)
            metrics.PENDING_LIMIT.labels(kind).set(limit)

    @contextmanager
    def admit(self, kind: Kind) -> Iterator[None]:
        if self._draining and kind == "change":
            raise UnavailableError(
                "draining", "This replica is stopping, and takes no new change. Try again."
            )
        if not self._places[kind].has_room():
            raise OverloadedError(
                "overloaded",
                f"The limit of {self._places[kind].limit} pending {kind} requests is reached. Try again.",
            )
        with self._place(kind):
            yield

    @contextmanager
    def hold(self, kind: Kind) -> Iterator[None]:
        """A place, for work that goes on after its admitted request."""
        try:
            with self._place(kind):
                yield
        finally:
            if self._draining:
                self._job_ended = time.monotonic()

    def drain(self) -> None:
        """Refuses new changes from now on."""
        self._draining = True

    @property
    def is_drained(self) -> bool:
        """Whether every change has ended, and each job's client has had time to ask how."""
        return not self._places["change"].taken and time.monotonic() > self._job_ended + _LAST_POLL_SECONDS

    @contextmanager
    def _place(self, kind: Kind) -> Iterator[None]:
        with self._places[kind].hold(), metrics.PENDING.labels(kind).track_inprogress():
            yield


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
