"""Sizes and durations as users type them."""

import re
from datetime import timedelta

from sortsplit.errors import ArgumentError

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_NUMBER = r"(\d+(?:\.\d+)?)\s*"


def size_bytes(name: str, size: int | str) -> int:
    """Bytes, from a number or from text such as ``"2GiB"`` or ``"500 MB"``."""
    found = re.fullmatch(_NUMBER + r"(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if found:
        base = 1024 if found[3] else 1000
        total = int(float(found[1]) * base ** " kmgt".index(found[2] or " "))
        if 0 < total < 2**63:
            return total
    raise ArgumentError(f'{name}={size!r} is not a size; give bytes, or text such as "512MiB"')


def duration_secs(name: str, duration: timedelta | int | str) -> int:
    """Whole seconds, from a number, a timedelta or text such as ``"15m"`` or ``"1h30m"``."""
    text = str(duration.total_seconds() if isinstance(duration, timedelta) else duration)
    text = text.strip().lower()
    text += "s" if text[-1:].isdigit() else ""
    part = _NUMBER + r"(min|[smhdwy])\s*"
    if re.fullmatch(f"(?:{part})+", text):
        total = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))
        if total == int(total) and total < 2**53:
            return int(total)
    raise ArgumentError(
        f'{name}={duration!r} is not a duration in whole seconds; give text such as "15m" or "1d"'
    )


def duration_text(duration: timedelta) -> str:
    """Whole seconds as :func:`duration_secs` reads them, in the largest unit that fits."""
    secs = int(duration.total_seconds())
    unit = next(unit for unit in "dhms" if secs % _SECONDS[unit] == 0)
    return f"{secs // _SECONDS[unit]}{unit}"
