"""A study in words and tables, which the terminal, the page and the plots all show."""

import shlex
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from typing import TypeAlias

from sortsplit._display import counted, size_text, text_table
from sortsplit._options import WriteOptions
from sortsplit._study_figures import DAY_SECS, Candidate, Figures, Layout

WIDTH = 120
_LISTED_COLUMNS = 12
_ROLES = {"time": "time", "name": "metric", "sample": "value", "tag": "tags", "payload": "others"}
_UNITS = {"d": DAY_SECS, "h": 3600, "m": 60, "s": 1}

Grid: TypeAlias = tuple[list[list[str]], list[str]]
"""Rows of text, and their header."""


def printable(text: str) -> str:
    """Users' text as a table's cell shows it, without control characters."""
    return text_table([[text]])


def window_text(window: timedelta | None) -> str:
    """A window as ``window=`` takes it."""
    if window is None:
        return "none"
    secs = round(window.total_seconds())
    return next(f"{secs // size}{unit}" for unit, size in _UNITS.items() if secs % size == 0)


def setup_text(layout: Layout) -> str:
    """A layout's window and codec."""
    cut = "no windows" if layout.window is None else f"{window_text(layout.window)} windows"
    return f"{cut}, {layout.codec}"


def saving_text(saving: float) -> str:
    """A saving is positive and a loss negative, in tables, sentences and plots alike."""
    return f"{round(saving, 3) + 0.0:.1%}"


def _span_text(span: timedelta) -> str:
    secs, names = span.total_seconds(), {"days": DAY_SECS, "hours": 3600, "minutes": 60}
    unit, size = next((p for p in names.items() if secs >= 2 * p[1]), ("seconds", 1))
    return f"{secs / size:,.1f} {unit}"


def _change(saving: float) -> str:
    return f"saves {saving_text(saving)}" + (", which is a loss" if saving < -0.0005 else "")


def decision(study: Figures) -> list[str]:
    """The schema to use, and the bytes before and after."""
    best, index = study.best, study.index
    before = index.size_bytes if index else study.baseline.size_bytes
    sizes = [size_text(before) if index else best.size(before), best.size(best.size_bytes)]
    against, change = "stored now" if index else "unsorted", _change(1 - best.size_bytes / before)
    rows = "what is stored now" if index else "the unsorted rows"
    daily = ""
    if best.bytes_per_day:
        was = best.size(best.bytes_per_day * before / best.size_bytes)
        daily = f"A day takes {best.size(best.bytes_per_day)}, against {was} {against}. "
    keep = " (the present one)" if index and index.schema == best.schema else ""
    lines = [
        f"Best schema: {best.schema}{keep}",
        f"{daily}With {setup_text(best)}, and against {rows}, it {change}: from {sizes[0]} to "
        f"{sizes[1]}.",
    ]
    if study.sorting_loses:
        lines.append("Sorting loses: no candidate is smaller than the unsorted rows.")
    old = study.present or study.baseline
    if best.bytes_read and old.bytes_read and old is not best:
        kind = "usual query" if study.assumed_queries else "query"
        against = "under the present schema" if index else "unsorted"
        reads = best.size(best.bytes_read), best.size(old.bytes_read)
        lines.append(f"A {kind} reads {reads[0]}, against {reads[1]} {against} (geometric mean).")
    return lines + [f"Advice: {advice}" for advice in study.advice]


def commands(study: Figures) -> list[str]:
    """What puts the decision into effect on the studied index."""
    best, index = study.best, study.index
    if index is None:
        return []
    place, schema = [study.source, *study.place_flags], str(best.schema)
    lines = [["set-schema", *place, schema]] * (best.schema != index.schema)
    changes = ["--schema", schema] if lines or index.has_other_schemas else []
    if (best.window and best.window.total_seconds()) != index.window_secs:
        changes += ["--window", window_text(best.window)]
    if best.options != index.options:
        changes += _flags(best.options)
    if changes:
        lines.append(["rewrite", *place, *changes])
    elif index.num_splits > best.num_splits and index.size_bytes > 1.02 * best.size_bytes:
        lines.append(["compact", *place, "--full"])
    return [shlex.join(["sortsplit", "index", *words]) for words in lines]


def _flags(options: WriteOptions) -> Iterator[str]:
    named = ("compression", "compression_level", "effort", "page_rows", "row_group_rows")
    for name in named:
        if (value := getattr(options, name)) is not None:
            yield from (f"--{name.replace('_', '-')}", str(value))
    yield from (f"--column-encoding={name}={kind}" for name, kind in options.encodings.items())
    yield from (f"--bloom-filter={name}" for name in options.bloom_filters)


def facts(study: Figures) -> list[tuple[str, str]]:
    """The source, its times and columns, and how it was stored."""
    lines = [("source", f"{study.source}, {counted(study.num_rows, 'row')} of {study.signal}")]
    if study.index:
        lines.append(
            ("stored", f"{counted(study.index.num_splits, 'split')}, {study.index.schema}")
        )
    if study.time_range:
        covered = f", with rows in {_span_text(study.covered)}" if study.covered else ""
        lines.append(("time range", " to ".join(study.time_range) + covered))
    ways = dict.fromkeys(setup_text(setup.best) for setup in study.setups)
    nodes = f"; dealt to {study.nodes} nodes and compacted" * (study.nodes > 1)
    lines.append(("written with", "; ".join(ways) + nodes))
    for role, label in _ROLES.items():
        own = [c for c in study.columns if c.role == role or (c.role, role) == ("type", "name")]
        names = list(map(str, own))
        more = len(names) - _LISTED_COLUMNS
        if names:
            shown = ", ".join(names[:_LISTED_COLUMNS])
            lines.append((label, f"{shown} and {more:,} more" if more > 0 else shown))
    return lines


def order_text(study: Figures, layout: Layout) -> str:
    """A layout's order, and whether it is a schema that the reader knows."""
    if not isinstance(layout, Candidate):
        return layout.name + " (by time)" * bool(study.index and study.time_range)
    return layout.name + " (present)" * bool(study.index and study.index.schema == layout.schema)


def sizes(study: Figures) -> Grid:
    """One row for each layout. Columns that say nothing about this study are left out."""
    layouts, bests = study.layouts, [setup.best for setup in study.setups]
    several = len(bests) > 1

    def row(label: str, each: Layout) -> dict[str, str | None]:
        is_sorted, interval = isinstance(each, Candidate), each.size_interval
        written = f"{each.size(each.uncompacted_bytes)} in {each.uncompacted_splits:,}"

        def saving(share: float | None) -> str | None:
            return saving_text(share) if is_sorted and share is not None else None

        return {
            "": label + "*" * any(each is best for best in bests),
            "window": window_text(each.window) if several else None,
            "codec": each.codec if several else None,
            "size": each.size(each.size_bytes),
            "±": f"{interval[1] / each.size_bytes - 1:.1%}" if interval else None,
            "splits": f"{each.num_splits:,}",
            "uncompacted": written if study.nodes > 1 else None,
            "per day": each.size(each.bytes_per_day) if each.bytes_per_day else None,
            "B/row": f"{each.bytes_per_row:.2f}",
            "saving": saving(each.saving),
            "earlier": saving(each.earlier_saving),
            "later": saving(each.later_saving),
            "query reads": each.size(each.bytes_read) if each.bytes_read else None,
            "order": order_text(study, each),
        }

    rows = [row(label, each) for label, each in layouts.items()]
    header = [name for name in rows[0] if any(each[name] for each in rows)]
    return [[each[name] or "" for name in header] for each in rows], header


def reads(study: Figures) -> Grid:
    """One row for each query, with the bytes that it reads of each layout. Its text comes last."""
    layouts = study.few_layouts()
    rows = [
        [
            str(at + 1),
            f"{cost.weight:g}",
            f"{cost.rows:,}",
            *(each.size(each.queries[at].bytes_read) for each in layouts.values()),
            f"{cost.name}: {cost.query}" if cost.name else cost.query,
        ]
        for at, cost in enumerate(study.best.queries)
    ]
    return rows, [
        "",
        "weight",
        "rows",
        *layouts,
        "assumed query" if study.assumed_queries else "query",
    ]


def findings(study: Figures) -> Iterator[str]:
    """What else the figures say, and how they were found."""
    best, setup = study.best, study.setup
    labels = {id(layout): label for label, layout in study.layouts.items()}
    if (first := setup.first_choice) and first.earlier_saving is not None:
        halves = map(saving_text, (first.earlier_saving, first.later_saving or 0))
        both = "{} on the earlier windows and {} on the later ones".format(*halves)
        if setup.confirmed:
            yield f"The earlier windows chose it, and the later ones confirm it: it saves {both}."
        else:
            yield (
                f"The later windows do not confirm candidate {labels[id(first)]}, which the "
                f"earlier ones chose: it saves {both}. All windows decided, so study again as the "
                "data changes."
            )
    smallest = min(setup.candidates, key=lambda candidate: candidate.size_bytes)
    if (gain := 1 - smallest.size_bytes / best.size_bytes) >= 0.0005:
        reason = "but not on the earlier windows"
        if (smallest.bytes_read or 0) > 1.02 * (best.bytes_read or 0):
            reason = "but queries read more of it"
        elif gain < 0.02:
            reason = "but within 2% the present, the shorter or the better pruning order wins"
        yield f"Candidate {labels[id(smallest)]} is {gain:.1%} smaller, {reason}."
    if study.nodes > 1:
        yield (
            f"{study.nodes} nodes write {best.size(best.uncompacted_bytes)} in "
            f"{counted(best.uncompacted_splits, 'split')}. Compaction leaves "
            f"{best.size(best.size_bytes)} in {best.num_splits:,}."
        )
    yield (
        f"Against standard encodings with the same codec ({best.size(study.standard.size_bytes)}), "
        f"encoding alone {_change(study.encoding_saving)}; with sorting it "
        f"{_change(best.total_saving)}."
    )
    for each in setup.candidates:
        if each.id_cost_bytes is not None and each.id_saved_bytes is not None:
            size = each.size(abs(each.id_saved_bytes))
            effect = f"adds {size} to" if each.id_saved_bytes < 0 else f"saves {size} in"
            yield (
                f"In candidate {labels[id(each)]}, timeseries_id costs "
                f"{each.size(each.id_cost_bytes)} and {effect} the other columns."
            )
    yield from _query_findings(study)
    if study.covered and best.window and study.covered < best.window / 2:
        yield (
            f"The rows fill only {_span_text(study.covered)} of a window. A full one "
            "spreads its tags over more rows, so the figures per day are too high."
        )
    if study.orders_tried:
        yield f"The search ranked {study.orders_tried} orders and measured the leaders."
    if best.size_interval:
        low, high = map(size_text, best.size_interval)
        yield (
            f"Figures marked ~ are estimates from {setup.measured_windows:,} of "
            f"{counted(setup.num_windows, 'window')}. The best size is {low} to {high} "
            f"(95% interval). With max_rows={study.num_rows} they are exact."
        )


def _query_findings(study: Figures) -> Iterator[str]:
    best, schema = study.best, study.best.schema
    if best.suggested_metadata_columns:
        joint = "|" if schema.metadata_columns else "&"
        added = "|".join(best.suggested_metadata_columns)
        yield (
            "Queried columns that are not sorted can still skip whole splits as metadata-only "
            f"columns: {str(schema).removesuffix('/V2')}{joint}{added}/V2"
        )
    where = "the measured windows" if study.estimated else "the data"
    for cost in best.queries:
        if not cost.rows:
            yield f"The query {cost.name or cost.query} matches no row of {where}."


def terminal(study: Figures) -> str:
    """The whole report, in lines of at most :data:`WIDTH`. Only a schema or a command to be copied
    may be longer."""
    opening, *rest = decision(study)
    parts = [
        "\n".join([printable(opening), *map(_wrapped, rest)]),
        "\n".join(map(printable, commands(study))),
        _fitted([list(fact) for fact in facts(study)], []),
        _fitted(*sizes(study)),
        _fitted(*reads(study)) if study.queries else "",
        "\n".join(map(_wrapped, findings(study))),
    ]
    return "\n\n".join(filter(None, parts))


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    """A schema that is longer than a line breaks after a column."""
    marked = printable(text)
    if max(map(len, marked.split(" "))) > WIDTH - len(rest) - len(" (present)"):
        marked = marked.replace("|", "|\0 ")
    lines = textwrap.wrap(marked, WIDTH - len(rest), break_on_hyphens=False) or [""]
    return first + f"\n{rest}".join(lines).replace("\0 ", "").replace("\0", "")


def _fitted(rows: list[list[str]], header: list[str]) -> str:
    """A table whose last column is text of any length. That wraps, or gets a table of its own if
    little room is left for it. Too many other columns continue in a further table."""
    grid = [header, *rows] if header else rows
    widths = [max(len(printable(row[at])) for row in grid) + 2 for at in range(len(grid[0]))]
    used = sum(widths[:-1])
    if used + min(widths[-1], WIDTH // 3) <= WIDTH:
        starts = text_table([[*row[:-1], "."] for row in grid]).split("\n")
        wrapped = (
            _wrapped(row[-1], s[:-1], " " * used) for s, row in zip(starts, grid, strict=True)
        )
        return "\n".join(wrapped)
    tables: list[list[int]] = [[0]]
    for at in range(1, len(widths) - 1):
        if sum(widths[column] for column in tables[-1]) + widths[at] > WIDTH:
            tables.append([0])
        tables[-1].append(at)
    figures = [text_table([[row[at] for at in table] for row in grid]) for table in tables]
    # The setups of a study have the same orders, under labels that differ only before a dot.
    texts = {row[0].rpartition(".")[2].rstrip("*"): row[-1] for row in grid}
    return "\n\n".join([*figures, _fitted(list(map(list, texts.items())), [])])
