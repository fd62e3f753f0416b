"""Serving the page to this machine, and nothing else to anyone."""

import re
import socket
import time
from contextlib import suppress
from threading import Thread
from typing import Self

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sgan_lightning.errors import UserError
from sgan_lightning.studio.page import build_page
from sgan_lightning.studio.widgets import CSS
from sgan_lightning.studio.workbench import Workbench

HOST, USUAL_PORT = "127.0.0.1", 7860
# Gradio's other routes serve its temporary folder, which all its programs share, and fetch any URL.
ROUTES = re.compile(
    r"/|/config|/theme\.css|/favicon\.ico|/(assets|static|svelte)/.+"
    r"|/gradio_api/(run/predict|queue/join|queue/data|heartbeat/\w+)"
)
POLICY = b"default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'"


class Studio:
    """A running studio. `close` stops it, as does leaving a `with` block."""

    def __init__(self, bench: Workbench, port: int | None = None) -> None:
        app = gr.mount_gradio_app(
            FastAPI(openapi_url=None),
            build_page(bench),
            "/",
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=CSS,
            footer_links=[],
            run_history=False,
            show_error=False,
            ssr_mode=False,
            mcp_server=False,
        )
        self._bench, listener = bench, _listen(port)
        self.url = f"http://{HOST}:{listener.getsockname()[1]}"
        config = uvicorn.Config(_guarded(app), log_level="critical", ws="none", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"Studio({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():  # an interrupted `join` would mark the thread as ended
                time.sleep(0.5)

    def close(self) -> None:
        self._bench.close()
        self._server.should_exit = True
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


def _guarded(app: ASGIApp) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"content-security-policy", POLICY)]
            await send(message)

        allowed = scope["type"] != "http" or (
            ROUTES.fullmatch(scope["path"]) and _is_local(Headers(scope=scope))
        )
        await (app if allowed else PlainTextResponse("Forbidden", 403))(scope, receive, send_with_policy)

    return guard


def _is_local(headers: Headers) -> bool:
    """Any site open in the browser can reach this port, from its own origin or by pointing its name here."""
    host = headers.get("host", "")
    return host.partition(":")[0] in (HOST, "localhost") and headers.get("origin") in (None, f"http://{host}")
