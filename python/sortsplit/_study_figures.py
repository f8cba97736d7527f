"""The figures of a study."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from string import ascii_lowercase
from typing import Any, TypedDict

from sortsplit._display import counted, size_text
from sortsplit._options import WriteOptions
from sortsplit._schema import SortSchema
from sortsplit._summary import SourceColumn, SourceSummary

UNSORTED = "unsorted"
STANDARD = "unsorted, standard encodings"
DAY_SECS = 86_400
_SIDE_BY_SIDE = 8


@dataclass(frozen=True)
class Present:
    """The studied index, as it is."""

    schema: SortSchema
    window_secs: int | None
    options: WriteOptions
    size_bytes: int
    num_splits: int
    has_other_schemas: bool
    """Whether some splits are still in the order of an earlier schema."""


class _Column(TypedDict):
    name: str
    size_bytes: int
    encoding: str


class _Measured(TypedDict):
    schema: SortSchema
    size_bytes: int
    margin_bytes: int | None
    num_splits: int
    uncompacted_bytes: int
    uncompacted_splits: int
    halves: list[int] | None
    write_secs: float
    columns: list[_Column]
    queries: list[dict[str, int]]
    bytes_read: int | None
    id: dict[str, int] | None
    unsorted_labels: list[str]


class _Setup(TypedDict):
    window_secs: int | None
    options: WriteOptions
    num_windows: int
    measured_windows: int
    measured_rows: int
    standard: _Measured
    baseline: _Measured
    candidates: list[_Measured]
    best: int
    first_choice: int | None
    confirmed: bool | None


class Report(TypedDict):
    """What the core measured. :class:`Figures` derives the savings from it."""

    num_rows: int
    time_range: list[str] | None
    covered_secs: float | None
    understood: SourceSummary
    assumed_queries: list[str]
    orders_tried: int
    present: Present | None
    setups: list[_Setup]
    best: int


@dataclass(frozen=True)
class AskedQuery:
    """A query in words, with its name and weight."""

    text: str
    name: str | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class ColumnSize:
    """One column of a layout, over all its splits."""

    size_bytes: int
    encoding: str


@dataclass(frozen=True)
class QueryCost:
    """One query on a layout."""

    query: str
    name: str | None
    weight: float
    rows: int
    pages_read: int
    bytes_read: int


@dataclass(frozen=True, repr=False)
class Layout:
    """One way to store the rows, measured after compaction."""

    name: str
    window: timedelta | None
    options: WriteOptions
    size_bytes: int
    size_interval: tuple[int, int] | None
    """For an estimate, the range that holds the true size 19 times in 20."""
    bytes_per_row: float
    bytes_per_day: float | None
    num_splits: int
    uncompacted_bytes: int
    """The size as the nodes wrote the rows."""
    uncompacted_splits: int
    saving: float
    """What sorting gave: the share saved against the unsorted rows. Negative where it loses."""
    total_saving: float
    """What sorting and encoding gave: the same, against unsorted rows in standard encodings."""
    earlier_saving: float | None
    """``saving`` on the earlier windows alone, if there are earlier and later ones."""
    later_saving: float | None
    write_secs: float
    """The time to sort, encode and merge."""
    estimated: bool
    columns: Mapping[str, ColumnSize]
    queries: tuple[QueryCost, ...]
    bytes_read: int | None
    """The geometric mean over the queries, by their weights."""

    @property
    def codec(self) -> str:
        """The codec, with its level and the other options that are not the default."""
        own, words = vars(self.options), [self.options.compression]
        level = own["compression_level"]
        changed = {k: v for k, v in own.items() if v != getattr(WriteOptions, k, None) and v}
        named = (f"{k}={v}" for k, v in changed.items() if not k.startswith("compression"))
        return ", ".join([" ".join(map(str, words + [level] * (level is not None))), *named])

    def size(self, size_bytes: float) -> str:
        """Bytes as text, marked if they are an estimate."""
        return "~" * self.estimated + size_text(size_bytes)

    def __repr__(self) -> str:
        size = self.size(self.size_bytes)
        return f"<{self.name}: {size} with {self.codec}, saving {self.saving:.1%}>"


@dataclass(frozen=True, repr=False)
class Candidate(Layout):
    """The rows under one sort schema, measured."""

    schema: SortSchema
    id_cost_bytes: int | None
    """What the ``timeseries_id`` column adds, if the schema sorts by it."""
    id_saved_bytes: int | None
    """What sorting by ``timeseries_id`` takes off the other columns."""
    suggested_metadata_columns: tuple[str, ...]
    """Queried columns that the schema does not list. After ``&`` they skip whole splits."""


@dataclass(frozen=True, repr=False)
class Setup:
    """The baselines and the candidates under one window and one way of writing."""

    num_windows: int
    measured_windows: int
    measured_rows: int
    standard: Layout
    """The rows as they arrived, with dictionaries and 20,000-row pages."""
    baseline: Layout
    """The rows as they arrived, written as the candidates are."""
    candidates: tuple[Candidate, ...]
    best: Candidate
    first_choice: Candidate | None
    """What the earlier windows chose, if there are later ones."""
    confirmed: bool | None
    """Whether that choice is within 2% of the best on the later windows too."""

    def __repr__(self) -> str:
        return f"<Setup of {counted(self.num_windows, 'window')}, best {self.best!r}>"


def _setup(report: Report, raw: _Setup, queries: list[AskedQuery]) -> Setup:
    secs, covered, unsorted = raw["window_secs"], report["covered_secs"], raw["baseline"]

    def layout(name: str, own: _Measured) -> dict[str, Any]:
        size, margin = own["size_bytes"], own["margin_bytes"]
        halves = zip(own["halves"] or (), unsorted["halves"] or (), strict=True)
        earlier, later = [1 - sorted / plain for sorted, plain in halves] or (None, None)
        costs = zip(queries, own["queries"], strict=True)
        return {
            "name": name,
            "window": None if secs is None else timedelta(seconds=secs),
            "options": raw["options"],
            "size_bytes": size,
            "size_interval": None if margin is None else (max(size - margin, 0), size + margin),
            "bytes_per_row": size / report["num_rows"],
            "bytes_per_day": size * DAY_SECS / covered if covered else None,
            "num_splits": own["num_splits"],
            "uncompacted_bytes": own["uncompacted_bytes"],
            "uncompacted_splits": own["uncompacted_splits"],
            "saving": 1 - size / unsorted["size_bytes"],
            "total_saving": 1 - size / raw["standard"]["size_bytes"],
            "earlier_saving": earlier,
            "later_saving": later,
            "write_secs": own["write_secs"],
            "estimated": margin is not None,
            "columns": {
                c["name"]: ColumnSize(c["size_bytes"], c["encoding"]) for c in own["columns"]
            },
            "queries": tuple(QueryCost(q.text, q.name, q.weight, **cost) for q, cost in costs),
            "bytes_read": own["bytes_read"],
        }

    candidates = tuple(
        Candidate(
            **layout(str(own["schema"]), own),
            schema=own["schema"],
            id_cost_bytes=own["id"]["cost_bytes"] if own["id"] else None,
            id_saved_bytes=own["id"]["saved_bytes"] if own["id"] else None,
            suggested_metadata_columns=tuple(own["unsorted_labels"]),
        )
        for own in raw["candidates"]
    )
    return Setup(
        num_windows=raw["num_windows"],
        measured_windows=raw["measured_windows"],
        measured_rows=raw["measured_rows"],
        standard=Layout(**layout(STANDARD, raw["standard"])),
        baseline=Layout(**layout(UNSORTED, unsorted)),
        candidates=candidates,
        best=candidates[raw["best"]],
        first_choice=None if raw["first_choice"] is None else candidates[raw["first_choice"]],
        confirmed=raw["confirmed"],
    )


@dataclass(frozen=True, repr=False)
class Figures:
    """Everything that a study measured."""

    source: str
    """The files, the server or the index, in words."""
    place_flags: tuple[str, ...]
    """What a command needs beside ``source`` to open the studied index."""
    num_rows: int
    time_range: tuple[str, str] | None
    """The earliest and the latest time."""
    covered: timedelta | None
    """The length of that range, less pauses longer than a window. Figures per day go by it."""
    signal: str
    advice: tuple[str, ...]
    """Reading options that would probably serve better."""
    columns: tuple[SourceColumn, ...]
    """What was understood of each column, as an index stores it."""
    nodes: int
    orders_tried: int
    """How many orders a search ranked before it measured the candidates."""
    queries: tuple[str, ...]
    assumed_queries: bool
    """Whether no queries were given, so that these are the usual ones."""
    index: Present | None
    """The studied index, if the data is one."""
    setups: tuple[Setup, ...]
    """One for each window with each of the options, in the order given."""
    setup: Setup
    """The one that has the best candidate."""

    @staticmethod
    def fields_of(report: Report, queries: list[AskedQuery], nodes: int) -> dict[str, Any]:
        """The fields but those of the source, from the core's report."""
        asked = queries or [AskedQuery(text) for text in report["assumed_queries"]]
        setups = tuple(_setup(report, raw, asked) for raw in report["setups"])
        times, secs = report["time_range"], report["covered_secs"]
        return {
            "num_rows": report["num_rows"],
            "time_range": tuple(times) if times else None,
            "covered": timedelta(seconds=min(secs, timedelta.max.days * DAY_SECS))
            if secs
            else None,
            "signal": report["understood"].signal,
            "advice": () if report["present"] else report["understood"].advice,
            "columns": report["understood"].columns,
            "nodes": nodes,
            "orders_tried": report["orders_tried"],
            "queries": tuple(query.text for query in asked),
            "assumed_queries": not queries,
            "index": report["present"],
            "setups": setups,
            "setup": setups[report["best"]],
        }

    @property
    def best(self) -> Candidate:
        """The candidate to use. Of those within 2% of the least cost, it is the plainest."""
        return self.setup.best

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """Those of each setup in turn: in the order given, or best first after a search."""
        return tuple(candidate for setup in self.setups for candidate in setup.candidates)

    @property
    def baseline(self) -> Layout:
        """The rows as they arrived, written as the best candidate is."""
        return self.setup.baseline

    @property
    def standard(self) -> Layout:
        """The same with dictionaries and 20,000-row pages, as other writers use."""
        return self.setup.standard

    @property
    def present(self) -> Candidate | None:
        """The studied index's schema, under its own window and options if those were studied."""
        if (index := self.index) is None:
            return None
        window = None if index.window_secs is None else timedelta(seconds=index.window_secs)
        own = [candidate for candidate in self.candidates if candidate.schema == index.schema]
        return max(own, key=lambda c: (c.window == window, c.options == index.options))

    @property
    def estimated(self) -> bool:
        """Whether the figures are scaled up from some of the windows."""
        return self.best.estimated

    @property
    def measured_rows(self) -> int:
        """The rows of the windows that were written."""
        return self.setup.measured_rows

    @property
    def sampled_by(self) -> str | None:
        """How the measured rows were picked, if they are not all."""
        return "whole windows" if self.estimated else None

    @property
    def confirmed(self) -> bool | None:
        """Whether later windows bore out the choice of the earlier ones. None with one window."""
        return self.setup.confirmed

    @property
    def encoding_saving(self) -> float:
        """What encoding gave: the share that the baseline saves against standard encodings."""
        return self.baseline.total_saving

    @property
    def sorting_loses(self) -> bool:
        """Whether no candidate is smaller than its unsorted rows."""
        return all(candidate.saving <= 0 for candidate in self.candidates)

    @property
    def layouts(self) -> dict[str, Layout]:
        """The baselines and candidates by their labels: S, U, 1, 2, or a.S, a.U, a.1 and so on."""
        letters = _letters() if len(self.setups) > 1 else iter([""])
        return {
            f"{letter}{label}": layout
            for letter, setup in zip(letters, self.setups, strict=False)
            for label, layout in [
                ("S", setup.standard),
                ("U", setup.baseline),
                *enumerate(setup.candidates, 1),
            ]
        }

    def few_layouts(self) -> dict[str, Layout]:
        """:attr:`layouts` or, if too many to stand side by side, those of the best setup."""
        layouts, setup = self.layouts, self.setup
        own = set(map(id, [setup.standard, setup.baseline, *setup.candidates]))
        return {k: v for k, v in layouts.items() if len(layouts) <= _SIDE_BY_SIDE or id(v) in own}

    def largest_columns(self) -> list[str]:
        """Every column, by the most bytes that it takes in any layout."""
        most: dict[str, int] = {}
        for layout in self.layouts.values():
            for name, column in layout.columns.items():
                most[name] = max(most.get(name, 0), column.size_bytes)
        return sorted(most, key=lambda name: -most[name])


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        for letters in itertools.product(ascii_lowercase, repeat=length):
            yield "".join(letters) + "."
