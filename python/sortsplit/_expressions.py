"""Bounds, selectors and times as the expressions of a pyarrow dataset."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, reduce
from itertools import chain
from operator import and_
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

_MILLIS_PER_DAY = 86_400_000

Range = tuple[str, int | str, int | str, bool]
"""A column, its least and greatest value in one file, and whether it has nulls there."""


class PlannedMatcher(TypedDict):
    label: str
    op: str
    value: str
    homes: list[str]
    """The columns and maps that may hold the label. The first that has it wins."""
    passes_absent: bool
    floats: list[str] | None
    """The values that pass, if the label's column holds floats."""


class DatasetPlan(TypedDict):
    files: list[tuple[str, int, list[Range]]]
    """Each file's path, size and ranges."""
    matchers: list[PlannedMatcher]
    time: tuple[str, str | None, str | None] | None
    """The time column, and the ticks of the start and the end in decimal."""


def guarantees(schema: pa.Schema, files: list[list[Range]]) -> list[pc.Expression]:
    """For each file, what holds of all its rows. pyarrow skips a file that cannot pass a filter."""

    @cache
    def within(name: str, least: int | str, greatest: int | str, has_nulls: bool) -> pc.Expression:
        column, kind = pc.field(name), schema.field(name).type
        above: pc.Expression = column >= pa.scalar(least, kind)
        below: pc.Expression = column <= pa.scalar(greatest, kind)
        # pyarrow makes use of only this form, in which each bound stands alone.
        if has_nulls:
            return (above | column.is_null()) & (below | column.is_null())
        return above & below

    # pyarrow spends time on each range of each file, and one that all share tells none apart.
    counts, always = Counter(map(tuple, chain.from_iterable(files))), pc.scalar(True)
    telling = ([one for one in ranges if counts[tuple(one)] < len(files)] for ranges in files)
    return [reduce(and_, [within(*one) for one in ranges] or [always]) for ranges in telling]


def row_filter(schema: pa.Schema, plan: DatasetPlan) -> pc.Expression | None:
    """The test that a scan puts to each row, or None if all pass."""
    tests = [_matches(schema, matcher) for matcher in plan["matchers"]]
    if plan["time"]:
        tests += _in_time(schema, *plan["time"])
    return reduce(and_, tests) if tests and plan["files"] else None


def _matches(schema: pa.Schema, matcher: PlannedMatcher) -> pc.Expression:
    homes, value = [schema.field(name) for name in matcher["homes"]], matcher["value"]
    if not homes:
        return pc.scalar(matcher["passes_absent"])
    first = pc.field(homes[0].name)
    if matcher["floats"] is not None:
        passes = first.isin(pa.array(map(float, matcher["floats"]), homes[0].type))
        return passes | first.is_null() if matcher["passes_absent"] else passes
    if matcher["op"] == "=" and value and [home.type for home in homes] == [pa.string()]:
        # In this form, it also skips row groups.
        return first == value
    compute: Any = pc
    found = [
        compute.map_lookup(pc.field(home.name), pa.scalar(matcher["label"]), "first")
        if pa.types.is_map(home.type)
        else pc.field(home.name).cast(pa.binary() if home.type == pa.binary() else pa.string())
        for home in homes
    ]
    text = compute.coalesce(*found, "")
    is_regex = matcher["op"].endswith("~")
    # Both Prometheus and pyarrow have RE2's syntax.
    test: pc.Expression = (
        compute.match_substring_regex(text, f"^(?s:{value})$") if is_regex else text == value
    )
    return ~test if matcher["op"].startswith("!") else test


def _in_time(
    schema: pa.Schema, name: str, start: str | None, end: str | None
) -> Iterator[pc.Expression]:
    column, kind = pc.field(name), schema.field(name).type
    ticks_per_step = _MILLIS_PER_DAY if pa.types.is_date32(kind) else 1
    for ticks, is_start in ((start, True), (end, False)):
        if ticks is None:
            continue
        try:
            bound = pa.scalar(-(-int(ticks) // ticks_per_step), kind)
        except (OverflowError, pa.ArrowInvalid):
            # It lies beyond the column's type, so either every time passes or none.
            yield ~column.is_null() & pc.scalar((int(ticks) < 0) == is_start)
        else:
            yield column >= bound if is_start else column < bound
