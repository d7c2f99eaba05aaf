"""The one way in which held-out rows decide between candidates, such as two scalers.

A stage fits each candidate on some folds, and gives ``choose`` its losses on the rows of the
others. It splits the rows by ``Folds.for_choices``, so groups and copies of a row stay together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd


class Margin(NamedTuple):
    """By how much a candidate's loss must be lower, for it to replace a simpler candidate."""

    standard_errors: float
    # Of its own loss. Less is too little to matter, however sure it is.
    share: float = 0.0


# By what is chosen.
MARGINS = {
    "link": Margin(2, 0.002),
    "scaler": Margin(1),
    "text": Margin(1),
    "place": Margin(2),
    "scores' penalty": Margin(0, 0.002),
    "relevance": Margin(2),
    "all columns alike": Margin(1),
    "fresh linear model": Margin(2),
    "level": Margin(1, 0.002),
    "shared times": Margin(2),
    "total's slope": Margin(1),
    "source's differences": Margin(2),
    "changed target": Margin(2, 0.03),
    "refit": Margin(1.5, 0.005),
}


def choose(what: str, losses: Sequence[np.ndarray], clusters: np.ndarray) -> int:
    """The index of the simplest candidate that the best one does not beat by ``MARGINS[what]``.

    Parameters
    ----------
    what : str
        A key of ``MARGINS``.
    losses : sequence of arrays of shape (n_rows,)
        Each candidate's weighted loss on the same held-out rows, from the simplest candidate on.
    clusters : array of shape (n_rows,)
        Rows with equal entries, such as those of one group, are not independent. They count as one
        observation in the standard error.
    """
    margin, lowest = MARGINS[what], min(losses, key=np.sum)
    codes, distinct = pd.factorize(clusters)

    def is_beaten(own: np.ndarray) -> bool:
        gains = own - lowest
        variance = np.square(np.bincount(codes, gains - gains.mean())).sum()
        error = np.sqrt(variance * len(distinct) / (len(distinct) - 1))
        return bool(gains.sum() > max(margin.standard_errors * error, margin.share * lowest.sum()))

    return next(i for i, own in enumerate(losses) if len(distinct) < 2 or not is_beaten(own))
