"""Tables in, typed columns out: the only code that knows the input containers."""

from .cells import Column, Key, Markers, category_key, distinct
from .containers import read_table
from .files import warn_of_file_faults
from .roles import (
    CATEGORICAL,
    NUMERICAL,
    TAGS,
    TIME,
    VECTOR,
    declared_roles,
    infer_role,
    merge_roles,
)
from .schema import ColumnSpec, Schema
from .table import CachedTable, Table, find_column
from .target import Target, read_target, read_weights
from .times import NAIVE, UNITS_PER_SECOND, TimeFormat, Timestamps, merge_zones, zone_name
