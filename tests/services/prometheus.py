"""A Prometheus on loopback that scrapes nothing and accepts remote writes."""

import json
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from services import free_port, get, program, running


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
        with get(url) as answer:
            return json.load(answer)["data"]

    def query(self, promql, time):
        """The result of an instant query at ``time``, in seconds."""
        return self.api("query", query=promql, time=time)["result"]


@contextmanager
def running_prometheus(folder, *, out_of_order="0s", flags=(), external_labels=None):
    """Serve the blocks under ``folder / "data"``, if there are any."""
    config = folder / "prometheus.yml"
    storage = {"tsdb": {"out_of_order_time_window": out_of_order}}
    shared = {"external_labels": external_labels or {}}
    config.write_text(json.dumps({"global": shared, "storage": storage}))
    address = f"127.0.0.1:{free_port()}"
    command = [
        program("prometheus"),
        f"--config.file={config}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=100y",
        "--web.enable-remote-write-receiver",
        "--enable-feature=exemplar-storage,native-histograms",
        *flags,
    ]
    with running(command, folder, lambda: get(f"http://{address}/-/ready")):
        yield Prometheus(f"http://{address}")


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
    return program("promtool")
