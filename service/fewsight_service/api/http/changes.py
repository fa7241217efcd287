"""Runs a change: while the client waits, or as a job if it has an `Idempotency-Key` or prefers not to wait."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from http import HTTPStatus
from typing import TypeAlias

from starlette.responses import Response

from fewsight.results import Role
from fewsight_service.api.http import errors
from fewsight_service.api.http.context import Call
from fewsight_service.api.http.replies import change_reply
from fewsight_service.api.http.uploads import receive_upload
from fewsight_service.api.requests import UploadParameters
from fewsight_service.episodes.changing.importer import Sent
from fewsight_service.episodes.changing.jobs import Outcome, job_not_found
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.changing.writer import Changed
from fewsight_service.episodes.planning.plans import Change
from fewsight_service.problems import ConflictError, NotFoundError, ServiceError, UnavailableError
from fewsight_service.records import Address, JobRecord, Receipt, new_token
from fewsight_service.spool import Spool

logger = logging.getLogger(__name__)

Work: TypeAlias = Callable[[Address, Terms], Awaitable[Changed | None]]
"""Makes the change. It gives None if that was to delete the episode."""
Reply: TypeAlias = Callable[[Call, Address, Changed], Awaitable[Response]]

_LOST = "The replica that ran the job has stopped. The change landed whole or not at all, and is safe to send again."


async def run_edit(call: Call, id_: str, change: Change, reply: Reply = change_reply) -> Response:
    """For a change that adds no image."""
    apply = call.service.episodes.writer.apply
    return await run_change(
        call, call.address(id_), lambda address, terms: apply(address, change, terms), reply
    )


async def add_images(
    call: Call, id_: str, role: Role, parameters: UploadParameters, *, replacing: bool = False
) -> Response:
    address, episodes = call.address(id_), call.service.episodes
    if not call.idempotency_key:  # fail before the upload, unless it may be a repeat of one that was made
        call.terms().check(await episodes.reader.header(address))

    async def add(address: Address, sent: Sent, terms: Terms) -> Changed:
        return await episodes.importer.add(address, sent, role, terms, replacing=replacing)

    return await run_upload(call, address, parameters, call.service.settings.most(role), add)


async def run_upload(
    call: Call,
    address: Address,
    parameters: UploadParameters,
    most: int,
    work: Callable[[Address, Sent, Terms], Awaitable[Changed]],
) -> Response:
    async def upload(address: Address, terms: Terms) -> Changed:
        changed = await work(address, await sent(terms), terms)
        if parameters.upload:
            with suppress(ServiceError):  # it expires by itself too
                await call.service.episodes.stager.discard(call.tenant, parameters.upload)
        return changed

    with ExitStack() as files:
        sent, total = await receive_upload(call, parameters, most, files.enter_context(closing(Spool())))
        if call.idempotency_key or call.prefers_async:
            return await _as_a_job(
                call, address, upload, change_reply, files, total, waits=not call.prefers_async
            )
        async with call.cancel_on_disconnect():
            return await change_reply(call, address, await upload(address, call.terms()))


async def run_change(call: Call, address: Address, work: Work, reply: Reply = change_reply) -> Response:
    """The request's body must have been read."""
    if call.idempotency_key:
        return await _as_a_job(call, address, work, reply, ExitStack(), 0, waits=True)
    return await _reply(call, address, await work(address, call.terms()), reply)


async def run_export(call: Call, address: Address, work: Work) -> Response:
    """Start work that changes nothing as a job. It keeps a place among the reads until it ends."""
    await call.service.episodes.reader.header(address)  # a job is only for an episode that exists
    jobs, terms, held = call.service.episodes.jobs, Terms(), ExitStack()
    job = JobRecord(f"job_{new_token()}", address.id, runner=new_token(), is_export=True)
    await jobs.claim(call.tenant, job)
    held.enter_context(call.service.admission.hold("read"))
    task = jobs.start(call.tenant, job, terms, partial(_outcome, call, address, work, terms))
    task.add_done_callback(lambda _: held.close())
    return await _accepted(call, job)


async def job_reply(call: Call, job: JobRecord) -> Response:
    """The result may be megabytes of JSON, so it goes in as it is."""
    address, result, problem = Address(call.tenant, job.episode_id), b"null", b"null"
    is_lost = job.state == "failed" and not job.problem
    if (job.state == "succeeded" or is_lost) and not job.is_export:
        if changed := await _recall(call, job):  # which may have landed just before its replica was lost
            job = job._replace(state="succeeded", done=job.total)
            result = bytes((await change_reply(call, address, changed)).body)
        elif not is_lost:
            raise job_not_found(job.id)
    if job.state == "failed":
        problem = job.problem.encode() or bytes(errors.problem(503, "job_lost", _LOST).body)
    fields = {name: getattr(job, name) for name in ("id", "episode_id", "state", "done", "total")}
    fields["file"] = call.path(f"/jobs/{job.id}/file") if job.is_export and job.state == "succeeded" else None
    body = b'%b, "result": %b, "problem": %b}' % (json.dumps(fields)[:-1].encode(), result, problem)
    return Response(body, media_type="application/json")


async def _as_a_job(
    call: Call, address: Address, work: Work, reply: Reply, files: ExitStack, total: int, *, waits: bool
) -> Response:
    """The job takes over `files`, and closes them when it has ended."""
    jobs, key, terms = call.service.episodes.jobs, call.idempotency_key, call.terms()
    terms.total, runner = total, new_token()
    job_id = f"job_{hashlib.sha256(key.encode()).hexdigest()[:32] if key else new_token()}"
    job = JobRecord(job_id, address.id, call.digest() if key else "", runner, total=total)
    job, task = await jobs.claim(call.tenant, job), None
    address = call.address(job.episode_id)  # a repeat of `POST /episodes` has drawn another id
    if job.runner == runner:
        held = files.pop_all()
        held.enter_context(call.service.admission.hold("change"))
        task = jobs.start(call.tenant, job, terms, partial(_outcome, call, address, work, terms))
        task.add_done_callback(lambda _: held.close())
    if not waits:
        return await _accepted(call, job)
    async with call.cancel_on_disconnect():
        if task and (outcome := await asyncio.shield(task)):
            made = outcome.result
            return made if isinstance(made, Response) else await _reply(call, address, made, reply)
        return await _repeated(call, await jobs.ended(call.tenant, job), reply)


async def _accepted(call: Call, job: JobRecord) -> Response:
    response = await job_reply(call, job)
    response.status_code = HTTPStatus.ACCEPTED
    response.headers.update({"Location": call.path(f"/jobs/{job.id}"), "Preference-Applied": "respond-async"})
    return response


async def _outcome(
    call: Call, address: Address, work: Work, terms: Terms
) -> Outcome[Changed | Response | None]:
    try:
        earlier = (
            await call.service.episodes.writer.recall(address, terms.job) if call.idempotency_key else None
        )
        changed = earlier or await work(address, terms)
    except errors.EXPECTED as error:
        problem = await errors.respond(call.request, error)
    except Exception:
        logger.exception("A job failed.")
        problem = errors.bug()
    else:
        return Outcome(changed, changed.receipt.header.created_at if changed else 0)
    may_pass = problem.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return Outcome(problem, 0, bytes(problem.body).decode(), may_pass)


async def _repeated(call: Call, job: JobRecord, reply: Reply) -> Response:
    """The answer that the job's first request got."""
    if job.state == "cancelled":
        raise ConflictError("job_cancelled", "The change with this Idempotency-Key was cancelled.")
    if job.problem:
        return Response(job.problem, json.loads(job.problem)["status"], media_type=errors.MEDIA_TYPE)
    if job.state == "failed":
        raise UnavailableError("job_lost", _LOST)
    changed = await _recall(call, job)
    if job.born and not changed:
        raise NotFoundError(
            "episode_not_found",
            "The change with this Idempotency-Key was made, and its episode has gone since.",
        )
    return await _reply(call, Address(call.tenant, job.episode_id), changed, reply)


async def _recall(call: Call, job: JobRecord) -> Changed | None:
    """What a job's change came to. Where its receipt is no longer kept, the episode as it stands."""
    address, episodes = Address(call.tenant, job.episode_id), call.service.episodes
    if (changed := await episodes.writer.recall(address, job.id)) or not job.born:
        return changed
    with suppress(NotFoundError):
        if (episode := await episodes.reader.loaded(address)).header.created_at == job.born:
            tags = (await episodes.reader.versions(address))[1].numbers
            return Changed(episode, Receipt(episode.header, created=False, tags=tags))
    return None


async def _reply(call: Call, address: Address, changed: Changed | None, reply: Reply) -> Response:
    return await reply(call, address, changed) if changed else Response(status_code=HTTPStatus.NO_CONTENT)
