"""An episode's export, from a server to a file."""

import secrets
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from fewsight_client.errors import ApiError, FewsightError
from fewsight_client.results import Job
from fewsight_client.transport import Transport, segment

_POLL_SECONDS = 0.5


def save(transport: Transport, route: str, target: Path, **params: Any) -> None:
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    with ExitStack() as stack:
        stack.callback(partial.unlink, missing_ok=True)
        with partial.open("wb") as file:
            if params["format"] == "onnx":
                route, params = _made(transport, route, params, stack), {}
            with transport.download(route, **params) as chunks:
                file.writelines(chunks)
        partial.replace(target)


def _made(transport: Transport, route: str, params: dict[str, Any], leaving: ExitStack) -> str:
    """Have a model made by a job, which no timeout cuts short. It is cancelled or discarded on `leaving`."""

    def discard() -> None:
        with suppress(FewsightError):
            transport.send("DELETE", path, {}, retries=0)

    asked = transport.send("GET", route, params, headers={"Prefer": "respond-async"})
    if not asked.headers.get("content-type", "").startswith("application/json"):
        raise FewsightError("The server didn't answer with a job. Does a proxy drop the Prefer header?")
    job = Job(**asked.json())
    path = f"/jobs/{segment(job.id)}"
    leaving.callback(discard)
    while job.state == "running":
        time.sleep(_POLL_SECONDS)
        job = Job(**transport.get(path))
    if job.state != "succeeded":
        raise ApiError(job.problem) if job.problem else FewsightError("The export was cancelled.")
    path += "/file"
    return path
