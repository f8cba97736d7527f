"""The Rust types and the Python classes that cross the boundary agree."""

import ast
import dataclasses
import graphlib
import importlib
import json
import pickle
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import sortsplit as ss
from sortsplit import _core, _values

PACKAGE = Path(ss.__file__).parent
TABLE = ss.sample_metrics(100)
PLACE = {"location": "index", "storage_options": {}}
SERVER = {"url": "http://127.0.0.1:1", "timeout": 1}
STUDY = {"schemas": [], "queries": [], "memory_limit": "1GiB"}


def index():
    return ss.Index.create("index", ss.METRICS, exist_ok=True)


# For each class of options, a call that hands a dict in its place to the core.
CALLS = {
    "AppendOptions": lambda given: index().appender(**given),
    "BackfillOptions": lambda given: _core.Backfill([], [], {}, {}, given),
    "CompactOptions": lambda given: index().compact(**given),
    "Connection": lambda given: _core.RemoteWrite.create(given, {}),
    "Fetching": lambda given: _core.RemoteRead.create(SERVER, given),
    "IndexOptions": lambda given: ss.Index.create("other", ss.METRICS, **given),
    "Place": _core.verify,
    "QuickwitOptions": lambda given: _core.Quickwit.create(SERVER, given),
    "ReadingOptions": lambda given: ss.read_source("a.csv", **given),
    "Retry": lambda given: _core.Fanout(index()._inner, [], "joined", given),
    "RewriteOptions": lambda given: index().rewrite(**given),
    "Rows": lambda given: index()._inner.splits(given),
    "ScanOptions": lambda given: ss.read_split("a.parquet", **given),
    "Sending": lambda given: _core.RemoteWrite.create(SERVER, given),
    "ServeOptions": lambda given: index().serve(**given),
    "SortSpec": lambda given: _core.sort(TABLE, given),
    "StudyQuery": lambda given: _core.check_study(STUDY | {"queries": [given]}),
    "StudyRequest": _core.check_study,
    "WriteOptions": _core.checked_options,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def option_classes():
    """The dataclasses and TypedDicts that the stub's functions take, by name."""
    stub = ast.parse((PACKAGE / "_core.pyi").read_text())
    taken = [n.annotation for n in ast.walk(stub) if isinstance(n, ast.arg) and n.annotation]
    names = {n.id for hint in taken for n in ast.walk(hint) if isinstance(n, ast.Name)}
    found = {"StudyQuery": ss.StudyQuery}
    for line in stub.body:
        if isinstance(line, ast.ImportFrom):
            module = importlib.import_module(line.module)
            found |= {a.name: getattr(module, a.name) for a in line.names if a.name in names}
    del found["SortSchema"]
    return {k: v for k, v in found.items() if is_typeddict(v) or dataclasses.is_dataclass(v)}


def offered(name, given):
    """What the core's error offers in place of a wrong name."""
    with pytest.raises(ss.ArgumentError) as refusal:
        CALLS[name](given)
    return set(re.search("; use (?:one of )?(.*)", str(refusal.value))[1].split(", "))


@pytest.mark.parametrize(("name", "kind"), option_classes().items())
def test_options_have_the_same_fields_in_rust_and_python(name, kind):
    assert offered(name, {"?": 1}) == set(get_type_hints(kind))


def choices(hint):
    """The values that stand for each text of a ``Literal`` in an annotation."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    if get_origin(hint) is Mapping:
        return [{"column": choice} for choice in choices(get_args(hint)[1])]
    return [choice for inner in get_args(hint) for choice in choices(inner)]


@pytest.mark.parametrize(("name", "kind"), option_classes().items())
def test_rust_reads_every_choice_that_python_declares(name, kind):
    for field, hint in get_type_hints(kind).items():
        for choice in choices(hint):
            # The call may fail for another reason, such as a missing file.
            try:
                CALLS[name]({field: choice})
                refusal = ""
            except ss.SortsplitError as error:
                refusal = str(error)
            assert not refusal.startswith(f"{field}={choice!r} ")


def fits(value, hint):
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(fits(value, one) for one in inner)
    if origin is Literal:
        return value in inner
    if origin is not None:
        items, kind = (
            (value.values(), inner[1]) if isinstance(value, Mapping) else (value, inner[0])
        )
        return isinstance(value, origin) and all(fits(item, kind) for item in items)
    if dataclasses.is_dataclass(hint) and isinstance(value, hint):
        return all(fits(getattr(value, name), kind) for name, kind in get_type_hints(hint).items())
    return isinstance(value, hint)


def test_results_have_the_types_that_they_declare():
    split = ss.write_split(TABLE, "a.parquet", ss.METRICS)
    primary = index()
    with ss.Fanout(primary, ["secondary"], delivery="joined") as fanout:
        report = ss.backfill("a.parquet", fanout)
    results = [
        *(report, ss.explain_split("a.parquet"), ss.study(TABLE, ss.METRICS, queries="cpu")),
        *(primary.explain(), primary.compact(), primary.gc(), primary.options),
        *(*primary.schema_history(), *split.columns),
    ]
    assert report.deliveries[0].rows_delivered == len(TABLE)
    assert [result for result in results if not fits(result, type(result))] == []
    fields = {k: v for k, v in vars(ss.SplitMetadata).items() if hasattr(v, "__orig_class__")}
    assert "num_rows" in fields
    for name, field in fields.items():
        assert fits(split.to_dict()[name], get_args(field.__orig_class__)[0]), name


@pytest.mark.parametrize("names", [["files_deleted"], ["files_deleted", "bytes_deleted", "more"]])
def test_a_result_with_other_fields_than_its_class_is_a_fault(names):
    with pytest.raises(ss.InternalError, match="Collected and its Rust type disagree"):
        _values.build("_index_reports.Collected", dict.fromkeys(names, 1))


def test_values_of_the_core_survive_pickling():
    [split] = index().append(TABLE)
    options = ss.WriteOptions(layout="quickwit", window="5m", bloom_filters="host")
    assert pickle.loads(pickle.dumps([split, options])) == [split, options]
    for server in (ss.RemoteRead(SERVER["url"], "up", start=0), ss.RemoteWrite(SERVER["url"])):
        assert repr(pickle.loads(pickle.dumps(server))) == repr(server)


def test_settings_are_stored_as_in_the_pinned_index():
    def stored(folder):
        record = json.loads(next(folder.glob("log/*01.json")).read_text())
        return json.dumps(record["settings"])

    ss.Index.create("index", ss.METRICS, duplicates="drop")
    assert stored(Path("index")) == stored(Path(__file__).parent / "pinned/v1/index")


def test_every_write_option_of_an_index_is_stored():
    common = {"compression_level": 5, "effort": "smallest", "page_rows": 7, "bloom_filters": ["a"]}
    for number, own in enumerate(
        [
            {"compression": "gzip", "row_group_rows": 9, "encodings": {"a": "plain"}},
            {"layout": "quickwit", "window": "5m", "truncate_times": True},
        ]
    ):
        options = ss.WriteOptions(**common, **own)
        ss.Index.create(str(number), ss.METRICS, options=options)
        assert ss.Index.open(str(number)).options == options


def test_importing_the_package_imports_nothing_else():
    script = "import sys; old = {*sys.modules}; import sortsplit; print({*sys.modules} - old)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "{'sortsplit'}\n"


def test_no_modules_import_each_other():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        lines = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
        imports[name] = {
            f"{n.module}{end}" for n in lines for a in n.names for end in ("", f".{a.name}")
        }
    assert "sortsplit._index" in imports["sortsplit._fanout"]
    graphlib.TopologicalSorter(imports).prepare()
