"""The Python in the README, the manual and the docstrings runs as written.

A page's blocks share one namespace. Its shell blocks are commands that CI or a benchmark runs.
"""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import every_estimator, fitted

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
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Any type hint is inferred")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        for optional in re.findall(r"^import (onnxruntime|mlflow)", block, re.MULTILINE):
            pytest.importorskip(optional)
        if "sentence-transformers/" in block:
            pytest.importorskip("sentence_transformers")
        exec(compile(block, str(page), "exec"), namespace)
    plt.close("all")
    assert len(namespace) > 2
    if page.name == "README.md":
        assert_quotes_its_scores(page.read_text("utf-8"), capsys.readouterr().out)


def assert_quotes_its_scores(readme, printed):
    quoted = re.findall(r"from\s+([\d.]+) to (?:about )?([\d.]+) euros", readme)
    found = np.array(re.findall(r"off by ([\d.]+)", printed), float).reshape(2, 2)
    # Another processor rounds otherwise, and training enlarges that.
    np.testing.assert_allclose(found.T, np.array(quoted, float), rtol=0.03)


@pytest.mark.parametrize("item", PUBLIC, ids=lambda item: item.__name__)
def test_docstring(item):
    assert item.__doc__
    test = doctest.DocTestParser().get_doctest(item.__doc__, {}, item.__name__, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0


CLASSES = [item for item in PUBLIC if inspect.isclass(item)]
ENTRY = re.compile(r"^([\w, ]+) : (.*)\n    \S", re.MULTILINE)


def entries(cls):
    """By name, the first line of each entry that has an explanation."""
    found = ENTRY.findall(inspect.getdoc(cls))
    return {name: kind for names, kind in found for name in names.split(", ")}


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_every_parameter_is_explained_with_its_real_default(cls):
    assert ">>> " in cls.__doc__
    for name, parameter in (
        {} if issubclass(cls, Warning) else inspect.signature(cls).parameters.items()
    ):
        kind, default = entries(cls)[name], parameter.default
        stated = kind.partition("default=")[2]
        if default is None:
            assert kind.endswith("optional"), name
        elif default is parameter.empty:
            assert not stated and "optional" not in kind, name
        else:
            units = {"year": 31_557_600, "month": 2_629_800, "week": 604_800, "day": 86_400}
            assert (
                repr(eval(stated, {"np": np, **units})) == repr(default)
                or eval(stated, units) == default
            ), name


@every_estimator
def test_every_fitted_attribute_is_explained(name):
    estimator, _ = fitted(name)
    public = {key for key in dir(estimator) if key.endswith("_") and not key.startswith("_")}
    assert "n_features_in_" in public and public <= set(entries(type(estimator)))
