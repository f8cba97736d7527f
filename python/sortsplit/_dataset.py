"""An index's live files as a pyarrow dataset."""

import io
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs as fs

from sortsplit import _core
from sortsplit._arguments import Rows
from sortsplit._expressions import guarantees, row_filter


def dataset_of(index: _core.Index, rows: Rows) -> ds.Dataset:
    """The matching rows, in the splits that ``rows`` cannot rule out, under the index's schema."""
    schema, plan = index.plan_dataset(rows)
    sizes = {path: size for path, size, _ in plan["files"]}
    # pyarrow's own stores would need the credentials again, in other words.
    handler: Any = None if index.is_local else _Splits(index, sizes)
    store = fs.PyFileSystem(handler) if handler else fs.LocalFileSystem()
    dataset = ds.FileSystemDataset.from_paths(
        [path if index.is_local else PurePosixPath(path).name for path in sizes],
        schema=schema,
        format=ds.ParquetFileFormat(),
        filesystem=store,
        partitions=guarantees(schema, [ranges for _, _, ranges in plan["files"]]),
    )
    wanted = row_filter(schema, plan)
    return dataset if wanted is None else dataset.filter(wanted)


class _Splits:
    """The part of ``pyarrow.fs.FileSystemHandler`` that reading needs."""

    def __init__(self, index: _core.Index, sizes: dict[str, int]) -> None:
        self._index = index
        self._sizes = {PurePosixPath(path).name: size for path, size in sizes.items()}

    def get_type_name(self) -> str:
        return "sortsplit"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        return [fs.FileInfo(path, fs.FileType.File, size=self._sizes[path]) for path in paths]

    def open_input_file(self, path: str) -> pa.NativeFile:
        split = _Split(self._index, PurePosixPath(path).stem, self._sizes[path])
        return pa.PythonFile(split, mode="r")

    open_input_stream = open_input_file


fs.FileSystemHandler.register(_Splits)


class _Split(io.RawIOBase):
    def __init__(self, index: _core.Index, split_id: str, size: int) -> None:
        self._index, self._split_id, self._size, self._position = index, split_id, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = min(self._position, self._size), min(self._position + len(buffer), self._size)
        buffer[: end - start] = self._index.read_range(self._split_id, self._size, (start, end))
        self._position = end
        return end - start
