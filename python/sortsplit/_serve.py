"""Serving an index that may not be open yet."""

from typing import Unpack

from sortsplit._arguments import PathLike
from sortsplit._index import Index
from sortsplit._server import ServeOptions, Server


def serve(index: Index | PathLike, **options: Unpack[ServeOptions]) -> Server:
    """:meth:`Index.serve` for an index, or for the location of one."""
    return (index if isinstance(index, Index) else Index.open(index)).serve(**options)
