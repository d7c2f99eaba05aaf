"""The encoding of a place, and the names by which places are found."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

from skembed.preprocessing.places import PlaceGrid, named_places

RNG = np.random.default_rng(0)
METRES = RNG.uniform(0, 4000, (300, 2)) + np.array([5e6, -3e3])


def grid_of(places, min_rows=1, limit=10**6):
    return PlaceGrid.fit((0, 1), places).with_corners(places, min_rows, limit)


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["lat", "lng"], [(0, 1)]),
        (["LONGITUDE", "price", "Latitude"], [(2, 0)]),
        (["pickup_latitude", "dropoffLon", "pickup_longitude", "dropoffLat"], [(0, 2), (3, 1)]),
        (["Easting (m)", "Northing (m)"], [(1, 0)]),
        (["lat_1", "lat_2", "long_2"], [(1, 2)]),
        (["relative_lat", "relative_lon"], [(0, 1)]),
        (["lat", "lon", "lng"], [(0, 2)]),
        (["latency", "length", "long_term", "plate", "x", "y"], []),
    ],
)
def test_pairs_are_found_by_their_names(names, pairs):
    assert [pair for pair, _ in named_places(dict(enumerate(names)))] == pairs


def test_one_grid_interpolates_as_scipy_does():
    grid = PlaceGrid((0, 1), np.array([[0.5, 0.25]]), np.array([100]), np.empty(0, np.int64))
    places = RNG.uniform(0, [6, 8], (200, 2))
    grid, values = grid.with_corners(places, 1, 100), RNG.normal(size=(4, 3))
    expected = RegularGridInterpolator(([0, 2, 4, 6], [0, 4, 8]), values)(places)
    np.testing.assert_allclose(2 * grid.design(places).sparse @ values.ravel(), expected, atol=1e-6)


@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(-4, 0.5))
def test_a_place_has_the_same_weight_in_every_grid_and_goes_round_the_globe(north, east, power):
    places = np.random.default_rng(0).normal([north, east], 10**power, (60, 2))
    grid = grid_of(places)
    matrix = grid.design(places).sparse
    np.testing.assert_allclose(matrix.sum(axis=1), len(grid.rates) / 2, rtol=1e-5)
    assert abs(grid.design(places - [0, 360]).sparse - matrix).max() < 1e-5


def test_gaps_and_far_places_have_no_features():
    others = np.array([[np.nan, 0], [5e6, np.nan], [0, 0], [1e300, -1e300]])
    assert grid_of(METRES).design(others).sparse.count_nonzero() == 0


@pytest.mark.parametrize("min_rows", [2, 10])
def test_every_corner_has_enough_rows(min_rows):
    n_rows = (grid_of(METRES, min_rows).design(METRES).sparse > 0).sum(axis=0)
    assert n_rows.min() == min_rows


def test_the_limit_keeps_the_commonest_corners():
    every, some = ((grid_of(METRES, 1, n).design(METRES).sparse > 0).sum(axis=0) for n in (999, 20))
    assert sorted(some) == sorted(every)[-20:]


def test_two_far_towns_get_grids_as_fine_as_one():
    town = RNG.normal([40.7, -74], 0.02, (400, 2))
    both = np.r_[town, town + np.array([-6.7, -44]), np.zeros((5, 2))]
    one, two = (grid_of(places).rates[:, 0] for places in (town, both))
    assert two.max() >= one.max() / 2 and len(two) <= len(one) + 3


def test_the_bounds_do_not_break_at_the_date_line():
    places = np.r_[RNG.uniform([-18, 179], [-16, 181], (900, 2)), np.zeros((2, 2))]
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    (south, west), (north, east) = grid_of(places, 2).bounds()
    np.testing.assert_allclose(
        [south, north, west % 360, east - west], [-18, -16, 179, 2], atol=0.6
    )
