"""A PostgreSQL server of our own, with a password and TLS."""

import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from services import free_port, unavailable

PASSWORD = "not-a-secret-41"


class Postgres:
    password = PASSWORD

    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self.port = free_port()
        self.socket_folder = folder
        self.root_certificate = folder / "ca.crt"
        # The server refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None

    def create(self, fsync):
        if self._user:
            shutil.chown(self._folder, self._user)
        (self._folder / "password").write_text(PASSWORD)
        self._run("initdb", "-D", "data", "-U", "test", "--pwfile=password", "-N", "-A", "password")
        key = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        self._run("openssl", *key, "-subj", "/CN=test ca", "-keyout", "ca.key", "-out", "ca.crt")
        self._run(
            *("openssl", *key, "-subj", "/CN=127.0.0.1", "-CA", "ca.crt", "-CAkey", "ca.key"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
            *("-keyout", "data/server.key", "-out", "data/server.crt"),
        )
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                f"unix_socket_directories = '{self._folder}'\nssl = on\nfsync = {fsync}\n"
            )
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "-D", "data", "-w", "-l", "server.log")

    def stop(self):
        """As in a crash: connections are cut, and the next start has to recover."""
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def restart_with_version_1_certificate(self, rule, settings):
        """Admit TCP connections by one ``rule`` of ``pg_hba.conf``, under further ``settings``."""
        self.stop()
        key = ("-newkey", "rsa:2048", "-nodes", "-keyout", "data/server.key")
        self._run("openssl", "req", "-new", *key, "-subj", "/CN=127.0.0.1", "-out", "request")
        # Since 3.2, only `req` still makes version 1 certificates, and only when asked.
        is_newer = "-x509v1" in self._run("openssl", "req", "-help", output="stderr")
        sign = ("req", "-x509v1") if is_newer else ("x509", "-req")
        authority = ("-CA", "ca.crt", "-CAkey", "ca.key")
        self._run("openssl", *sign, "-in", "request", *authority, "-out", "data/server.crt")
        assert "Version: 1" in self._run("openssl", "x509", "-text", "-in", "data/server.crt")
        data = self._folder / "data"
        (data / "pg_hba.conf").write_text(f"{rule} all all 127.0.0.1/32 scram-sha-256\n")
        lines = (f"{name} = '{value}'\n" for name, value in settings.items())
        (data / "postgresql.auto.conf").write_text("".join(lines))
        self.start()

    def url(self):
        return f"postgresql://test:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def sql(self, statement, url=None):
        return self._run("psql", "-XAtc", statement, url or self.url()).strip()

    def new_metastore(self):
        """The URL of an empty schema."""
        name = f"s{uuid.uuid4().hex}"
        self.sql(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def _run(self, program, *words, output="stdout"):
        done = subprocess.run(
            [shutil.which(program, path=self._programs), *words],
            cwd=self._folder,
            env=os.environ | {"HOME": str(self._folder)},
            user=self._user,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return getattr(done, output)


@contextmanager
def running_postgres(fsync=False):
    programs = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    if not all(shutil.which(name, path=programs) for name in ("initdb", "openssl")):
        unavailable("PostgreSQL and OpenSSL are not installed")
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="sortsplit-postgres-") as folder:
        server = Postgres(programs, Path(folder))
        server.create(fsync)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
