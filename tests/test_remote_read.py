import base64
import datetime as dt
import json
import pickle
import random
import ssl
import time

import numpy as np
import pyarrow as pa
import pytest
from services import prompb
from services.mock import CUT, DROP, STALL, Reply
from services.prometheus import running_prometheus
from services.prompb import STALE, bits, time_series

import sortsplit as ss

T0 = 1_700_000_000_000
END = T0 + 3_600_000


def points(table):
    """Sorted (labels, milliseconds, value bits)."""
    times = table["timestamp"].cast(pa.int64()).to_pylist()
    values = table["value"].to_numpy().view(np.uint64).tolist()
    rows = table.drop_columns(["timestamp", "value"]).to_pylist()
    labels = [tuple(sorted((k, v) for k, v in row.items() if v)) for row in rows]
    return sorted(zip(labels, times, values, strict=True))


def fetch(url, selector=None, **options):
    options = {"start": T0, "end": END} | options
    return ss.RemoteRead(url, selector, **options).read().read_all()


def whole_answer(*series):
    return Reply(200, prompb.compress(prompb.nested(1, b"".join(series))))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A Prometheus with every form of the chunk encoding, and the points that it holds."""
    rng = random.Random(7)
    odd = [STALE, bits(-0.0), 0, bits(float("inf")), 0x7FF8000000000001, 1, 2**63 + 1]
    steps = [1, 1000, 1000, 1000, 8193, 8192, 9000, 65_537, 70_000]
    series, expected = [], []
    for number in range(40):
        labels = {"__name__": f"m{number % 3}", "host": f"h{number}"}
        labels |= {"zone": 'é"\n'} if number % 2 else {}
        samples, now = [], T0 + number
        while now < END:
            value = rng.choice([rng.choice(odd), bits(rng.random()), bits(float(len(samples)))])
            samples.append((now, samples[-1][1] if samples and rng.random() < 0.3 else value))
            now += rng.choice([524_289, 600_000] if rng.random() < 0.005 else steps)
        series.append(time_series(labels, samples))
        stored = tuple(sorted((k.replace("__name__", "metric_name"), v) for k, v in labels.items()))
        expected += [(stored, *sample) for sample in samples]
    folder = tmp_path_factory.mktemp("prometheus")
    flags = ["--storage.remote.read-max-bytes-in-frame=600"]
    with running_prometheus(folder, flags=flags) as server:
        prompb.write(server.write_url, *series)
        yield server, sorted(expected)


@pytest.mark.parametrize("length", ["2h", "7m", 61])
def test_every_sample_comes_back_once_with_its_bits(filled, length):
    server, expected = filled
    assert any(value == STALE for _, _, value in expected)
    assert points(fetch(server.url, slice=length)) == expected


@pytest.mark.parametrize(
    ("selector", "wanted"),
    [
        ("m1", lambda labels: labels["metric_name"] == "m1"),
        ('{host=~"h1."}', lambda labels: len(labels["host"]) == 3 and labels["host"][1] == "1"),
        ('{host!="h3"}', lambda labels: labels["host"] != "h3"),
        ('{zone=""}', lambda labels: "zone" not in labels),
        ('{__name__!~"m[01]"}', lambda labels: labels["metric_name"] == "m2"),
        ("absent", lambda labels: False),
    ],
)
def test_selectors(filled, selector, wanted):
    server, expected = filled
    assert points(fetch(server.url, selector)) == [p for p in expected if wanted(dict(p[0]))]


def test_start_is_inclusive_and_end_exclusive(filled):
    server, expected = filled
    start, end = expected[3][1], expected[30][1]
    table = fetch(server.read_url, start=start, end=end)
    assert points(table) == [p for p in expected if start <= p[1] < end]


def test_broken_answers_are_fetched_again_without_repeating_a_row(filled, start_mock):
    server, expected = filled
    proxy = start_mock(server.url)
    proxy.script = [CUT, None, DROP, 503, None, STALL, 429]
    assert points(fetch(proxy.url, slice="15m", timeout=2)) == expected


def test_a_long_series_comes_in_bounded_batches(mock):
    samples = [(T0 + n, bits(float(n))) for n in range(140_000)]
    mock.script = [whole_answer(time_series({"__name__": "m"}, samples))]
    table = fetch(mock.url, slice="1w")
    assert table["value"].to_pylist() == list(range(140_000))
    assert table["value"].num_chunks == 2


def test_reserved_and_rare_labels_are_kept(mock):
    labels = [{"__name__": "m", "value": "v", f"k{n:03}": "x"} for n in range(300)]
    mock.script = [whole_answer(*(time_series(one, [(T0, 0)]) for one in labels))]
    table = fetch(mock.url, slice="1w")
    assert table["label.value"].to_pylist() == ["v"] * 300
    assert table["k000"].to_pylist()[0] == "x"
    assert table["attributes"].to_pylist()[299] == [("k299", "x")]
    assert table.num_columns == 256 + 4


def test_native_histograms_can_be_left_out(prometheus, mock):
    histogram = time_series({"__name__": "latency"}, histograms=[T0])
    prompb.write(prometheus.write_url, histogram, time_series({"__name__": "up"}, [(T0, 0)]))
    mock.fault = lambda request: whole_answer(histogram)
    for url in (prometheus.url, mock.url):
        assert [row["count"] for row in fetch(url, "latency")["native_histogram"].to_pylist()] == [
            1
        ]
    with pytest.warns(ss.SortsplitWarning, match='"latency"'):
        table = fetch(prometheus.url, skip_native_histograms=True)
    assert table["metric_name"].to_pylist() == ["up"]


STREAMED = {"Content-Type": "application/x-streamed-protobuf"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(200, b"<html>", {"Content-Type": "text/html"}), "web page"),
        (Reply(200, b"nonsense"), "no valid remote read answer"),
        (Reply(200), "no valid remote read answer"),
        (Reply(200, b"\x02\0\0\0\0\x10\x00", STREAMED), "checksum"),
        (Reply(200, b"query timed out\n", STREAMED), "query timed out"),
        (Reply(200, prompb.varint(2**31)), "over 512 MiB"),
        (Reply(302, headers={"Location": "/elsewhere"}), "redirects"),
        (Reply(404), "path"),
    ],
)
def test_a_bad_answer_is_an_error_and_is_not_retried(mock, reply, message):
    mock.fault = lambda request: reply
    with pytest.raises(ss.SortsplitError, match=message):
        fetch(mock.url, slice="1w")
    assert len(mock.requests) == 1


def test_retry_after_is_respected(mock):
    mock.script = [Reply(429, headers={"Retry-After": "1"}), whole_answer()]
    fetch(mock.url, slice="1w")
    assert mock.requests[1].time - mock.requests[0].time >= 1


def test_a_long_retry_after_fails_at_once(mock):
    mock.fault = lambda request: Reply(503, headers={"Retry-After": "3000"})
    with pytest.raises(ss.UnavailableError, match="503"):
        fetch(mock.url)
    assert len(mock.requests) == 1


BASIC = "Basic " + base64.b64encode(b"me:hunter/2").decode()


@pytest.mark.parametrize(
    ("user", "options", "sent"),
    [
        ("", {"bearer_token": "hunter/2"}, "Bearer hunter/2"),
        ("", {"basic_auth": ("me", "hunter/2")}, BASIC),
        ("me:hunter%2F2@", {}, BASIC),
    ],
)
def test_credentials_are_sent_and_never_shown(mock, user, options, sent):
    mock.fault = lambda request: Reply(401, f"{request.path} {request.headers}".encode())
    url = mock.url.replace("//", f"//{user}") + "/read?key=hunter3"
    source = ss.RemoteRead(url, start=T0, end=END, headers={"X-Key": "hunter4"}, **options)
    with pytest.raises(ss.RemoteError, match="401") as failure:
        pickle.loads(pickle.dumps(source)).read()
    (request,) = mock.requests
    assert (request.headers["Authorization"], request.headers["X-Key"]) == (sent, "hunter4")
    assert request.path == "/read?key=hunter3"
    shown = f"{failure.value} {source!r} {source.url}"
    assert "hunter" not in shown
    assert BASIC[6:] not in shown


def self_signed(folder):
    from ipaddress import ip_address

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = dt.datetime.now(dt.UTC), dt.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context


def test_tls_is_verified(start_mock, tmp_path):
    server = start_mock(tls=self_signed(tmp_path))
    server.fault = lambda request: whole_answer(time_series({"__name__": "m"}, [(T0, 0)]))
    with pytest.raises(ss.RemoteError, match="no trusted TLS connection"):
        fetch(server.url)
    assert not server.requests
    assert fetch(server.url, ca_file=tmp_path / "ca.pem").num_rows == 1


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("127.0.0.1:9090", {}, "not valid"),
        ("http://me:hunter/2@127.0.0.1", {}, "percent-encode"),
        ("http://me:1/hunter@127.0.0.1", {}, "percent-encode"),
        ("{}", {"bearer_token": "hunter\n2"}, "line break"),
        ("{}", {"headers": {"Key: hunter": ""}}, "header name"),
        ("{}", {"bearer_token": "hunter", "headers": {"Authorization": "x"}}, "keep one"),
        ("{}", {"basic_auth": "me:hunter"}, "pair"),
        ("{}", {"timeout": 0}, "timeout"),
        ("{}", {"slice": 0}, "slice"),
        ("{}", {"start": END + 1}, "after end"),
        ("{}", {"start": None}, "needs a start"),
        ("{}", {"start": 0}, "slices"),
    ],
)
def test_bad_settings_are_refused_before_any_request(mock, url, options, message):
    with pytest.raises(ss.SortsplitError, match=message) as failure:
        fetch(url.format(mock.url), **options)
    assert "hunter" not in str(failure.value)
    assert not mock.requests


def test_ctrl_c_ends_a_stalled_request(mock):
    import _thread

    mock.fault = lambda request: _thread.interrupt_main() or STALL
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        fetch(mock.url, timeout=50)
    assert time.monotonic() - started < 30


@pytest.fixture(scope="module")
def clustered(tmp_path_factory):
    """A server with the external labels cluster="eu" and replica="a". A value tells its series."""
    folder, external = tmp_path_factory.mktemp("prometheus"), {"cluster": "eu", "replica": "a"}
    own = [{}, {"cluster": "us"}, {"cluster": "eu", "job": "x"}, {"cluster": "ap", "job": "y"}]
    with running_prometheus(folder, external_labels=external) as server:
        for value, labels in enumerate(own):
            series = time_series({"__name__": "up"} | labels, [(T0 + 1, bits(float(value)))])
            prompb.write(server.write_url, series)
        yield server


@pytest.mark.parametrize(
    ("selector", "values"),
    [
        ('up{cluster=~"eu|us"}', [0, 1, 2]),
        ('up{cluster!="eu"}', [1, 3]),
        ('up{cluster="eu"}', [0, 2]),
        ('up{cluster="us"}', [1]),
        ('{cluster=""}', []),
        ('{cluster!=""}', [0, 1, 2, 3]),
        ('{cluster!~"e.|"}', [1, 3]),
        ('{replica="a"}', [0, 1, 2, 3]),
        ('{replica=~"b"}', []),
        ('{replica=~"a|b", cluster=~".u", job=~".+"}', [2]),
        (['{job=~".+"}', '{cluster="eu"}', '{job=~".+"}'], [0, 2, 3]),
    ],
)
def test_selectors_see_external_labels(clustered, selector, values):
    assert sorted(fetch(clustered.url, selector)["value"].to_pylist()) == values


def test_reading_options_apply(clustered):
    source = ss.RemoteRead(clustered.url, '{job="x"}', start=T0, end=END)
    options = {"drop": ["replica"], "rename": {"cluster": "region"}, "time_resolution": "s"}
    [row] = ss.read_source(source, **options).read_all().to_pylist()
    when = dt.datetime.fromtimestamp(T0 // 1000, dt.UTC)
    assert row == {"metric_name": "up", "region": "eu", "job": "x", "timestamp": when, "value": 2}
    assert ss.study(source, ["region|timestamp/V2"], **options).best.size_bytes > 0
    assert ss.read_source(source, constants={"env": "a"}).read_all()["env"].to_pylist() == ["a"]
    refused = {"delimiter": ";", "unpivot": ["*"], "time_format": "%s", "path_columns": "{a}"}
    for name, value in refused.items():
        with pytest.raises(ss.ArgumentError, match=name):
            ss.read_source(source, **{name: value})


def test_the_command_takes_reading_options_and_several_selectors(clustered, cli, tmp_path):
    words = ["backfill", f"prometheus+{clustered.url}", "--to", tmp_path, "--start", T0]
    words += ["--end", END, "--selector", '{job="x"}', "--selector", '{cluster=~"eu|us"}']
    words += ["--drop", "replica", "--rename", "cluster=region", "--time-resolution", "s"]
    assert cli(*words).exit_code == 0
    table = ss.Index.open(tmp_path).scan().read_all().sort_by("value")
    assert table["region"].to_pylist() == ["eu", "us", "eu"]
    assert not {"replica", "cluster"} & set(table.column_names)
    assert {time.microsecond for time in table["timestamp"].to_pylist()} == {0}


def test_a_dry_run_says_what_a_server_has(clustered, cli, tmp_path):
    words = ["write", f"prometheus+{clustered.url}", tmp_path / "a.parquet", "--dry-run", "--json"]
    words += ["--start", T0, "--end", END, "--selector", '{job="x"}', "--drop", "replica"]
    summary = json.loads(cli(*words).stdout)
    assert (summary["num_rows"], summary["is_whole"]) == (1, True)
    assert "replica" not in {column["name"] for column in summary["columns"]}
    assert not list(tmp_path.iterdir())
