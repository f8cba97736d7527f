"""Every notebook runs from top to bottom in an empty folder, and is stored with its outputs.

After changing one, store its outputs again: ``python tests/test_notebooks.py``.
"""

import os
import re
import tempfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MOST_BYTES = 200_000
notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def executed(path, folder):
    """The notebook with fresh outputs, in which ``...`` stands for its temporary folder."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=300, kernel_name="python3", record_timing=False)
    client.execute(cwd=folder, env=os.environ | {"IPYTHONDIR": folder, "TMPDIR": folder})
    notebook.metadata.language_info = {"name": "python"}
    for cell in code(notebook):
        assert not [output for output in cell.outputs if "Warning" in output.get("text", "")]
        # What else goes to standard error is progress bars.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    text = re.sub(re.escape(folder) + r"/tmp\w+", "...", nbformat.writes(notebook))
    return nbformat.reads(text, as_version=4)


def code(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(notebook):
    """For each cell, the kinds of output that it has."""
    return [
        {kind for output in cell.outputs for kind in output.get("data", ["printed"])}
        for cell in code(notebook)
    ]


@notebooks
def test_a_notebook_runs_and_shows_what_is_stored(path, tmp_path):
    stored = nbformat.read(path, as_version=4)
    nbformat.validate(stored)
    assert shown(executed(path, str(tmp_path.resolve()))) == shown(stored)
    assert any("image/png" in kinds for kinds in shown(stored))


@notebooks
def test_a_stored_notebook_is_small_and_names_no_local_path(path):
    assert path.stat().st_size < MOST_BYTES
    assert not re.findall(
        r"""[\s"'>]/(?:tmp|home|root|Users|private|var)/""", path.read_text("utf-8")
    )


if __name__ == "__main__":
    for path in NOTEBOOKS:
        with tempfile.TemporaryDirectory() as folder:
            nbformat.write(executed(path, os.path.realpath(folder)), path)
