"""Where the destinations of a fan-out stand."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sortsplit._display import counted, html_table, text_table
from sortsplit.errors import DeliveryError, SortsplitError

_COUNTS = ("admitted", "delivered", "pending", "rejected", "skipped", "discarded", "stored")


@dataclass(frozen=True)
class Account:
    """One destination's rows: admitted = delivered + pending + rejected + skipped + discarded."""

    destination: str
    rows_admitted: int
    """Committed for this destination."""
    rows_delivered: int
    """Acknowledged. Those of secondary indexes count once all destinations have answered."""
    rows_pending: int
    """Still to be sent."""
    rows_rejected: int
    """Refused by the destination, and kept for ``sync(resend=True)``. An index refuses a commit
    whose column types, window or layout do not fit."""
    rows_skipped: int
    """Repeats and rows without a time or a value, which remote write does not send; in a send to an
    index, the rows that it had already."""
    rows_discarded: int
    """Given up or redirected."""
    retries: int
    """Requests that were repeats."""
    rows_stored: int | None
    """What a secondary index holds now; only ``reconcile()`` looks."""
    problems: list[str]
    """Where the destination and these counts disagree."""
    error: SortsplitError | None = None
    """Why rows are pending or rejected, if known."""

    @property
    def complete(self) -> bool:
        """Whether nothing is pending or rejected."""
        return not (self.rows_pending or self.rows_rejected)

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values."""
        kind = type(self.error).__name__
        return vars(self) | {"error": self.error and {"type": kind, "message": str(self.error)}}

    def _remarks(self) -> list[str]:
        backlog = f"{counted(self.rows_pending, 'row')} pending, {self.rows_rejected:,} rejected"
        reason = f": {self.error}" if self.error else "; sync() with this destination sends them"
        remarks = self.problems if self.complete else [backlog + reason, *self.problems]
        return [f"{self.destination}: {remark}" for remark in remarks]


@dataclass(frozen=True)
class DeliveryReport:
    """An account per destination, by position or name: the fan-out's own in order, then any others
    that the primary has had."""

    accounts: tuple[Account, ...]

    @property
    def complete(self) -> bool:
        """Whether nothing is pending or rejected."""
        return all(account.complete for account in self)

    @property
    def ok(self) -> bool:
        """Whether it is complete, and no check found a problem."""
        return not self._remarks()

    def check(self) -> None:
        """Unless ``ok``, raise the first destination's own error, or else ``DeliveryError``."""
        for account in self:
            if account.error:
                raise account.error
        if not self.ok:
            raise DeliveryError("; ".join(self._remarks()))

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON values."""
        return {"ok": self.ok, "destinations": [account.to_dict() for account in self]}

    def __iter__(self) -> Iterator[Account]:
        return iter(self.accounts)

    def __len__(self) -> int:
        return len(self.accounts)

    def __getitem__(self, destination: int | str) -> Account:
        if isinstance(destination, int):
            return self.accounts[destination]
        return {account.destination: account for account in self}[destination]

    def _remarks(self) -> list[str]:
        return [remark for account in self for remark in account._remarks()]

    def _table(self) -> tuple[list[list[str]], list[str]]:
        counts = {name: [getattr(a, f"rows_{name}") for a in self] for name in _COUNTS}
        shown = {k: v for k, v in counts.items() if k in _COUNTS[:4] or any(v)}
        shown["retries"] = [account.retries for account in self]
        rows = [
            [account.destination, *("" if count is None else f"{count:,}" for count in row)]
            for account, *row in zip(self, *shown.values(), strict=True)
        ]
        return rows, ["destination", *shown]

    def __repr__(self) -> str:
        if not self.accounts:
            return "There are no secondary destinations."
        return "\n".join([text_table(*self._table()), *self._remarks()])

    def _repr_html_(self) -> str:
        return html_table(*self._table()) + html_table([remark] for remark in self._remarks())
