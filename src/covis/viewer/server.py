"""The page, served to browsers on this machine alone."""

import errno
import json
import os
import re
import socketserver
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from threading import Condition, Thread

from covis.formats.images import jpeg_bytes
from covis.runtime.errors import CovisError
from covis.runtime.limits import MAX_PORT, require_at_least, require_at_most
from covis.viewer.packing import pack
from covis.viewer.page import served_page
from covis.viewer.stage import Stage

HOST = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # Any port, since one may be forwarded to ours.
_PORTS_TRIED = 100
_WAIT_SECONDS = 20  # A request for the next scene is answered after this long, even if there is none.
_FAREWELL_SECONDS = 5
_POLL_SECONDS = 0.1
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class _Revision:
    """A scene, which is set up and packed only if a page asks for it."""

    number: int
    make: Callable[[], Stage | None]
    note: str
    final: bool

    @cached_property
    def stage(self) -> Stage | None:
        return self.make()

    @cached_property
    def body(self) -> list[bytes]:
        """A line of JSON, and then the blocks."""
        description, blocks = pack(self.stage) if self.stage else (None, [])
        head = {"revision": self.number, "note": self.note, "final": self.final, "scene": description}
        return [json.dumps(head).encode() + b"\n", *blocks]


class Viewer(socketserver.ThreadingTCPServer):
    """Shows one scene, or one after another."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # On Windows it would take a port that is in use.

    def __init__(self, port: int) -> None:
        super().__init__((HOST, port), _Handler)
        self.address, self.page = f"http://{HOST}:{self.server_address[1]}", served_page().encode()
        self.revision, self._changed = _Revision(0, lambda: None, "", False), Condition()
        self._delivered: int | None = None

    def show(self, make: Callable[[], Stage | None], note: str = "", *, final: bool = True) -> None:
        """Open pages go on to this scene, and wait for another unless it is `final`."""
        with self._changed:
            self.revision = _Revision(self.revision.number + 1, make, note, final)
            self._changed.notify_all()

    def after(self, number: int) -> _Revision | None:
        with self._changed:
            is_new = self._changed.wait_for(lambda: self.revision.number != number, _WAIT_SECONDS)
            return self.revision if is_new else None

    def delivered(self, number: int) -> None:
        with self._changed:
            self._delivered = number
            self._changed.notify_all()

    def wait_for_pages(self) -> None:
        """If a page has been following, it is given a moment to fetch the last scene."""
        with self._changed:
            self._changed.wait_for(lambda: self._delivered in (None, self.revision.number), _FAREWELL_SECONDS)


@contextmanager
def serve(port: int) -> Iterator[Viewer]:
    """On `port` or the next free one, until the block ends."""
    require_at_least(port, 0, "--port")
    require_at_most(port, MAX_PORT, "--port")
    with _bound(port) as viewer:
        Thread(target=viewer.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield viewer
        finally:
            viewer.shutdown()


def _bound(port: int) -> Viewer:
    for candidate in range(port, port + _PORTS_TRIED):
        try:
            return Viewer(candidate)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise CovisError(
                    f"cannot serve on port {candidate}: {error.strerror}. Choose another --port"
                ) from error
    raise CovisError(f"ports {port} to {candidate} are all in use: choose another --port")


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        with suppress(ConnectionError):  # The tab was closed.
            if self.path == "/" and self._is_for_us():
                self._send(HTTPStatus.OK, "text/html; charset=utf-8", self.server.page)
            elif not (self._is_for_us() and self._is_from_our_page()):
                self._send(HTTPStatus.FORBIDDEN)
            elif asked := re.fullmatch(r"/scene\?after=(\d{1,9})", self.path):
                self._send_scene(int(asked[1]))
            elif asked := re.fullmatch(r"/photo/(\d{1,9})", self.path):
                self._send_photo(int(asked[1]))
            else:
                self._send(HTTPStatus.NOT_FOUND)

    def _is_for_us(self) -> bool:
        """A web site can point its own name at this machine, and would then count as the same origin."""
        return bool(_OWN_HOST.fullmatch(self.headers.get("Host", "")))

    def _is_from_our_page(self) -> bool:
        own = f"http://{self.headers['Host']}"
        site = self.headers.get("Sec-Fetch-Site", "none")
        return self.headers.get("Origin", own) == own and site in ("same-origin", "none")

    def _send_scene(self, after: int) -> None:
        if revision := self.server.after(after):
            self._send(HTTPStatus.OK, "application/octet-stream", *revision.body)
            self.server.delivered(revision.number)
        else:
            self._send(HTTPStatus.NO_CONTENT)

    def _send_photo(self, index: int) -> None:
        with suppress(CovisError):  # The page says that it cannot be read.
            if (stage := self.server.revision.stage) and index in stage.photos:
                return self._send(HTTPStatus.OK, "image/jpeg", jpeg_bytes(stage.photos[index](), 95))
        return self._send(HTTPStatus.NOT_FOUND)

    def _send(self, status: HTTPStatus, kind: str = "text/plain", *parts: bytes) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(sum(map(len, parts)))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines(parts)

    def log_message(self, format: str, *args: object) -> None:
        """The library prints nothing."""
