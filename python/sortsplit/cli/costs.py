"""What each value of a label costs, for ``sortsplit index costs`` and ``sortsplit study``."""

import pyarrow as pa

from sortsplit._display import size_text, text_table

SHOWN = 30


def costs_text(costs: pa.Table, limit: int = SHOWN) -> str:
    """The largest values, then the rest and the total. A limit of 0 shows all."""
    values, *counts = costs.to_pydict().values()
    total, limit = sum(counts[-1]), limit or len(values)

    def line(name: object, part: slice) -> list[object]:
        rows, series, size = (sum(column[part]) for column in counts)
        return [name, f"{rows:,}", f"{series:,}", size_text(size), f"{size / max(total, 1):.1%}"]

    lines = [line(value or "(none)", slice(at, at + 1)) for at, value in enumerate(values[:limit])]
    if len(values) > limit:
        lines.append(line(f"({len(values) - limit:,} more)", slice(limit, None)))
    header = [costs.column_names[0], "rows", "series", "size", "share"]
    return text_table([*lines, line("(total)", slice(None))], header)
