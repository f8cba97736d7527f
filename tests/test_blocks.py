"""TSDB blocks as a source. Prometheus and promtool write them, and referee what is read."""

import json
import lzma
import random
import shutil
import subprocess
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from services import get, prompb

import sortsplit as ss
from sortsplit.errors import SortsplitWarning

START = 1_767_225_600_000
HOUR = 3_600_000


def samples(rows):
    """How often each float sample occurs, as (labels, time, bits)."""
    table = rows.scan().read_all() if isinstance(rows, ss.Index) else pa.table(rows)
    if not len(table):
        return Counter()
    table = table.filter(table["value"].is_valid())
    names = [n for n in table.column_names if pa.types.is_string(table[n].type)]
    labels = [
        frozenset(("__name__" if k == "metric_name" else k, v) for k, v in row.items() if v)
        for row in table.select(names).to_pylist()
    ]
    times = table["timestamp"].cast(pa.int64()).to_pylist()
    bits = table["value"].combine_chunks().view(pa.uint64()).to_pylist()
    return Counter(zip(labels, times, bits, strict=True))


def points(hours, names="ab", hosts=3, step=600_000, shift=0, **more):
    """Samples in a range of hours, in the form of `samples`."""
    return Counter(
        (
            frozenset({"__name__": name, "host": str(host), **more}.items()),
            time,
            prompb.bits(time % 10**8 / 8 + host),
        )
        for name in names
        for host in range(hosts)
        for time in range(START + hours[0] * HOUR + shift, START + hours[1] * HOUR, step)
    )


def edit_meta(block, **changes):
    meta = json.loads((block / "meta.json").read_text())
    (block / "meta.json").write_text(json.dumps(meta | changes))
    return block


def thanos(block, labels, **more):
    return edit_meta(block, thanos={"labels": labels, "downsample": {"resolution": 0}} | more)


@pytest.fixture
def write_block(promtool, tmp_path):
    """Has promtool write samples as one block, which says that it was compacted from `parents`."""

    def write(folder, found, parents=()):
        lines = []
        for labels, time, bits in sorted(found, key=lambda own: own[1]):
            pairs = ",".join(f'{k}="{v}"' for k, v in labels if k != "__name__")
            value = memoryview(bits.to_bytes(8, "little")).cast("d")[0]
            lines.append(f"{dict(labels)['__name__']}{{{pairs}}} {value} {time // 1000}\n")
        (tmp_path / "text").write_text("".join(lines) + "# EOF\n")
        command = [promtool, "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=6h"]
        subprocess.run([*command, "-q", tmp_path / "text", tmp_path / "new"], check=True)
        [block] = (tmp_path / "new").glob("0*")
        folder.mkdir(parents=True, exist_ok=True)
        metas = [json.loads((parent / "meta.json").read_text()) for parent in parents]
        if metas:
            sources = [source for meta in metas for source in meta["compaction"]["sources"]]
            edit_meta(block, compaction={"level": 2, "sources": sources, "parents": metas})
        return block.rename(folder / block.name)

    return write


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


def statuses(report):
    return sorted(source.status for source in report.sources)


def admin(server, path):
    return get(urllib.request.Request(f"{server.url}/api/v1/admin/tsdb/{path}", method="POST"))


@pytest.mark.parametrize(
    "name", ["v2_floats_stale", "v2_tombstones", "v3_floats_stale", "v2_native_histograms"]
)
def test_real_blocks_give_what_their_server_gave(test_data, index, name):
    folder = test_data / "tsdb" / name
    lines = lzma.decompress((folder / "floats.jsonl.xz").read_bytes()).splitlines()
    wanted = Counter(
        (frozenset(series["labels"].items()), time, int(bits, 16))
        for series in map(json.loads, lines)
        for time, bits in zip(series["t"], series["bits"], strict=True)
    )
    [block] = folder.glob("0*")
    assert samples(ss.read_source(block)) == wanted
    with pytest.warns(SortsplitWarning, match="other files, such as floats.jsonl.xz"):
        report = ss.backfill(folder, index).check()
    assert samples(index) == wanted
    assert report.rows_stored - wanted.total() == (951 if "histograms" in name else 0)


def test_a_live_server_its_snapshot_and_its_deletions(
    start_prometheus, prometheus_version, tmp_path, data, index
):
    server = start_prometheus(
        tmp_path, version=prometheus_version, flags=["--web.enable-admin-api"]
    )
    odd = [prompb.STALE, 0x7FF8000000000123, 1 << 63, 1, 0x7FF0 << 48]
    rng = random.Random(1)
    series = [
        prompb.time_series(
            {"__name__": f"m{n % 3}", f"k{n % 4}": f"é{n}", "value": "v"},
            [(START + 997 * t + n, rng.choice([*odd, rng.getrandbits(64)])) for t in range(300)],
        )
        for n in range(12)
    ]
    histograms = prompb.time_series({"__name__": "h"}, histograms=[START + 5, START + 9])
    prompb.write(server.write_url, *series, histograms)
    with pytest.raises(ss.NotFoundError, match=r"no block yet.*WAL.*snapshot.*remote read"):
        ss.backfill(data, index)
    admin(server, f"delete_series?match[]=m1&start={START // 1000 + 50}&end={START // 1000 + 99}")
    snapshot = data / "snapshots" / json.load(admin(server, "snapshot"))["data"]["name"]

    served = ss.RemoteRead(server.read_url, start=START, end=START + HOUR).read().read_all()
    read = ss.read_source(snapshot, dictionaries=True).read_all()
    assert read.schema == served.schema
    assert len(read) == len(served) < 12 * 300
    assert ss.backfill(snapshot, index).check().rows_stored == len(served)
    assert samples(index) == samples(ss.read_source(snapshot))
    plain = pa.schema(ss.read_source(snapshot).schema)
    assert samples(index) == samples(served.cast(plain))
    assert index.scan("h").read_all()["native_histogram"].null_count == 0
    assert ss.study(snapshot, ss.METRICS).num_rows == len(served)


def test_a_data_folder_through_the_command_line(write_block, data, tmp_path, cli):
    first = write_block(data, points((0, 2)))
    write_block(data, points((2, 4)))
    write_block(data / "snapshots" / "old", points((4, 5)))
    shutil.copytree(first, data / f"{first.name}.tmp-for-creation")
    for name in ["wal/00000003", "chunks_head/000001", "lock", "queries.active"]:
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_bytes(b"\0")
    scope = ["--selector", 'a{host!="1"}', "--start", "2026-01-01T01:00Z"]
    with pytest.warns(SortsplitWarning) as told:
        assert sum(samples(ss.read_source(data)).values()) == points((0, 4)).total()
    for word in ["WAL", "unfinished", "in a snapshot"]:
        assert any(word in str(warning.message) for warning in told)
    assert cli("backfill", data, "--to", tmp_path / "index", *scope).exit_code == 0
    index = ss.Index.open(tmp_path / "index")
    assert samples(index) == Counter(s for s in points((1, 4), "a") if ("host", "1") not in s[0])
    assert cli("backfill", *data.iterdir(), "--to", index.location).exit_code == 0
    assert samples(index) == points((0, 4))
    assert cli("write", data, tmp_path / "a.parquet", *scope).exit_code == 0
    assert ss.read_metadata(tmp_path / "a.parquet").num_rows == points((1, 4), "a", 2).total()
    assert cli("study", first, "-s", "metrics", *scope).exit_code == 0
    assert cli("index", "unload", index.location, data).exit_code == 0
    assert (index.sources(), samples(index)) == ([], Counter())


def test_a_cron_job_follows_compactions(write_block, data, index):
    early = [write_block(data, points((hour, hour + 1))) for hour in (0, 1)]
    assert statuses(ss.backfill(data, index)) == ["loaded"] * 2
    assert [(own.source, own.rows) for own in index.sources()] == [(str(b), 36) for b in early]
    both = write_block(data, points((0, 2)), early)
    (both / "chunks" / "000001").write_bytes(b"it is not read")
    assert statuses(ss.backfill(data, index)) == ["already_loaded"] * 3

    unseen = write_block(data, points((2, 3)))
    whole = write_block(data, points((0, 3)), [*early, unseen])
    for block in [*early, both]:
        shutil.rmtree(block)
    report = ss.backfill(data, index)
    assert (statuses(report), report.rows_read) == (["already_loaded", "loaded"], 36)
    late = write_block(data, points((0, 3), shift=7000))
    write_block(data, points((0, 3)) + points((0, 3), shift=7000), [whole, late])
    ss.backfill(data, index).check()
    assert samples(index) == samples(ss.read_source(data))
    assert samples(index) == points((0, 3)) + points((0, 3), shift=7000)

    assert index.unload(early[0]).rows_removed == 36
    assert ss.backfill(data, index).check().rows_stored == 36


@pytest.mark.parametrize("workers", [0, 3])
def test_overlapping_blocks_and_widening_loads_double_nothing(write_block, data, index, workers):
    rng, everything = random.Random(workers), list(points((0, 4), "abc"))
    parts = [Counter(rng.sample(everything, 90)) for _ in range(4)]
    for part in parts:
        write_block(data, part)
    union = set().union(*parts)
    assert samples(ss.read_source(data)) == Counter(union)
    assert ss.backfill(data, index, dry_run=True).rows_read == len(union)
    wanted = set()
    for selector, hours, is_chosen in [
        ("a", (1, 2), lambda labels: labels["__name__"] == "a"),
        (['{host=~"0|2"}', "b"], (0, 3), lambda own: own["host"] != "1" or own["__name__"] == "b"),
        (None, (0, 4), bool),
    ]:
        start, end = (START + hour * HOUR for hour in hours)
        scope = {"selector": selector, "start": start, "end": end}
        chosen = {s for s in union if start <= s[1] < end and is_chosen(dict(s[0]))}
        assert samples(ss.read_source(data, **scope)) == Counter(chosen)
        with ThreadPoolExecutor(workers or 1) as pool:
            ss.backfill(data, index, executor=pool if workers else None, **scope).check()
        wanted |= chosen
        assert samples(index) == Counter(wanted)
        assert set(statuses(ss.backfill(data, index, **scope))) == {"already_loaded"}
    assert set(statuses(ss.backfill(data, index, selector="c"))) == {"already_loaded"}
    assert ss.read_source(data, selector="d").schema.names == ["metric_name", "timestamp", "value"]


def test_replicas_stay_apart_until_their_label_is_dropped(write_block, data, index):
    thanos(write_block(data, points((0, 2), site="own")), {"replica": "0", "site": "eu"})
    thanos(write_block(data, points((1, 3), site="own")), {"replica": "1", "site": "eu"})
    ss.backfill(data, index).check()
    second = points((1, 3), replica="1", site="eu")
    assert samples(index) == points((0, 2), replica="0", site="eu") + second
    assert samples(ss.read_source(data, selector='{replica="1",site!="own"}')) == second
    assert samples(ss.read_source(data, drop=["replica"])) == points((0, 3), site="eu")
    assert statuses(ss.backfill(data, index, drop=["replica"])) == ["changed"] * 2
    narrow = ss.backfill(data, index, drop=["replica"], changed="replace", selector="a")
    assert "only part" in narrow.failures[0].message
    ss.backfill(data, index, drop=["replica"], changed="replace").check()
    assert samples(index) == points((0, 3), site="eu")


def test_a_bucket_of_tenants_shards_and_marks(write_block, data, index, minio):
    raw = thanos(write_block(data / "one", points((0, 1))), {})
    for number, name in enumerate("ab", 1):
        shard = write_block(data / "one", points((0, 1), name), [raw])
        thanos(shard, {"__compactor_shard_id__": f"{number}_of_2"})
    (data / "one" / "markers").mkdir()
    (data / "one" / "markers" / f"{raw.name}-deletion-mark.json").write_text("{}")
    (data / "one" / "bucket-index.json.gz").write_text("?")
    thanos(write_block(data / "two", points((0, 1))), {"__org_id__": "two"})
    others = [thanos(write_block(data / "two", points((2, 3))), {}) for _ in range(3)]
    (others[0] / "deletion-mark.json").write_text("{}")
    (others[1] / "meta.json").unlink()
    thanos(others[2], {}, downsample={"resolution": 300_000})
    for path in filter(lambda path: path.is_file(), data.rglob("*")):
        minio.put(f"blocks/{path.relative_to(data)}", path.read_bytes())
    url, reach = f"{minio.url}/blocks", {"storage_options": minio.options}
    with pytest.warns(SortsplitWarning) as told:
        assert statuses(ss.backfill(url, index, **reach)) == ["loaded"] * 3
    for word in ["2 blocks", "marked for deletion", "unfinished", "downsampled"]:
        assert any(word in str(warning.message) for warning in told)
    tenants = [points((0, 1), __tenant_id__=tenant) for tenant in ("one", "two")]
    assert samples(index) == tenants[0] + tenants[1]
    with pytest.warns(SortsplitWarning, match="marked for deletion"):
        assert samples(ss.read_source(f"{url}/one", **reach)) == points((0, 1))
    with pytest.warns(SortsplitWarning, match="marked for deletion"):
        assert statuses(ss.backfill(f"{url}/one", index, **reach)) == ["already_loaded"] * 2


@pytest.fixture(scope="module")
def large(promtool, tmp_path_factory):
    """A block of 300 metrics with 1,000 samples each, which no chunk compresses."""
    folder, rng = tmp_path_factory.mktemp("large"), random.Random(1)
    lines = [
        f"m{n:03} {rng.random()} {START // 1000 + t}\n" for n in range(300) for t in range(1000)
    ]
    (folder / "text").write_text("".join(lines) + "# EOF\n")
    command = [promtool, "tsdb", "create-blocks-from", "openmetrics", "-q", "text", "data"]
    subprocess.run(command, check=True, cwd=folder)
    [block] = folder.glob("data/0*")
    return block


def test_a_selector_fetches_only_its_chunks(large, minio, start_mock):
    for path in filter(lambda path: path.is_file(), large.rglob("*")):
        minio.put(str(path.relative_to(large.parent)), path.read_bytes())
    relay = start_mock(minio.endpoint)
    reach = {"storage_options": minio.options_at(relay.url)}
    assert len(ss.read_source(minio.url, **reach).read_all()) == 300_000
    assert len(relay.requests) <= 8
    relay.requests.clear()
    assert len(ss.read_source(minio.url, selector="m100", **reach).read_all()) == 1000
    ranges = [own.headers["Range"][6:].split("-") for own in relay.requests if "chunks" in own.path]
    assert 0 < sum(int(last) - int(first) for first, last in ranges) < 20_000


class CountingPool(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *call):
        self.tasks += 1
        return super().submit(*call)


def test_a_large_block_loads_in_slices_and_whole_or_not_at_all(large, write_block, data, index):
    block = shutil.copytree(large, data / large.name)
    edit_meta(block, stats={"numSamples": 5_000_000})
    chunks = (block / "chunks" / "000001").read_bytes()
    (block / "chunks" / "000001").write_bytes(chunks[:-9] + bytes(9))
    write_block(data, points((0, 1)))
    with CountingPool(2) as pool:
        [failure] = ss.backfill(data, index, executor=pool, memory_limit="16MiB").failures
        assert (failure.source, samples(index)) == (str(block), points((0, 1)))
        (block / "chunks" / "000001").write_bytes(chunks)
        pool.tasks = 0
        report = ss.backfill(data, index, executor=pool, memory_limit="16MiB").check()
    assert (pool.tasks, report.rows_read, report.rows_stored) == (5, 300_000, 300_000)
    assert samples(index) == samples(ss.read_source(large)) + points((0, 1))
    assert sorted(own.rows for own in index.sources()) == [36, 300_000]


def test_deletions_after_a_load_are_a_change(test_data, index):
    before, after = (next(test_data.glob(f"tsdb/v2_{n}*/0*")) for n in ("floats", "tombstones"))
    ss.backfill(before, index).check()
    [changed] = ss.backfill(after, index).failures
    assert "samples were deleted" in changed.message
    report = ss.backfill(after, index, changed="replace").check()
    assert (report.rows_replaced, report.rows_stored) == (25_310, 25_131)


def test_damage_names_the_block_or_changes_nothing(write_block, data, index):
    block, rng = write_block(data, points((0, 2))), random.Random(1)
    for name in ["index", "chunks/000001", "tombstones"]:
        sound, refused = (block / name).read_bytes(), 0
        for _ in range(150):
            at = rng.randrange(len(sound))
            flipped = bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :]
            (block / name).write_bytes(sound[:at] + rng.choice([flipped, flipped, b""]))
            try:
                outcome = samples(ss.read_source(data))
            except ss.SourceError as error:
                outcome, refused = str(block) in str(error) and points((0, 2)), refused + 1
            assert outcome == points((0, 2))
        assert refused > 75
        (block / name).write_bytes(sound)
    for name, damage in [("meta.json", b"{"), ("index", None), ("chunks/000001", None)]:
        sound = (block / name).read_bytes()
        (block / name).write_bytes(damage) if damage else (block / name).unlink()
        with pytest.raises(ss.SourceError, match=f"{block.name} is damaged.*{name}"):
            ss.backfill(data, index).check()
        (block / name).write_bytes(sound)
    assert (index.sources(), samples(index)) == ([], Counter())


def test_reading_options_shape_blocks_and_selectors_are_for_blocks(write_block, data, tmp_path):
    write_block(data / "env=prod", points((0, 1)))
    options = {"rename": {"host": "node"}, "types": {"host": int}, "constants": {"dc": "x"}}
    row = ss.read_source(data, **options).read_all().to_pylist()[-1]
    assert (row["node"], row["env"], row["dc"]) == (2, "prod", "x")
    (tmp_path / "a.csv").write_text("timestamp,value\n2026-01-01,1\n")
    assert len(ss.read_source([data, tmp_path / "a.csv"]).read_all()) == 37
    with pytest.raises(ss.ArgumentError, match=r"apply to Prometheus sources alone.*a\.csv"):
        ss.read_source([data, tmp_path / "a.csv"], selector="a")
    with pytest.raises(ss.ArgumentError, match="start is after end"):
        ss.read_source(data, start=START + 1, end=START)


def test_a_server_takes_its_selector_itself(mock):
    with pytest.raises(ss.ArgumentError, match="leave them out for a RemoteRead"):
        ss.read_source(ss.RemoteRead(mock.url, start=START), selector="a")
    assert mock.requests == []


def test_a_drop_joins_other_series_than_replicas_without_loss(write_block, data, index):
    for site, hosts in [("eu", [0, 1]), ("us", [1, 2])]:
        found = Counter(s for s in points((0, 1), "a") if int(dict(s[0])["host"]) in hosts)
        thanos(write_block(data, found), {"site": site})
    drop = ["site", "host"]
    assert len(ss.read_source(data, drop=drop).read_all()) == 4 * 6
    report = ss.backfill(data, index, drop=drop).check()
    assert (report.rows_stored, report.duplicates_dropped) == (3 * 6, 6)
    assert set(samples(index)) == set(samples(ss.read_source(data, drop=drop)))


def test_a_sample_that_contradicts_a_stored_one_is_told(write_block, data, index):
    write_block(data, points((0, 1)))
    ss.backfill(data, index).check()
    write_block(data, [(labels, time, 0) for labels, time, _ in points((0, 1))])
    with pytest.warns(SortsplitWarning, match="another value at that time"):
        ss.backfill(data, index).check()
    assert samples(index) == points((0, 1))


@pytest.mark.parametrize("block_first", [True, False])
@pytest.mark.parametrize("external", [{}, {"site": "eu"}])
def test_a_block_and_its_server_give_each_sample_once(
    write_block, start_prometheus, data, tmp_path, index, block_first, external
):
    block = write_block(data, points((0, 2)))
    server = start_prometheus(tmp_path, external_labels=external)
    remote = ss.RemoteRead(server.url, start=START, end=START + 2 * HOUR)
    first, second = (block, remote) if block_first else (remote, block)
    ss.backfill(first, index).check()
    if external:
        with pytest.warns(SortsplitWarning, match="with and without the label.* site;"):
            ss.backfill(second, index).check()
        ss.backfill(block, index, constants=external, changed="replace").check()
    else:
        assert ss.backfill(second, index).check().rows_stored == 0
    assert samples(index) == points((0, 2), **external)


def test_a_split_is_compared_a_few_row_groups_at_a_time(large, tmp_path):
    options = ss.WriteOptions(row_group_rows=20_000)
    index = ss.Index.create(tmp_path / "index", ss.METRICS, options=options)
    both = {"drop": ["replica"], "memory_limit": "16MiB"}
    ss.backfill(large, index, selector='{__name__=~"m.*[05]"}', **both).check()
    report = ss.backfill(large, index, **both).check()
    assert (report.rows_stored, report.duplicates_dropped) == (240_000, 60_000)
    assert samples(index) == samples(ss.read_source(large))


def test_a_block_that_lost_rows_doubles_none_in_a_secondary(write_block, data, tmp_path):
    index = ss.Index.create(tmp_path / "index", ss.METRICS, window="1h")
    fanout = ss.Fanout(index, [ss.Index.create(tmp_path / "copy", ss.METRICS)])
    write_block(data, points((0, 2)))
    ss.backfill(data, fanout).check()
    fanout.delete("b")
    index.gc(grace=0)
    Path(index.splits()[0].path).unlink()
    index.repair()
    ss.backfill(data, fanout).check()
    fanout.sync().check()
    assert samples(index) == samples(ss.Index.open(tmp_path / "copy")) == points((0, 2), "a")
