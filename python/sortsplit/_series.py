"""Series and exemplars, as queries return them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sortsplit import _core
from sortsplit._display import counted, html_table

if TYPE_CHECKING:
    import pandas

_SHOWN = 20


def _labels_text(labels: dict[str, str]) -> str:
    pairs = (f'{name}="{value}"' for name, value in labels.items() if name != "__name__")
    return f"{labels.get('__name__', '')}{{{', '.join(pairs)}}}"


@dataclass(frozen=True)
class Histogram:
    """A sample of a native histogram. Its counts are all integers, or all floats."""

    timestamp: np.datetime64
    count: float
    sum: float
    schema: int
    """Bucket ``i`` ends at ``2 ** (i / 2**schema)``, or with -53 at ``custom_values[i]``."""
    zero_threshold: float
    zero_count: float
    positive_spans: list[tuple[int, int]]
    """Runs of buckets: the first index, or later the gap since the last run, and the length."""
    positive_counts: list[float]
    """Each bucket's own count."""
    negative_spans: list[tuple[int, int]]
    negative_counts: list[float]
    custom_values: list[float]
    bounds: list[tuple[float, float]] = field(repr=False)
    """The lower and upper bound for each of ``positive_counts + negative_counts``."""
    reset_hint: Literal["unknown", "reset", "no_reset", "gauge"]
    is_stale: bool
    """Whether it only marks the end of its series."""

    @property
    def buckets(self) -> list[tuple[float, float, float]]:
        """The lower bound, upper bound and count of each bucket that is not empty, lowest first."""
        counts = [*self.positive_counts, *self.negative_counts, self.zero_count]
        bounds = [*self.bounds, (-self.zero_threshold, self.zero_threshold)]
        return sorted((*ends, count) for ends, count in zip(bounds, counts, strict=True) if count)


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """One series: its labels, and one sample per timestamp, oldest first."""

    labels: dict[str, str]
    """Sorted by name. The metric's name is ``__name__``."""
    timestamps: NDArray[np.datetime64]
    """In UTC, in the unit of the index's time column."""
    values: NDArray[np.float64]
    histograms: list[Histogram] = field(default_factory=list)
    """The samples that are native histograms. ``timestamps`` and ``values`` have the others."""

    def __repr__(self) -> str:
        samples = len(self.values) + len(self.histograms)
        return f"<Series {_labels_text(self.labels)}: {counted(samples, 'sample')}>"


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
        labels, ticks, values, found = self._inner.series(range(len(self))[position])
        histograms = [Histogram(np.int64(tick).view(self._time_type), **own) for tick, own in found]
        return Series(labels, ticks.view(self._time_type), values, histograms)

    def to_table(self) -> pa.Table:
        """A row for each sample: ``metric_name``, the other labels, ``timestamp`` and ``value``."""
        return self._inner.to_table()

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of :meth:`to_table` as a pandas frame."""
        return self.to_table().to_pandas()

    def __repr__(self) -> str:
        return f"<SeriesSet: {len(self):,} series, {counted(len(self.warnings), 'warning')}>"

    def _repr_html_(self) -> str:
        rows: list[Sequence[object]] = []
        for series in self[:_SHOWN]:
            times = np.append(
                series.timestamps,
                np.array([own.timestamp for own in series.histograms], self._time_type),
            )
            rows.append((_labels_text(series.labels), len(times), times.min(), times.max()))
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
