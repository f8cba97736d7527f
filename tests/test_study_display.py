"""A study as a table, a page, a plot and a command."""

import json
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

HOSTILE = '_<img src="x">$\\bad$\x1b[2J'


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    hosts = np.tile(np.arange(40), 25)
    tags = {
        f"k8s.label.{n}": rng.integers(2 + n % 7, size=40)[hosts].astype(str) for n in range(97)
    }
    times = pa.array(np.arange(1000) // 40, pa.timestamp("ms"))
    noise = rng.random(1000).astype(str)
    return pa.table({**tags, "timestamp": times, "value": hosts * 1.0, HOSTILE: noise})


@pytest.fixture(scope="module")
def result(wide):
    queries = ['{k8s.label.3="1"}', '{k8s.label.4="<script>"}']
    return ss.study(wide, ["k8s.label.3|timestamp/V2", "timeseries_id/V2"], queries=queries)


def test_the_search_copes_with_100_columns(wide):
    found = ss.study(wide.drop_columns(HOSTILE))
    assert len(found.best.schema.sort_columns) <= 18
    assert found.best.size_bytes <= ss.study(wide.drop_columns(HOSTILE), ss.METRICS).best.size_bytes


def test_the_table_has_the_baselines_and_each_candidate(result):
    rows = result.to_table().to_pylist()
    assert [row["schema"] for row in rows] == [None, None, *(c.name for c in result.candidates)]
    assert [row["size_bytes"] for row in rows if row["best"]] == [result.best.size_bytes]
    assert [len(row["columns"]) for row in rows] == [100, 100, 100, 101]
    assert rows[2]["queries"][0]["bytes_read"] == result.candidates[0].queries[0].bytes_read


def test_the_page_is_self_contained_and_names_stay_text(result):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(result.to_html())
    assert not [tag for tag, given in tags if tag == "script" or {"src", "href"} & given.keys()]
    assert HOSTILE in texts
    assert [tag for tag, _ in tags].count("svg") == 1
    assert result._repr_html_() in result.to_html()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_bars_add_up_to_the_files(result, tmp_path):
    figure = result.plot()
    figure.savefig(tmp_path / "plot.png")
    bars, scatter = figure.axes
    widths = np.array([[bar.get_width() for bar in stack] for stack in bars.containers])
    assert widths.sum(axis=0).tolist() == result.to_table()["size_bytes"].to_pylist()
    assert scatter.collections[0].get_offsets().tolist() == [
        [result.best.size_bytes, result.best.bytes_read]
    ]


def test_the_command_prints_and_saves(cli, wide, tmp_path):
    pq.write_table(wide, source := tmp_path / "wide.parquet")
    words = ["study", source, "-s", "k8s.label.3|timestamp/V2", "-q", '{k8s.label.3="1"}']
    done = cli(*words, "--columns", "--html", page := tmp_path / "study.html")
    assert "Best schema: k8s.label.3|timestamp/V2" in done.stdout
    assert "k8s.label.96" in done.stdout
    assert "\x1b" not in done.stdout
    assert done.stderr == ""
    assert page.read_text(encoding="utf-8").startswith("<!doctype html>")
    assert "--overwrite" in cli(*words, "--html", page).stderr
    assert json.loads(cli(*words, "--json").stdout)["layouts"][2]["queries"][0]["rows"] > 0
    assert cli("study", source, "-s", "nope|timestamp/V2").exit_code == 2


def test_the_command_searches_and_plots(cli, tmp_path):
    (source := tmp_path / "m.csv").write_text(
        "Host;Timestamp;Value\nb;2024-05-01;1\na;2024-05-02;2\n"
    )
    assert "The search ranked" in cli("study", source, "--plot", tmp_path / "p.svg").stdout
    assert "<svg" in (tmp_path / "p.svg").read_text(encoding="utf-8")
    assert cli("study", source, "--plot", tmp_path / "p.txt").exit_code == 2
