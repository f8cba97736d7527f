"""Small metrics tables, and ways to compare an index with them."""

from pathlib import Path

import pyarrow as pa

DAY = 86_400
T0 = 19_700 * DAY
MAP = pa.map_(pa.string(), pa.string())


def points(secs, *, values=None, name="cpu", **tags):
    """One row for each of ``secs`` after T0. A tag is one value for all rows, or a column."""
    secs = list(secs)
    columns = {"metric_name": name, **tags}
    for key, value in columns.items():
        columns[key] = [value] * len(secs) if isinstance(value, str | int) else value
    ticks = [None if sec is None else round((T0 + sec) * 1000) for sec in secs]
    columns["timestamp"] = pa.array(ticks, pa.timestamp("ms", "UTC"))
    columns["value"] = [float(sec or 0) for sec in secs] if values is None else values
    return pa.table(columns)


def rows(table):
    """A table's rows as a multiset, without nulls and ids."""
    cells = (
        sorted((k, repr(v)) for k, v in row.items() if v not in (None, []) and k != "timeseries_id")
        for row in table.to_pylist()
    )
    return sorted(cells)


def stored(index, *query, **more):
    return rows(index.scan(*query, **more).read_all())


def column(index, name):
    """A column's values, in the order of ``value``."""
    return index.scan().read_all().sort_by("value")[name].to_pylist()


def files(index):
    """The split files and the temporary ones."""
    return {str(path) for part in ("data", "tmp") for path in Path(index.location, part).glob("*")}


def live_files(index):
    return {split.path for split in index.splits()}


def stream(*tables, then=None):
    def batches():
        for table in tables:
            yield from table.to_batches()
        if then:
            raise then

    return pa.RecordBatchReader.from_batches(tables[0].schema, batches())
