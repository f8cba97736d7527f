"""Checks of arguments whose errors name the argument, its value and what to give."""

import operator
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from sortsplit.errors import ArgumentError


def wrong(argument: str, value: object, problem: str) -> ArgumentError:
    """The error for a value, which is shortened since it may be a whole table."""
    return ArgumentError(f"{argument}={reprlib.repr(value)} {problem}")


def check_choice(argument: str, value: object, allowed: Any) -> None:
    """Refuse what is not one of a ``Literal``'s texts."""
    if not isinstance(value, str) or value not in get_args(allowed):
        raise wrong(argument, value, f"is unknown; use one of {get_args(allowed)}")


def whole_number(argument: str, value: Any, least: int = 0) -> int:
    """A Python or NumPy integer as an ``int``."""
    if not hasattr(value, "__index__") or not least <= value < 2**63:
        raise wrong(argument, value, f"cannot be used; give an integer of {least} or more")
    return operator.index(value)


def by_name(argument: str, value: Any) -> dict[str, Any]:
    """A copy of a mapping whose keys are text."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise wrong(argument, value, "is not a dict by column name; give one")
    return dict(value)


def column_name(argument: str, value: str | None) -> str | None:
    """One column's name, or None."""
    if not isinstance(value, str | None):
        raise wrong(argument, value, "is not a column's name; give it as text")
    return value


def names(value: str | Iterable[str] | None, argument: str = "columns") -> list[str] | None:
    """Column names as a list. A lone string is one name, not its letters."""
    if value is None:
        return None
    found = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in found):
        raise wrong(argument, value, "does not name columns; give a list of their names")
    return found
