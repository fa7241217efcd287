"""The routes, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from fewsight_service import metrics, web
from fewsight_service.api import changing, errors, openapi, operations, reading
from fewsight_service.api.context import Service
from fewsight_service.api.observer import Observer
from fewsight_service.engine import Engine
from fewsight_service.settings import Settings
from fewsight_service.store.connection import Connection

_DESCRIPTION = """Learn an image classifier from a handful of examples.

An episode is one classifier: classes, each with support images. Create one, then classify queries against it.
Options are query parameters. Errors are `application/problem+json`, with a stable `code`."""


def create_app(settings: Settings, engine: Engine, redis_url: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        redis = Connection(redis_url, settings.redis_timeout_seconds)
        service = app.state.service = Service(settings, engine, redis)
        watcher = asyncio.create_task(service.health.watch())
        yield
        watcher.cancel()
        await asyncio.wait([watcher])
        await service.episodes.close()
        await redis.close()

    model = engine.model
    metrics.start_at_zero(model.methods)
    metrics.MODEL_INFO.labels(model.fingerprint, model.backbone, model.device).set(1)

    app = FastAPI(
        title="Fewsight",
        version=version("fewsight"),
        description=_DESCRIPTION,
        openapi_tags=[{"name": name} for name in ("Episodes", "Support", "Classify", "Operations")],
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors.EXPECTED, errors.respond),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Observer)
    for router in (changing.router, reading.router, operations.router, web.router):
        app.include_router(router)
    openapi.complete(app.openapi())
    return app
