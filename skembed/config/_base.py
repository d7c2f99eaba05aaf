"""What all configs share."""

from typing import ClassVar

from .._persistence.state import Stored
from .._utils import rules
from .._utils.limits import MAX_WIDTH, check_width

SIZE = rules.integer(1)
AUTO_SIZE = SIZE | rules.one_of("auto")


class Config(Stored):
    _rules: ClassVar[dict[str, rules.Rule]] = {}


def check_config(config: Config) -> None:
    for name, rule in config._rules.items():
        rule.check(getattr(config, name), name, type(config).__name__)
        if rule in (SIZE, AUTO_SIZE) and getattr(config, name) != "auto":
            check_width(name, getattr(config, name), MAX_WIDTH)
