"""The routes for operators. The probes wait for no thread and take no place in any queue."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from fewsight_service.api.http.context import ReadCall, service_of
from fewsight_service.api.http.openapi import errors, operation
from fewsight_service.api.requests import NoParameters
from fewsight_service.api.schemas import ModelInfo, Status

router = APIRouter(tags=["Operations"])


@router.get("/healthz", responses=errors(503))
async def liveness(request: Request) -> Status:
    """The process works. It fails only when a restart would help: after a fatal CUDA error."""
    service_of(request).episodes.health.check_alive()
    return Status(status="ok")


@router.get("/readyz", responses=errors(503))
async def readiness(request: Request) -> Status:
    """The model is warm and the store answers."""
    await service_of(request).episodes.health.check_ready()
    return Status(status="ready")


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def prometheus_metrics() -> Response:
    """In Prometheus's text format."""
    return Response(await asyncio.to_thread(generate_latest), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/model", **operation())
async def get_model(call: ReadCall, _: NoParameters) -> ModelInfo:
    """The checkpoint that is served, and the limits."""
    model = call.service.episodes.model
    return ModelInfo(
        fingerprint=model.fingerprint,
        backbone=model.backbone,
        methods=list(model.methods),
        has_words=model.has_words,
        device=str(model.device),
        encoder=model.encoder.path,
        limits=call.service.settings.limits,
        tenant=call.tenant,
    )
