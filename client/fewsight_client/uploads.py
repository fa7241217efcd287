"""Images into an episode, in parts that each land whole."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from fewsight_client.errors import ApiError, FewsightError, ImageError
from fewsight_client.folders import lay_out, zipped
from fewsight_client.images import File, Image, body, parts, read, several
from fewsight_client.results import EpisodeInfo, Job, Notice, Role
from fewsight_client.transport import Transport

Images = str | os.PathLike[str] | Mapping[Any, Iterable[Image]] | Iterable[Image]
Progress = Callable[[int, int], None]

ROUTES: dict[Role, str] = {"support": "support", "holdout": "holdout", "pool": "pool", "reject": "rejects"}
PART = 250
_POLL_SECONDS = 0.2
_OF_A_PART = ("duplicate_image",)  # the other warnings are about the episode, and its last answer has them


class Item(NamedTuple):
    role: Role
    label: str | None
    read: Callable[[], File | ImageError]


def gather(transport: Transport, images: Images, role: Role, labels: Path | None = None) -> list[Item] | Path:
    """A path comes back if it has to be sent whole."""
    labelled = role in ("support", "holdout")
    if isinstance(images, str | os.PathLike):
        path = Path(images).expanduser()
        if (placed := lay_out(transport, path, labels, labelled=labelled)) is None:
            return path
        return [
            Item(
                each.role if role == "support" or (labelled and each.role == "pool") else role,
                each.label,
                partial(read, each.path, "", each.label),
            )
            for each in placed
        ]
    if labelled != isinstance(images, Mapping):
        wanted = "a mapping from each label to its images" if labelled else "a list of images"
        raise TypeError(f"Images for the {ROUTES[role]} are a folder, a zip, or {wanted}.")
    groups = (
        {str(label): each for label, each in images.items()} if isinstance(images, Mapping) else {"": images}
    )
    items: list[Item] = []
    for label, members in groups.items():
        before = len(items)
        for number, image in enumerate(several(members)):
            lazy = partial(read, image, f"{label or 'image'}[{number}]", label or None)
            # Anything but a path is read at once: a file may be closed later, and a camera reuses its array.
            items.append(
                Item(role, label or None, lazy if isinstance(image, str | os.PathLike) else _constant(lazy()))
            )
        if len(items) == before:
            raise FewsightError(f"The class {label!r} has no images." if labelled else "There are no images.")
    return items


@dataclass
class Upload:
    transport: Transport
    path: str  # the episode's
    progress: Progress | None = None
    skip_unreadable: bool = False
    if_match: str | None = None
    replace: bool = False
    done: int = 0
    total: int = 0
    info: EpisodeInfo | None = None
    added: list[str] = field(default_factory=list)

    def whole(self, method: str, route: str, params: Mapping[str, Any], source: Path) -> EpisodeInfo:
        with zipped(source) as file:
            info = self._run(method, route, params, {"content": _Rewinding(file)})
        for notice in info.warnings:
            self.transport.warn(notice)
        return info

    def in_parts(self, items: Sequence[Item], create: Mapping[str, Any] | None = None) -> EpisodeInfo:
        """With `create`, the first part replaces the episode's support, and sets these options."""
        self.total = self.done + len(items)
        replaced: set[str | None] = set()
        for role, route in ROUTES.items():
            for part in parts(
                (item.read() for item in items if item.role == role), PART, self.transport.limits
            ):
                if create is not None and not self.info:
                    self._send("PUT", "", create, part)
                elif (
                    self.replace and role == "support"
                ):  # a class is replaced by the first part that holds it
                    first = [each for each in part if isinstance(each, File) and each.label not in replaced]
                    rest = [each for each in part if not isinstance(each, File) or each.label in replaced]
                    self._send("POST", "/support", {}, rest)
                    replaced.update(
                        file.label for file in self._send("POST", "/support", {"replace": True}, first)
                    )
                else:
                    self._send("POST", f"/{route}", {}, part)
        if not self.info:
            raise FewsightError("None of the images can be read.")
        for notice in self.info.warnings:
            if notice.code not in _OF_A_PART:
                self.transport.warn(notice)
        return self.info.model_copy(update={"added": self.added})

    def _send(
        self, method: str, route: str, params: Mapping[str, Any], part: Sequence[File | ImageError]
    ) -> list[File]:
        """Gives the files that arrived."""
        files = [file for file in part if isinstance(file, File)]
        for error in part:
            if isinstance(error, ImageError):
                self._skip(error)
        while files:
            of_the_body, request = body([file._replace(name=Path(file.name).name) for file in files])
            try:
                self.info = self._run(method, route, {**params, **of_the_body}, request)
            except ApiError as refusal:
                if not (self.skip_unreadable and refusal.errors):
                    raise
                for bad in reversed(refusal.errors):
                    self._skip(ImageError(files.pop(bad.index).name, bad.code, bad.message))
            else:
                self.added += self.info.added or []
                for notice in self.info.warnings:
                    if notice.code in _OF_A_PART:
                        self.transport.warn(notice)
                break
        self.done += len(part)
        if self.progress:
            self.progress(self.done, self.total)
        return files

    def _skip(self, error: ImageError) -> None:
        if not self.skip_unreadable:
            raise error
        self.transport.warn(Notice(code="unreadable_image", name=error.name, message=f"Left out {error}"))

    def _run(
        self, method: str, route: str, params: Mapping[str, Any], request: dict[str, Any]
    ) -> EpisodeInfo:
        """As a job, which outlives a lost connection. An image that is sent twice is stored once."""
        headers = {"Prefer": "respond-async"} | ({"If-Match": self.if_match} if self.if_match else {})
        response = self.transport.send(
            method, self.path + route, params, safe=not self.if_match, headers=headers, **request
        )
        if response.status_code != 202:  # a proxy may drop the preference
            return EpisodeInfo(**response.json())
        job, wait = Job(**response.json()), _POLL_SECONDS / 16
        while job.state == "running":
            time.sleep(wait := min(2 * wait, _POLL_SECONDS))
            job = Job(**self.transport.get(f"/jobs/{job.id}"))
            if self.progress:
                self.progress(self.done + job.done, self.total or job.total)
        if job.problem:
            raise ApiError(job.problem)
        if not job.result:
            raise FewsightError("The upload was cancelled.")
        self.if_match = self.if_match and str(job.result.version)
        return job.result


class _Rewinding:
    """A file as a body that can be sent again."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(partial(self._file.read, 1 << 20), b"")


def _constant(file: File | ImageError) -> Callable[[], File | ImageError]:
    return lambda: file
