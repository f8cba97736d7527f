"""Real logrotate and a live writer, beside backfills that are killed."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time

import pytest

import sortsplit as ss

LOADER = """
import sys, sortsplit as ss
while True:
    ss.backfill(sys.argv[1], sys.argv[2])
    print(flush=True)
"""


class Writer(threading.Thread):
    """Writes each line in two parts, and opens the log anew once that has been renamed."""

    def __init__(self, path):
        super().__init__()
        self.path, self.count, self.is_done, self.lock = path, 0, False, threading.Lock()
        self.file = path.open("ab", 0)

    def run(self):
        while not self.is_done:
            record = {"time": 1706702400 + self.count, "message": "hello", "n": str(self.count)}
            line = json.dumps(record).encode() + b"\n"
            with self.lock:
                self.file.write(line[:40])
                time.sleep(0.001)
                self.file.write(line[40:])
                self.count += 1
            time.sleep(0.001)
        self.file.close()

    def rotate(self, command):
        """logrotate loses lines that are written while it copies or compresses, so none is."""
        with self.lock:
            subprocess.run(command, check=True)
            self.file.close()
            self.file = self.path.open("ab", 0)


@pytest.mark.parametrize(
    "directives",
    ["create", "copytruncate", "create compress delaycompress", "copytruncate compress"],
)
def test_each_line_of_a_rotated_log_is_stored_once(tmp_path, directives):
    program = shutil.which("logrotate", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program and not os.environ.get("CI"):
        pytest.skip("logrotate is not installed")
    logs, config = tmp_path / "logs", tmp_path / "logrotate.conf"
    logs.mkdir(0o755)
    config.write_text("\n".join([f'"{logs}/app.log" {{', "rotate 99", *directives.split(), "}\n"]))
    config.chmod(0o644)
    index, rng = ss.Index.create(tmp_path / "index", ss.LOGS), random.Random(directives)
    writer = Writer(logs / "app.log")
    writer.start()
    try:
        for _ in range(2):
            command = [sys.executable, "-c", LOADER, logs, tmp_path / "index"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as loader:
                try:
                    for _ in range(4):
                        assert loader.stdout.readline()
                        time.sleep(rng.random() / 10)
                        writer.rotate([program, "--force", "--state", tmp_path / "state", config])
                    assert loader.poll() is None
                finally:
                    loader.kill()
    finally:
        writer.is_done = True
        writer.join()
    ss.backfill(logs, index).check()
    assert len(os.listdir(logs)) == 9
    assert sorted(map(int, index.scan().read_all()["n"].to_pylist())) == list(range(writer.count))
