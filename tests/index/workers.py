"""What other processes do to an index. Batch ``n`` is three rows of value ``n``, in two windows."""

import itertools
import json
import os
import sys
from collections import Counter

import pytest
from points import DAY, points

import sortsplit as ss


def batch(n):
    return points([n % DAY, DAY + n % DAY, DAY + n % DAY], values=[n] * 3, host=["a", "a", "b"])


def whole_batches(index):
    """The batches that one scan shows. It fails on one that is partial or doubled."""
    values = index.scan(columns=["value"]).read_all()["value"].to_pylist()
    counts = Counter(map(int, values))
    assert set(counts.values()) <= {3}, counts
    return set(counts)


def work_until_killed(index, operation, first, pipe):
    """Sends each acknowledged batch. Upkeep gets fresh work before it says "ready"."""
    numbers = itertools.count(first)

    def append():
        n = next(numbers)
        index.append(batch(n), batch_id=n)
        pipe.send(n)

    append()
    if operation == "gc":
        index.compact()
    pipe.send("ready")
    while True:
        if operation == "compact":
            index.compact()
        if operation == "gc":
            index.gc(0)
        append()


def mend_until_killed(index, pipe):
    """Deletes batch after batch, and sends each. In between it gives all splits another order."""
    pipe.send("ready")
    for n in sorted(whole_batches(index)):
        index.delete(f'{{batch="{n}"}}')
        pipe.send(n)
        index.rewrite(["host|timestamp/V2", "timestamp|host/V2"][n % 2])


def recover_until_killed(index, operation, pipe):
    """Goes back and forth between two commits, or repairs a log record and a split, or collects."""
    last = index.history(1)[0].number
    pipe.send("ready")
    for turn in itertools.count():
        if operation == "restore":
            index.restore(last - turn % 2)
            continue
        index.rewrite(["host|timestamp/V2", "timestamp|host/V2"][turn % 2])
        if operation == "repair":
            os.remove(index.append(batch(100 * DAY + 10_000 + turn))[0].path)
            os.remove(os.path.join(index.location, "log", f"{last:020}.json"))
            index.repair()
        index.gc(0)


def append_all(index, numbers):
    return sum(bool(index.append(batch(n), batch_id=n)) for n in numbers)


def compact_until(index, stop):
    merged = 0
    while not os.path.exists(stop):
        merged += index.compact().splits_merged
        index.gc("10m")
    return merged


def fill_the_disk(folder):
    """Appends and compacts with ever more free space, and prints what happened."""
    index = ss.Index.create(os.path.join(folder, "index"), ss.METRICS)
    ballast = os.path.join(folder, "ballast")
    acknowledged, errors = set(), []
    for n in range(60):
        space = os.statvfs(folder)
        with open(ballast, "wb") as file:
            file.write(bytes(max(0, space.f_bavail * space.f_frsize - n * 4096)))
        try:
            index.append(batch(n), batch_id=n)
            acknowledged.add(n)
            index.compact()
        except ss.SortsplitError as error:
            errors.append(str(error))
        os.remove(ballast)
        assert acknowledged <= whole_batches(index)
        index.append(batch(n), batch_id=n)
        assert whole_batches(index) == set(range(n + 1))
        index.gc(0)
        assert len(os.listdir(os.path.join(index.location, "data"))) == len(index.splits())
        # Closing empties SQLite's write-ahead log, so that the next commit needs space for it.
        if n % 2:
            index.close()
    json.dump({"acknowledged": len(acknowledged), "errors": errors}, sys.stdout)


def free_a_full_disk(folder):
    """Opens, reads and collects an index on a disk that has no free block."""
    location = os.path.join(folder, "index")
    with ss.Index.create(location, ss.METRICS) as index:
        append_all(index, range(60))
        index.compact()
    with open(os.path.join(folder, "ballast"), "wb") as file:
        space = os.statvfs(folder)
        file.write(bytes(space.f_bavail * space.f_frsize))
    assert os.statvfs(folder).f_bavail == 0
    index = ss.Index.open(location)
    assert whole_batches(index) == set(range(60))
    with pytest.raises(ss.StorageError, match="free some space"):
        index.append(batch(60))
    assert index.gc(0).files_deleted >= 120
    index.append(batch(60))
    assert whole_batches(index) == set(range(61))


if __name__ == "__main__":
    globals()[sys.argv[2]](sys.argv[1])
