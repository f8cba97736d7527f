"""How splits are written, and where."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from sortsplit import _core
from sortsplit._arguments import by_name, check_choice, names, whole_number
from sortsplit._quantities import duration_secs
from sortsplit.errors import ArgumentError

Codec: TypeAlias = Literal["zstd", "snappy", "gzip", "lz4", "none"]
Effort: TypeAlias = Literal["default", "smallest"]
Encoding: TypeAlias = Literal["plain", "dictionary", "delta", "delta_length", "byte_stream_split"]
Layout: TypeAlias = Literal["default", "quickwit"]
PathLike: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, str | int | bool]


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """How a split is written. What is left unset is chosen by measuring."""

    compression: Codec = "zstd"
    compression_level: int | None = None
    effort: Effort = "default"
    """``"smallest"`` spends more time for a smaller file."""
    encodings: Mapping[str, Encoding] = field(default_factory=dict, hash=False)
    """Encodings by column name."""
    page_rows: int | None = None
    row_group_rows: int | None = None
    bloom_filters: Sequence[str] = ()
    """Columns that get a bloom filter. Floats cannot."""
    layout: Layout = "default"
    window: timedelta | int | str | None = None
    """The window that a Quickwit split lies in: 15 minutes unless given."""
    truncate_times: bool = False
    """Whether the Quickwit layout may round times down to whole seconds."""

    def __post_init__(self) -> None:
        bloom_filters = tuple(names(self.bloom_filters, "bloom_filters") or ())
        vars(self).update(
            encodings=by_name("encodings", self.encodings), bloom_filters=bloom_filters
        )
        vars(self).update(truncate_times=bool(self.truncate_times))
        if self.window is not None:
            vars(self).update(window=duration_secs("window", self.window))
        check_choice("compression", self.compression, Codec)
        check_choice("effort", self.effort, Effort)
        check_choice("layout", self.layout, Layout)
        for name, encoding in self.encodings.items():
            check_choice(f"encodings[{name!r}]", encoding, Encoding)
        for name in ("compression_level", "page_rows", "row_group_rows"):
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = whole_number(name, value)
        _core.check_options(options_json(self))


def options_json(options: WriteOptions | None) -> str:
    """The core's ``WriteOptions``."""
    if options is None:
        return "{}"
    if not isinstance(options, WriteOptions):
        raise ArgumentError(f"options={options!r} is not a WriteOptions; pass WriteOptions(...)")
    fields = dict(vars(options))
    fields["window_secs"] = fields.pop("window")
    return json.dumps(fields)


def options_from(fields: Mapping[str, Any]) -> WriteOptions:
    """Undoes :func:`options_json`, once parsed."""
    rest = dict(fields)
    return WriteOptions(window=rest.pop("window_secs", None), **rest)


def storage_json(options: StorageOptions | None) -> str:
    """The core's ``StorageOptions``."""
    if not isinstance(options, Mapping | None):
        # The value is not shown, since it may hold a secret.
        raise ArgumentError(
            'storage_options is not a dict; give one such as {"region": "eu-west-1"}'
        )
    pairs = (options or {}).items()
    return json.dumps({k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in pairs})


def path_text(path: PathLike) -> str:
    """A path or URL as text."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(
            f"a value of type {type(path).__name__} is not a path; give a path or a URL as text"
        )
    return os.path.expanduser(os.fsdecode(path))
