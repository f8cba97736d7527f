# ruff: noqa: F403
from sortsplit._core._backfill import *
from sortsplit._core._fanout import *
from sortsplit._core._index import *
from sortsplit._core._read import *
from sortsplit._core._remote import *
from sortsplit._core._source import *
from sortsplit._core._split import *
from sortsplit._core._study import *

__version__: str
