"""Under ``sslmode=prefer``, the metastore connects wherever psql does, and as privately."""

import pytest
from services.postgres import running_postgres

import sortsplit as ss


@pytest.fixture(scope="module")
def server():
    with running_postgres() as server:
        yield server


@pytest.mark.parametrize(
    ("rule", "settings", "has_tls"),
    [
        ("hostssl", {}, True),
        ("hostssl", {"ssl_max_protocol_version": "TLSv1.2"}, True),
        ("hostnossl", {}, False),
        ("host", {"ssl_max_protocol_version": "TLSv1.2", "ssl_ciphers": "AES128-SHA"}, False),
    ],
    ids=["version 1", "version 1 on TLS 1.2", "hostnossl", "no common cipher"],
)
def test_prefer_connects(server, tmp_path, rule, settings, has_tls):
    server.restart_with_version_1_certificate(rule, settings)
    url = server.new_metastore() + "&application_name=tls_test"
    with ss.Index.create(tmp_path, ss.METRICS, metastore=url) as index:
        index.append(ss.sample_metrics(10))
        sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid)"
        found = server.sql(f"SELECT DISTINCT ssl FROM {sessions} WHERE application_name='tls_test'")
        assert found == ("t" if has_tls else "f")
    with pytest.raises(ss.MetastoreError, match="password authentication failed"):
        ss.Index.open(tmp_path, metastore=url.replace(server.password, "wrong"))
    with pytest.raises(ss.MetastoreError):
        ss.Index.open(tmp_path, metastore=f"{url}&sslmode=require")
