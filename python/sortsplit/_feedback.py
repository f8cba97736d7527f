"""Warnings and progress bars, for Python and for the Rust core."""

import inspect
import sys
import time
import warnings
from typing import TYPE_CHECKING, Any

from sortsplit.errors import SortsplitWarning

if TYPE_CHECKING:
    from tqdm import tqdm

_QUIET_SECS = 0.5


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the package we are."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "sortsplit":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SortsplitWarning, stacklevel=level)


class ProgressBar:
    """Shows long work in terminals and notebooks, and is silent in pipes."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._stage = ""
        self._bar: tqdm[Any] | None = None
        self._last: tuple[str, str, int, int | None] | None = None

    def tick(self) -> None:
        """Show the last figures again, so that a long step that reports none still has a bar."""
        if self._last is not None:
            self.show(*self._last)

    def show(self, stage: str, unit: str, done: int, total: int | None) -> None:
        self._last = stage, unit, done, total
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not watched or time.monotonic() - self._started < _QUIET_SECS:
            return
        if self._bar is None or stage != self._stage:
            from tqdm import tqdm

            self._remove_bar()
            self._stage = stage
            scaled = unit in ("B", "rows")
            label = unit if unit == "B" else f" {unit}"
            self._bar = tqdm(
                desc=stage,
                unit=label,
                unit_scale=scaled,
                initial=done,
                total=total,
                miniters=0,
                leave=False,
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self._last = None
        self._remove_bar()

    def _remove_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
