"""examples/http_service.py, on a loopback port of its own."""

import math
import runpy
from pathlib import Path

import pytest
from helpers import fitted

pytest.importorskip("fastapi")
SERVICE = runpy.run_path(Path(__file__).parents[1] / "examples" / "http_service.py")
ROW = {"age": 30, "city": None, "when": "2022-03-01", "income": 1e4, "member": True, "visits": 2}


def test_good_requests_are_answered_and_bad_ones_name_the_field():
    model, _ = fitted("regressor")
    bad = {
        "age": ROW | {"age": "old"},
        "when": ROW | {"when": "soon"},
        "city": ROW | {"city": ["Oslo"]},
        "income": ROW | {"income": 10**400},
        "visits": {key: value for key, value in ROW.items() if key != "visits"},
    }
    one, two, *refused = SERVICE["demonstrate"](
        SERVICE["make_app"](model), [ROW | {"colour": 1}, [ROW, ROW], *bad.values()]
    )
    assert one == (200, {"predictions": model.predict(ROW).tolist()})
    assert two == (200, {"predictions": model.predict([ROW, ROW]).tolist()})
    for field, (status, body) in zip(bad, refused, strict=True):
        assert status == 422 and f"'{field}'" in body["detail"]


def test_a_body_that_is_no_row_is_refused():
    answers = SERVICE["demonstrate"](
        SERVICE["make_app"](fitted("regressor")[0]), [math.nan, [math.inf]]
    )
    assert [status for status, _ in answers] == [422, 422]
