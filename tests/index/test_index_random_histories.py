"""Random histories of everything that changes an index, against a plain list of rows.

SORTSPLIT_TEST_HISTORIES sets the number of histories on each database.
"""

import copy
import itertools
import os
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from points import DAY, T0, files, live_files, points

import sortsplit as ss

HOSTS = ["a", "b", "c"]
STEPS = 70


class Row(NamedTuple):
    value: float
    """No other row has it."""
    secs: int
    host: str
    source: str


@dataclass
class Expected:
    rows: list = field(default_factory=list)
    batch_ids: set = field(default_factory=set)
    loaded: dict = field(default_factory=dict)
    """The rows that each file had when it was loaded, or None if a repair took some out."""
    window_secs: int = DAY
    lost: set = field(default_factory=set)
    """The rows that a repair took out, until their file is loaded again."""
    deleted: set = field(default_factory=set)
    """Those that were deleted or expired, which such a load must leave out."""
    doomed: set = field(default_factory=set)
    """Those that would have been, had they not been lost. It may leave them out."""

    def remove(self, is_removed):
        before, self.rows = len(self.rows), [row for row in self.rows if not is_removed(row)]
        return before - len(self.rows)

    def delete(self, is_removed):
        self.deleted |= set(filter(is_removed, self.rows))
        self.doomed |= set(filter(is_removed, self.lost))
        return self.remove(is_removed)


class History:
    """Each step changes the index, and makes the same change to what is expected of it."""

    def __init__(self, seed, index, inputs, new_metastore):
        self.rng, self.index, self.inputs = random.Random(seed), index, inputs
        self.new_metastore, self.values = new_metastore, itertools.count(0.5)
        self.now, self.batches, self.on_disk = Expected(), {}, {}
        self.at_commit, self.collected_at = {1: Expected()}, 0

    def new_rows(self, source):
        rng, count = self.rng, self.rng.randint(2, 6)
        return [
            Row(next(self.values), rng.randrange(3 * DAY), rng.choice(HOSTS), source)
            for _ in range(count)
        ]

    def table(self, rows):
        values, secs, hosts, _ = map(list, zip(*rows, strict=True))
        return points(secs, values=values, host=hosts)

    def append(self):
        batch_id = f"batch-{self.rng.randrange(12)}"
        rows = self.batches.setdefault(batch_id, self.new_rows(batch_id))
        is_new = batch_id not in self.now.batch_ids
        assert bool(self.index.append(self.table(rows), batch_id=batch_id)) == is_new
        self.now.batch_ids.add(batch_id)
        self.now.rows += rows * is_new

    def backfill(self):
        path = str(self.inputs / f"{self.rng.randrange(3)}.csv")
        if path not in self.on_disk or self.rng.random() < 0.6:
            self.on_disk[path] = self.new_rows(path)
            pyarrow.csv.write_csv(self.table(self.on_disk[path]), path)
        ss.backfill(self.inputs / "*.csv", self.index, changed="replace")
        found = set(self.index.scan().read_all().to_pydict().get("value", []))
        self.now.deleted |= {row for row in self.now.doomed if row.value not in found}
        self.now.lost, self.now.doomed = set(), set()
        for path, rows in self.on_disk.items():
            if self.now.loaded.get(path) != rows:
                self.now.remove(lambda row, path=path: row.source == path)
                self.now.rows += [row for row in rows if row not in self.now.deleted]
                self.now.loaded[path] = rows

    def unload(self):
        if self.now.loaded:
            path = self.rng.choice(sorted(self.now.loaded))
            self.index.unload(path)
            self.now.remove(lambda row: row.source == path)
            del self.now.loaded[path]
            for rows in (self.now.lost, self.now.deleted, self.now.doomed):
                rows -= {row for row in rows if row.source == path}

    def delete(self):
        host, start = self.rng.choice(HOSTS), self.rng.randrange(3 * DAY)
        done = self.index.delete(f'{{host="{host}"}}', start=T0 + start, end=T0 + start + DAY)
        removed = self.now.delete(lambda row: row.host == host and 0 <= row.secs - start < DAY)
        assert done.rows_deleted == removed

    def expire(self):
        before = self.rng.randrange(2 * DAY)
        self.index.expire(T0 + before)
        self.now.delete(lambda row: row.secs < before - before % self.now.window_secs)

    def rewrite(self):
        self.now.window_secs = self.rng.choice([DAY, DAY // 2])
        schema = self.rng.choice([ss.METRICS, "host|timestamp/V2", "timestamp|host/V2"])
        self.index.rewrite(schema, window=self.now.window_secs)

    def compact(self):
        self.index.compact()

    def restore(self):
        number = self.rng.choice(sorted(self.at_commit)[-8:])
        if self.index.history()[number - 1].restorable:
            self.index.restore(number)
            self.now = copy.deepcopy(self.at_commit[number])
        else:
            assert number < self.collected_at
            with pytest.raises(ss.NotFoundError):
                self.index.restore(number)

    def gc(self):
        self.index.gc(0)
        self.collected_at = self.index.history(1)[0].number
        assert files(self.index) == live_files(self.index)

    def rebuild(self):
        self.index.close()
        self.index = ss.Index.rebuild(self.index.location, metastore=self.new_metastore())

    def repair(self):
        if splits := self.index.splits():
            split = self.rng.choice(splits)
            values = set(pq.read_table(split.path)["value"].to_pylist())
            Path(split.path).unlink()
            assert not self.index.verify().ok
            repair = self.index.repair()
            self.collected_at = self.index.history(1)[0].number
            if repair.lost:
                sources = {row.source for row in self.now.rows if row.value in values}
                self.now.loaded |= dict.fromkeys(sources & self.now.loaded.keys())
                self.now.lost |= {row for row in self.now.rows if row.value in values}
                assert repair.rows_lost == self.now.remove(lambda row: row.value in values)
                self.now.batch_ids -= set(repair.batch_ids)
                assert not [row for row in self.now.rows if row.source in repair.batch_ids]

    def check(self):
        found = self.index.scan().read_all().to_pylist()
        found = [(row["value"], row["timestamp"].timestamp() - T0, row["host"]) for row in found]
        assert sorted(found) == sorted(row[:3] for row in self.now.rows)
        assert {source.source for source in self.index.sources()} == self.now.loaded.keys()
        history = self.index.history()
        assert sum(c.rows_added - c.rows_removed for c in history) == len(found)
        self.at_commit[history[-1].number] = copy.deepcopy(self.now)


@pytest.mark.filterwarnings("ignore::sortsplit.SortsplitWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SORTSPLIT_TEST_HISTORIES", "3"))))
def test_an_index_holds_what_a_list_would(index, metastore, new_metastore, tmp_path, seed):
    history = History(f"{seed} {metastore[:4] == 'post'}", index, tmp_path, new_metastore)
    kinds = ["append", "backfill", "restore", "compact"] * 2
    kinds += ["unload", "delete", "expire", "rewrite", "gc", "rebuild", "repair"]
    for kind in history.rng.choices(kinds, k=STEPS):
        print(kind)
        getattr(history, kind)()
        history.check()
    assert history.index.verify().problems == []
    history.index.close()
