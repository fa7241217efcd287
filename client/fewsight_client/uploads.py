"""Images into an episode as one change: in one request if they fit it, or else staged in parts and committed."""

import hashlib
import io
import itertools
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from httpx import Response

from fewsight_client.errors import ApiError, FewsightError, ImageError
from fewsight_client.images import PART_BYTES, File, Image, body, parts, printable, too_large
from fewsight_client.options import by_label, in_a_query
from fewsight_client.results import EpisodeInfo, Job, Notice, Problem, Role, Upload
from fewsight_client.sources import Source, in_hand, on_disk, walk
from fewsight_client.transport import PASSING, Transport, backoff, keyed, segment

Images = str | os.PathLike[str] | Mapping[Any, Iterable[Image]] | Iterable[Image]

ROUTES: dict[Role, str] = {"support": "support", "holdout": "holdout", "pool": "pool", "reject": "rejects"}
PART = 250
_POLL_SECONDS = 0.2
_STAGE_AGAIN = ("upload_not_found", "upload_incomplete")


@dataclass
class Uploader:
    transport: Transport
    episode: str
    role: Role | None  # None creates the episode
    params: dict[str, Any]
    conditions: Mapping[str, str]
    _left_out: dict[str, Notice] = field(default_factory=dict)  # what can't be read here, by its path
    _total: int = 0

    def send(self, images: Images | None) -> EpisodeInfo:
        labels, self._progress = self.params.pop("labels", None), self.params.pop("progress", None)
        descriptions = by_label(self.params.pop("descriptions", None) or {})
        self._body = {"descriptions": descriptions} if descriptions else None  # so any images are staged
        self._crop = self.params.pop("crop", None)
        self.params["crop"] = in_a_query(self._crop)
        if images is None:
            info = self._change({"empty": True}, json=self._body)
        elif isinstance(images, str | os.PathLike) and (path := Path(images).expanduser()).is_dir():
            info = self._folder(path, None if labels is None else Path(labels).expanduser())
        elif labels is not None:
            raise FewsightError("A label file goes with a folder. Unpack a zip, or put the file into it.")
        elif isinstance(images, str | os.PathLike) and self._body:
            path.stat()  # a mistyped path is told as it is without descriptions
            info = self._staged([on_disk(path, f"{path.stem.lstrip('.')}.zip")], {"source": "picked"})
        elif isinstance(images, str | os.PathLike):
            with path.open("rb") as file:
                info = self._change({"filename": printable(path.name)}, content=file)
        else:
            info = self._in_hand(images)
        warnings = [  # such a file was sent empty, and that is all that the server knows of it
            self._left_out.pop(each.name or "", each) if each.code == "unreadable_image" else each
            for each in info.warnings
        ] + list(self._left_out.values())
        for notice in warnings:
            self.transport.warn(notice)
        self._report(2 * (total := self._total or len(info.added or ())), total)
        return info.model_copy(update={"warnings": warnings})

    @property
    def _is_labelled(self) -> bool:
        return self.role not in ("pool", "reject")

    def _folder(self, folder: Path, labels: Path | None) -> EpisodeInfo:
        if not (sources := list(walk(folder))):
            raise FewsightError(f"{printable(folder)} holds no files.")
        listing = {"root": printable(folder.resolve().as_posix())}
        if labels:  # under a hidden path, which no file of the folder has
            sources.append(on_disk(labels, f".labels/{labels.name}"))
            listing["labels"] = sources[-1].path
        return self._staged(sources, {**listing, "source": "folder"})

    def _in_hand(self, images: Mapping[Any, Iterable[Image]] | Iterable[Image]) -> EpisodeInfo:
        if isinstance(images, Mapping) and not self._is_labelled:
            raise TypeError("These images must be a folder, a zip, or a list of images.")
        with tempfile.SpooledTemporaryFile(PART_BYTES) as spool:
            sources = list(in_hand(images, spool))
            if self._is_labelled and any(each.label is None and each.objects is None for each in sources):
                raise TypeError(
                    "These images must be a folder, a zip, a mapping from each label to its images, "
                    "or a list of `Example` with `objects`."
                )
            if (
                self._body
                or len(list(parts(sources, lambda each: each.size, PART, self.transport.limits))) > 1
            ):
                return self._staged(sources, {"source": "images"})
            files = [
                File(each.path, self._image(each), each.label, each.metadata, each.objects)
                for each in sources
            ]
        params, request = body(files)
        return self._change(params, **request)

    def _staged(self, sources: list[Source], listing: dict[str, Any]) -> EpisodeInfo:
        """Its name and its key follow from what is sent, so another process resumes it, or joins its commit."""
        most = self.transport.limits["max_image_bytes"]
        files = [
            {"path": each.path, "digest": each.digest(most), "label": each.label, "metadata": each.metadata}
            | ({} if each.objects is None else {"objects": each.objects})
            for each in sources
        ]
        listing.update(files=files, episode=self.episode, zip_encoding=self.params.get("zip_encoding"))
        if not self.role:  # or else it is the episode's own
            listing["crop"] = None if self._crop is None else list(map(float, self._crop))
        name, attempts = _digest(self.role, listing, [each.stamp for each in sources]), itertools.count()
        while True:
            try:
                token = self._stage(f"/uploads/{name}", sources, listing)
                key = _digest(token, self.params, self.conditions, self._body)
                return self._change({"upload": name}, key, json=self._body)
            except (FewsightError, KeyboardInterrupt) as error:
                refusal = error.code if isinstance(error, ApiError) and error.status not in PASSING else None
                if refusal in _STAGE_AGAIN and next(attempts) < self.transport.retries:
                    continue
                if refusal or isinstance(error, ImageError):  # what is staged counts against the quota
                    self._discard(f"/uploads/{name}")
                else:
                    error.add_note(f"To resume, send the same files to the episode {self.episode} again.")
                raise

    def _stage(self, path: str, sources: list[Source], listing: Mapping[str, Any]) -> str:
        upload = Upload(**self.transport.send("PUT", path, {}, json=listing).json())
        missing = len(upload.wanted)
        deciding, images = upload.wanted[: upload.deciding], upload.wanted[upload.deciding :]
        for indexes, read in ((deciding, Source.open), (images, lambda each: io.BytesIO(self._image(each)))):
            if indexes is images and missing > PART:
                self._check(path, listing["source"])
            for part in parts(indexes, lambda index: sources[index].size, PART, self.transport.limits):
                self._report(upload.total - missing, upload.total)
                with ExitStack() as held:
                    files = {str(index): ("file", held.enter_context(read(sources[index]))) for index in part}
                    self.transport.send("POST", path, {}, files=files)
                missing -= len(part)
        return upload.token

    def _check(self, path: str, source: str) -> None:
        """Asks what the commit would say of the layout, the parameters and the episode, before the images travel."""
        if source == "folder":
            strays_to_pool = self.params.get("strays_to_pool")
            self.transport.get(f"{path}/layout", labelled=self._is_labelled, strays_to_pool=strays_to_pool)
        try:
            self._request({"upload": secrets.token_hex(16)}, self.conditions)  # no upload has this name
        except ApiError as refusal:
            if refusal.code != "upload_not_found":
                raise

    def _image(self, source: Source) -> bytes:
        """One that is left out is sent empty, so that a folder's layout stays as it is."""
        try:
            if refusal := too_large(source.path, source.size, self.transport.limits):
                raise refusal
            return source.read()
        except ImageError as error:
            if not self.params.get("skip_unreadable"):
                raise
            message = f"{source.path} was left out. {error.message}"
            self._left_out[source.path] = Notice(code="unreadable_image", name=source.path, message=message)
            return b""

    def _change(self, params: Mapping[str, Any], key: str | None = None, **request: Any) -> EpisodeInfo:
        """As a job. Every try has the same key, so the change lands once, however many are made."""
        headers, attempts = keyed({"Prefer": "respond-async", **self.conditions}, key), itertools.count()
        while True:
            response = self._request(params, headers, **request)
            if response.status_code != 202:  # a proxy may drop the preference
                return EpisodeInfo(**response.json())
            if (
                job := Job(**response.json())
            ).state == "cancelled" and key:  # by an earlier, interrupted call
                return self._change(params, **request)
            if (job := self._awaited(job)).result:
                return job.result
            problem = job.problem or Problem(status=409, code="job_cancelled", detail="It was cancelled.")
            if problem.status not in PASSING or (attempt := next(attempts)) >= self.transport.retries:
                raise ApiError(problem)
            time.sleep(backoff(attempt))

    def _request(self, params: Mapping[str, Any], headers: Mapping[str, str], **request: Any) -> Response:
        method, route = ("POST", f"/{ROUTES[self.role]}") if self.role else ("PUT", "")
        path = f"/episodes/{segment(self.episode)}{route}"
        return self.transport.send(method, path, {**self.params, **params}, headers=headers, **request)

    def _awaited(self, job: Job) -> Job:
        """A job that its caller gives up is cancelled, or it could land on top of the caller's next change."""
        path, wait = f"/jobs/{segment(job.id)}", _POLL_SECONDS / 16
        try:
            while job.state == "running":
                self._report((total := job.total or self._total) + job.done, total)
                time.sleep(wait := min(2 * wait, _POLL_SECONDS))
                job = Job(**self.transport.get(path))
        except BaseException:
            self._discard(path)
            raise
        return job

    def _discard(self, path: str) -> None:
        with suppress(FewsightError):
            self.transport.send("DELETE", path, {}, retries=0)

    def _report(self, steps: int, total: int) -> None:
        """An image takes two steps: it arrives, and the model sees it."""
        if self._progress and total:
            self._total = total
            self._progress(steps // 2, total)


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()
