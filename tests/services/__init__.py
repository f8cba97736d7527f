"""Real servers for tests, each on 127.0.0.1."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest


def unavailable(reason):
    """Skip for a missing service, except in CI, which installs them all."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def get(url):
    """Open a URL on loopback, whatever proxy the environment names."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60)


@contextmanager
def running(command, folder, probe, env=None):
    """Run a server in ``folder``, from the moment that ``probe()`` raises no OSError."""
    log = folder / "server.log"
    with log.open("wb") as output:
        env = os.environ | (env or {})
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=env)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                probe().close()
                break
            except OSError:
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
        yield
    finally:
        process.kill()
        process.wait()
