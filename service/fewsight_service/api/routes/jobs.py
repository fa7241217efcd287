"""Uploads and exports that were sent with `Prefer: respond-async`."""

from fastapi import APIRouter, Response

from fewsight_service.api.http.changes import job_reply
from fewsight_service.api.http.context import ReadCall
from fewsight_service.api.http.openapi import operation
from fewsight_service.api.requests import NoParameters
from fewsight_service.api.schemas import Job

router = APIRouter(prefix="/jobs/{job_id}", tags=["Uploads"])


@router.get("", response_model=Job, **operation(404, 409, 503, 507))
async def get_job(call: ReadCall, job_id: str, _: NoParameters) -> Response:
    """Its progress, and then its `result` or its `problem`."""
    return await job_reply(call, await call.service.episodes.jobs.read(call.tenant, job_id))


@router.delete("", status_code=204, **operation(404, 409, 503))
async def cancel_job(call: ReadCall, job_id: str, _: NoParameters) -> None:
    """After a 204, it changes nothing. A 409 says that it is too late."""
    await call.service.episodes.jobs.read(call.tenant, job_id, cancel=True)
