"""Runs an upload that changes an episode: while the client waits or, if it prefers, as a job."""

import json
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from http import HTTPStatus

from starlette.responses import Response

from fewsight.datasets.listing import Listing
from fewsight.results import Role
from fewsight_service.api.http import errors
from fewsight_service.api.http.context import Call
from fewsight_service.api.http.replies import upload_reply
from fewsight_service.api.http.uploads import receive_images
from fewsight_service.api.requests import BodyParameters
from fewsight_service.episodes.importer import Imported
from fewsight_service.episodes.plans import check_match
from fewsight_service.episodes.progress import Progress
from fewsight_service.records import Address, JobRecord, JobState
from fewsight_service.spool import Spool

logger = logging.getLogger(__name__)

_LOST = "The replica that ran the job has stopped. The change landed whole or not at all, and is safe to send again."


async def add_images(
    call: Call, id_: str, role: Role, parameters: BodyParameters, *, replacing: bool = False
) -> Response:
    address, episodes = call.address(id_), call.service.episodes
    check_match(header := await episodes.reader.header(address), call.if_match)  # fail before the upload

    async def add(listing: Listing, progress: Progress) -> Imported:
        return await episodes.importer.add(
            address, header, role, listing, call.if_match, progress, replacing=replacing
        )

    return await run_upload(call, address, parameters, call.service.settings.most(role), add)


async def run_upload(
    call: Call,
    address: Address,
    parameters: BodyParameters,
    most: int,
    work: Callable[[Listing, Progress], Awaitable[Imported]],
) -> Response:
    async def as_a_job(progress: Progress) -> tuple[JobState, bytes]:
        try:
            return "succeeded", bytes((await upload_reply(call, address, await work(listing, progress))).body)
        except errors.EXPECTED as error:
            return "failed", bytes((await errors.respond(call.request, error)).body)
        except Exception:
            logger.exception("A job failed.")
            return "failed", bytes(errors.bug().body)

    with ExitStack() as held:
        listing = await receive_images(call, parameters, most, held.enter_context(closing(Spool())))
        if not re.search(r"(?i)\brespond-async\b", ",".join(call.request.headers.getlist("prefer"))):
            async with call.cancel_on_disconnect():
                return await upload_reply(call, address, await work(listing, Progress()))
        total, for_the_job = len(listing.entries) + sum(map(len, listing.others.values())), ExitStack()
        job_id = await call.service.episodes.jobs.start(address, total, as_a_job, for_the_job.close)
        for_the_job.push(held.pop_all())
        for_the_job.enter_context(call.service.admission.hold("change"))
    response = job_reply(job_id, JobRecord("running", address.id, 0, total, b""))
    response.status_code = HTTPStatus.ACCEPTED
    response.headers.update({"Location": call.path(f"/jobs/{job_id}"), "Preference-Applied": "respond-async"})
    return response


def job_reply(job_id: str, job: JobRecord) -> Response:
    """The outcome may be megabytes of JSON, so it goes in as it is."""
    result = job.outcome if job.state == "succeeded" else b"null"
    problem = job.outcome or errors.problem(503, "job_lost", _LOST).body if job.state == "failed" else b"null"
    fields = {
        "id": job_id,
        "episode_id": job.episode_id,
        "state": job.state,
        "done": job.done,
        "total": job.total,
    }
    body = b'%b, "result": %b, "problem": %b}' % (json.dumps(fields)[:-1].encode(), result, bytes(problem))
    return Response(body, media_type="application/json")
