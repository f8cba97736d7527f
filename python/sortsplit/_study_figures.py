"""The figures of a study, and what they mean in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, TypedDict

from sortsplit._display import size_text
from sortsplit._schema import SortSchema

UNSORTED = "unsorted"
STANDARD = "unsorted, standard encodings"
_STACKED_COLUMNS = 8


class _Column(TypedDict):
    name: str
    size_bytes: int
    encoding: str


class _Measured(TypedDict):
    schema: str | None
    size_bytes: int
    write_secs: float
    columns: list[_Column]
    queries: list[dict[str, int]]
    id: dict[str, int] | None
    unsorted_labels: list[str]


class Report(TypedDict):
    """What the core measured. :class:`Figures` derives the savings from it."""

    num_rows: int
    measured_rows: int
    sampled_by: str | None
    orders_tried: int
    standard: _Measured
    baseline: _Measured
    candidates: list[_Measured]
    best: int


@dataclass(frozen=True)
class ColumnSize:
    """One column of a candidate's file."""

    size_bytes: int
    encoding: str


@dataclass(frozen=True)
class QueryCost:
    """One query on a candidate's file."""

    query: str
    rows: int
    pages_read: int
    bytes_read: int


@dataclass(frozen=True, repr=False)
class Layout:
    """One way to write the rows, measured."""

    name: str
    size_bytes: int
    bytes_per_row: float
    saving: float
    """What sorting gave: the share saved against the unsorted rows. Negative where it loses."""
    total_saving: float
    """What sorting and encoding gave: the same, against unsorted rows in standard encodings."""
    write_secs: float
    """The time to sort and encode; with the disk only for input past the memory limit."""
    estimated: bool
    columns: Mapping[str, ColumnSize]
    queries: tuple[QueryCost, ...]

    @property
    def bytes_read(self) -> int | None:
        """The geometric mean over the queries."""
        reads = [query.bytes_read for query in self.queries]
        return round(geometric_mean(reads)) if reads else None

    def size(self, size_bytes: float) -> str:
        """Bytes as text, marked if they are an estimate."""
        return "~" * self.estimated + size_text(size_bytes)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.size(self.size_bytes)}, saving {self.saving:.1%}>"


@dataclass(frozen=True, repr=False)
class Candidate(Layout):
    """The rows under one sort schema, measured."""

    schema: SortSchema
    id_cost_bytes: int | None
    """What the ``timeseries_id`` column adds, if the schema sorts by it."""
    id_saved_bytes: int | None
    """What sorting by ``timeseries_id`` takes off the rest of the file."""
    suggested_metadata_columns: tuple[str, ...]
    """Queried columns that the schema does not list. After ``&`` they skip whole splits."""


@dataclass(frozen=True, repr=False)
class Figures:
    """Everything that a study measured."""

    num_rows: int
    measured_rows: int
    sampled_by: str | None
    """How the measured rows were picked, if they are not all."""
    orders_tried: int
    """How many orders a search ranked before it measured the candidates."""
    queries: tuple[str, ...]
    best: Candidate
    """The smallest; with queries, the least product of size and bytes read."""
    candidates: tuple[Candidate, ...]
    """In the order given, or best first after a search."""
    baseline: Layout
    """The rows as they arrived, written as the candidates are."""
    standard: Layout
    """The rows as they arrived, with dictionaries, zstd 3 and 20,000-row pages."""

    @staticmethod
    def fields_of(report: Report, queries: tuple[str, ...]) -> dict[str, Any]:
        """The fields, from the core's report."""

        def layout(name: str, raw: _Measured) -> dict[str, Any]:
            size, costs = raw["size_bytes"], zip(queries, raw["queries"], strict=True)
            return {
                "name": name,
                "size_bytes": size,
                "bytes_per_row": size / report["num_rows"],
                "saving": 1 - size / report["baseline"]["size_bytes"],
                "total_saving": 1 - size / report["standard"]["size_bytes"],
                "write_secs": raw["write_secs"],
                "estimated": report["sampled_by"] is not None,
                "columns": {
                    c["name"]: ColumnSize(c["size_bytes"], c["encoding"]) for c in raw["columns"]
                },
                "queries": tuple(QueryCost(query, **cost) for query, cost in costs),
            }

        candidates = [
            Candidate(
                **layout(str(raw["schema"]), raw),
                schema=SortSchema(str(raw["schema"])),
                id_cost_bytes=raw["id"]["cost_bytes"] if raw["id"] else None,
                id_saved_bytes=raw["id"]["saved_bytes"] if raw["id"] else None,
                suggested_metadata_columns=tuple(raw["unsorted_labels"]),
            )
            for raw in report["candidates"]
        ]
        return {
            **report,
            "queries": queries,
            "best": candidates[report["best"]],
            "candidates": tuple(candidates),
            "baseline": Layout(**layout(UNSORTED, report["baseline"])),
            "standard": Layout(**layout(STANDARD, report["standard"])),
        }

    @property
    def estimated(self) -> bool:
        """Whether the figures are scaled up from a sample."""
        return self.sampled_by is not None

    @property
    def encoding_saving(self) -> float:
        """What encoding gave: the share that the baseline saves against standard encodings."""
        return self.baseline.total_saving

    @property
    def sorting_loses(self) -> bool:
        """Whether no candidate is smaller than the unsorted rows."""
        return all(candidate.saving <= 0 for candidate in self.candidates)

    @property
    def layouts(self) -> dict[str, Layout]:
        """Both baselines and the candidates, by the short labels of tables and plots."""
        numbered = {str(at): candidate for at, candidate in enumerate(self.candidates, 1)}
        return {"S": self.standard, "U": self.baseline, **numbered}

    @property
    def notes(self) -> list[str]:
        """The findings, in sentences."""
        return [*self._verdict(), *self._id_notes(), *self._query_notes(), *self._method()]

    def _verdict(self) -> Iterator[str]:
        best, unsorted = self.best, self.baseline
        yield f"Best schema: {best.schema}"
        sizes = f"{unsorted.size(unsorted.size_bytes)} to {best.size(best.size_bytes)}"
        if best.saving > 0:
            yield f"Sorting saves {best.saving:.1%}: from {sizes}."
        elif self.sorting_loses:
            yield (
                f"Sorting loses: no candidate is smaller than the unsorted rows. The best adds "
                f"{abs(best.saving):.1%}, from {sizes}."
            )
        else:
            yield f"Sorting for these queries adds {-best.saving:.1%} to the size: from {sizes}."
        yield (
            f"Encoding alone {_change(self.encoding_saving)} against standard encodings "
            f"({unsorted.size(self.standard.size_bytes)}); with sorting it "
            f"{_change(best.total_saving)}."
        )

    def _id_notes(self) -> Iterator[str]:
        for label, candidate in enumerate(self.candidates, 1):
            cost, saved = candidate.id_cost_bytes, candidate.id_saved_bytes
            if cost is not None and saved is not None:
                effect = "saves" if saved >= 0 else "adds"
                yield (
                    f"In candidate {label}, timeseries_id costs {candidate.size(cost)} and "
                    f"{effect} {candidate.size(abs(saved))} in the rest of the file."
                )

    def _query_notes(self) -> Iterator[str]:
        best, schema = self.best, self.best.schema
        if best.bytes_read and self.baseline.bytes_read:
            before, after = best.size(self.baseline.bytes_read), best.size(best.bytes_read)
            yield f"A query reads {after}, against {before} unsorted (geometric mean)."
        if best.suggested_metadata_columns:
            joint = "|" if schema.metadata_columns else "&"
            added = "|".join(best.suggested_metadata_columns)
            yield (
                "Queried columns that are not sorted can still skip whole splits as metadata-only "
                f"columns: {str(schema).removesuffix('/V2')}{joint}{added}/V2"
            )
        where = "the sample" if self.estimated else "the data"
        for cost in best.queries:
            if not cost.rows:
                yield f"The query {cost.query} matches no row of {where}."

    def _method(self) -> Iterator[str]:
        if self.orders_tried:
            yield f"The search ranked {self.orders_tried} orders and measured the leaders."
        if self.estimated:
            yield (
                f"Figures marked ~ are rough estimates, from {self.measured_rows:,} of "
                f"{self.num_rows:,} rows, sampled as {self.sampled_by}."
                " Without max_rows they are exact."
            )

    def largest_columns(self) -> list[str]:
        """Every column, by the most bytes that it takes in any layout."""
        most: dict[str, int] = {}
        for layout in self.layouts.values():
            for name, column in layout.columns.items():
                most[name] = max(most.get(name, 0), column.size_bytes)
        return sorted(most, key=lambda name: -most[name])

    def stacks(self) -> list[tuple[str, list[int]]]:
        """The parts of a stacked bar, with their bytes per layout. They add up to the files."""
        layouts, columns = self.layouts.values(), self.largest_columns()
        parts = [
            (
                name,
                [each.columns[name].size_bytes if name in each.columns else 0 for each in layouts],
            )
            for name in columns[:_STACKED_COLUMNS]
        ]
        others = len(columns) - len(parts)
        rest = [
            each.size_bytes - sum(sizes[at] for _, sizes in parts)
            for at, each in enumerate(layouts)
        ]
        return [*parts, (f"{others} more and the footer" if others else "footer", rest)]

    def summary(self) -> tuple[list[list[str]], list[str]]:
        """One row of text per layout, and the header."""
        header = ["", "size", "B/row", "sorting saves", "with encoding", "write"]
        header += [f"query {at}" for at in range(1, len(self.queries) + 1)]
        rows = [
            [
                label + "*" * (each is self.best),
                each.size(each.size_bytes),
                f"{each.bytes_per_row:.2f}",
                f"{each.saving:.1%}" if isinstance(each, Candidate) else "",
                f"{each.total_saving:.1%}" if each is not self.standard else "",
                f"{each.write_secs:.2f} s"
                if each.write_secs >= 1
                else f"{each.write_secs * 1e3:.0f} ms",
                *(f"{each.size(q.bytes_read)}, {q.pages_read:,} pages" for q in each.queries),
                each.name,
            ]
            for label, each in self.layouts.items()
        ]
        return rows, [*header, "order"]


def _change(saving: float) -> str:
    return f"saves {saving:.1%}" if saving >= 0 else f"adds {-saving:.1%}"
