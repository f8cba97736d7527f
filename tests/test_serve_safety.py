"""Who may use a server, what a client may cost it, and how it stops."""

import gzip
import http.client
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pyarrow as pa
import pytest
from services import program
from services.client import ask, read_request
from services.prompb import varint

import sortsplit as ss

READ, LABELS = "/api/v1/read", "/api/v1/labels"
TOKEN = "s3cret-token"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = ss.Index.create(tmp_path_factory.mktemp("served") / "index", ss.METRICS)
    index.append(ss.sample_metrics(100))
    return index


@pytest.fixture(scope="module")
def server(index):
    with ss.serve(index.location, listen="127.0.0.1:0") as server:
        yield server


def connect(server):
    host, port = server.url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), timeout=20)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "LocalHost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        ({"Host": "page.example:9201"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_a_web_page_is_refused(server, headers, status):
    for path, body in [(LABELS, None), (LABELS, b""), ("/metrics", None)]:
        answer = ask(server, path, body, headers)
        assert answer.status == status
        assert not [name for name in answer.headers if name.lower().startswith("access-control")]


def test_a_host_name_can_be_allowed(index):
    with index.serve(listen=0, allow_hosts=["Archive"]) as server:
        assert ask(server, LABELS, headers={"Host": "archive:9201"}).status == 200


def test_it_is_read_only_and_counts_only_its_own_routes(server):
    answer = ask(server, "/api/v1/write", b"")
    assert (answer.status, b"--receive" in answer.body) == (404, True)
    metrics = ask(server, "/metrics").body
    assert b'sortsplit_http_requests_total{code="404",handler="other"} ' in metrics


def test_a_token_guards_all_but_the_probes(index, tmp_path, capfd):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    with index.serve(listen=0, token_file=tmp_path / "token") as server:
        assert ask(server, "/-/ready").status == 200
        for path in (LABELS, "/metrics", READ, "/none"):
            for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
                assert ask(server, path, headers={"Authorization": given}).status == 401
        right = {"Authorization": f"bearer {TOKEN}", "Host": "any.example"}
        assert ask(server, LABELS, headers=right).status == 200
    assert TOKEN not in str(capfd.readouterr())


def test_bad_options_are_refused(index, server, tmp_path):
    (tmp_path / "empty").write_text("\n")
    for options, message in [
        ({"listen": "0.0.0.0:0"}, "lets other machines in"),
        ({"listen": "127.0.0.1"}, "is no address"),
        ({"listen": server.url.removeprefix("http://")}, "cannot listen"),
        ({"token_file": tmp_path / "empty"}, "one word"),
        ({"tls_cert": tmp_path / "empty"}, "both"),
        ({"tls_cert": tmp_path / "empty", "tls_key": tmp_path / "empty"}, "no PEM"),
        ({"max_connections": 0}, "out of range"),
    ]:
        with pytest.raises(ss.ArgumentError, match=message):
            index.serve(**{"listen": 0} | options)


def test_it_speaks_tls(index, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *words.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    with index.serve(listen=0, tls_cert=cert, tls_key=key) as server:
        address, trust = (
            server.url.removeprefix("https://"),
            ssl.create_default_context(cafile=cert),
        )
        with closing(http.client.HTTPSConnection(address, context=trust)) as connection:
            connection.request("GET", LABELS)
            assert b"__name__" in connection.getresponse().read()


def matching(*matchers, queries=1):
    return read_request(*[(0, 1, matchers)] * queries)


BAD_REQUESTS = {
    "large": (lambda: bytes(17 << 20), "snappy", 413, "max_body_size"),
    "snappy bomb": (lambda: varint(1 << 30), "snappy", 413, "max_decompressed_size"),
    "gzip bomb": (lambda: gzip.compress(bytes(1 << 20)) * 999, "gzip", 413, "max_decompressed"),
    "zstd bomb": (lambda: pa.compress(bytes(65 << 20), "zstd", True), "zstd", 413, "max_decomp"),
    "encoding": (lambda: b"x", "br", 415, "snappy"),
    "no snappy": (lambda: b"hello", "snappy", 400, "Content-Encoding"),
    "no protobuf": (lambda: b"\xff\xff", "identity", 400, "no remote read request"),
    "queries": (lambda: matching(queries=65), "snappy", 400, "64 selectors"),
    "matchers": (lambda: matching(*[("a", "=", "b")] * 257), "snappy", 400, "256 matchers"),
    "bad regex": (lambda: matching(("a", "=~", "(")), "snappy", 400, "bad regex"),
    "repeats": (lambda: matching(("a", "=~", "(.{999}){999}")), "snappy", 400, "too large"),
    "classes": (lambda: matching(("a", "=~", r"\pL" * 999)), "snappy", 400, "too large"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_is_told_why(server, name):
    body, encoding, status, message = BAD_REQUESTS[name]
    answer = ask(server, READ, body(), {"Content-Encoding": encoding})
    assert (answer.status, message in answer.body.decode()) == (status, True), answer.body


def test_a_long_list_of_hosts_is_within_the_limits(server):
    hosts = "|".join(rf"web-{number}\.example" for number in range(5000))
    assert ask(server, READ, matching(("host", "=~", hosts))).status == 200
    assert b"too large" in ask(server, LABELS, b'match[]={a=~"(.{999}){999}"}').body


def test_slow_clients_are_dropped_and_further_ones_refused(index):
    with (
        index.serve(listen=0, max_connections=2, client_timeout=2) as server,
        connect(server) as slow_head,
        connect(server) as slow_body,
    ):
        slow_head.sendall(b"GET /-/ready HT")
        slow_body.sendall(b"POST /api/v1/read HTTP/1.1\r\nHost: localhost\r\n")
        slow_body.sendall(b"Content-Length: 9\r\n\r\nx")
        answer = ask(server, LABELS)
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        assert slow_head.recv(99) == b""
        assert slow_body.recv(99).startswith(b"HTTP/1.1 408")
        assert ask(server, LABELS).status == 200


def test_bodies_together_are_bounded_and_give_their_room_back(index):
    """Eight bodies that lack their last byte take nearly all of the 64 MiB."""
    size = 8 << 20
    head = f"POST {READ} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode()

    def answer_with(status):
        answers = (ask(server, LABELS, b"limit=000000000000001") for _ in range(5000))
        return next(answer for answer in answers if answer.status == status)

    with index.serve(listen=0, max_body_size=size, max_decompressed_size=size) as server:
        with ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(connect(server)).sendall(head + bytes(size - 1))
            time.sleep(0.5)
            assert answer_with(503).headers["Retry-After"] == "1"
        assert b"success" in answer_with(200).body


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_command_finishes_its_requests_when_it_is_stopped(index, stop):
    command = [sys.executable, "-m", "sortsplit", "serve", index.location, "--listen", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            server = SimpleNamespace(url=process.stdout.readline().split()[-1])
            with connect(server) as busy, connect(server) as idle:
                head = f"POST {LABELS} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                busy.sendall(f"{head}Content-Length: 7\r\n\r\n".encode())
                assert busy.recv(99).startswith(b"HTTP/1.1 100")
                idle.sendall(b"GET /-/ready HTTP/1.1\r\n\r\n")
                idle.recv(999)
                process.send_signal(stop)
                assert idle.recv(99) == b""
                busy.sendall(b"limit=1")
                assert busy.recv(99).startswith(b"HTTP/1.1 200")
            assert process.wait(20) == 0
        finally:
            process.kill()
