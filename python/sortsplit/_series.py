"""Series and exemplars, as queries return them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sortsplit import _core
from sortsplit._display import html_table

if TYPE_CHECKING:
    import pandas

_SHOWN = 20


def _labels_text(labels: dict[str, str]) -> str:
    pairs = (f'{name}="{value}"' for name, value in labels.items() if name != "__name__")
    return f"{labels.get('__name__', '')}{{{', '.join(pairs)}}}"


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """One series: its labels, and one sample per timestamp, oldest first."""

    labels: dict[str, str]
    """Sorted by name. The metric's name is ``__name__``."""
    timestamps: NDArray[np.datetime64]
    """In UTC, in the unit of the index's time column."""
    values: NDArray[np.float64]

    def __repr__(self) -> str:
        return f"<Series {_labels_text(self.labels)}: {len(self.values):,} samples>"


class SeriesSet(Sequence[Series]):
    """Series in label order."""

    warnings: list[str]
    """What to know of the answer, such as series that had two values at one time."""

    def __init__(self, inner: _core.SeriesSet) -> None:
        self._inner = inner
        self._time_type = np.dtype(f"datetime64[{inner.unit}]")
        self.warnings = inner.warnings

    def __len__(self) -> int:
        return len(self._inner)

    @overload
    def __getitem__(self, position: int) -> Series: ...
    @overload
    def __getitem__(self, position: slice) -> list[Series]: ...
    def __getitem__(self, position: int | slice) -> Series | list[Series]:
        if isinstance(position, slice):
            return [self[at] for at in range(len(self))[position]]
        labels, ticks, values = self._inner.series(range(len(self))[position])
        return Series(labels, ticks.view(self._time_type), values)

    def to_table(self) -> pa.Table:
        """A row for each sample: ``metric_name``, the other labels, ``timestamp`` and ``value``."""
        return self._inner.to_table()

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of :meth:`to_table` as a pandas frame."""
        return self.to_table().to_pandas()

    def __repr__(self) -> str:
        return f"<SeriesSet: {len(self):,} series, {len(self.warnings)} warnings>"

    def _repr_html_(self) -> str:
        rows: list[Sequence[object]] = [
            (_labels_text(s.labels), len(s.values), s.timestamps[0], s.timestamps[-1])
            for s in self[:_SHOWN]
        ]
        if len(self) > _SHOWN:
            rows.append((f"and {len(self) - _SHOWN:,} more",))
        notes = html_table([("warning", warning) for warning in self.warnings])
        return html_table(rows, ("series", "samples", "first", "last")) + notes


@dataclass(frozen=True)
class Exemplar:
    """One event behind a sample, such as a traced request."""

    labels: dict[str, str]
    value: float
    timestamp: np.datetime64
    """Its own time, or else its sample's."""


@dataclass(frozen=True)
class ExemplarSeries:
    """One series' exemplars, oldest first."""

    labels: dict[str, str]
    exemplars: list[Exemplar]
