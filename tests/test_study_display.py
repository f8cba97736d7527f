"""A study as a table, a page, a plot and a command."""

import json
import pickle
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
    assert "Best schema" in next(text for text in texts if "schema" in text)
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


def test_ten_named_queries_and_several_setups_fit_120_columns(cli, tmp_path):
    pq.write_table(ss.sample_metrics(6000, hosts=12), source := tmp_path / "m.parquet")
    words = ["study", source, "-s", "metrics", "-s", "host|timestamp/V2", "--nodes", 2]
    words += ["--window", "5m", "--window", "none", "--compression", "zstd", "--compression", "lz4"]
    for n in range(10):
        selector = 'cpu{host=~"web-000|a;b|' + "x" * 10 * n + '"}'
        words += ["-q", f"{selector}; name=panel {n}; weight={n + 1}; end=2026-01-01 00:05"]
    text = cli(*words).stdout
    assert max(map(len, text.splitlines())) <= 120
    assert text.startswith("Best schema: ")
    for part in ("panel 9", str(source), "2026-01-01T00:00", "5m windows, lz4", "A day takes"):
        assert part in text
    rows = json.loads(cli(*words, "--json").stdout)["layouts"]
    assert [(row["window"], row["codec"]) for row in rows[::4]] == [
        (window, codec) for window in ("5m", "none") for codec in ("zstd", "lz4")
    ]
    last = rows[2]["queries"][9]
    assert (last["name"], last["weight"], last["rows"]) == ("panel 9", 10, 20)
    assert "weight=" in cli("study", source, "-q", "cpu; wieght=2").stderr


def test_a_loss_is_a_negative_saving_everywhere(wide):
    result = ss.study(wide.rename_columns({HOSTILE: "noise"}), "noise/V2")
    loss = f"{result.best.saving:.1%}"
    assert loss.startswith("-")
    assert f"saves {loss}" in str(result)
    assert f"<td>{loss}</td>" in result.to_html()
    assert any(f"saves {loss}" in text.get_text() for text in result.plot().axes[0].texts)


def test_a_pickled_study_keeps_its_figures(result):
    copy = pickle.loads(pickle.dumps(result))
    assert copy.to_dict() == result.to_dict()
    with pytest.raises(ss.ArgumentError, match="pickled"):
        copy.costs("k8s.label.3")
