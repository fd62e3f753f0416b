"""The server: it listens on 127.0.0.1, in a thread of its own."""

import socket
import time
from contextlib import suppress
from threading import Thread
from typing import Self

import gradio as gr
import uvicorn
from fastapi import FastAPI

from sgan_lightning.errors import UserError
from sgan_lightning.studio.guard import HOST, guarded
from sgan_lightning.studio.page import build_page, layout_of
from sgan_lightning.studio.private import token_for
from sgan_lightning.studio.style import CSS, THEME
from sgan_lightning.studio.workbench import Workbench

USUAL_PORT = 7860


class Studio:
    """A running studio. `close` stops it, as does leaving a `with` block."""

    def __init__(self, bench: Workbench, port: int | None = None) -> None:
        self._bench, page, listener = bench, build_page(bench), _listen(port)
        port = listener.getsockname()[1]
        token = token_for(port)
        # Not a cookie, which a browser would send to every other port of this machine too.
        self.url = f"http://{HOST}:{port}/{token}/"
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
        config = uvicorn.Config(
            guarded(app, token, layout_of(bench)),
            log_level="critical",
            ws="none",
            timeout_graceful_shutdown=1,
        )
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
        self._server.should_exit = True
        self._thread.join()
        self._bench.close()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except (OSError, OverflowError):
        if port is None:
            return _listen(0)
        raise UserError(
            f"Port {port} is taken or not allowed. Choose another, or leave --port out."
        ) from None
