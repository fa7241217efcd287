"""The web page and the API reference: static files that are clients of the API like any other."""

import json
from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, Response

from fewsight_service.example import parts, plates

_STATIC = Path(__file__).parent / "static"
_FILES = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.is_file()}
_EXAMPLES = {path: drawn.draw for drawn in (parts, plates) for path in drawn.PATHS}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return await static("index.html")


@router.get("/docs")
async def reference() -> Response:
    return await static("reference.html")


@router.get("/static/constants.js")
async def constants() -> Response:
    module = f"export const EXAMPLE_PATHS = {json.dumps(list(_EXAMPLES))};\n"
    return Response(module, media_type=_MEDIA_TYPES[".js"], headers=_HEADERS)


@router.get("/static/example/{path:path}")
def example_image(path: str) -> Response:
    if path not in _EXAMPLES:
        raise HTTPException(404)
    return Response(_EXAMPLES[path](path), media_type="image/png")


@router.get("/static/{name:path}")
async def static(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], media_type=_MEDIA_TYPES.get(_FILES[name].suffix), headers=_HEADERS)
