"""How splits are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sortsplit import _core
from sortsplit._arguments import Duration

Codec: TypeAlias = Literal["zstd", "snappy", "gzip", "lz4", "none"]
Effort: TypeAlias = Literal["default", "smallest"]
Encoding: TypeAlias = Literal["plain", "dictionary", "delta", "delta_length", "byte_stream_split"]
Layout: TypeAlias = Literal["default", "quickwit"]


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """How a split is written. What is left unset is chosen by measuring."""

    compression: Codec = "zstd"
    """The codec: ``"zstd"``, ``"snappy"``, ``"gzip"``, ``"lz4"`` or ``"none"``."""
    compression_level: int | None = None
    """The codec's level, used as it is for every page."""
    effort: Effort = "default"
    """``"smallest"`` spends more time for a smaller file."""
    encodings: Mapping[str, Encoding] = field(default_factory=dict, hash=False)
    """By column name: ``"plain"``, ``"dictionary"``, ``"delta"``, ``"delta_length"`` or
    ``"byte_stream_split"``."""
    page_rows: int | None = None
    """The most rows in a page."""
    row_group_rows: int | None = None
    """The most rows in a row group."""
    bloom_filters: Sequence[str] = ()
    """Columns that get a bloom filter. Floats cannot."""
    layout: Layout = "default"
    """``"quickwit"`` writes the form that Quickwit reads."""
    window: Duration | None = None
    """The window that a Quickwit split lies in: 15 minutes unless given."""
    truncate_times: bool = False
    """Whether the Quickwit layout may round times down to whole seconds."""

    def __post_init__(self) -> None:
        vars(self).update(vars(_core.checked_options(self)))
