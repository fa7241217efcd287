"""One episode on a server."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from httpx import Response

from fewsight_client import queries, video
from fewsight_client.errors import FewsightError, ImageError
from fewsight_client.exports import save
from fewsight_client.images import Image, read, read_all
from fewsight_client.options import (
    AnswerOptions,
    EpisodeOptions,
    ImageChange,
    Objects,
    QueryOptions,
    UploadOptions,
    Version,
    by_label,
    in_a_query,
    in_json,
)
from fewsight_client.results import (
    Activity,
    Box,
    EpisodeInfo,
    Evaluation,
    Highlights,
    ListedImage,
    ListedSupportImage,
    Metadata,
    Prediction,
    Report,
    Role,
    Tag,
    VersionSummary,
)
from fewsight_client.transport import Transport, keyed, segment
from fewsight_client.uploads import ROUTES, Images, Uploader

OtherRole = Literal["holdout", "pool", "reject"]


@dataclass(frozen=True)
class Episode:
    """A handle: it holds nothing but the id, and every call asks the server."""

    id: str
    _transport: Transport = field(repr=False)
    _conditions: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    def unless_changed(self, since: EpisodeInfo) -> Self:
        """A handle whose changes are refused, as `stale_version`, if the episode has changed since that view."""
        return replace(self, _conditions={**self._conditions, "If-Match": since.etag or str(since.version)})

    def undoable(self, name: str) -> Self:
        """A handle whose changes `undo(name)` takes back, the last first."""
        return replace(self, _conditions={**self._conditions, "Undo-Name": name})

    def classify(self, image: Image, **options: Unpack[QueryOptions]) -> Prediction:
        """Raises ImageError if the image can't be read."""
        path, part = self._path("classify"), [read(image, "image")]
        (answer,) = queries.ask(
            self._transport, path, _checked(options), part, "predictions", Prediction, set()
        )
        if isinstance(answer, ImageError):
            raise answer
        return answer

    def classify_many(
        self, images: Iterable[Image], **options: Unpack[QueryOptions]
    ) -> Iterator[Prediction | ImageError]:
        """One answer an image, in order, in flat memory; for an unreadable image, its error."""
        path = self._path("classify")
        return queries.stream(
            self._transport, path, _checked(options), read_all(images), "predictions", Prediction
        )

    def classify_video(
        self, path: str | os.PathLike[str], *, fps: float = 1, **options: Unpack[QueryOptions]
    ) -> Iterator[Prediction | ImageError]:
        """One answer for each of `fps` frames a second, with its `time`, in flat memory."""
        return video.answers(lambda frames: self.classify_many(frames, **options), path, fps)

    def info(self, *, version: Version = None) -> EpisodeInfo:
        return _info(self._transport.send("GET", self._path(), {"version": version}))

    def report(self, *, version: Version = None) -> Report:
        return Report(**self._transport.get(self._path("report"), version=version))

    def evaluate(self, **options: Unpack[AnswerOptions]) -> Evaluation:
        return Evaluation(**self._transport.get(self._path("evaluation"), **_checked(options)))

    def activity(self) -> Activity:
        return Activity(**self._transport.get(self._path("activity")))

    def support(
        self, label: str | None = None, *, order: Literal["given", "doubt"] = "given", version: Version = None
    ) -> list[ListedSupportImage]:
        rows = self._transport.pages(
            self._path("support"), "images", label=label, order=order, version=version
        )
        return [ListedSupportImage(**row) for row in rows]

    def images(self, role: OtherRole, *, limit: int | None = None) -> list[ListedImage]:
        """The pool comes in the order in which it is best labelled."""
        rows = self._transport.pages(self._path(ROUTES[role]), "images", limit=min(limit or 1000, 1000))
        return [ListedImage(**row) for row in islice(rows, limit)]

    def picture(self, image_id: str, role: Role = "support", *, version: Version = None) -> bytes:
        return self._transport.send("GET", self._path(ROUTES[role], image_id), {"version": version}).content

    def regions(self, image_id: str) -> Highlights:
        return Highlights(**self._transport.get(self._path("support", image_id, "regions")))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        version: Version = None,
        format: Literal["fewsight", "coco", "onnx"] | None = None,
        max_error: float | None = None,
    ) -> None:
        """By default as a zip or, if the name ends in .onnx, as a model for `Offline`.

        A file that is there stays as it was, unless the whole export arrives.
        """
        target = Path(path).expanduser()
        format = format or ("onnx" if target.suffix.lower() == ".onnx" else "fewsight")
        save(
            self._transport, self._path("export"), target, version=version, format=format, max_error=max_error
        )

    def add(
        self,
        images: Images,
        role: Role = "support",
        *,
        replace: bool = False,
        **options: Unpack[UploadOptions],
    ) -> EpisodeInfo:
        """As one change: a folder, a zip, or each label's images; for the pool and the rejects, any images."""
        params = {**options, "replace": replace or None}
        return Uploader(self._transport, self.id, role, params, self._conditions).send(images)

    def update(self, **options: Unpack[EpisodeOptions]) -> EpisodeInfo:
        """What is left out stays; None clears it. All of `descriptions` are set in one change."""
        if "descriptions" in options:
            options["descriptions"] = by_label(options["descriptions"])
        if (crop := options.get("crop")) is not None:
            options["crop"] = list(map(float, crop))
        return _info(self._change("PATCH", json=options))

    def rename_classes(self, names: Mapping[str, str], *, merge: bool = False) -> EpisodeInfo:
        return _info(self._change("PATCH", json={"rename_classes": dict(names), "merge": merge}))

    def describe(self, label: str, description: str | None) -> EpisodeInfo:
        """A new label makes a class that has no images yet. None clears the description."""
        return _info(self._change("PATCH", "classes", json={"description": description}, label=label))

    def set_class_metadata(self, label: str, metadata: Metadata | None) -> EpisodeInfo:
        return _info(self._change("PATCH", "classes", json={"metadata": metadata}, label=label))

    def remove_class(self, label: str, *, retire: bool = False) -> EpisodeInfo:
        return _info(self._change("DELETE", "support", label=label, retire=retire))

    def set_metadata(self, image_id: str, metadata: Metadata | None) -> EpisodeInfo:
        return _info(self._change("PATCH", "support", image_id, json={"metadata": metadata}))

    def set_boxes(self, image_id: str, boxes: Sequence[Box]) -> EpisodeInfo:
        return self.update_images({image_id: {"boxes": boxes}})

    def set_objects(self, image_id: str, objects: Objects) -> EpisodeInfo:
        """Everything of interest in a frame. One from the pool joins the support."""
        return self.update_images({image_id: {"objects": objects}})

    def move(self, labels: Mapping[str, str | None], role: Role = "support") -> EpisodeInfo:
        """Labels or moves images, by id, as one change. With None an image keeps its label."""
        return self.update_images({id_: {"label": label, "role": role} for id_, label in labels.items()})

    def update_images(self, changes: Mapping[str, ImageChange]) -> EpisodeInfo:
        """Sets the labels, roles, boxes, objects or metadata of images, by id, as one change."""
        images: list[dict[str, Any]] = [{"id": id_, **change} for id_, change in changes.items()]
        for image in images:  # numpy's numbers are no JSON
            if image.get("label") is not None:
                image["label"] = str(image["label"])
            if "boxes" in image:
                image["boxes"] = [list(map(float, box)) for box in image["boxes"]]
            if "objects" in image:
                image["objects"] = in_json(image["objects"])
        return _info(self._change("PATCH", "images", json={"images": images}))

    def remove(self, image_id: str, role: Role = "support") -> EpisodeInfo:
        return _info(self._change("DELETE", ROUTES[role], image_id))

    def empty(self, role: OtherRole) -> EpisodeInfo:
        return _info(self._change("DELETE", ROUTES[role]))

    def versions(self) -> list[VersionSummary]:
        return [VersionSummary(**row) for row in self._transport.get(self._path("versions"))["versions"]]

    def forget_versions(self) -> list[VersionSummary]:
        """Forgets the untagged past, and gives what is left."""
        return [VersionSummary(**row) for row in self._change("DELETE", "versions").json()["versions"]]

    def restore(self, version: int | str) -> EpisodeInfo:
        return _info(self._change("POST", "versions", version, "restore"))

    def undo(self, name: str) -> EpisodeInfo:
        """Takes back the last change, which must have been made through `undoable(name)`."""
        return _info(self._change("POST", "undo", name))

    def tag(self, tag: str, version: Version = None) -> Tag:
        """By default, the latest version."""
        target = self.versions()[0].version if version is None else version
        return Tag(**self._change("PUT", "tags", tag, json={"version": target}).json())

    def untag(self, tag: str) -> None:
        self._change("DELETE", "tags", tag)

    def delete(self) -> None:
        self._change("DELETE")

    def _path(self, *parts: str | int) -> str:
        return "/episodes/" + "/".join(map(segment, (self.id, *parts)))

    def _change(self, method: str, *parts: str | int, json: Any = None, **params: Any) -> Response:
        headers = keyed(self._conditions)
        return self._transport.send(method, self._path(*parts), params, json=json, headers=headers)


def _info(response: Response) -> EpisodeInfo:
    return EpisodeInfo(**response.json(), etag=response.headers.get("etag"))


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """An empty list would vanish from the query, and so let every class compete."""
    options = {**options, "box": in_a_query(options.get("box"))}
    if (classes := options.get("classes")) is None:
        return dict(options)
    if not (labels := [classes] if isinstance(classes, str) else list(map(str, classes))):
        raise FewsightError("`classes` must name at least one class.")
    return {**options, "classes": labels}
