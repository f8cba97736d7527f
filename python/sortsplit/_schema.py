"""Sort schemas."""

import reprlib
from dataclasses import dataclass, field

from sortsplit import _core
from sortsplit._display import html_table
from sortsplit.errors import SchemaError


@dataclass(frozen=True)
class SchemaColumn:
    """A column of a sort schema. Nulls come last in both directions."""

    name: str
    descending: bool


@dataclass(frozen=True, init=False, repr=False)
class SortSchema:
    """``[name=]column[+|-]|...[&column[+|-]|...]/V2``.

    Columns after ``&`` get statistics and never affect the order. ``str()`` gives a canonical
    text. Schemas are equal when they mean the same, whatever their names.
    """

    name: str | None = field(compare=False)
    sort_columns: tuple[SchemaColumn, ...] = field(compare=False)
    metadata_columns: tuple[SchemaColumn, ...] = field(compare=False)
    _text: str = field(compare=False)
    _meaning: str

    def __init__(self, text: "str | SortSchema") -> None:
        if not isinstance(text, str | SortSchema):
            raise SchemaError(
                f'a sort schema is text such as "host|timestamp/V2", not {reprlib.repr(text)}'
            )
        if (preset := str(text).upper()) in dict(_core.PRESETS):
            raise SchemaError(f'"{text}" is not a sort schema; the preset is sortsplit.{preset}')
        canonical, meaning, name, parts, count = _core.parse_schema(str(text))
        columns = tuple(SchemaColumn(*part) for part in parts)
        vars(self).update(name=name, sort_columns=columns[:count], metadata_columns=columns[count:])
        vars(self).update(_text=canonical, _meaning=meaning)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"SortSchema({self._text!r})"

    def __reduce__(self) -> tuple[type["SortSchema"], tuple[str]]:
        return type(self), (self._text,)

    def _repr_html_(self) -> str:
        order = {False: "ascending", True: "descending"}
        rows = [(column.name, order[column.descending]) for column in self.sort_columns]
        rows += [(column.name, "metadata only") for column in self.metadata_columns]
        return html_table([(self,)]) + html_table(rows, ("column", "order"))


PRESETS = {name: SortSchema(text) for name, text in _core.PRESETS}
METRICS = PRESETS["METRICS"]
"""The preset sort schema for metrics."""
LOGS = PRESETS["LOGS"]
"""The preset sort schema for logs."""
TRACES = PRESETS["TRACES"]
"""The preset sort schema for traces."""
