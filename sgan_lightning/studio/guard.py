"""Which requests the server answers."""

import re
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = "127.0.0.1"
# Gradio's other routes serve its temporary folder, which all its programs share, and fetch any URL.
ROUTES = re.compile(r"|config|theme\.css|(assets|static|svelte)/.+|gradio_api/(run/predict|app_id)")
POLICIES = [
    (
        b"content-security-policy",
        b"default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
]
NO_TOKEN = "Open the whole address that `sgan studio` printed, which ends in a token."


def guarded(app: ASGIApp, token: str, layout: str) -> ASGIApp:
    """`app` under /TOKEN/. A page of another `layout`, left open from before a restart, gets a 409."""

    def refusal(scope: Scope) -> ASGIApp | None:
        headers = Headers(scope=scope)
        given, _, route = scope["path"].removeprefix("/").partition("/")
        if not compare_digest(given.encode(errors="replace"), token.encode()):
            return PlainTextResponse(NO_TOKEN, 403)
        if not ROUTES.fullmatch(route) or not _is_local(headers):
            return PlainTextResponse("Forbidden", 403)
        if headers.get("studio-layout", layout) != layout:
            return PlainTextResponse("Reload the page.", 409)
        return None

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policies(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *POLICIES]
            await send(message)

        refused = None if scope["type"] == "lifespan" else refusal(scope)
        await (refused or app)(scope, receive, send_with_policies)

    return guard


def _is_local(headers: Headers) -> bool:
    """Any site open in the browser can reach this port, from its own origin or by pointing its name here."""
    host = headers.get("host", "")
    return host.partition(":")[0] in (HOST, "localhost") and headers.get("origin") in (None, f"http://{host}")
