"""Serves the page on 127.0.0.1 from a thread of its own, and only to someone who has its address."""

import re
import secrets
import socket
import time
from contextlib import suppress
from threading import Thread
from typing import Self

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sgan_lightning.errors import UserError
from sgan_lightning.studio.events import build_page
from sgan_lightning.studio.style import CSS, THEME
from sgan_lightning.studio.workbench import Workbench

HOST, USUAL_PORT = "127.0.0.1", 7860
# Gradio's other routes serve its temporary folder, which all its programs share, and fetch any URL.
ROUTES = re.compile(r"|config|theme\.css|(assets|static|svelte)/.+|gradio_api/(run/predict|app_id)")
SOURCES = b"default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'"
POLICIES = [(b"content-security-policy", SOURCES), (b"referrer-policy", b"same-origin")]
NO_TOKEN = "Open the whole address that `sgan studio` printed. It is new at each start."


class Studio:
    """A running studio. `close` stops it, as does leaving a `with` block."""

    def __init__(self, bench: Workbench, port: int | None = None) -> None:
        self._bench, page, listener = bench, build_page(bench), _listen(port)
        # A page left open sends its token to whoever takes the port next, so the token ends with us.
        # It is not a cookie, which a browser would also send to every other port of this machine.
        token = secrets.token_hex(16)
        self.url = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        app = gr.mount_gradio_app(
            FastAPI(openapi_url=None),
            page,
            f"/{token}",
            theme=THEME,
            css=CSS,
            footer_links=[],
            run_history=False,
            show_error=False,
            ssr_mode=False,
            mcp_server=False,
        )
        self._server = uvicorn.Server(
            uvicorn.Config(_guarded(app, token), log_level="critical", ws="none", timeout_graceful_shutdown=1)
        )
        self._thread = Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"Studio({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the user presses Ctrl-C."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():  # an interrupted `join` would mark the thread as ended
                time.sleep(0.5)

    def close(self) -> None:
        """Stop the server and any work that it started."""
        self._server.should_exit = True
        self._bench.close()
        self._thread.join()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except (OSError, OverflowError):
        if port is None:
            return _listen(0)
        raise UserError(
            f"Port {port} is taken or not allowed. Choose another, or leave --port out."
        ) from None


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    """Wrap the app so that it answers only the page's own requests, under /TOKEN/."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policies(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *POLICIES]
            await send(message)

        refusal = None if scope["type"] == "lifespan" else _refusal(scope, token)
        await (JSONResponse({"error": refusal}, 403) if refusal else app)(scope, receive, send_with_policies)

    return guard


def _refusal(scope: Scope, token: str) -> str | None:
    given, _, route = scope["path"].removeprefix("/").partition("/")
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        return NO_TOKEN
    # Any site that is open in the browser can reach this port, even by pointing its own name here.
    headers = Headers(scope=scope)
    host, origin = headers.get("host", ""), headers.get("origin")
    is_local = host.partition(":")[0] in (HOST, "localhost") and origin in (None, f"http://{host}")
    return None if is_local and ROUTES.fullmatch(route) else "Forbidden"
