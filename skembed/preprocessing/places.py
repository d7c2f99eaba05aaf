"""The features of a place: a piecewise-linear encoding in two dimensions, at several scales.

Square grids are laid over the map, each with cells half as wide as the one before, or narrower. In
each grid, a place has a weight of 1, which it shares among the four corners of its cell by how near
it is to each (bilinear interpolation). A linear model of those shares draws a continuous map.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.ops import NUMPY, Array, Ops
from .._utils.records import stored_as
from .._utils.ridge import Design, LinearMap

# The usual words for the north and east coordinates, and whether they mean degrees.
_WORDS = ("lat(itude)?", "lon(g(itude)?)?|lng", True), ("northing", "easting", False)
# A grid reaches so many cells from (0, 0) each way. With the number of the grid, a corner's row and
# column then fit into one int64.
_REACH, _MAX_GRIDS = 2**27, 32
# The first grid has about so many cells across the places.
_FIRST_CELLS = 4
# A finer grid is used if the places fill so many times as many of its cells.
_MIN_GROWTH = 1.3
# With this factor a place's shares have a length near 1, as the features of a text have.
_GAIN = 0.5


def named_places(names: Mapping[int, str]) -> Iterator[tuple[tuple[int, int], bool]]:
    """The positions of the columns whose ``names`` differ only in a word for north and a word for
    east; and whether those words mean degrees."""
    free = {j: name.casefold() for j, name in names.items()}
    for *words, is_degrees in _WORDS:
        north, east = (
            {
                (name[: match.start()], name[match.end() :]): j
                for j, name in free.items()
                for match in re.finditer(word, name)
            }
            for word in words
        )
        for rest in (rest for rest in north if rest in east):
            if free.pop(north[rest], None) and free.pop(east[rest], None):
                yield (north[rest], east[rest]), is_degrees


def is_in_degrees(places: np.ndarray) -> bool:
    """Whether at most a tenth of the places (n_rows, 2) lie beyond latitudes and longitudes."""
    return bool((np.abs(places) > [90, 360]).any(axis=1).mean() <= 0.1)


def _rates(places: np.ndarray) -> np.ndarray:
    """For each grid, its cells in one unit northwards. They go from the extent of the
    ``places`` down to the distances between them, and skip the scales at which nothing changes."""
    span = np.subtract(*np.quantile(places, [0.99, 0.01], axis=0)).max()
    rates, n_filled = [], 0
    for rate in 2.0 ** (np.arange(_MAX_GRIDS) - np.frexp(span / _FIRST_CELLS)[1]):
        n_cells = len(pd.unique(np.floor(places * rate) @ [1, 1j]))
        if n_cells >= _MIN_GROWTH * n_filled:
            rates.append(rate)
            n_filled = n_cells
        if _MIN_GROWTH * n_filled > len(places):
            break
    return np.array(rates)


@stored_as("place_grid")
class PlaceGrid:
    """The grids of one pair of columns. All start at (0, 0), so they say nothing of any row."""

    # Of the north and the east coordinate.
    positions: tuple[int, int]
    # Of shape (n_grids, 2): how many cells each grid has in one unit of each coordinate.
    rates: np.ndarray
    # Of shape (n_grids,): after so many cells eastwards a grid repeats, as longitudes do.
    periods: np.ndarray
    # The sorted numbers of the corners that have a weight.
    corners: np.ndarray

    @classmethod
    def fit(cls, positions: tuple[int, int], places: np.ndarray) -> Self:
        """Grids that suit these ``places`` (n_places, 2). They have no corners yet."""
        rates = east = _rates(places)
        periods = np.full(len(rates), 2 * _REACH)
        if is_in_degrees(places):
            # Towards the poles, a degree of longitude gets shorter.
            length = max(round(math.cos(math.radians(np.median(places[:, 0]))), 1), 0.1)
            periods = np.ceil(360 * length * rates).clip(1, _REACH).astype(np.int64)
            east = periods / 360
        return cls(positions, np.c_[rates, east], periods, np.empty(0, np.int64))

    def _around(self, ops: Ops[Array], places: Array) -> tuple[Array, Array]:
        """The numbers of the corners around each place, and its share in each. Both are flat, in
        the order (4, n_grids, n_places)."""
        cells = ops.permute(places, 1, 0)[:, None, :] * ops.constant(self.rates.T[..., None])
        low = ops.xp.floor(ops.clip(ops.fill(cells, ops.gaps(cells), 0) + 0, -_REACH, _REACH))
        sides = ops.stack([low, low + 1])
        nearness, sides = ops.clip(1 - ops.xp.abs(cells - sides), 0, 1), ops.cast(sides, np.int64)
        grids = ops.constant(np.arange(len(self.rates))[:, None])
        north = (sides[:, 0, None, ...] * _MAX_GRIDS + grids) * (2 * _REACH)
        corners = north + sides[:, 1, ...] % ops.constant(self.periods[:, None])
        shares = nearness[:, 0, None, ...] * nearness[:, 1, ...]
        return ops.reshape(corners, -1), ops.reshape(shares, -1)

    def with_corners(self, places: np.ndarray, min_rows: float, limit: int) -> Self:
        """The grids, with every corner in which ``min_rows`` of the rows' ``places`` have a share.
        If that would add more than ``limit``, only the commonest are added."""
        corners, shares = self._around(NUMPY, places)
        counts = pd.Series(corners[shares > 0]).value_counts().iloc[:limit]
        return replace(self, corners=np.union1d(self.corners, counts.index[counts >= min_rows]))

    def encode(self, ops: Ops[Array], places: Array) -> tuple[Array, Array]:
        """As ``_around``, with indices into ``corners``. A gap has no share in any corner."""
        corners, shares = self._around(ops, places)
        indices, is_known = ops.find(self.corners, corners)
        shares = ops.xp.where(is_known & (shares > 0), shares * _GAIN, 0)
        return indices, ops.cast(shares, np.float32)

    def design(self, places: np.ndarray) -> Design:
        """A row for each of the ``places`` (n_places, 2), and a column for each corner."""
        indices, shares = self.encode(NUMPY, places)
        n_shares = 4 * len(self.rates)
        shares, indices = (x.reshape(n_shares, -1).T.ravel() for x in (shares, indices))
        starts = np.arange(len(places) + 1) * n_shares
        matrix = sparse.csr_array((shares, indices, starts), (len(places), len(self.corners)))
        return Design(np.empty((len(places), 0), np.float32), matrix)

    def bounds(self) -> np.ndarray:
        """The south-west and north-east ends, (2, 2), of the area that has nearly all corners."""
        rows, east = np.divmod(self.corners, 2 * _REACH)
        north, grids = np.divmod(rows, _MAX_GRIDS)
        turns = east / self.periods[grids]
        # Around their circular mean, so that the date line does not cut the area in two.
        turns -= np.round(turns - np.angle(np.exp(2j * np.pi * turns).mean()) / (2 * np.pi))
        points = np.c_[north, turns * self.periods[grids]] / self.rates[grids]
        return np.asarray(np.quantile(points, [0.01, 0.99], axis=0))


@stored_as("place_projection")
class PlaceProjection(LinearMap[PlaceGrid]):
    """A linear map of a place's shares in the corners. A gap gives the ``bias``, and so does a
    place that is far from all corners."""
