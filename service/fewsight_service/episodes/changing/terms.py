"""What a request asks of a change besides the change itself: when it may be made, and who follows its progress."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from fewsight_service.problems import StaleError
from fewsight_service.records import ETAG_DIGITS, Header

# A proxy that compresses a reply may weaken its ETag, or add the name of the encoding to it.
_ENTITY_TAG = re.compile(rf'\s*(?:W/)?"?(\*|[0-9]+(?:-[0-9a-f]{{{ETAG_DIGITS}}}(?:[-;]+\w+)?)?)"?\s*')


async def _go_ahead() -> None:
    pass


@dataclass
class Terms:
    if_match: str | None = None
    if_none_match: str | None = None
    undo_name: str | None = None
    job: str = ""  # under whose id the change leaves a receipt, so that it is made only once
    before_commit: Callable[[], Awaitable[None]] = _go_ahead
    """Raises if the change is no longer wanted."""
    staged_bytes: int = 0  # that the quota already counts, and that the change will free
    total: int = 0  # images
    read: int = 0
    embedded: int = 0

    @property
    def done(self) -> int:
        """All images are read before any is embedded. Embedding takes longer, unless they are large."""
        return min(self.total, (self.read + 3 * self.embedded) // 4)

    def count(self, done: int, total: int) -> None:
        """Set the progress of work that reads and embeds each image in one step."""
        self.read, self.embedded, self.total = done, done, total

    def check(self, header: Header | None) -> None:
        """Raise unless the episode is as the request expects it."""
        state = f"it is at version {header.version}, with the ETag {header.etag}" if header else "it is gone"
        if self.if_match is not None and not _matches(header, self.if_match):
            raise StaleError(
                "stale_version", f"The episode has changed since that view: {state}. Read it again."
            )
        if self.if_none_match is not None and _matches(header, self.if_none_match):
            raise StaleError("episode_exists", f"If-None-Match rules out this episode: {state}.")


def _matches(header: Header | None, field: str) -> bool:
    """Besides an ETag, a bare version number will do."""
    if not header:
        return False
    etag = header.etag.strip('"')
    tags = (match[1] for item in field.split(",") if (match := _ENTITY_TAG.fullmatch(item)))
    return any(tag in ("*", str(header.version)) or tag.startswith(etag) for tag in tags)
