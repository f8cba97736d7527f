"""Adding rows to an index, all at once or not at all."""

from types import TracebackType
from typing import Self

from sortsplit import _core
from sortsplit._arrow import Data, as_arrow
from sortsplit._metadata import SplitMetadata


class Appender:
    """Collects rows for one commit. Get one from :meth:`Index.appender`.

    A ``with`` block commits at its end, and rolls back on an exception.
    """

    def __init__(self, inner: _core.Appender) -> None:
        self._inner = inner
        self._is_open = True

    @property
    def splits(self) -> list[SplitMetadata]:
        """The splits that the commit stored."""
        return list(map(SplitMetadata, self._inner.splits))

    @property
    def duplicates_dropped(self) -> int:
        """The exact repeats that the commit left out, under ``duplicates="drop"``."""
        return self._inner.duplicates_dropped

    @property
    def repeated(self) -> bool:
        """Whether the commit stored nothing, because its batch had been committed before."""
        return self._inner.repeated

    def append(self, data: Data) -> None:
        """Add a table or a stream. Its columns may differ from those added before."""
        self._inner.append(as_arrow(data))

    def flush(self) -> None:
        """Write the buffered rows now. They stay invisible until the commit."""
        self._inner.flush()

    def commit(self) -> list[SplitMetadata]:
        """Publish every row, durably, and return the new splits."""
        self._is_open = False
        self._inner.commit()
        return self.splits

    def rollback(self) -> None:
        """Discard every row that has not been committed."""
        self._is_open = False
        self._inner.rollback()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None and self._is_open:
            self.commit()
        else:
            self.rollback()
