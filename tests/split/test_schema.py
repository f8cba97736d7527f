import pickle

import pyarrow as pa
import pytest

import sortsplit as ss


def parts(columns):
    return [(column.name, column.descending) for column in columns]


@pytest.mark.parametrize(
    ("text", "sorted_by", "metadata"),
    [
        (
            "metric_name|host|env|timeseries_id|timestamp&service/V2",
            ["metric_name", "host", "env", "timeseries_id", "timestamp"],
            ["service"],
        ),
        (
            "metric_name|host|env|timestamp&service/V2",
            ["metric_name", "host", "env", "timestamp"],
            ["service"],
        ),
        ("metric_name|timestamp/V2", ["metric_name", "timestamp"], []),
        (
            "k8s.pod.name|app.kubernetes.io/name|runtime-id|__name__&a:b|c d/V2",
            ["k8s.pod.name", "app.kubernetes.io/name", "runtime-id", "__name__"],
            ["a:b", "c d"],
        ),
    ],
)
def test_columns_parse_and_print_back(text, sorted_by, metadata):
    schema = ss.SortSchema(text)
    assert [column.name for column in schema.sort_columns] == sorted_by
    assert [column.name for column in schema.metadata_columns] == metadata
    assert str(schema) == text


def test_only_time_descends_by_default():
    schema = ss.SortSchema(" fleet = a | b - |c+| timestamp |timestamp_secs+ /V2 ")
    assert schema.name == "fleet"
    assert parts(schema.sort_columns) == [
        ("a", False),
        ("b", True),
        ("c", False),
        ("timestamp", True),
        ("timestamp_secs", False),
    ]
    assert str(schema) == "fleet=a|b-|c|timestamp|timestamp_secs+/V2"


def test_schemas_compare_by_meaning_and_pickle():
    schema, same = ss.SortSchema("x=a+|timestamp-&b-/V2"), ss.SortSchema("a|timestamp&b/V2")
    assert schema == same
    assert hash(schema) == hash(same)
    assert schema != ss.SortSchema("a|timestamp|b/V2")
    assert schema != ss.SortSchema("a-|timestamp&b/V2")
    assert str(pickle.loads(pickle.dumps(schema))) == "x=a|timestamp&b-/V2"


def test_presets():
    assert (
        str(ss.METRICS)
        == "metric_name|service|env|datacenter|region|host|timeseries_id|timestamp/V2"
    )
    assert str(ss.LOGS) == "service_name|level|host|timestamp/V2"
    assert str(ss.TRACES) == "service_name|operation_name|trace_id|timestamp/V2"


@pytest.mark.parametrize(
    ("text", "at", "advice"),
    [
        ("a||b/V2", 3, "empty column name"),
        ("a|b&/V2", 5, "empty column name"),
        ("a|b|a-/V2", 5, '"a" is repeated'),
        ("a&a/V2", 3, "is repeated"),
        ("a|b+-/V2", 5, "two directions"),
        ("-a/V2", 1, 'write "a-"'),
        ("a&b&c/V2", 4, "a second '&'"),
        ("&a/V2", 1, "no sort column"),
        ("/V2", 1, "no sort column"),
        ("a|b", 4, "version is missing"),
        ("a|io/name", 10, "version is missing"),
        ("a/V3", 2, '"/V3" is not supported'),
        ("a|&b/V2", 3, "Quickwit's spelling"),
        ("=a/V2", 1, "empty schema name"),
        ("é|x=y/V2", 4, "'=' inside the columns"),
    ],
)
def test_an_error_points_at_its_place(text, at, advice):
    with pytest.raises(ss.SchemaError) as caught:
        ss.SortSchema(text)
    message, _, caret = str(caught.value).splitlines()
    assert advice in message
    assert caret == " " * (at + 1) + "^"


def test_limits():
    def columns(count):
        return "|".join(f"c{n}" for n in range(count)) + "/V2"

    assert len(ss.SortSchema(columns(64)).sort_columns) == 64
    with pytest.raises(ss.SchemaError, match="more than 64"):
        ss.SortSchema(columns(65))
    with pytest.raises(ss.SchemaError, match="4096"):
        ss.SortSchema("a" * 4094 + "/V2")


def test_notebook_display_escapes_names(tmp_path):
    schema = ss.SortSchema("<b>/V2")
    split = ss.write_split(pa.table({"<b>": ["<script>"]}), tmp_path, schema)
    for html in (schema._repr_html_(), split._repr_html_()):
        assert "&lt;b&gt;" in html
        assert "<b>" not in html
        assert "<script>" not in html


@pytest.mark.parametrize(
    ("schema", "warning"),
    [
        ("service|hots/V2", 'no column "hots".*did you mean "host"'),
        ("service|Host/V2", 'did you mean "host"'),
        ("host|timestamp_secs/V2", 'did you mean "seen"'),
        ("zone|rack/V2", "none of the sort columns"),
        ("operation_name|trace_id/V2", "none of the sort columns"),
    ],
)
def test_likely_mistakes_warn(tmp_path, schema, warning):
    table = pa.table({"service": ["a"], "host": ["h"], "seen": pa.array([0], pa.timestamp("s"))})
    with pytest.warns(ss.SortsplitWarning, match=warning) as caught:
        ss.write_split(table, tmp_path, schema)
    assert caught[0].filename == __file__


def test_a_missing_column_is_recorded_and_all_null(tmp_path):
    table = pa.table({"metric_name": ["b", "a"], "hosts": ["x", "y"]})
    split = ss.write_split(table, tmp_path, "zone|metric_name&rack/V2")
    assert split.missing_columns == ["zone", "rack"]
    assert (split.min_values, split.null_counts) == ([None, "a", None], [2, 0, 2])
    assert "host" in ss.write_split(table, tmp_path, ss.METRICS).missing_columns
