"""A Prometheus on loopback that scrapes nothing and accepts remote writes."""

import json
import shutil
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from services import free_port, unavailable


@dataclass
class Prometheus:
    url: str

    @property
    def write_url(self):
        return f"{self.url}/api/v1/write"

    @property
    def read_url(self):
        return f"{self.url}/api/v1/read"

    def api(self, path, **parameters):
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with _get(url) as answer:
            return json.load(answer)["data"]

    def query(self, promql, time):
        """The result of an instant query at ``time``, in seconds."""
        return self.api("query", query=promql, time=time)["result"]


def _get(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60)


def _program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@contextmanager
def running_prometheus(folder, *, out_of_order="0s", flags=()):
    """Serve the blocks under ``folder / "data"``, if there are any."""
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"storage": {"tsdb": {"out_of_order_time_window": out_of_order}}}))
    address = f"127.0.0.1:{free_port()}"
    command = [
        _program("prometheus"),
        f"--config.file={config}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=100y",
        "--web.enable-remote-write-receiver",
        "--enable-feature=exemplar-storage,native-histograms",
        *flags,
    ]
    log = folder / "prometheus.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                _get(f"http://{address}/-/ready").close()
                break
            except OSError:
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
        yield Prometheus(f"http://{address}")
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def start_prometheus(tmp_path_factory):
    """Start a Prometheus with the options of ``running_prometheus``."""
    with ExitStack() as stack:
        yield lambda folder=None, **options: stack.enter_context(
            running_prometheus(folder or tmp_path_factory.mktemp("prometheus"), **options)
        )


@pytest.fixture
def prometheus(start_prometheus):
    """An empty Prometheus with default limits."""
    return start_prometheus()


@pytest.fixture(scope="session")
def promtool():
    return _program("promtool")
