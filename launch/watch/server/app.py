"""The web server. Anyone who reaches it may look; the join code and the controls need the token.

    GET  /                the page, and beside it its scripts and styles
    GET  /view?round=N    all that the page shows, after that round or else now
    GET  /controls        the join code and the pace
    POST /controls        {"start": true} or {"pace": SECONDS}

The token comes in a header, which no other site's page can set.
"""

import asyncio
import gzip
import ipaddress
import json
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib import metadata
from math import inf
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from fedrig.coordinator.audience.pace import Pace
from fedrig.errors import BadInput
from fedrig.launch.watch import page
from fedrig.launch.watch.server.history import RunHistory
from fedrig.launch.watch.server.view import view_of

FILES = Path(page.__file__).parent
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
CHART_LIBRARY = "plotly.min.js"
HEADERS = {
    # plotly.js writes styles into the page. No script may come from anywhere but here.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
# However many browsers ask, the folder is read only so often, and for only this share of the time.
READ_SECONDS, READ_SHARE = 0.25, 0.1
FAREWELL_SECONDS = 1.5  # for an open page to fetch the run's end; it asks twice a second
MOST_VIEWS = 64  # that are kept ready
type Packed = tuple[bytes, str]  # a compressed body, and its tag


class PageServer:
    """Serves one run. `tell_launcher` passes on what the token's holder asks for."""

    def __init__(self, token: str, tell_launcher: Callable[[dict[str, Any]], None]) -> None:
        self._token, self._tell_launcher = token, tell_launcher
        self._history: RunHistory | None = None
        self._controls: dict[str, Any] = {"code": None, "pace": None}
        self._views: dict[int | None, Packed] = {}
        self._read_due, self._last_asked = -inf, -inf
        self._is_loopback = True

    def hear(self, message: dict[str, Any]) -> None:
        """Takes a message from the launcher."""
        if "folder" in message:
            self._history, self._read_due = RunHistory(Path(message.pop("folder"))), -inf
        self._controls |= message

    async def serve(self, listening: socket.socket, until: asyncio.Event) -> None:
        """Answers requests until the event is set, and a moment longer if a page is open."""
        self._is_loopback = ipaddress.ip_address(listening.getsockname()[0]).is_loopback
        app = web.Application(middlewares=[self._guard], client_max_size=4096)
        app.router.add_get("/view", self._view)
        app.router.add_get("/controls", self._show_controls)
        app.router.add_post("/controls", self._control)
        app.router.add_get("/{name:[^/]*}", _file)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        await web.SockSite(runner, listening).start()
        await until.wait()
        if time.monotonic() < self._last_asked + 2 * FAREWELL_SECONDS:
            self._read_due = -inf
            await asyncio.sleep(FAREWELL_SECONDS)
        await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Another site could have its own name resolve to 127.0.0.1, and so read a private page."""
        if self._is_loopback and not _is_own_name(request):
            raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.")
        response = await handler(request)
        response.headers.update(HEADERS)
        return response

    async def _view(self, request: web.Request) -> web.Response:
        self._last_asked, wanted = time.monotonic(), request.query.get("round")
        if wanted is not None and not (wanted.isdecimal() and len(wanted) < 10):
            raise web.HTTPBadRequest(text="round is a whole number.")
        if not (history := self._history):
            raise web.HTTPServiceUnavailable(text="The run is being prepared.")
        began, round = time.monotonic(), None if wanted is None else int(wanted)
        try:
            is_read = began >= self._read_due
            if (is_read and history.refresh()) or len(self._views) > MOST_VIEWS:
                self._views.clear()
            if round not in self._views:
                self._views[round] = _packed(json.dumps(view_of(history, round)).encode())
        except (BadInput, OSError, ValueError, KeyError) as error:
            self._history = RunHistory(history.folder)
            reason = str(error).replace(str(history.folder), history.folder.name)
            raise web.HTTPServiceUnavailable(text=f"Cannot read the run: {reason:.300}") from None
        if is_read:
            self._read_due = began + max(READ_SECONDS, (time.monotonic() - began) / READ_SHARE)
        return _response(request, self._views[round], "application/json")

    def _check_token(self, request: web.Request) -> None:
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="This needs the token that the run printed.")

    async def _show_controls(self, request: web.Request) -> web.Response:
        self._check_token(request)
        return web.json_response(self._controls)

    async def _control(self, request: web.Request) -> web.Response:
        self._check_token(request)
        try:
            asked = dict(await request.json())
            order = {"pace": Pace.of(asked["pace"]).seconds} if "pace" in asked else {}
        except (BadInput, TypeError, ValueError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        self._controls |= order
        self._tell_launcher(order | {"start": asked.get("start") is True})
        return web.json_response(self._controls)


def _is_own_name(request: web.Request) -> bool:
    with suppress(ValueError):
        host = request.url.host or ""
        return host == "localhost" or bool(ipaddress.ip_address(host).version)
    return False


async def _file(request: web.Request) -> web.Response:
    name = request.match_info["name"] or "index.html"
    own = {file.name for file in FILES.iterdir() if file.suffix in TYPES}
    if name not in {*own, CHART_LIBRARY}:
        raise web.HTTPNotFound
    return _response(request, _contents(name), TYPES[Path(name).suffix])


@cache
def _contents(name: str) -> Packed:
    """The chart library is the copy that plotly's Python package brings."""
    if name == CHART_LIBRARY:
        library = metadata.distribution("plotly").locate_file(f"plotly/package_data/{name}")
        return _packed(library.read_bytes())
    return _packed((FILES / name).read_bytes())


def _packed(body: bytes) -> Packed:
    return gzip.compress(body, compresslevel=3), f'"{sha256(body).hexdigest()[:20]}"'


def _response(request: web.Request, packed: Packed, content_type: str) -> web.Response:
    body, tag = packed
    if request.headers.get("If-None-Match") == tag:
        return web.Response(status=304, headers={"ETag": tag})
    headers = {"ETag": tag, "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        headers["Content-Encoding"] = "gzip"
    else:
        body = gzip.decompress(body)
    return web.Response(body=body, headers=headers, content_type=content_type, charset="utf-8")
