"""Reads a request's body, within a limit of size and of patience."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from fewsight_service.api.http.context import Call
from fewsight_service.api.http.errors import describe
from fewsight_service.problems import (
    InvalidError,
    StalledError,
    TooLargeError,
    UnparsableError,
    UnsupportedError,
)

Model = TypeVar("Model", bound=BaseModel)

_SLOWEST = 1024  # bytes a second: a client that trickles for ever would keep its place for ever
_ON_THE_LOOP = 256 * 1024  # past this many bytes, the sink may write to disk, so it runs in a thread
_MAX_PATCH_BYTES = 4 << 20


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_json(request: Request) -> bool:
    return media_type(request).endswith(("/json", "+json"))


async def receive(call: Call, sink: Callable[[bytes], object], limit: int) -> None:
    headers, patience = call.request.headers, call.service.settings.stall_seconds
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise UnsupportedError("unsupported_encoding", "Send the body without a Content-Encoding.")
    too_large = TooLargeError("request_too_large", f"The body is larger than the limit of {limit:,} bytes.")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large

    clock, chunks = asyncio.get_running_loop().time, call.request.stream()
    size, credit = 0, patience
    while True:
        start = clock()
        try:
            async with asyncio.timeout(credit):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise StalledError("body_stalled", f"The body stalled for {patience:g} seconds.") from None
        if chunk is None:
            return
        credit = min(patience, credit - (clock() - start) + len(chunk) / _SLOWEST)
        size += len(chunk)
        if size > limit:
            raise too_large
        if size > _ON_THE_LOOP:
            await asyncio.to_thread(sink, chunk)
        else:
            sink(chunk)


def parse_json(model: type[Model], data: bytes, max_values: int) -> Model:
    # Parsed, a body of tiny values would take thirty times its size.
    if sum(map(data.count, (b",", b"[", b"{"))) > max_values:
        raise TooLargeError(
            "request_too_large", f"The JSON holds more than the limit of {max_values:,} values."
        )
    try:
        return model.model_validate_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        errors = error.errors(include_input=False)
    if errors[0]["type"] == "json_invalid":
        raise UnparsableError("invalid_json", f"{errors[0]['msg']}.")
    raise InvalidError("invalid_body", describe(errors))


async def receive_json(
    call: Call, model: type[Model], limit: int = _MAX_PATCH_BYTES, max_values: int = 100_000
) -> Model:
    """A body that holds no images."""
    if not is_json(call.request):
        raise UnsupportedError("unsupported_media_type", "Send JSON, as application/json (curl --json).")
    data = bytearray()
    await receive(call, data.extend, min(limit, call.service.settings.max_json_bytes))
    if call.idempotency_key:
        await asyncio.to_thread(call.content.update, data)
    parse = partial(parse_json, model, bytes(data), max_values)
    return await asyncio.to_thread(parse) if len(data) > _ON_THE_LOOP else parse()
