"""Files that no format reads are told what they are, and no damage to one that is read panics."""

import contextlib
import gzip
import json
import random
import warnings

import pytest
from test_source_influx import NANOS, TABLES
from test_source_otlp import as_protobuf, every_metric, framed, logs, traces
from test_source_prometheus_json import LABELS, MILLIS, SERIES, answer

import sortsplit as ss

LOG_LINES = [
    "Jun 14 15:16:01 combo sshd[19939]: authentication failure; logname= uid=0",
    "2024-01-31 12:00:00,123 INFO [main] app: started, with 4 workers",
    "2024-01-31 12:00:00,123 - app - INFO - started",
    '10.0.0.1 - - [31/Jan/2024:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "a (b, c; d)"',
    "081109 203615 148 INFO dfs.DataNode: PacketResponder 1 terminating",
    "[Sun Dec 04 04:47:44 2005] [notice] workerEnv.init() ok",
    "I0131 12:00:00.000001       1 main.go:12] starting",
    'ts=2024-01-31T12:00:00Z level=info msg="started" workers=4',
    "the server has started",
]
SPANS = [{"traceID": "a", "spanID": "b", "startTime": NANOS // 1000, "processID": "p1"}]
TRACE = {"traceID": "a", "spans": SPANS, "processes": {"p1": {"serviceName": "cart"}}}


@pytest.fixture
def read(tmp_path):
    def read(content, name="app.log", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ss.read_source(tmp_path / name, **options).read_all()

    return read


@pytest.mark.parametrize("line", LOG_LINES)
def test_a_plain_text_log(read, line):
    with pytest.raises(ss.SourceError, match=r"plain text.*not CSV.*parse its lines"):
        read(f"{line}\n" * 5 + "\tat a.b(C.java:1)\n")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Time of day,value\n" + "31 Jan 2024 12:00:00,1\n" * 5, {}),
        ("Saved at 12:00:00 by me\n\ntime;value\n" + "31 Jan 2024 12:00:00;1\n" * 5, {}),
        ("message,level,time\n" + "it has started,INFO,2024-01-31 12:00:00\n" * 5, {}),
        ("time host value\n" + "2024-01-31T12:00:00Z a 1\n" * 5, {"delimiter": " "}),
        ('lines{level="ERROR",at="12:00:00"} 1 1706702400000\n' * 5, {}),
    ],
)
def test_tables_and_samples_are_not_taken_for_logs(read, text, options):
    assert read(text, **options).num_rows == 5


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("record", [{"data": [TRACE], "total": 0}, TRACE])
def test_jaegers_json(read, record, indent):
    with pytest.raises(ss.SourceError, match=r"Jaeger's JSON, which is neither OTLP.*jq"):
        read(json.dumps(record, indent=indent), "trace.json")


def test_a_zeek_log(read):
    text = (
        "#separator \\x09\n#path\tconn\n#fields\tts\tuid\n#types\ttime\tstring\n1706702400.5\tC\n"
    )
    with pytest.raises(ss.SourceError, match=r"Zeek log.*zeek-cut"):
        read(text)


@pytest.mark.parametrize("start", [b"", b"\x7fELF", b"\0\0\0\1", b"a line of text\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_binary_data_is_not_blamed_on_its_encoding(read, start, pack):
    with pytest.raises(ss.SourceError, match="binary data") as caught:
        read(pack(start + random.Random(1).randbytes(3000)), "dump.csv")
    assert "encoding=" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
def test_text_in_another_encoding_still_is(read, encoding):
    with pytest.raises(ss.SourceError, match="encoding="):
        read("hôte,time\né,1706702400\n".encode(encoding))


SOUND = {
    "otlp_proto": [as_protobuf(every_metric()), framed(as_protobuf(logs())), as_protobuf(traces())],
    "influx": [f'c\\ pu,a=é\\,b x=1i,s="a\\"\n",y=t {NANOS}\n'.encode() * 3],
    "influx_csv": [TABLES.encode()],
    "prometheus_json": [
        json.dumps(answer("matrix", [SERIES])).encode(),
        json.dumps({"metric": LABELS, "values": [1, 2, None], "timestamps": MILLIS}).encode(),
    ],
}


@pytest.mark.parametrize("name", SOUND)
def test_damage_gives_rows_or_a_typed_error(read, tmp_path, name):
    chance, outcomes = random.Random(2), set()
    for number in range(500):
        content = bytearray(chance.choice(SOUND[name]))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content))
            new = chance.choice([b"", chance.randbytes(1), bytes([chance.choice(content)])])
            content[at : at + 1] = new
        skipping = {"on_error": "skip", "rejects": tmp_path / "bad"} if number % 4 == 0 else {}
        outcome = "refused"
        refusals = ss.SourceError, ss.LimitError, ss.DataError
        with warnings.catch_warnings(), contextlib.suppress(*refusals):
            warnings.simplefilter("ignore")
            read(content, format=name, **skipping).validate(full=True)
            outcome = "read"
        outcomes.add(outcome)
    assert outcomes == {"read", "refused"}
