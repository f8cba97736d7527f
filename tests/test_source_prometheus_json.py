"""The answers of Prometheus's HTTP API, and VictoriaMetrics' export."""

import json

import pytest

import sortsplit as ss

SECONDS = 1_706_702_400
LABELS = {"__name__": "up", "job": 'a "b"', "value": "v"}
PAIRS = [[SECONDS, "1"], [SECONDS + 0.781, "+Inf"], [SECONDS + 2, "NaN"]]
SERIES = {"metric": LABELS, "values": PAIRS}
SAMPLES = [(SECONDS, "1.0"), (SECONDS + 0.781, "inf"), (SECONDS + 2, "nan")]
MILLIS = [round(time * 1000) for time, _ in PAIRS]


def answer(kind, result):
    return {"status": "success", "data": {"resultType": kind, "result": result}}


@pytest.fixture
def read(tmp_path):
    def read(*records, **layout):
        text = "\n".join(json.dumps(record, **layout) for record in records)
        (tmp_path / "saved.json").write_text(text)
        return ss.read_source(tmp_path / "saved.json").read_all().to_pylist()

    return read


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"sort_keys": True}])
@pytest.mark.parametrize(
    "records",
    [
        [answer("matrix", [SERIES])],
        [answer("vector", [{"metric": LABELS, "value": pair}]) for pair in PAIRS],
        [answer("matrix", []), SERIES],
        [[SERIES]],
        [{"values": PAIRS, "metric": LABELS}],
        [{"data": {"result": [{"values": PAIRS, "metric": LABELS}], "resultType": "matrix"}}],
        [{"metric": LABELS, "values": [1, "Infinity", None], "timestamps": MILLIS}],
    ],
)
def test_a_row_per_sample(read, records, layout):
    rows = read(*records, **layout)
    assert [(row.pop("timestamp").timestamp(), repr(row.pop("value"))) for row in rows] == SAMPLES
    assert rows == [{"metric_name": "up", "job": 'a "b"', "label.value": "v"}] * 3


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"status": "error", "errorType": "timeout", "error": "too slow"}, "failed.*too slow"),
        ({"metric": LABELS, "values": [1], "timestamps": [60]}, "time_unit="),
        (answer("streams", []), 'resultType is "streams"'),
        (answer("matrix", [{"metric": LABELS, "histograms": []}]), "native histograms"),
        ({"metric": LABELS, "values": [1], "timestamps": []}, "1 values for 0 timestamps"),
        (answer("matrix", [{"metric": LABELS, "values": [[SECONDS, "x"]]}]), '"x" is not a number'),
    ],
)
def test_what_holds_no_samples_is_refused(read, record, cause):
    with pytest.raises(ss.SourceError, match=f"line 1.*{cause}"):
        read(record)


def test_a_partial_answer_and_series_without_a_name_are_remarked(read):
    with pytest.warns(UserWarning, match="store is down"):
        read({**answer("matrix", [SERIES]), "warnings": ["store is down"]})
    with pytest.warns(UserWarning, match="no metric name"):
        assert read(answer("scalar", PAIRS[0]))[0]["value"] == 1


def test_other_json_with_a_metric_stays_json_lines(read):
    [row] = read({"metric": {"name": "up"}, "value": 1, "time": SECONDS})
    assert row["metric.name"] == "up"
