import json
import os
import random
import shutil
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

START = 1706702400


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def csv(path, values, tail=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"{START + value % 1000},cpu,h{value % 7},{value}\n" for value in values)
    path.write_text("timestamp,metric_name,host,value\n" + rows + tail)
    return path


def stored(index):
    table = index.scan().read_all()
    return sorted(table["value"].to_pylist()) if table.num_rows else []


def statuses(report):
    return {os.path.basename(source.source): source.status for source in report.sources}


def test_every_format_lands_in_one_index(index, folder):
    csv(folder / "a.csv", [1])
    (folder / "b.jsonl").write_text(
        json.dumps({"Time": START + 2, "metric_name": "cpu", "Host": "h1", "value": 2})
    )
    (folder / "c.om").write_text(f'cpu{{host="h1"}} 3 {START + 3}\n# EOF\n')
    (folder / "d.prom").write_text(f'cpu{{host="h1"}} 4 {START + 4}000\n')
    columns = {"metric_name": ["cpu"], "host": ["h1"]}
    pq.write_table(pa.table({**columns, "ts": [START + 5], "value": [5]}), folder / "e.parquet")
    millis = [(START + 6) * 1000]
    pq.write_table(pa.table({**columns, "timestamp": millis, "value": [6]}), folder / "f.parquet")
    before = {path: path.read_bytes() for path in folder.iterdir()}

    report = ss.backfill(folder, index).check()

    assert (report.rows_read, report.rows_stored, report.num_splits) == (6, 6, 1)
    assert report.bytes_in == sum(map(len, before.values()))
    assert report.bytes_out == index.splits()[0].size_bytes
    [series] = index.select("cpu")
    assert series.values.tolist() == [1, 2, 3, 4, 5, 6]
    assert (series.timestamps.astype("datetime64[s]").astype(int) - START).tolist() == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(("resolution", "micros"), [(None, 1900), ("ms", 1000)])
def test_finer_times_than_the_index_has_are_cut_only_on_request(index, folder, resolution, micros):
    (folder / "a.prom").write_text(f"cpu 1 {START}000\n")
    (folder / "b.om").write_text(f"cpu 2 {START}.0019\n# EOF\n")
    ss.backfill(folder, index, time_resolution=resolution).check()
    times = index.select("cpu")[0].timestamps.astype("datetime64[us]").astype(int)
    assert (times - START * 10**6).tolist() == [0, micros]


def test_a_rerun_loads_only_new_files(index, folder):
    csv(folder / "a.csv", range(5))
    ss.backfill(folder, index)
    commits = len(os.listdir(folder.parent / "index" / "log"))
    assert ss.backfill(folder, index).rows_read == 0
    assert len(os.listdir(folder.parent / "index" / "log")) == commits
    csv(folder / "b.csv", range(5, 9))
    os.utime(folder / "a.csv", (1, 1))
    assert statuses(ss.backfill(folder, index)) == {"a.csv": "already_loaded", "b.csv": "loaded"}
    assert stored(index) == list(range(9))


def test_checkpoints_survive_compaction_and_a_rebuild(index, folder):
    for number in range(2):
        ss.backfill(csv(folder / f"{number}.csv", [number]), index)
    index.compact()
    shutil.copytree(
        folder.parent / "index", folder.parent / "copy", ignore=shutil.ignore_patterns("meta*")
    )
    assert ss.backfill(folder, ss.Index.rebuild(folder.parent / "copy")).rows_read == 0


def test_moved_and_copied_files_are_not_doubled(index, folder):
    shutil.copy(csv(folder / "a.csv", range(3)), folder / "b.csv")
    assert statuses(ss.backfill(folder, index)) == {"a.csv": "loaded", "b.csv": "copy"}
    (folder / "b.csv").unlink()
    (folder / "a.csv").rename(folder / "c.csv")
    report = ss.backfill(folder, index).check()
    assert statuses(report) == {"c.csv": "moved"}
    assert "a.csv" in str(report)

    csv(folder / "a.csv", [3])
    csv(folder / "c.csv", range(9))
    assert statuses(ss.backfill(folder, index)) == {"a.csv": "loaded", "c.csv": "loaded"}
    assert stored(index) == sorted([3, *range(9)])


def test_hive_values_are_part_of_a_files_identity(index, folder):
    csv(folder / "env=a" / "0.csv", [1])
    csv(folder / "env=b" / "0.csv", [1])
    assert ss.backfill(folder, index).rows_stored == 2
    assert index.label_values("env") == ["a", "b"]


def test_a_changed_file_is_reported_even_beside_its_backup(index, folder):
    path = csv(folder / "a.csv", [1, 2])
    ss.backfill(folder, index)
    shutil.copy2(path, folder / "backup.csv")
    csv(path, [1, 3])
    shutil.copystat(folder / "backup.csv", path)
    if os.name == "nt":
        path.touch()
    report = ss.backfill(folder, index)
    assert [failure.status for failure in report.failures] == ["changed"]
    assert (report.ok, stored(index)) == (False, [1, 2])
    assert ss.backfill(folder, index, changed="load").rows_stored == 2


def test_an_empty_export_loads_once_it_is_filled(index, folder):
    (folder / "a.csv").touch()
    assert ss.backfill(folder, index).ok
    assert ss.backfill(csv(folder / "a.csv", [1]), index).rows_stored == 1


@pytest.mark.parametrize("rows", [3, 400_000])
def test_a_bad_file_stores_nothing_and_loads_once_mended(index, folder, rows):
    csv(folder / "a.csv", [-2])
    csv(folder / "b.csv", range(rows), tail="soon,cpu,h,1\n")
    csv(folder / "c.csv", [-1])
    report = ss.backfill(folder, index, memory_limit="16MiB")
    [failure] = report.failures
    assert f"b.csv: line {rows + 2}: " in failure.message
    assert report.rows_read == report.rows_stored + report.rows_refused
    assert stored(index) == [-2, -1]
    assert len(os.listdir(folder.parent / "index" / "data")) == len(index.splits()) == 1
    with pytest.raises(ss.SourceError, match="soon"):
        report.check()

    csv(folder / "b.csv", range(rows))
    assert ss.backfill(folder, index).check().rows_read == rows
    assert stored(index) == list(range(-2, rows))


def test_a_file_that_the_index_refuses_fails_alone(tmp_path, folder):
    index = ss.Index.create(tmp_path / "strict", ss.METRICS, duplicates="error")
    for number in range(5):
        csv(folder / f"{number}.csv", [number])
    csv(folder / "2.csv", [20], tail=f"{START + 20},cpu,h6,21\n")
    table = pa.table({"timestamp": [START], "host": [[1]], "value": [9]})
    pq.write_table(table, folder / "3x.parquet")
    (folder / "timeless.csv").write_text("host,value\na,1\n")
    report = ss.backfill(folder, index)
    failed = [os.path.basename(failure.source) for failure in report.failures]
    assert failed == ["2.csv", "3x.parquet", "timeless.csv"]
    assert stored(index) == [0, 1, 3, 4]


def test_skipped_records_and_repeats_are_accounted_for(tmp_path, folder):
    index = ss.Index.create(tmp_path / "unique", ss.METRICS, duplicates="drop")
    csv(folder / "a.csv", [1, 2, 2], tail="soon,cpu,h,1\n")
    report = ss.backfill(folder, index, on_error="skip").check()
    counts = (report.rows_read, report.rows_stored, report.rows_skipped, report.duplicates_dropped)
    assert counts == (4, 2, 1, 1)
    [saved] = (tmp_path / "unique" / "rejects").iterdir()
    assert report.sources[0].rejects == str(saved)
    assert json.loads(saved.read_text())["record"] == "soon,cpu,h,1"


@pytest.mark.parametrize("files", [1, 60])
def test_splits_come_out_near_the_target(tmp_path, folder, files):
    target, rng, rows = 60_000, random.Random(1), 360_000 // files
    index = ss.Index.create(tmp_path / "sized", ss.METRICS, target_split_size=target)
    for number in range(files):
        columns = {"timestamp": [START] * rows, "value": [rng.random() for _ in range(rows)]}
        pq.write_table(pa.table(columns), folder / f"{number}.parquet")
    assert ss.backfill(folder, index).rows_stored == 360_000
    sizes = sorted(split.size_bytes for split in index.splits())
    assert target / 2 <= sizes[len(sizes) // 4]
    assert sizes[-1] <= target * 1.5


def test_many_label_names_do_not_become_columns(index, folder):
    for part in range(8):
        names = range(part * 5000, (part + 1) * 5000)
        lines = "".join(f'up{{l{number}="x"}} {number} {START}000\n' for number in names)
        (folder / f"{part}.prom").write_text(lines)
    assert ss.backfill(folder, index).check().rows_stored == 40_000
    assert len(index.scan().schema) < 600
    [series] = index.select('up{l39999="x"}')
    assert series.values.tolist() == [39999]


def test_exemplars_and_clashing_labels_come_back(index, folder):
    (folder / "a.om").write_text(
        f'# TYPE a counter\na_total{{value="v"}} 1 {START} # {{trace_id="t"}} 0.5 {START}\n# EOF\n'
    )
    ss.backfill(folder, index).check()
    [series] = index.select('a_total{value="v"}')
    assert dict(series.labels) == {"__name__": "a_total", "value": "v"}
    [found] = index.exemplars("a_total")
    assert [(dict(e.labels), e.value) for e in found.exemplars] == [({"trace_id": "t"}, 0.5)]


def test_an_index_inside_the_source_folder_is_not_a_source(folder, index):
    inner = ss.Index.create(folder / "index", ss.METRICS)
    csv(folder / "a.csv", [1])
    assert [ss.backfill(folder, inner).check().rows_read for _ in range(2)] == [1, 0]
    with pytest.raises(ss.ArgumentError, match="is an index"):
        ss.backfill(folder, index)


def test_object_store_sources(index, s3, folder):
    bucket = s3.url.removeprefix("s3://").strip("/")
    s3.client.put_object(
        Bucket=bucket, Key="in/a.csv", Body=csv(folder / "a.csv", [1]).read_bytes()
    )
    runs = [ss.backfill(f"s3://{bucket}/in", index, storage_options=s3.options) for _ in range(2)]
    assert [report.rows_stored for report in runs] == [1, 0]
    assert statuses(ss.backfill(folder, index)) == {"a.csv": "copy"}


def test_the_command_creates_the_index_and_reports(cli, tmp_path, folder):
    csv(folder / "a.csv", [1, 2])
    csv(folder / "b.csv", [3], tail="soon\n")
    words = ["backfill", folder, "--to", tmp_path / "new", "--window", "1h"]

    dry = cli(*words, "--dry-run", "--on-error", "skip")
    assert (dry.exit_code, "3 (dry run)" in dry.output) == (0, True)
    assert not (tmp_path / "new").exists()

    result = cli(*words, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["rows_stored"], len(report["failures"])) == (1, 2, 1)
    assert ss.Index.open(tmp_path / "new").schema == ss.METRICS
    assert "b.csv: line 3" in cli(*words).output
    assert cli(*words, "--on-error", "skip").exit_code == 0

    for flags in (["--schema", "logs"], ["--window", "2h"], ["--layout", "quickwit"]):
        refused = cli(*words[:4], *flags)
        assert (refused.exit_code, "the index exists" in refused.output) == (2, True)


def test_the_command_creates_nothing_for_a_missing_source(cli, tmp_path):
    assert cli("backfill", tmp_path / "nothing", "--to", tmp_path / "new").exit_code == 1
    assert not (tmp_path / "new").exists()


def test_the_command_picks_the_preset_that_fits(cli, tmp_path, folder):
    (folder / "a.jsonl").write_text(json.dumps({"ts": START, "level": "INFO", "message": "hi"}))
    assert cli("backfill", folder, "--to", tmp_path / "logs").exit_code == 0
    index = ss.Index.open(tmp_path / "logs")
    assert index.schema == ss.LOGS
    assert index.scan().read_all()["timestamp"].to_pylist() == [datetime.fromtimestamp(START, UTC)]


def test_the_command_writes_quickwits_layout(cli, tmp_path, folder):
    csv(folder / "a.csv", range(5))
    for _ in range(2):
        assert (
            cli("backfill", folder, "--to", tmp_path / "q", "--layout", "quickwit").exit_code == 0
        )
    [split] = ss.Index.open(tmp_path / "q").splits()
    assert b"qh.sort_fields" in pq.read_metadata(split.path).metadata
    assert split.num_rows == 5


@pytest.mark.parametrize("layout", ["default", "quickwit"])
@pytest.mark.parametrize("kind", ["default", "sketches"])
def test_quickwits_own_splits_load(tmp_path, quickwit_files, kind, layout):
    [path] = (quickwit_files / kind).glob("*_0*.parquet")
    index = ss.Index.create(tmp_path / "q", ss.METRICS, options=ss.WriteOptions(layout=layout))
    ss.backfill(path, index).check()
    ids = sorted(index.scan().read_all()["timeseries_id"].to_pylist())
    assert ids == sorted(pq.read_table(path)["timeseries_id"].to_pylist())


def test_a_file_that_grows_between_two_runs_at_once_is_not_doubled(index, folder):
    class Overtaken(Executor):
        """After this run has read the file, it grows, and another run loads it."""

        tasks = 0

        def submit(self, task, *arguments):
            future = Future()
            future.set_result(task(*arguments))
            self.tasks += 1
            if self.tasks == 2:
                ss.backfill(csv(folder / "a.csv", [1, 2, 3]), index).check()
            return future

    report = ss.backfill(csv(folder / "a.csv", [1, 2]), index, executor=Overtaken())
    assert statuses(report) == {"a.csv": "already_loaded"}
    assert stored(index) == [1, 2, 3]


def test_a_link_does_not_load_a_file_of_a_hive_folder_again(index, folder):
    ss.backfill(csv(folder / "dc=x" / "a.csv", [1]), index)
    (folder / "latest").symlink_to(folder / "dc=x")
    assert statuses(ss.backfill(folder / "latest" / "a.csv", index)) == {"a.csv": "already_loaded"}
    assert stored(index) == [1]


def test_a_file_that_was_wholly_skipped_can_be_tried_again(index, folder):
    path = csv(folder / "a.csv", [], tail=f"{START},cpu,h,high\n")
    [failure] = ss.backfill(path, index, on_error="skip").failures
    assert "every record was skipped (1 in all)" in failure.message
    assert statuses(ss.backfill(path, index)) == {"a.csv": "failed"}


@pytest.mark.parametrize("inside", ["data", "**/*.parquet"])
def test_an_index_is_not_read_as_plain_files(index, tmp_path, inside):
    ss.Index.create(tmp_path / "old", ss.METRICS).append(ss.sample_metrics(5))
    with pytest.raises(ss.ArgumentError, match="old is an index"):
        ss.backfill(tmp_path / "old" / inside, index)


def test_the_command_loads_a_bucket_with_a_postgresql_metastore(folder, s3, postgres, cli):
    csv(folder / "a.csv", [1, 2])
    location, metastore = f"{s3.url}/index", postgres.new_metastore()
    flags = [f"--storage-option={key}={value}" for key, value in s3.options.items()]
    for stored_rows in (2, 0):
        done = cli("backfill", folder, "--to", location, "--metastore", metastore, "--json", *flags)
        assert json.loads(done.stdout)["rows_stored"] == stored_rows
    index = ss.Index.open(location, metastore=metastore, storage_options=s3.options)
    assert stored(index) == [1, 2]


def late_failure(path, **columns):
    """A file whose first rows go in, and whose last cannot be stored."""
    rows = {"metric_name": ["cpu"] * 2, **columns, "value": [1, 2**53 + 1]}
    table = pa.table({"timestamp": pa.array([START] * 2, pa.timestamp("s")), **rows})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_failed_file_does_not_keep_its_types_from_others(index, folder, workers):
    late_failure(folder / "a.arrows", host=[1, 2])
    for number in range(1, 6):
        csv(folder / f"b{number}.csv", [number])
    with ThreadPoolExecutor(2) as pool:
        report = ss.backfill(folder, index, executor=pool if workers else None)
    assert [os.path.basename(source.source) for source in report.failures] == ["a.arrows"]
    assert len(report.sources) == 6
    assert stored(index) == [1, 2, 3, 4, 5]


def test_a_failed_file_does_not_choose_the_types_of_the_index(index, folder):
    late_failure(folder / "a.arrows", port=pa.array([1, 2], pa.int8()))
    time = pa.array([START * 1000], pa.timestamp("ms"))
    good = pa.table({"timestamp": time, "metric_name": ["cpu"], "port": [80], "value": [1.0]})
    pq.write_table(good, folder / "b.parquet")
    assert statuses(ss.backfill(folder, index)) == {"a.arrows": "failed", "b.parquet": "loaded"}
    schema = index.scan().schema
    assert (schema.field("port").type, schema.field("timestamp").type.unit) == (pa.int64(), "ms")
