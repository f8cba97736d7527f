"""A study's result, in each of its forms."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sortsplit import _core, _study_html, _study_plot, _study_text
from sortsplit._study_figures import Candidate, Figures, Layout
from sortsplit.errors import ArgumentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMN = pa.struct([("name", pa.string()), ("size_bytes", pa.int64()), ("encoding", pa.string())])
_QUERY = pa.struct(
    [
        ("query", pa.string()),
        ("name", pa.string()),
        ("weight", pa.float64()),
        ("rows", pa.int64()),
        ("pages_read", pa.int64()),
        ("bytes_read", pa.int64()),
    ]
)
_FIELDS: list[tuple[str, pa.DataType]] = [
    ("name", pa.string()),
    ("schema", pa.string()),
    ("best", pa.bool_()),
    ("present", pa.bool_()),
    ("window", pa.string()),
    ("codec", pa.string()),
    ("size_bytes", pa.int64()),
    ("size_interval", pa.list_(pa.int64())),
    ("bytes_per_row", pa.float64()),
    ("bytes_per_day", pa.float64()),
    ("num_splits", pa.int64()),
    ("uncompacted_bytes", pa.int64()),
    ("uncompacted_splits", pa.int64()),
    ("saving", pa.float64()),
    ("total_saving", pa.float64()),
    ("earlier_saving", pa.float64()),
    ("later_saving", pa.float64()),
    ("write_secs", pa.float64()),
    ("estimated", pa.bool_()),
    ("id_cost_bytes", pa.int64()),
    ("id_saved_bytes", pa.int64()),
    ("bytes_read", pa.int64()),
    ("suggested_metadata_columns", pa.list_(pa.string())),
    ("columns", pa.list_(_COLUMN)),
    ("queries", pa.list_(_QUERY)),
]


@dataclass(frozen=True, repr=False)
class Study(Figures):
    """The result of :func:`study`. ``best.schema`` goes straight into ``Index.create``."""

    _best_layout: "_core.BestLayout | None" = field(compare=False)

    @property
    def notes(self) -> list[str]:
        """The decision and the findings, in sentences."""
        return [*_study_text.decision(self), *_study_text.findings(self)]

    @property
    def commands(self) -> list[str]:
        """For a studied index, the shell commands that give it the best schema and settings."""
        return _study_text.commands(self)

    def costs(self, by: str = "metric_name") -> pa.Table:
        """As ``Index.costs``, for the best candidate. The bytes add up to its size.

        The result of a study holds on to the rows for this, in memory or in a temporary file.
        """
        if self._best_layout is None:
            raise ArgumentError("a study that was pickled has no rows; call costs() before that")
        return pa.Table.from_batches([self._best_layout.costs(by)])

    def to_table(self) -> pa.Table:
        """One row for each baseline, whose ``schema`` is null, and for each candidate."""
        return pa.Table.from_pylist(
            list(map(self._record, self.layouts.values())), pa.schema(_FIELDS)
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON types. ``layouts`` holds the rows of :meth:`to_table`."""
        return {
            "best": str(self.best.schema),
            "window": _study_text.window_text(self.best.window),
            "codec": self.best.codec,
            "source": self.source,
            "time_range": self.time_range and list(self.time_range),
            "signal": self.signal,
            "columns": [asdict(column) for column in self.columns],
            "nodes": self.nodes,
            "num_rows": self.num_rows,
            "measured_rows": self.measured_rows,
            "sampled_by": self.sampled_by,
            "orders_tried": self.orders_tried,
            "assumed_queries": self.assumed_queries,
            "confirmed": self.confirmed,
            "encoding_saving": self.encoding_saving,
            "sorting_loses": self.sorting_loses,
            "stored_bytes": self.index and self.index.size_bytes,
            "commands": self.commands,
            "notes": self.notes,
            "layouts": self.to_table().to_pylist(),
        }

    def plot(self) -> "Figure":
        """Bytes per column for each order, and size against bytes read."""
        return _study_plot.figure(self)

    def to_html(self) -> str:
        """A whole page, with charts, that needs no other file and runs no script."""
        return _study_html.page(self)

    def _repr_html_(self) -> str:
        return _study_html.fragment(self)

    def __repr__(self) -> str:
        return _study_text.terminal(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_best_layout": None}

    def _record(self, layout: Layout) -> dict[str, Any]:
        return {
            **vars(layout),
            "schema": layout.name if isinstance(layout, Candidate) else None,
            "best": layout is self.best,
            "present": layout is self.present,
            "window": _study_text.window_text(layout.window),
            "codec": layout.codec,
            "columns": [{"name": name, **asdict(c)} for name, c in layout.columns.items()],
            "queries": [asdict(query) for query in layout.queries],
        }
