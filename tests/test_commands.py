"""What all commands share: their output, and their answers to mistakes."""

import csv
import io
import json
import os
import subprocess
import sys
import time

import pyarrow as pa
import pytest

import sortsplit as ss
from sortsplit._feedback import ProgressBar
from sortsplit.cli.rows import fitted

FORMULAS = ["=1+1", "+Inf", "-2+3", "@SUM(A1)", "\t=A1", "- item"]
HARMLESS = ["-1.5", "+2e3", "a=b", "'quoted", "\tat Main.java"]


@pytest.fixture
def index(tmp_path):
    texts = FORMULAS + HARMLESS
    table = {
        "=note": pa.array(texts).dictionary_encode(),
        "timestamp": pa.array(range(len(texts)), pa.timestamp("s")),
        "value": [-1.5] * len(texts),
    }
    index = ss.Index.create(tmp_path / "index", "timestamp+/V2")
    index.append(table)
    return index


@pytest.fixture(params=["read", "index query"])
def query(request, index):
    place = index.splits()[0].path if request.param == "read" else index.location
    return [*request.param.split(), place, "-c", "=note", "-c", "value"]


def columns(text):
    return [list(column) for column in zip(*csv.reader(io.StringIO(text)), strict=True)]


def test_csv_text_is_no_formula_by_default(cli, query, tmp_path):
    done = cli(*query)
    notes, values = columns(done.stdout)
    assert notes == ["'=note", *(f"'{text}" for text in FORMULAS), *HARMLESS]
    assert set(values) == {"value", "-1.5"}
    assert done.stderr.count("--verbatim") == 1
    cli(*query, "-o", tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text() == done.stdout


def test_programs_can_have_the_exact_text(cli, query):
    done = cli(*query, "--verbatim")
    assert (columns(done.stdout)[0], done.stderr) == (["=note", *FORMULAS, *HARMLESS], "")
    lines = cli(*query, "--json").stdout.splitlines()
    assert [json.loads(line)["=note"] for line in lines] == FORMULAS + HARMLESS


def test_a_wide_table_keeps_what_matters_and_what_fits():
    table = {"empty": [None], "long": ["x" * 50], "host": ["a"], "env": ["b"], "value": ["1"]}
    assert list(fitted(table, 80)) == list(table)
    assert list(fitted(table, 30)) == ["host", "env", "value"]
    assert list(fitted(table, 12)) == ["host", "value"]
    assert list(fitted({"host": ["a"], "message": ["x" * 500]}, 80)) == ["host", "message"]


def test_commands_do_not_load_pandas(query, tmp_path):
    program = "import sys; from sortsplit.cli import main; main(standalone_mode=False); "
    program += "sys.exit('pandas' in sys.modules)"
    (rows := tmp_path / "rows.csv").write_text("timestamp,host,value\n2026-01-01T00:00Z,a,1\n")
    write, load = (
        ["write", rows, tmp_path / "a.parquet"],
        ["backfill", rows, "--to", tmp_path / "i"],
    )
    for command in (query, write, load):
        subprocess.run([sys.executable, "-c", program, *command], check=True, capture_output=True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_behind_standard_output_is_a_message(query):
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "sortsplit", *query, "--verbatim"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "Error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["compact", "x"], "Did you mean 'index compact'?"),
        (["backfil"], "Did you mean 'backfill'?"),
        (["write", "a.csv", "b.parquet", "-s", "metric"], "did you mean metrics?"),
        (["write", "a.csv", "b.csv", "--overwrite"], "b.csv is the destination"),
    ],
)
def test_a_slip_gets_a_hint(cli, words, hint):
    done = cli(*words)
    assert done.exit_code == 2
    assert hint in done.stderr


def test_a_backfill_warns_once_and_checks_its_flags_before_it_creates_an_index(cli, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("timestamp,value\n1706702400,1\n")
    (tmp_path / "in" / "README.md").write_text("Exports")
    words = ["backfill", tmp_path / "in", "--to", tmp_path / "index"]
    assert cli(*words, "--memory-limit", "1kB").exit_code == 2
    assert not (tmp_path / "index").exists()
    assert cli(*words).stderr.count("Warning") == 1


def test_a_long_step_that_reports_nothing_still_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bar = ProgressBar()
    bar.show("writing", "splits", 0, 1)
    time.sleep(0.6)
    bar.tick()
    bar.close()
    assert "writing" in capsys.readouterr().err
    bar.tick()
    assert capsys.readouterr().err == ""
