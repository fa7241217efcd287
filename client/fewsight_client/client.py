"""A server."""

import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self, Unpack

from fewsight_client import queries
from fewsight_client.episode import Episode
from fewsight_client.errors import ApiError, FewsightError, ImageError, UnreachableError
from fewsight_client.images import File, Image, read_all
from fewsight_client.options import EpisodeOptions
from fewsight_client.results import Embedding, EpisodeSummary, Job, ModelInfo, Notice
from fewsight_client.transport import Transport, segment
from fewsight_client.uploads import Images, Item, Progress, Upload, gather

_DEFAULTS = EpisodeOptions(name=None, method="icrl", normal=None, detail="standard", ttl_seconds=None)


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
        labels: str | os.PathLike[str] | None = None,
        zip_encoding: str | None = None,
        skip_unreadable: bool = False,
        progress: Progress | None = None,
        **options: Unpack[EpisodeOptions],
    ) -> Episode:
        """From a folder, a zip, an export or each label's images, in place of any episode with that id.

        If it is interrupted, call it again with the same id: what has arrived is not sent again.
        """
        episode = self.episode(f"ep_{secrets.token_hex(12)}" if id is None else id)
        path = f"/episodes/{segment(episode.id)}"
        if images is None:
            self._transport.send("PUT", path, {**options, "empty": True}, safe=True)
            return episode
        upload = Upload(self._transport, path, progress, skip_unreadable)
        items = gather(
            self._transport, images, "support", None if labels is None else Path(labels).expanduser()
        )
        if isinstance(items, Path):
            upload.whole("PUT", "", {**options, "zip_encoding": zip_encoding}, items)
            return episode
        items.sort(
            key=lambda item: item.label != options.get("normal")
        )  # the first part must hold that class
        try:
            if (missing := _missing(episode, items, options)) is None:
                upload.in_parts(items, create=options)
                return episode
            episode.update(**_DEFAULTS | options)
            if missing:
                upload.done, upload.info = len(items) - len(missing), episode.info()
                upload.in_parts(missing)
        except (FewsightError, KeyboardInterrupt) as error:
            if upload.info:
                error.add_note(
                    f"{upload.done:,} of {len(items):,} images arrived. Send again with the id {episode.id} to go on."
                )
            raise
        return episode

    def embed(self, images: Iterable[Image]) -> Iterator[Embedding | ImageError]:
        """One vector of unit length an image, in order; for an unreadable image, its error."""
        return queries.stream(self._transport, "/embeddings", {}, read_all(images), "embeddings", Embedding)

    def job(self, id: str) -> Job:
        return Job(**self._transport.get(f"/jobs/{segment(id)}"))

    def cancel_job(self, id: str) -> None:
        self._transport.send("DELETE", f"/jobs/{segment(id)}", {}, safe=True)

    def model(self) -> ModelInfo:
        return ModelInfo(**self._transport.get("/model"))

    def is_ready(self) -> bool:
        try:
            return self._transport.send("GET", "/readyz", {}, safe=False).is_success
        except (ApiError, UnreachableError):
            return False


def _missing(episode: Episode, items: list[Item], options: EpisodeOptions) -> list[Item] | None:
    """The items that the episode lacks, if its support is a part of them. Otherwise it has to be replaced."""
    try:
        info = episode.info()
    except ApiError as error:
        if error.code != "episode_not_found":
            raise
        return None
    if info.normal != options.get("normal"):
        return None
    support = {
        (group.label, image.digest): image.metadata for group in info.classes for image in group.support
    }
    holdout = (
        {(image.label, image.digest) for image in episode.images("holdout")} if info.holdout_count else set()
    )
    missing, found = [], set()
    for item in items:
        key = (item.label or "", file.digest if isinstance(file := item.read(), File) else "")
        metadata = file.metadata if isinstance(file, File) else None
        if item.role == "support" and key in support and metadata in (None, support[key]):
            found.add(key)
        elif not (item.role == "holdout" and key in holdout):
            missing.append(item)
    return missing if len(found) == len(support) else None
