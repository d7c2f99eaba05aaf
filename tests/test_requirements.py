"""Every lower bound that users see is a version that CI installs."""

import configparser
import re
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_the_oldest_constraints_are_the_lower_bounds():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    listed = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    bounds = dict(re.findall(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", "\n".join(listed)))
    pins = dict(re.findall(r"([\w-]+)==([\d.]+)", (ROOT / "constraints-oldest.txt").read_text()))
    assert "torch" in bounds
    assert {k: Version(v) for k, v in bounds.items()} == {k: Version(pins[k]) for k in bounds}
