"""A study's result, in each of its forms."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sortsplit import _study_html, _study_plot
from sortsplit._display import text_table
from sortsplit._study_figures import Candidate, Figures, Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMN = pa.struct([("name", pa.string()), ("size_bytes", pa.int64()), ("encoding", pa.string())])
_QUERY = pa.struct(
    [
        ("query", pa.string()),
        ("rows", pa.int64()),
        ("pages_read", pa.int64()),
        ("bytes_read", pa.int64()),
    ]
)
_FIELDS: list[tuple[str, pa.DataType]] = [
    ("name", pa.string()),
    ("schema", pa.string()),
    ("best", pa.bool_()),
    ("size_bytes", pa.int64()),
    ("bytes_per_row", pa.float64()),
    ("saving", pa.float64()),
    ("total_saving", pa.float64()),
    ("write_secs", pa.float64()),
    ("estimated", pa.bool_()),
    ("id_cost_bytes", pa.int64()),
    ("id_saved_bytes", pa.int64()),
    ("bytes_read", pa.int64()),
    ("suggested_metadata_columns", pa.list_(pa.string())),
    ("columns", pa.list_(_COLUMN)),
    ("queries", pa.list_(_QUERY)),
]


class Study(Figures):
    """The result of :func:`study`. ``best.schema`` goes straight into ``write_split``."""

    def to_table(self) -> pa.Table:
        """One row for each of the two baselines, whose ``schema`` is null, and each candidate."""
        return pa.Table.from_pylist(
            list(map(self._record, self.layouts.values())), pa.schema(_FIELDS)
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON types. ``layouts`` holds the rows of :meth:`to_table`."""
        return {
            "best": str(self.best.schema),
            "num_rows": self.num_rows,
            "measured_rows": self.measured_rows,
            "sampled_by": self.sampled_by,
            "orders_tried": self.orders_tried,
            "encoding_saving": self.encoding_saving,
            "sorting_loses": self.sorting_loses,
            "notes": self.notes,
            "layouts": self.to_table().to_pylist(),
        }

    def plot(self) -> "Figure":
        """Bytes per column for each order and, with queries, size against bytes read."""
        return _study_plot.figure(self)

    def to_html(self) -> str:
        """A whole page, with charts, that needs no other file and runs no script."""
        return _study_html.page(self)

    def _repr_html_(self) -> str:
        return _study_html.fragment(self)

    def __repr__(self) -> str:
        queries = [[f"query {at}: {query}"] for at, query in enumerate(self.queries, 1)]
        lines = [text_table([line]) for line in [*queries, *([note] for note in self.notes)]]
        return text_table(*self.summary()) + "\n\n" + "\n".join(lines)

    def _record(self, layout: Layout) -> dict[str, Any]:
        return {
            **vars(layout),
            "schema": layout.name if isinstance(layout, Candidate) else None,
            "best": layout is self.best,
            "bytes_read": layout.bytes_read,
            "columns": [{"name": name, **asdict(c)} for name, c in layout.columns.items()],
            "queries": [asdict(query) for query in layout.queries],
        }
