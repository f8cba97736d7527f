import json

import pyarrow.parquet as pq
import pytest
from points import DAY, T0, points

import sortsplit as ss


def test_the_life_of_an_index(cli, folder, metastore, new_metastore, tmp_path, monkeypatch):
    monkeypatch.setenv("SORTSPLIT_METASTORE", metastore)

    def run(command, *words):
        result = cli("index", command, folder, *words)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in words else result.stdout

    made = run(
        "create", "--schema", "metrics", "--window", "1h", "--compression", "snappy", "--json"
    )
    assert (made["window_secs"], made["options"]["compression"]) == (3600, "snappy")
    index = ss.Index.open(folder, metastore=metastore)
    index.append(points([1, DAY], host="a"))
    index.append(points([2], host="b"))

    assert len(run("splits", '{host="a"}', "--json")) == 2
    assert "2023-12-10 00:00:00" in run("splits", "--start", "2023-12-10")
    assert run("query", '{host="b"}', "-c", "value", "--format", "csv").split() == ['"value"', "2"]
    assert run("query", '{host="b"}', "--explain", "--json")["splits_skipped"] == 2
    run("query", "-o", tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet").num_rows == 3

    assert "merged 2 splits" in run("compact")
    run("set-schema", "host|timestamp/V2")
    assert "host|timestamp/V2" in run("show")
    assert "exported 2 splits (3 rows" in run("export", tmp_path / "out")
    assert "expired 1 split (2 rows" in run("expire", "--before", "2023-12-10")
    assert run("gc", "--grace", "0", "--json")["files_deleted"] == 3
    assert run("rebuild", "--metastore", new_metastore(), "--json")["num_rows"] == 1


def test_the_commands_that_change_rows(cli, folder):
    index = ss.Index.create(folder, ss.METRICS)
    index.append(points([1, 2, DAY], host=["a", "b", "b"], pod="p", zone="z"))

    def run(command, *words):
        result = cli("index", command, folder, *words)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert cli("index", "delete", folder).exit_code == 2
    assert "would delete 2 rows" in run("delete", '{host="b"}', "--dry-run")
    assert "would expire 1 split (" in run("expire", "--before", "2023-12-10", "--dry-run")
    assert "index restore INDEX 2" in run("delete", '{host="b"}', "--end", "2023-12-10")
    changes = ["--rename", "host=node", "--drop", "pod", "--compression", "snappy"]
    done = run("rewrite", "--schema", "node|timestamp/V2", *changes, "--processes", "2", "--json")
    assert json.loads(done)["rows_rewritten"] == 2
    assert index.label_names() == ["__name__", "node", "zone"]
    assert (str(index.schema), index.options.compression) == ("node|timestamp/V2", "snappy")
    assert "nothing to rewrite" in run("rewrite")


def test_failures_have_a_message_and_an_exit_code(cli, folder):
    missing = cli("index", "show", folder)
    assert (missing.exit_code, "no index at" in missing.stderr) == (1, True)
    window = cli("index", "create", folder, "--schema", "logs", "--window", "7h")
    assert (window.exit_code, "does not divide a day" in window.stderr) == (2, True)
    assert cli("index", "create", folder, "--schema", "logs", "--window", "none").exit_code == 0
    assert ss.Index.open(folder).window is None


def test_an_index_in_the_quickwit_layout(cli, folder):
    assert (
        cli("index", "create", folder, "--schema", "metrics", "--layout", "quickwit").exit_code == 0
    )
    index = ss.Index.open(folder)
    for host in ("a", "b"):
        index.append(points([0, 899, 900], host=host), batch_id=host)
    assert index.append(points([0, 899, 900], host="a"), batch_id="a") == []
    assert index.compact().splits_written == 2
    assert all(ss.verify(split.path).ok for split in index.splits())
    assert [series.values.tolist() for series in index.select("cpu")] == [[0, 899, 900]] * 2
    assert "sorted_series" not in index.scan().schema.names
    with pytest.raises(ss.SortsplitError, match="timeseries_id"):
        index.set_schema("host|timestamp/V2")

    listed = cli(
        "index", "splits", folder, "--quickwit", "--index-uid", f"metrics-a:{index.uid.upper()}"
    )
    staged = json.loads(listed.stdout)
    assert [(s["window_start"], s["num_rows"]) for s in staged] == [(T0, 4), (T0 + 900, 2)]
    assert {split["index_uid"] for split in staged} == {f"metrics-a:{index.uid.upper()}"}
