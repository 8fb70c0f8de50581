"""The code in the README, the manual, the docstrings and the notebooks runs."""

import doctest
import importlib
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pretrained
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    # The recipes need other libraries, so they have a `make` target of their own.
    if "```python" in page.read_text("utf-8") and page.name != "recipes.md"
]
# The code blocks of each released manual, which must keep running as they stand.
RELEASED = sorted(ROOT.glob("tests/released/*/*.md"))
SOURCES = [
    path
    for path in sorted(ROOT.glob("conformalforecast/**/*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES + RELEASED, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_blocks_run_in_order(page, tmp_path, monkeypatch, request):
    if page.stem == "distributed":
        request.getfixturevalue("dask_client")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    pretrained.require_those_in("".join(blocks), monkeypatch)
    for block in blocks:
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_docstring_examples(path, tmp_path, monkeypatch, request):
    if path.stem == "distributed":
        request.getfixturevalue("dask_client")
    monkeypatch.chdir(tmp_path)
    pretrained.require_those_in(path.read_text("utf-8"), monkeypatch)
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module, extraglobs={"np": np})
    assert (result.failed, result.attempted > 0) == (0, True)


@pytest.mark.parametrize("path", sorted(ROOT.glob("nbs/*.ipynb")), ids=lambda path: path.name)
def test_notebooks(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
