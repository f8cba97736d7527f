"""The examples of the README and the docs run, and the reference leaves nothing out.

A page's examples run in order, in one folder. Where they name a server, such as a Prometheus at
``localhost:9090``, a test service takes its place.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click
import pytest
import yaml
from services import free_port, get, running, unavailable

import sortsplit as ss
from sortsplit.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A block's language, its code, and any text block right after it, which shows what it prints.
EXAMPLE = re.compile(
    r"^```(python|sh|sql|yaml)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)
SERVER = "127.0.0.1:9201"


def name(page):
    return page.relative_to(ROOT).as_posix()


def text(page):
    return (ROOT / page).read_text("utf-8")


def examples(page):
    """A page's examples, less the commands that build, test or time the project itself."""
    found = EXAMPLE.findall(text(page))
    return [example for example in found if not re.search("make test|benchmarks/", example[1])]


def prometheus_data(promtool, folder):
    """Write the blocks of a server that has scraped one target for six hours."""
    now = int(time.time())
    times = range(now - 6 * 3600, now - 120, 60)
    lines = [f'up{{job="node",instance="web-1"}} 1 {at}\n' for at in times]
    (folder / "samples").write_text("".join(lines) + "# EOF\n")
    command = [promtool, "tsdb", "create-blocks-from", "openmetrics", "samples", "data"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


class Reader:
    """Follows a page's examples, as a user would."""

    def __init__(self, request, servers, source):
        self.fixture, self.servers = request.getfixturevalue, servers
        self.names = {}
        self.places = {SERVER: f"127.0.0.1:{free_port()}"}
        self.start_services(source)

    def start_services(self, source):
        if "s3://telemetry" in source:
            bucket = self.fixture("minio")
            self.places["s3://telemetry"] = bucket.url
            for variable, value in bucket.env.items():
                self.fixture("monkeypatch").setenv(variable, value)
        if "http://localhost:9090" in source:
            folder = self.fixture("tmp_path_factory").mktemp("prometheus")
            prometheus_data(self.fixture("promtool"), folder)
            self.places["/var/lib/prometheus"] = str(folder / "data")
            self.places["http://localhost:9090"] = self.fixture("start_prometheus")(folder).url
        if database := re.search(r'postgresql://[^"]+', source):
            self.places[database[0]] = self.fixture("postgres").new_metastore()
        if "tcp://scheduler:8786" in source:
            self.places["tcp://scheduler:8786"] = self.fixture("dask").scheduler.address
        if "http://quickwit:7281" in source:
            self.fixture("quickwit").create()
            self.places["http://quickwit:7281"] = self.fixture("quickwit").url
        if "SparkSession" in source:
            self.fixture("spark")

    def follow(self, language, code):
        """Run an example, and return what it printed."""
        for place, stand_in in self.places.items():
            code = code.replace(place, stand_in)
        for host in re.findall(r"://(?:[^/@\s]*@)?([\w.-]+)", code):
            assert host == "127.0.0.1" or host.startswith("test-"), f"no test service is {host}"
        return getattr(self, language)(code)

    def python(self, code):
        exec(code, self.names)
        return self.fixture("capsys").readouterr().out

    def sh(self, code):
        if code.startswith("sortsplit serve"):
            command, ready = ["bash", "-c", f"exec {code}"], f"http://{self.places[SERVER]}/-/ready"
            return self.servers.enter_context(running(command, Path.cwd(), lambda: get(ready)))
        command = ["bash", "-euo", "pipefail", "-c", code]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stdout + done.stderr
        return done.stdout

    def sql(self, code):
        # That DuckDB runs in another folder.
        code = code.replace("delta_scan('", f"delta_scan('{Path.cwd()}/")
        assert self.fixture("duckdb_delta")(code).num_rows

    def yaml(self, code):
        """Go on with a Prometheus that has this configuration, and no samples of its own."""
        prometheus = self.fixture("start_prometheus")(config=yaml.safe_load(code))
        self.places["http://localhost:9090"] = prometheus.url


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples_run_and_print_what_is_shown(page, request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with ExitStack() as servers:
        reader = Reader(request, servers, "".join(code for _, code, _ in examples(page)))
        for language, code, shown in examples(page):
            printed = reader.follow(language, code)
            for line in shown.splitlines():
                words = (re.escape(word).replace("…", ".*") for word in line.split())
                assert re.search(f"^ *{' +'.join(words)} *$", printed, re.MULTILINE), printed


def test_the_readme_and_the_commands_run_on_the_oldest_dependencies(tmp_path):
    python = os.environ.get("SORTSPLIT_OLD_READERS")
    if not python:
        unavailable("SORTSPLIT_OLD_READERS does not name a Python with the oldest dependencies")
    shutil.copytree(Path(ss.__file__).parent, tmp_path / "sortsplit")
    commands = [
        ["study", "metrics.parquet", "-s", "metrics"],
        ["backfill", "metrics.parquet", "--to", "index"],
        ["index", "query", "index", "cpu", "--format", "table"],
        *([command, "--help"] for command in COMMANDS),
    ]
    example = ["-c", examples("README.md")[0][1]]
    for words in [example, *(["-m", "sortsplit", *command] for command in commands)]:
        done = subprocess.run([python, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_pages_that_other_files_name_exist():
    """The site's build checks the links between pages."""
    patterns = ["*.md", "src/**/*.rs", "python/**/*.py", "benchmarks/*.py", "notebooks/*.ipynb"]
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    named = [(name(f), page) for f in files for page in re.findall(r"docs/[\w/-]+\.md", text(f))]
    assert named
    assert [(file, page) for file, page in named if not (ROOT / page).exists()] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: sortsplit\.(\w+)$", text("docs/reference/api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(ss.__all__)


def test_every_command_and_option_has_a_help_text():
    context = click.Context(main)
    commands = [main.get_command(context, command) for command in COMMANDS]
    commands += main.get_command(context, "index").commands.values()
    options = [(c, p) for c in commands for p in c.params if isinstance(p, click.Option)]
    assert [c.name for c in commands if not c.help] == []
    assert [(c.name, option.name) for c, option in options if not option.help] == []
