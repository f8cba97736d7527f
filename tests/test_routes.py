"""The same awkward rows give the same series, ids and selector answers by every route."""

import csv
import json
import random
import re

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from services import prompb
from services.mock import Reply

import sortsplit as ss

MAP = pa.map_(pa.string(), pa.string())
T0_MS = 1_700_000_000_000
RESERVED = ["value", "timestamp", "metric_name", "metric_type", "sum", "attributes", "exemplar_id"]
LABELS = [*RESERVED, "host", "le", "Zone", "zone", "k8s.pod", "label.value", "größe"]
VALUES = ["a", "b", "007", "1.10", "true", 'q"\\', "ü, ;"]


def awkward_rows(seed):
    """(labels, milliseconds, value). Each value is a row's own, and so tells the row."""
    rng = random.Random(seed)
    sets = [{name: rng.choice(VALUES) for name in rng.sample(LABELS, n % 5)} for n in range(30)]
    sets.append(dict.fromkeys(LABELS, "a"))
    if seed % 2:
        # The first series takes all the columns that there are, so later labels stay in a map.
        sets.insert(0, {f"filler{n}": "x" for n in range(600)})
    series = [{"__name__": rng.choice(["up", "cpu"]), **labels} for labels in sets]
    points = [labels for labels in series for _ in range(2)]
    return [(labels, T0_MS + n, float(n)) for n, labels in enumerate(points)]


def column_of(label):
    special = {"__name__": "metric_name", "label.value": "label.value~0"}
    return special.get(label, f"label.{label}" if label in RESERVED else label)


def samples(rows):
    times = pa.array([ms for _, ms, _ in rows], pa.timestamp("ms", "UTC"))
    return {"timestamp": times, "value": [value for *_, value in rows]}


def tags_of(labels):
    return {name: text for name, text in labels.items() if name != "__name__"}


def as_columns(rows, folder, mock):
    names = dict.fromkeys(name for labels, *_ in rows for name in labels)
    columns = {column_of(name): [labels.get(name) for labels, *_ in rows] for name in names}
    return pa.table(columns | samples(rows))


def as_map(rows, folder, mock):
    maps = pa.array([list(tags_of(labels).items()) for labels, *_ in rows], MAP)
    names = [labels["__name__"] for labels, *_ in rows]
    return pa.table({"metric_name": names, "attributes": maps} | samples(rows))


def as_map_with_the_name(rows, folder, mock):
    maps = pa.array([list(labels.items()) for labels, *_ in rows], MAP)
    return pa.table({"labels": maps} | samples(rows))


def as_pandas(rows, folder, mock):
    frame = as_map(rows, folder, mock).to_pandas(maps_as_pydicts="strict")
    assert isinstance(frame, pd.DataFrame)
    return frame


def read(path, text, **options):
    path.write_text(text, "utf-8")
    return ss.read_source(path, **options).read_all()


def braces(labels):
    pairs = (f"{quoted(name)}={quoted(text)}" for name, text in labels.items())
    return "{" + ",".join(pairs) + "}"


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


def as_prometheus(rows, folder, mock):
    lines = (f"{ls['__name__']}{braces(tags_of(ls))} {value} {ms}\n" for ls, ms, value in rows)
    return read(folder / "a.prom", "".join(lines))


def as_openmetrics(rows, folder, mock):
    lines = (f"{ls['__name__']}{braces(tags_of(ls))} {v} {ms / 1000:.3f}\n" for ls, ms, v in rows)
    return read(folder / "a.om", "".join(lines) + "# EOF\n")


def as_dump(rows, folder, mock):
    lines = (f"{braces(labels)} {value} {ms}\n" for labels, ms, value in rows)
    return read(folder / "a.txt", "".join(lines), format="dump")


def as_json(rows, folder, mock):
    records = ({"timestamp": ms, "value": value, "labels": labels} for labels, ms, value in rows)
    return read(folder / "a.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def as_csv(rows, folder, mock):
    records = as_columns(rows, folder, mock).to_pylist()
    with open(folder / "a.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(records)
    return ss.read_source(folder / "a.csv").read_all()


def as_otlp(rows, folder, mock):
    def metric(labels, ms, value):
        attributes = [{"key": k, "value": {"stringValue": v}} for k, v in tags_of(labels).items()]
        point = {"attributes": attributes, "timeUnixNano": str(ms * 10**6), "asDouble": value}
        return {"name": labels["__name__"], "gauge": {"dataPoints": [point]}}

    metrics = [metric(*row) for row in rows]
    request = {"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}
    return read(folder / "a.json", json.dumps(request))


def as_remote_read(rows, folder, mock):
    series = [
        prompb.time_series(dict(sorted(ls.items())), [(t, prompb.bits(v))]) for ls, t, v in rows
    ]
    answer = prompb.compress(prompb.nested(1, b"".join(series)))
    mock.fault = lambda _: Reply(200, answer)
    return ss.RemoteRead(mock.url, start=T0_MS, end=T0_MS + 1000).read().read_all()


def selectors(rows, seed):
    """Each selector, and the values of the rows that Prometheus would select with it."""
    rng = random.Random(seed)
    tests = {"=": str.__eq__, "!=": str.__ne__, "=~": lambda t, p: bool(re.fullmatch(p, t))}
    for name in [*LABELS, "__name__"]:
        own = rng.choice([labels[name] for labels, *_ in rows if name in labels])
        for op, text in [("=", own), ("!=", own), ("=", ""), ("=~", ".+")]:
            passing = [v for labels, _, v in rows if tests[op](labels.get(name, ""), text)]
            yield name, text, f"{{{quoted(name)}{op}{quoted(text)}}}", passing


ROUTES = [
    as_columns,
    as_map,
    as_map_with_the_name,
    as_pandas,
    as_prometheus,
    as_openmetrics,
    as_dump,
    as_json,
    as_csv,
    as_otlp,
    as_remote_read,
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_the_same_series_ids_and_answers(route, seed, tmp_path, mock):
    rows = awkward_rows(seed)
    data = route(rows, tmp_path, mock)
    expected = {}
    for labels, _, value in rows:
        expected.setdefault(tuple(sorted(labels.items())), []).append(value)
    ids = ss.timeseries_id(as_columns(rows, None, None)).to_pylist()
    assert len(set(ids)) == len(expected)

    def check(read_rows, has_maps=False):
        assert read_rows(None).sort_by("value")["timeseries_id"].to_pylist() == ids
        for name, text, selector, passing in selectors(rows, seed):
            # One file cannot tell that its maps hold such a label, so the column answers too.
            if has_maps and name in ("metric_name", "metric_type") and text in ("", ".+"):
                continue
            assert sorted(read_rows(selector)["value"].to_pylist()) == passing, selector

    split = ss.write_split(data, tmp_path / "one.parquet", ss.METRICS)
    columns = ["timeseries_id", "value"]
    has_maps = any(column.type.startswith("Map") for column in split.columns)
    check(lambda selector: ss.read_split(split.path, selector, columns=columns), has_maps)

    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    for start in range(0, len(rows), 21):
        index.append(data[start : start + 21])
    for _ in ("appended", "compacted"):
        check(lambda selector: index.scan(selector, columns=columns).read_all())
        found = {tuple(sorted(s.labels.items())): s.values.tolist() for s in index.select()}
        assert found == expected
        assert index.label_names() == sorted({name for labels, *_ in rows for name in labels})
        index.compact(full=True)
    assert len(index.splits()) == 1


def test_labels_that_differ_in_case_have_columns_that_duckdb_tells_apart(tmp_path):
    times = pa.array([1, 2], pa.timestamp("ms"))
    table = pa.table({"Mode": ["A", None], "mode": [None, "b"], "Value": ["v", "w"]})
    table = table.append_column("timestamp", times).append_column("value", [[1.0, 2.0]])
    index = ss.Index.create(tmp_path / "index", "Mode|mode|timestamp+/V2")
    index.append(table[:1].drop_columns("mode"))
    index.append(table[1:].drop_columns("Mode"))
    index.compact()
    split = ss.write_split(table, tmp_path / "one.parquet", index.schema)
    for path in (split.path, index.splits()[0].path):
        found = duckdb.read_parquet(path)
        names = [column.name for column in ss.read_metadata(path).columns]
        assert found.columns == names
        assert len({name.lower() for name in names}) == 5
        assert ss.read_metadata(path).missing_columns == []
        assert ss.read_split(path, '{Mode="A", Value="v"}')["value"].to_pylist() == [1.0]
        assert ss.read_split(path, '{mode="b"}')["value"].to_pylist() == [2.0]


def test_the_quickwit_layout_refuses_a_key_that_disagrees_with_its_column(tmp_path):
    columns = {"metric_name": ["m"], "host": ["a"], "timestamp": [T0_MS], "value": [1.0]}
    table = pa.table(columns | {"attributes": pa.array([[("host", "b")]], MAP)})
    with pytest.raises(ss.DataError, match='"host" two values'):
        ss.write_split(table, tmp_path, ss.METRICS, options=ss.WriteOptions(layout="quickwit"))


def test_no_otlp_attribute_is_lost_to_another(tmp_path):
    def attributes(**given):
        return [{"key": k, "value": {"stringValue": v}} for k, v in given.items()]

    def resource(service):
        own = attributes(service="payments", zone="point")
        gauge = {"dataPoints": [{"attributes": own, "timeUnixNano": 10**18, "asDouble": 1}]}
        scope = {"attributes": attributes(zone="scope")}
        return {
            "resource": {"attributes": attributes(**{"service.name": service, "zone": "resource"})},
            "scopeMetrics": [{"scope": scope, "metrics": [{"name": "m", "gauge": gauge}]}],
        }

    request = {"resourceMetrics": [resource("checkout"), resource("cart")]}
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    index.append(read(tmp_path / "a.json", json.dumps(request)))
    shared = {"__name__": "m", "service": "payments", "zone": "point"}
    shared |= {"resource.zone": "resource", "scope.zone": "scope"}
    assert [series.labels for series in index.select()] == [
        shared | {"service.name": service} for service in ("cart", "checkout")
    ]


@pytest.mark.parametrize("options", [{}, {"types": {"value": "string"}}])
def test_a_log_may_have_a_field_called_value(tmp_path, options):
    def log(name, *values):
        lines = ({"time": T0_MS + n, "msg": name, "value": v} for n, v in enumerate(values))
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / name

    (tmp_path / "c.csv").write_text(f"time,message,value\n{T0_MS},c,on\n")
    sources = [log("a.jsonl", "on"), log("b.jsonl", *[1] * 5000, "on"), tmp_path / "c.csv"]
    for number, order in enumerate([sources, sources[::-1], sources[1:] + sources[:1]]):
        index = ss.Index.create(tmp_path / f"index{number}", "timestamp/V2")
        for source in order:
            ss.backfill(source, index, **options).check()
        assert index.scan().read_all().num_rows == 5003
        assert index.scan('{value="on"}').read_all().num_rows == 3
