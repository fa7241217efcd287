"""What a route is given: the running service, and the caller once admitted."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from fewsight.datasets.listing import clean_label
from fewsight_service.api.http.access import Admission, Kind, Tenants
from fewsight_service.episodes import UseCases
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.loading.reader import not_found
from fewsight_service.problems import InvalidError
from fewsight_service.records import Address
from fewsight_service.settings import NAME_PATTERN, Settings
from fewsight_service.tasks import Shares, current_tenant


class Service:
    def __init__(self, settings: Settings, episodes: UseCases) -> None:
        self.settings = settings
        self.episodes = episodes
        self.tenants = Tenants(settings)
        self.admission = Admission(
            {
                "query": settings.max_pending_queries or max(64, 2 * episodes.window),
                "change": settings.max_pending_changes,
                "read": settings.max_pending_reads,
            }
        )
        self.parsing = Shares(1)  # a parsed JSON body or zip directory is held in memory


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


@dataclass(frozen=True)
class Call:
    request: Request
    service: Service
    tenant: str
    content: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    """Of a change's body, as it was understood. It is kept up only if there is an `idempotency_key`."""

    def address(self, episode_id: str) -> Address:
        address = Address(self.tenant, episode_id[:80])
        if not re.fullmatch(NAME_PATTERN, episode_id):
            raise not_found(address)
        self.request.state.episode = episode_id
        return address

    def header(self, name: str) -> str | None:
        return ",".join(self.request.headers.getlist(name)) or None

    def terms(self) -> Terms:
        if (name := self.header("undo-name")) and not re.fullmatch(NAME_PATTERN, name):
            raise InvalidError(
                "invalid_parameter", "Undo-Name: give 1 to 64 letters, digits, dashes or underscores."
            )
        return Terms(self.header("if-match"), self.header("if-none-match"), name)

    @property
    def prefers_async(self) -> bool:
        return bool(re.search(r"(?i)\brespond-async\b", self.header("prefer") or ""))

    @property
    def idempotency_key(self) -> str | None:
        key = self.header("idempotency-key")
        if key and not re.fullmatch(r"[ -~]{1,255}", key):
            raise InvalidError("invalid_parameter", "Idempotency-Key: give 1 to 255 characters of ASCII.")
        return key

    def digest(self) -> str:
        """Of all that the request asks for, once its body has been read."""
        scope, query = self.request.scope, sorted(self.request.query_params.multi_items())
        asked = scope["method"], scope["route"].path, scope["path_params"], query, self.content.hexdigest()
        return hashlib.sha256(repr(asked).encode()).hexdigest()[:32]

    def path(self, route: str) -> str:
        """As the client must ask for it."""
        return f"{self.request.scope['root_path']}{route}"

    def label(self, text: str) -> str:
        return clean_label(text, self.service.settings.max_label_length)

    @asynccontextmanager
    async def cancel_on_disconnect(self) -> AsyncIterator[None]:
        """Cancels the block if the client leaves. The body must have been read."""

        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            scope.reschedule(0)

        try:
            async with asyncio.timeout(None) as scope:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if scope.expired():
                raise ClientDisconnect from None
            raise


def existing_label(text: str) -> str:
    """It may date from when the limit was higher."""
    return clean_label(text, max_length=3 * len(text))  # NFC can triple a text's length


def _admitted(kind: Kind) -> Any:
    async def admit(request: Request) -> AsyncIterator[Call]:
        service = service_of(request)
        tenant = request.state.tenant = service.tenants.identify(request.headers)
        current_tenant.set(tenant)
        _check_query(request.scope["query_string"])
        with service.admission.admit(kind):
            yield Call(request, service, tenant)

    return Depends(admit)


def _check_query(query: bytes) -> None:
    """Starlette would replace bytes that aren't text, and keep only the last of a repeated parameter."""
    try:
        names = Counter(
            name for name, _ in parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
        )
    except UnicodeError:
        raise InvalidError("invalid_parameter", "The query string is not UTF-8.") from None
    for name, count in names.items():
        if count > 1 and name != "classes":
            raise InvalidError("invalid_parameter", f"query.{name[:64]}: given {count} times.")


QueryCall = Annotated[Call, _admitted("query")]
ChangeCall = Annotated[Call, _admitted("change")]
ReadCall = Annotated[Call, _admitted("read")]
