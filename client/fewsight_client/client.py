"""A server."""

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Self, Unpack

from fewsight_client import queries
from fewsight_client.episode import Episode
from fewsight_client.errors import ImageError
from fewsight_client.images import Image, read_all
from fewsight_client.options import CreateOptions
from fewsight_client.results import Embedding, EpisodeSummary, Job, ModelInfo, Notice
from fewsight_client.transport import Transport, segment
from fewsight_client.uploads import Images, Uploader


def _log(notice: Notice) -> None:
    logging.getLogger("fewsight_client").warning("%s", notice.message)


class Client:
    """May be used from several threads. The server's warnings go to `on_warning`, and by default to the log."""

    def __init__(
        self,
        url: str = "http://localhost:8000",
        api_key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 6,
        on_warning: Callable[[Notice], None] = _log,
    ) -> None:
        self._transport = Transport(url, api_key, timeout, retries, on_warning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.http.close()

    def episode(self, id: str) -> Episode:
        """A handle, without a request."""
        return Episode(id, self._transport)

    def episodes(self) -> Iterator[EpisodeSummary]:
        """Newest first."""
        return (EpisodeSummary(**row) for row in self._transport.pages("/episodes", "episodes"))

    def create(
        self,
        images: Images | None = None,
        *,
        id: str | None = None,
        overwrite: bool = True,
        **options: Unpack[CreateOptions],
    ) -> Episode:
        """From a folder, a zip, an export or each label's images, and any `descriptions`, as one change.

        It replaces any episode with that id; with `overwrite=False` that is refused, as `episode_exists`.
        If it is interrupted, call it again with the same id: what has arrived is not sent again.
        """
        episode = self.episode(f"ep_{secrets.token_hex(12)}" if id is None else id)
        conditions = {} if overwrite else {"If-None-Match": "*"}
        Uploader(self._transport, episode.id, None, dict(options), conditions).send(images)
        return episode

    def embed(self, images: Iterable[Image]) -> Iterator[Embedding | ImageError]:
        """One vector of unit length an image, in order; for an unreadable image, its error."""
        return queries.stream(self._transport, "/embeddings", {}, read_all(images), "embeddings", Embedding)

    def job(self, id: str) -> Job:
        return Job(**self._transport.get(f"/jobs/{segment(id)}"))

    def cancel_job(self, id: str) -> None:
        self._transport.send("DELETE", f"/jobs/{segment(id)}", {})

    def model(self) -> ModelInfo:
        return ModelInfo(**self._transport.get("/model"))

    def is_ready(self) -> bool:
        return self._transport.is_ready()
