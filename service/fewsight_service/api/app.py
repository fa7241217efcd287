"""The routes, put together."""

from importlib.metadata import version

from fastapi import FastAPI

from fewsight_service import web
from fewsight_service.api.http import errors, openapi
from fewsight_service.api.http.context import Service
from fewsight_service.api.http.head import Head
from fewsight_service.api.http.observer import Observer
from fewsight_service.api.http.prefix import Prefix
from fewsight_service.api.routes import (
    classify,
    episodes,
    exports,
    images,
    jobs,
    layouts,
    operations,
    support,
    uploads,
    versions,
)
from fewsight_service.episodes import UseCases
from fewsight_service.settings import Settings
from fewsight_service.telemetry import metrics

_DESCRIPTION = """Learn an image classifier from a handful of examples.

An episode is one classifier: classes, each with support images. Create one, then classify queries against it.
Options are query parameters. Errors are `application/problem+json`, with a stable `code`.

The examples need `FEWSIGHT_URL` set to this service's address, `FEWSIGHT_API_KEY` if it has keys, and the images that
`fewsight example example` draws. They run in any order, since each makes an episode of its own, for ten minutes."""


def create_app(settings: Settings, use_cases: UseCases) -> FastAPI:
    model = use_cases.model
    metrics.start_at_zero(model.methods)
    metrics.MODEL_INFO.labels(model.fingerprint, model.backbone, model.device).set(1)

    app = FastAPI(
        title="Fewsight",
        version=version("fewsight"),
        description=_DESCRIPTION,
        openapi_tags=[
            {"name": name}
            for name in (
                "Episodes",
                "Support",
                "Holdout, pool and rejects",
                "Versions",
                "Classify",
                "Uploads",
                "Operations",
            )
        ],
        lifespan=lambda _: use_cases.running(),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors.EXPECTED, errors.respond),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = Service(settings, use_cases)
    app.add_middleware(Head)
    app.add_middleware(Prefix, setting=settings.root_path)
    app.add_middleware(Observer)
    for router in (
        episodes.router,
        support.router,
        images.router,
        versions.router,
        classify.router,
        uploads.router,
        exports.router,
        jobs.router,
        layouts.router,
        operations.router,
        web.router,
    ):
        app.include_router(router)
    openapi.complete(app.openapi(), has_keys=bool(settings.api_keys))
    return app
