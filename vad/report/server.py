"""The HTTP server of `vad review`. It serves one user on loopback, under a path that holds a random token."""

import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import uvicorn
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse

from vad.core.errors import VadError, describe_error
from vad.engine.review.verdicts import Label, Note
from vad.engine.review.zones import Zones
from vad.report.media import MEDIA_DIRECTORY, SUFFIXES
from vad.report.review import Review

LOOPBACK_ADDRESS = "127.0.0.1"
ALLOWED_HOSTNAMES = (LOOPBACK_ADDRESS, "localhost")  # on any port, so that an SSH tunnel works
MAX_BODY_BYTES = 65_536
SHUTDOWN_TIMEOUT_S = 1
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self' data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def _find_refusal(request: Request, token: str) -> str | None:
    host = request.headers.get("host", "")
    if (host.rpartition(":")[0] or host) not in ALLOWED_HOSTNAMES:  # a DNS name that was rebound to loopback
        return "the Host header must name loopback"
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return "requests from other origins are refused"
    if not secrets.compare_digest(request.scope["path"].removeprefix("/").partition("/")[0].encode(), token.encode()):
        return "open the whole address that `vad review` printed; it changes at each start"
    return None


def _provide_temporary_path() -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        yield Path(directory, "event.mp4")


def _create_router(review: Review) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def get_page() -> Response:
        return HTMLResponse(review.render_page().encode(errors="backslashreplace"))

    @router.get(f"/{MEDIA_DIRECTORY}/{{name}}")
    def get_media(name: str) -> Response:
        path = review.directory / MEDIA_DIRECTORY / name
        if not (
            path.suffix in SUFFIXES and path.is_file() and path.resolve().is_relative_to(review.directory.resolve())
        ):
            raise HTTPException(404)
        return FileResponse(path)

    @router.put("/events/{event_id}/verdict", status_code=204)
    def put_verdict(event_id: str, label: Annotated[Label, Body()], note: Annotated[Note, Body()]) -> None:
        review.set_verdict(event_id, label, note)

    @router.get("/events/{event_id}/video")
    def get_video(event_id: str, path: Annotated[Path, Depends(_provide_temporary_path)]) -> Response:
        review.export_event(event_id, path)
        return FileResponse(path, filename=path.name)

    @router.put("/zones", status_code=204)
    def put_zones(zones: Annotated[Zones, Body()]) -> None:
        review.set_zones(zones)

    @router.get("/labels.csv")
    def get_labels() -> Response:
        headers = {"Content-Disposition": 'attachment; filename="labels.csv"'}
        return Response(review.format_labels().encode("utf-8-sig", "replace"), headers=headers, media_type="text/csv")

    return router


def create_app(review: Review, token: str) -> FastAPI:
    # Traces would carry the token to any exporter that the environment configures.
    app = FastAPI(
        openapi_url=None,
        max_body_size=MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.include_router(_create_router(review), prefix=f"/{token}")

    @app.middleware("http")
    async def guard_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _find_refusal(request, token)
        response = PlainTextResponse(refusal, 403) if refusal else await call_next(request)
        response.headers.update(RESPONSE_HEADERS)
        return response

    for error_class in (VadError, OSError):
        app.add_exception_handler(
            error_class, lambda _, error: PlainTextResponse(describe_error(error).encode(errors="replace"), 409)
        )
    return app


def serve_review(directory: Path, port: int, announce_address: Callable[[str], None]) -> None:
    """Serve until a signal arrives. `port` 0 selects a free one."""
    review, token = Review(directory), secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise VadError(f"port {port} cannot be used ({error.strerror}); choose another --port") from None
    with listener:
        review.render_page()  # writes the media while Ctrl-C can still interrupt it
        announce_address(f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/{token}/")
        config = uvicorn.Config(
            create_app(review, token),
            log_level="error",
            proxy_headers=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        uvicorn.Server(config).run([listener])
