"""Docstring text that several classes share."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_SHARED = {
    "embedding_config": """
    embedding_config : str, dict or config object, optional
        For example ``"periodic"``, ``{"embedding_type": "periodic", "d_embedding": 8}`` or
        ``PeriodicEmbeddings(8)``. A type's name means its config with the defaults. By default, the
        embedding is piecewise with 48 bins, and every column gets 8 coordinates.
    """,
    "monotonic_cst": """
    monotonic_cst : list or dict, optional
        For each numerical column, 1 if the prediction must never fall as the column rises, -1 if
        it must never rise, and 0 if it is free. A dict names the constrained columns. With two
        classes, the prediction is the probability of ``classes_[1]``.
    """,
    "power": """
    power : float, default=1.5
        For ``loss="tweedie"``: the variance grows as this power of the mean. It lies between 1,
        which would be Poisson, and 2, which would be gamma.
    """,
    "n_features": """
    n_features : int
        The number of columns.
    """,
    "d_embedding": """
    d_embedding : int, default=16
        The width of each column's vector.
    """,
    "relu": """
    activation : str, default="relu"
        Applied last; see ``LinearEmbeddings``.
    """,
    "columns_in": """
    n_features_in_ : int
        The number of columns at ``fit``.
    feature_names_in_ : ndarray of str
        Their names, if they had names.
    """,
}


def shares_text(name: str) -> Callable[[Class], Class]:
    """Offer all that follows the first heading of a class's docstring to others, as ``{name}``."""

    def decorate(cls: Class) -> Class:
        docstring = textwrap.indent(inspect.cleandoc(cls.__doc__ or ""), "    ")
        _SHARED[name] = docstring.partition("--\n")[2]
        return cls

    return decorate


def with_shared_text(cls: Class) -> Class:
    """Replace each line ``{name}`` of a class's docstring by that text."""

    def text(line: re.Match[str]) -> str:
        # Python 3.13 strips a docstring's indent.
        return re.sub(r"(?m)^    ", line[1], _SHARED[line[2]].strip("\n").rstrip())

    cls.__doc__ = cls.__doc__ and re.sub(r"(?m)^( *)\{(\w+)\}$", text, cls.__doc__)
    return cls
