"""An HTTP server on loopback that misbehaves on demand, alone or in front of a real service."""

import http.client
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

DROP = "drop"
"""Handle the request, then close the connection without an answer."""
STALL = "stall"
"""Neither handle nor answer the request."""
CUT = "cut"
"""Handle the request, and send half of the answer."""


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes
    time: float


class Mock(ThreadingHTTPServer):
    """``script`` gives the faults of the next requests, and after those ``fault(request)`` does.

    A fault is None, a status, a Reply, DROP, STALL or CUT. A request without one is handled:
    passed to ``upstream`` if there is one, else answered with 204.
    """

    request_queue_size = 128

    def __init__(self, upstream=None, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.upstream = upstream
        self.script, self.fault = [], lambda request: None
        self.requests, self.handled = [], []
        self.lock, self.released = threading.Lock(), threading.Event()

    def handle_error(self, request, client_address):
        """Clients that hang up are part of the tests."""

    def respond(self, request):
        self.handled.append(request)
        if not self.upstream:
            return Reply(204)
        connection = http.client.HTTPConnection(urlsplit(self.upstream).netloc, timeout=60)
        try:
            connection.request(request.method, request.path, request.body, dict(request.headers))
            answer = connection.getresponse()
            headers = {name.title(): value for name, value in answer.getheaders()}
            for hop in ("Transfer-Encoding", "Connection"):
                headers.pop(hop, None)
            return Reply(answer.status, answer.read(), headers)
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        mock = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, time.monotonic())
        with mock.lock:
            mock.requests.append(request)
            fault = mock.script.pop(0) if mock.script else mock.fault(request)
        if fault == STALL:
            mock.released.wait(60)
            return self.hang_up()
        reply = Reply(fault) if isinstance(fault, int) else fault
        if not isinstance(reply, Reply):
            reply = mock.respond(request)
        if fault == DROP:
            return self.hang_up()
        self.send_response_only(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if fault == CUT:
            self.wfile.write(reply.body[: len(reply.body) // 2])
            return self.hang_up()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def running_mock(upstream=None, tls=None, port=0):
    with Mock(upstream, tls, port) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock
        finally:
            mock.released.set()
            mock.shutdown()


@pytest.fixture
def start_mock():
    with ExitStack() as stack:
        yield lambda upstream=None, tls=None: stack.enter_context(running_mock(upstream, tls))


@pytest.fixture
def mock(start_mock):
    return start_mock()
