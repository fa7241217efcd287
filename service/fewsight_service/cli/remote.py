"""The commands that work on a server: `push`, `list`, `export` and `tag`, and the answers of `classify --url`."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fewsight.datasets.listing import Entry
from fewsight.errors import FewsightError, ImageError
from fewsight_service.cli.output import print_table, progress_bar, start, warn
from fewsight_service.cli.support import (
    Crop,
    Describe,
    DetailOption,
    Labels,
    MethodOption,
    Normal,
    NormalShare,
    OptionalSupport,
    UnknownBelow,
    Words,
    ZipEncoding,
    box_of,
    descriptions_of,
)

if TYPE_CHECKING:
    from fewsight_client import Client, Episode
    from fewsight_service.cli.queries import Line

DEFAULT_URL = "http://localhost:8000"

Url = Annotated[str, typer.Option(envvar="FEWSIGHT_URL", help="The server.")]
ApiKey = Annotated[
    str | None, typer.Option(envvar="FEWSIGHT_API_KEY", help="If the server has keys.", show_default=False)
]
EpisodeId = Annotated[str, typer.Option("--episode", help="The episode's id.", show_default=False)]
Version = Annotated[str | None, typer.Option(help="A version's number, or a tag.", show_default="the latest")]


@contextmanager
def connect(url: str, api_key: str | None, codes: set[str] | None = None) -> Iterator["Client"]:
    """Warnings go to standard error, and their codes into `codes`."""
    import fewsight_client

    def tell(notice: fewsight_client.results.Notice) -> None:
        warn(notice.message)
        if codes is not None:
            codes.add(notice.code)

    try:
        with fewsight_client.Client(url, api_key, on_warning=tell) as client:
            yield client
    except fewsight_client.FewsightError as error:
        raise FewsightError(" ".join([str(error), *getattr(error, "__notes__", ())])) from None
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            warn(note)
        raise


def push(
    episode: EpisodeId,
    support: OptionalSupport = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    name: Annotated[str | None, typer.Option(help="What the page calls it.", show_default=False)] = None,
    method: MethodOption = None,
    words: Words = None,
    describe: Describe = None,
    normal: Normal = None,
    detail: DetailOption = None,
    normal_share: NormalShare = None,
    unknown_below: UnknownBelow = None,
    crop: Crop = None,
    labels: Labels = None,
    zip_encoding: ZipEncoding = None,
    overwrite: Annotated[bool, typer.Option(help="Whether to replace an episode with that id.")] = True,
) -> None:
    """Make SUPPORT an episode on a server, as one change. If it is interrupted, run it again to resume."""
    given = {
        "name": name,
        "method": method,
        "words": words,
        "normal": normal,
        "detail": detail,
        "normal_share": normal_share,
        "unknown_below": unknown_below,
        "crop": box_of(crop),
    }
    options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    options["descriptions"] = descriptions_of(describe, support)
    codes: set[str] = set()
    with connect(url, api_key, codes) as client, progress_bar("Sending") as progress:
        info = client.create(
            support,
            id=episode,
            labels=labels,
            zip_encoding=zip_encoding,
            skip_unreadable=True,
            overwrite=overwrite,
            progress=progress,
            **options,
        ).info()
    print(
        f"{info.id} is at version {info.version}: {info.class_count:,} classes, {info.image_count:,} images, "
        f"{info.holdout_count:,} held out, {info.pool_count:,} in the pool."
    )
    raise typer.Exit(int("unreadable_image" in codes))


def list_episodes(
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    format: Annotated[Literal["table", "jsonl"], typer.Option(help="What to print.")] = "table",
) -> None:
    """List a server's episodes, newest first."""
    with connect(url, api_key) as client:
        episodes = list(client.episodes())
    start(format, ())
    if format == "jsonl":
        for each in episodes:
            print(each.model_dump_json())
        return
    rows = [(e.id, str(e.version), str(e.class_count), str(e.image_count), e.name or "") for e in episodes]
    print_table([("id", "version", "classes", "images", "name"), *rows])


def export(
    file: Annotated[
        Path, typer.Argument(help="A zip, or a model if its name ends in .onnx.", show_default=False)
    ],
    episode: EpisodeId,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    version: Version = None,
    format: Annotated[
        Literal["fewsight", "coco", "onnx"] | None,
        typer.Option(help="coco is for an episode of objects.", show_default="by the file's name"),
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(help="For a model: the share of its decisions that may be wrong.", show_default=False),
    ] = None,
) -> None:
    """Save a server's episode as a zip of its pictures, or as an ONNX model.

    An inspection's model holds thumbnails of its normal images. No other model holds any picture.
    """
    with connect(url, api_key) as client:
        client.episode(episode).export(file, version=version, format=format, max_error=max_error)


def tag(
    tag: Annotated[str, typer.Argument(help="Such as production.", show_default=False)],
    episode: EpisodeId,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    version: Version = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
) -> None:
    """Point a tag at a version of a server's episode."""
    with connect(url, api_key) as client:
        if delete:
            client.episode(episode).untag(tag)
        else:
            print(f"{tag} is version {client.episode(episode).tag(tag, version).version}.")


def answers(episode: "Episode", options: dict[str, Any], entries: Iterable[Entry]) -> Iterator["Line"]:
    import fewsight_client
    from fewsight_service.api.answers import Failure
    from fewsight_service.cli.queries import Line

    read: deque[tuple[str, ImageError | None]] = deque()

    def images() -> Iterator[bytes]:
        for entry in entries:
            try:
                data, error = entry.read(), None
            except ImageError as unread:
                data, error = b"", unread.detached()  # it keeps its place
            read.append((entry.path, error))
            yield data

    for answer in episode.classify_many(images(), **options):
        name, error = read.popleft()
        if isinstance(answer, fewsight_client.ImageError):
            yield Line(
                name=name, error=Failure(code=(error or answer).code, message=(error or answer).message)
            )
        else:
            yield Line.model_validate(answer.model_dump() | {"name": name})
