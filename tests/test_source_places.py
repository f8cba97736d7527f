"""Sources that are no plain files: pipes, indexes, and the folders of other systems' tables."""

import gzip
import json
import os
import random
import subprocess
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import sortsplit as ss

SECONDS = 1_706_702_400


def samples(*values):
    times = pa.array([(SECONDS + value) * 1000 for value in values], pa.timestamp("ms", "UTC"))
    names = {"metric_name": ["m"] * len(values), "host": ["a"] * len(values)}
    return pa.table({**names, "timestamp": times, "value": pa.array(values, pa.float64())})


def csv(*values):
    rows = "".join(f"m,{SECONDS + value},{value}\n" for value in values)
    return f"metric_name,timestamp,value\n{rows}".encode()


def values(rows):
    return sorted(pa.table(rows)["value"].to_pylist())


@pytest.fixture
def piped(tmp_path):
    """Runs the command line with bytes on its standard input."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def run(content, *words):
        command = [sys.executable, "-m", "sortsplit", *map(str, words)]
        environment = {**os.environ, "TMPDIR": str(scratch)}
        done = subprocess.run(command, input=content, capture_output=True, env=environment)
        assert list(scratch.iterdir()) == []
        return done

    return run


def test_the_same_bytes_on_standard_input_are_stored_once(piped, tmp_path):
    def status(content):
        done = piped(content, "backfill", "-", "--to", tmp_path / "index", "--json")
        return [source["status"] for source in json.loads(done.stdout)["sources"]]

    assert status(csv(1, 2)) == ["loaded"]
    assert status(gzip.compress(csv(3))) == ["loaded"]
    assert status(csv(1, 2)) == ["already_loaded"]
    assert values(ss.Index.open(tmp_path / "index").scan()) == [1, 2, 3]


def test_write_and_study_read_standard_input(piped, tmp_path):
    pq.write_table(samples(1, 2), tmp_path / "in.parquet")
    content = (tmp_path / "in.parquet").read_bytes()
    done = piped(content, "write", "-", tmp_path / "out.parquet", "--schema", "host|timestamp/V2")
    assert done.returncode == 0, done.stderr
    assert values(pq.read_table(tmp_path / "out.parquet")) == [1, 2]
    assert piped(csv(*range(50)), "study", "-").returncode == 0


def test_errors_name_standard_input(piped, tmp_path):
    done = piped(b"", "backfill", "-", "--to", tmp_path / "index")
    assert done.returncode != 0
    assert b"/dev/stdin gave no bytes" in done.stderr
    done = piped(csv(1) + b"m,2024-01-31,x\n", "backfill", "-", "--to", tmp_path / "index")
    assert b"/dev/stdin#" in done.stdout + done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no named pipes in folders")
def test_each_filling_of_a_named_pipe_is_a_source(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    index = ss.Index.create(tmp_path / "index", ss.METRICS)

    def filled(content):
        threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
        return pipe

    for content in [csv(1), csv(2), csv(1)]:
        ss.backfill(filled(content), index).check()
    assert values(index.scan()) == [1, 2]
    assert values(ss.read_source(filled(csv(7)))) == [7]


@pytest.fixture
def source(tmp_path):
    index = ss.Index.create(tmp_path / "env=test" / "source", ss.METRICS)
    index.append(samples(1))
    index.append(samples(2))
    return index


def test_an_index_gives_its_live_rows(source, tmp_path, cli):
    source.compact()
    source.delete(start=SECONDS + 2)
    assert len(list((tmp_path / "env=test" / "source" / "data").iterdir())) > 1
    for given in [source, source.location, [source.location + "/"], tmp_path / "env=test" / "s*"]:
        assert ss.read_source(given).read_all().to_pylist() == pa.table(source.scan()).to_pylist()
    out = tmp_path / "out.parquet"
    assert cli("write", source.location, out, "--schema", "host|timestamp/V2").exit_code == 0
    assert values(pq.read_table(out)) == [1]


def test_an_index_needs_no_metastore_to_be_read(tmp_path):
    index = ss.Index.create(tmp_path / "index", ss.METRICS, metastore=tmp_path / "elsewhere.db")
    index.append(samples(1))
    assert values(ss.read_source(index.location)) == [1]


def test_a_rerun_from_an_index_loads_only_its_new_rows(source, tmp_path):
    copy = ss.Index.create(tmp_path / "copy", ss.METRICS)
    assert ss.backfill(source, copy).check().rows_stored == 2
    source.compact()
    source.gc(0)
    assert ss.backfill(source.location, copy).check().rows_stored == 0
    source.append(samples(3))
    source.compact()
    assert [ss.backfill(source, copy).check().rows_stored for _ in range(2)] == [1, 0]
    source.append(samples(4))
    source.compact()
    source.gc(0)
    [failure] = ss.backfill(source, copy).failures
    assert failure.status == "changed"
    assert values(copy.scan()) == [1, 2, 3]


@pytest.mark.parametrize("seed", range(8))
def test_no_history_of_a_source_index_doubles_or_revives_rows(source, tmp_path, seed):
    chance, copy = random.Random(seed), ss.Index.create(tmp_path / "copy", ss.METRICS)
    for step in range(3, 23):
        match chance.choice(["append", "append", "compact", "compact", "delete", "restore"]):
            case "append":
                source.append(samples(step))
            case "compact":
                source.compact()
            case "delete":
                start = SECONDS + chance.randrange(2, step)
                source.delete(start=start, end=start + 1)
            case "restore":
                commits = [commit.number for commit in source.history() if commit.restorable]
                source.restore(chance.choice(commits[1:]))
        if chance.random() < 0.4:
            before, live = set(values(copy.scan()) if copy.splits() else []), values(source.scan())
            report = ss.backfill(source, copy)
            after = values(copy.scan())
            assert len(after) == len(set(after))
            assert set(after) <= before | set(live)
            assert set(after) >= set(live) or not report.ok


def delta_table(folder):
    for rows in [samples(1), samples(2)]:
        write_deltalake(folder, rows, mode="overwrite", partition_by=["host"])


def iceberg_table(folder):
    (folder / "data" / "host=a").mkdir(parents=True)
    (folder / "metadata").mkdir()
    (folder / "metadata" / "00001-a.metadata.json").write_text("{}")
    pq.write_table(samples(1), folder / "data" / "host=a" / "0.parquet")


def hudi_table(folder):
    (folder / "2024" / "01").mkdir(parents=True)
    (folder / ".hoodie").mkdir()
    (folder / ".hoodie" / "hoodie.properties").write_text("hoodie.table.name=t")
    pq.write_table(samples(1), folder / "2024" / "01" / "0.parquet")


@pytest.mark.parametrize("pattern", ["lake", "lake/t", "lake/t/*", "lake/**/*.parquet"])
@pytest.mark.parametrize(
    ("make", "name"), [(delta_table, "Delta"), (iceberg_table, "Iceberg"), (hudi_table, "Hudi")]
)
def test_a_tables_folder_is_refused_however_it_is_reached(tmp_path, make, name, pattern):
    make(tmp_path / "lake" / "t")
    with pytest.raises(ss.SourceError, match=f"t is an? {name} table.*export its live rows"):
        ss.read_source(tmp_path / pattern)


def test_a_delta_tables_files_are_read_by_name_only_if_all_are_live(tmp_path):
    delta_table(tmp_path)
    write_deltalake(tmp_path, samples(3), mode="append")
    assert values(ss.read_source(DeltaTable(tmp_path).file_uris())) == [2, 3]
    with pytest.raises(ss.SourceError, match="Delta table"):
        ss.read_source(list(tmp_path.glob("*/*.parquet")))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("make", "name"), [(iceberg_table, "Iceberg"), (hudi_table, "Hudi")])
def test_named_files_that_may_be_dead_are_refused(tmp_path, make, name, count):
    make(tmp_path)
    [first] = tmp_path.rglob("*.parquet")
    pq.write_table(samples(2), first.with_name("1.parquet"))
    with pytest.raises(ss.SourceError, match=f"{name} table.*export its live rows"):
        ss.read_source(list(tmp_path.rglob("*.parquet"))[:count])


@pytest.mark.parametrize("has_vector", [False, True])
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_delta_log_tells_which_named_files_hold_dead_rows(tmp_path, has_vector, is_checkpointed):
    for rows in [samples(1), samples(2)]:
        rows = rows.set_column(1, "host", pa.array(["a b:c"]))
        write_deltalake(tmp_path, rows, mode="overwrite", partition_by=["host"])
    log = tmp_path / "_delta_log"
    [live] = [file for file in tmp_path.glob("host=*/*") if values(pq.read_table(file)) == [2]]
    [dead] = set(tmp_path.glob("host=*/*")) - {live}
    if has_vector:
        actions = map(json.loads, (log / f"{1:020}.json").read_text().splitlines())
        [add] = [action["add"] for action in actions if "add" in action]
        vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4}
        vector |= {"sizeInBytes": 40, "cardinality": 1}
        remove = {"path": add["path"], "dataChange": True}
        actions = [{"add": {**add, "deletionVector": vector}}, {"remove": remove}]
        (log / f"{2:020}.json").write_text("\n".join(map(json.dumps, actions)))
    if is_checkpointed:
        DeltaTable(tmp_path).create_checkpoint()
        for commit in log.glob("*.json"):
            commit.unlink()
    for refused in [dead, [live, dead], *([live] if has_vector else [])]:
        with pytest.raises(ss.SourceError, match="Delta table"):
            ss.read_source(refused)
    if not has_vector:
        assert values(ss.read_source(live)) == [2]


def test_an_index_is_not_taken_for_a_delta_table(tmp_path):
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    for value in [1, 2]:
        index.append(samples(value))
    assert (tmp_path / "index" / "_delta_log").is_dir()
    splits = list(tmp_path.glob("index/data/*.parquet"))
    assert values(ss.read_source(splits)) == [1, 2]
    index.compact()
    assert values(ss.read_source(tmp_path / "index")) == [1, 2]
    assert len(values(ss.read_source(splits[0]))) == 1
    for given in [splits, tmp_path, tmp_path / "index" / "data"]:
        with pytest.raises(ss.ArgumentError, match="is an index"):
            ss.read_source(given)


def test_indexes_and_tables_in_a_bucket(moto, tmp_path):
    options = {"storage_options": moto.options}
    index = ss.Index.create(f"{moto.url}/i", ss.METRICS, metastore=tmp_path / "db", **options)
    index.append(samples(1))
    assert values(ss.read_source(index)) == [1]
    moto.put("t/_delta_log/00000000000000000000.json", b"{}")
    moto.put("t/host=a/0.parquet", b"PAR1")
    for inside in ["t", "t/host=a/", "t/host=*/*.parquet"]:
        with pytest.raises(ss.SourceError, match="Delta table"):
            ss.read_source(f"{moto.url}/{inside}", **options)
