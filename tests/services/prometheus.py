"""Prometheus 2 and 3, and VictoriaMetrics, on loopback. They accept remote writes."""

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
    version: int = 2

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


@dataclass
class VictoriaMetrics:
    """It has no remote read, and keeps about 12 decimal digits of a value."""

    url: str

    @property
    def write_url(self):
        return f"{self.url}/api/v1/write"

    def export(self, selector='{__name__=~".+"}'):
        """Every stored sample, as dicts of ``metric``, ``timestamps`` and ``values``.

        What was just acknowledged can take a second or two to appear.
        """
        get(f"{self.url}/internal/force_flush").close()
        query = urllib.parse.urlencode({"match[]": selector})
        with get(f"{self.url}/api/v1/export?{query}") as answer:
            return [json.loads(line) for line in answer]


def versioned(name, version):
    """The path of ``prometheus`` or ``promtool`` of a major version."""
    return program({2: name, 3: f"{name}3"}[version])


@contextmanager
def running_prometheus(
    folder, *, version=2, out_of_order="0s", flags=(), external_labels=None, config=None
):
    """Serve the blocks under ``folder / "data"``, if there are any.

    ``config`` has more sections of prometheus.yml, such as ``remote_read`` or ``scrape_configs``.
    """
    sections = {"storage": {"tsdb": {"out_of_order_time_window": out_of_order}}} | (config or {})
    sections["global"] = {"external_labels": external_labels or {}} | sections.get("global", {})
    config_file = folder / "prometheus.yml"
    config_file.write_text(json.dumps(sections))
    address = f"127.0.0.1:{free_port()}"
    command = [
        versioned("prometheus", version),
        f"--config.file={config_file}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--storage.tsdb.retention.time=100y",
        "--web.enable-remote-write-receiver",
        "--enable-feature=exemplar-storage,native-histograms",
        *flags,
    ]
    with running(command, folder, lambda: get(f"http://{address}/-/ready")):
        yield Prometheus(f"http://{address}", version)


@pytest.fixture
def start_prometheus(tmp_path_factory):
    """Start a Prometheus with the options of ``running_prometheus``."""
    with ExitStack() as stack:
        yield lambda folder=None, **options: stack.enter_context(
            running_prometheus(folder or tmp_path_factory.mktemp("prometheus"), **options)
        )


@pytest.fixture
def prometheus(start_prometheus):
    """An empty Prometheus 2 with default limits."""
    return start_prometheus()


@pytest.fixture(params=[2, 3], ids=["prometheus2", "prometheus3"])
def prometheus_version(request):
    """Runs a test once for each major version."""
    return request.param


@pytest.fixture
def victoria_metrics(tmp_path_factory):
    """An empty VictoriaMetrics that keeps samples of any age."""
    folder = tmp_path_factory.mktemp("victoria-metrics")
    address = f"127.0.0.1:{free_port()}"
    command = [
        program("victoria-metrics"),
        f"-httpListenAddr={address}",
        f"-storageDataPath={folder / 'data'}",
        "-retentionPeriod=100y",
    ]
    with running(command, folder, lambda: get(f"http://{address}/health")):
        yield VictoriaMetrics(f"http://{address}")


@pytest.fixture(scope="session")
def promtool():
    return versioned("promtool", 2)


@pytest.fixture(scope="session")
def promtool3():
    return versioned("promtool", 3)
