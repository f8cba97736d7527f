"""An index's description as tables, for notebooks and the command line."""

from collections.abc import Mapping
from typing import Any

from sortsplit import _core
from sortsplit._display import size_text, text_table


def summary(about: Mapping[str, Any]) -> str:
    """The tables that have rows, as text."""
    return "\n\n".join(text_table(rows, header) for header, rows in tables(about) if rows)


def tables(about: Mapping[str, Any]) -> list[tuple[tuple[str, ...], list[tuple[object, ...]]]]:
    """The header and the rows of each table, from what ``Index.describe`` gives."""
    facts: list[tuple[object, ...]] = [
        ("location", about["location"]),
        ("metastore", about["metastore"]),
        ("sort schema", about["schema"]),
        ("window", _core.duration_text(about["window_secs"]) if about["window_secs"] else "none"),
        ("duplicates", about["duplicates"]),
        ("splits", f"{about['num_splits']:,}"),
        ("rows", f"{about['num_rows']:,}"),
        ("earliest time", about["start_time"] or "none"),
        ("latest time", about["end_time"] or "none"),
        ("size", size_text(about["size_bytes"])),
    ]
    time = about["time"] and about["time"]["name"]
    columns: list[tuple[object, ...]] = [
        (c["name"], c["type"], "tag" if c["tag"] else "time" if c["name"] == time else "")
        for c in about["columns"]
    ]
    history: list[tuple[object, ...]] = [
        (c["commit"], c["time"], c["schema"]) for c in about["schema_history"]
    ]
    return [
        ((), facts),
        (("column", "type", "role"), columns),
        (("commit", "since", "sort schema"), history),
    ]
