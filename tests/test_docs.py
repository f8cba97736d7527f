"""The examples of the README and the docs run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from services import unavailable

import sortsplit as ss
from sortsplit.cli import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- no-run -->\n)^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name(page):
    return page.relative_to(ROOT).as_posix()


def text(page):
    return (ROOT / page).read_text("utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(text(p))], ids=name)
def test_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(EXAMPLE.findall(text(page))), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_readme_and_the_commands_run_on_the_oldest_dependencies(tmp_path):
    python = os.environ.get("SORTSPLIT_OLD_READERS")
    if not python:
        unavailable("SORTSPLIT_OLD_READERS does not name a Python with the oldest dependencies")
    shutil.copytree(Path(ss.__file__).parent, tmp_path / "sortsplit")
    commands = [
        ["study", "metrics.parquet", "-s", "metrics"],
        ["backfill", "metrics.parquet", "--to", "index"],
        ["index", "query", "index", "cpu", "--format", "table"],
        *([command, "--help"] for command in COMMANDS),
    ]
    example = ["-c", EXAMPLE.findall(text("README.md"))[0]]
    for words in [example, *(["-m", "sortsplit", *command] for command in commands)]:
        done = subprocess.run([python, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_links_lead_to_files():
    links = [(p, to) for p in PAGES for to in re.findall(r"\]\((?!https?:|#)([^)#]+)", text(p))]
    assert links
    assert [(name(page), to) for page, to in links if not (page.parent / to).exists()] == []


def test_every_public_name_and_command_is_listed():
    assert [n for n in ss.__all__ if f"`{n}" not in text("docs/api.md")] == []
    assert [n for n in COMMANDS if f"`{n}" not in text("docs/commands.md")] == []
