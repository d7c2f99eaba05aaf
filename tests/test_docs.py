"""The Python in the README, the manual and the docstrings runs as written.

A page's blocks share one namespace. Its shell blocks are commands that CI or a benchmark runs.
"""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import skembed
import skembed.dask
import skembed.nn
import skembed.plot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]
PUBLIC = [
    getattr(module, name)
    for module in (skembed, skembed.nn, skembed.dask, skembed.plot)
    for name in module.__all__
]


# MLflow warns of its own type hints as it is imported.
@pytest.mark.filterwarnings("ignore:.*Any type hint is inferred")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        for optional in re.findall(r"^import (onnxruntime|mlflow)", block, re.MULTILINE):
            pytest.importorskip(optional)
        exec(compile(block, str(page), "exec"), namespace)
    plt.close("all")
    assert len(namespace) > 2


@pytest.mark.parametrize("item", PUBLIC, ids=lambda item: item.__name__)
def test_docstring(item):
    assert item.__doc__
    test = doctest.DocTestParser().get_doctest(item.__doc__, {}, item.__name__, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0
