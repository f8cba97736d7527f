"""No file or folder of the source imports itself by way of others."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def paths_in(tree):
    """The paths of a Rust `use` tree, such as ``a::{b, c::{d as e}}``, with the names they bind."""
    tree = re.sub(r"\s+as\s+", "@", tree)
    tree = re.sub(r"\s", "", tree)
    while found := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = ",".join(found[1] + member for member in found[2].split(",") if member)
        tree = tree[: found.start()] + members + tree[found.end() :]
    for path in tree.split(","):
        path, _, alias = path.partition("@")
        parts = tuple(path.removesuffix("::self").split("::"))
        yield alias or parts[-1], parts


def rust_imports():
    """For each module, the modules that define what it names."""
    texts = {}
    for file in (ROOT / "src").rglob("*.rs"):
        module = file.relative_to(ROOT / "src").with_suffix("").parts
        text = re.sub(r"//.*", "", file.read_text("utf-8")).split("#[cfg(test)]\nmod tests {")[0]
        if module[-1] != "tests":
            texts[module[:-1] if module[-1] in ("mod", "lib") else module] = text
    uses = {
        module: re.findall(r"^ *(pub\S* )?use ([^;]+);", text, re.M)
        for module, text in texts.items()
    }
    bound = {m: dict(p for _, tree in uses[m] for p in paths_in(tree)) for m in texts}

    def defining(module, path):
        for position, part in enumerate(path):
            if part in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[part]
            elif (*module, part) in texts:
                module = (*module, part)
            elif bound[module].get(part, [part])[0] != part:
                return defining(module, bound[module][part] + path[position + 1 :])
            else:
                return module if position else None
        return module

    imports = {}
    for module, text in texts.items():
        paths = [path for public, tree in uses[module] if not public for _, path in paths_in(tree)]
        code = re.sub(r"^ *(pub\S* )?use [^;]+;", "", text, flags=re.M)
        paths += [tuple(path.split("::")) for path in re.findall(r"\b\w+(?:::\w+)+", code)]
        imports[module] = {defining(module, path) for path in paths} - {None, module}
    return imports


def python_imports():
    imports = {}
    for file in (ROOT / "python").rglob("*.py"):
        module = file.relative_to(ROOT / "python").with_suffix("").parts
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        named = (n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module)
        imports[module] = {tuple(name.split(".")) for name in named}
    return imports


def cycles(imports):
    """A cycle among the children of each folder that has one."""
    folders = {}
    for module, targets in imports.items():
        for target in targets:
            pairs = zip((*module, "mod"), (*target, "mod"), strict=False)
            for depth, (own, other) in enumerate(pairs):
                if own != other:
                    folders.setdefault(module[:depth], {}).setdefault(own, set()).add(other)
                    break
    for folder, graph in folders.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield f"{'/'.join(folder)}/: {' -> '.join(reversed(error.args[1]))}"


@pytest.mark.parametrize("imports", [rust_imports, python_imports])
def test_no_imports_form_a_cycle(imports):
    assert list(cycles(imports())) == []


def test_the_check_finds_a_cycle_and_follows_re_exports():
    assert len(list(cycles({("a", "x"): {("b", "y")}, ("b", "z"): {("a", "w")}}))) == 1
    assert ("model", "roles") in rust_imports()["sort", "source"]
