"""Any number of images through a route that answers each, in flat memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from fewsight_client.errors import ApiError, ImageError
from fewsight_client.images import File, body, parts, too_large
from fewsight_client.results import Notice
from fewsight_client.transport import Transport

T = TypeVar("T")

_PART = 32
_TOP_K = 5  # the server's default
_IN_FLIGHT = 2  # so that the server computes while the next part travels


def stream(
    transport: Transport,
    path: str,
    params: Mapping[str, Any],
    files: Iterable[File | ImageError],
    field: str,
    parse: Callable[..., T],
) -> Iterator[T | ImageError]:
    """One answer an image, in order. Each warning is told once."""
    told: set[Notice] = set()

    def send(part: list[File | ImageError]) -> list[T | ImageError]:
        return ask(transport, path, params, part, field, parse, told)

    if params.get("transductive"):  # its answers depend on each other
        yield from send(list(files))
        return
    limits = transport.limits
    scores = limits["max_classes"]  # at most, in one answer
    if not params.get("coverage"):
        scores = min(scores, params.get("top_k") or _TOP_K)
    most = max(1, min(_PART, limits["max_queries"], limits["max_scores"] // scores))
    files = (too_large(file.name, _size(file), limits) or file for file in files)
    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        pending: deque[Future[list[T | ImageError]]] = deque()
        for part in parts(files, _size, most, limits):
            pending.append(pool.submit(send, part))
            if len(pending) == _IN_FLIGHT:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


def ask(
    transport: Transport,
    path: str,
    params: Mapping[str, Any],
    part: list[File | ImageError],
    field: str,
    parse: Callable[..., T],
    told: set[Notice],
) -> list[T | ImageError]:
    reply: dict[str, Any] = {field: []}
    if files := [file for file in part if isinstance(file, File)]:
        of_the_body, request = body(files)
        try:
            reply = transport.send("POST", path, {**params, **of_the_body}, **request).json()
        except ApiError as error:
            if error.code != "unreadable_images":
                raise
            reply = {field: [{"error": {"code": bad.code, "message": bad.message}} for bad in error.errors]}
    for notice in {Notice(**each) for each in reply.get("warnings", ())} - told:
        told.add(notice)
        transport.warn(notice)
    origin = {"model": reply.get("model"), "fingerprint": reply.get("model"), "version": reply.get("version")}
    answers = (
        ImageError(file.name, answer["error"]["code"], answer["error"]["message"])
        if answer["error"]
        else parse(**answer | origin | {"name": file.name})
        for file, answer in zip(files, reply[field], strict=True)
    )
    return [next(answers) if isinstance(file, File) else file for file in part]


def _size(file: File | ImageError) -> int:
    return len(file.data) if isinstance(file, File) else 0
