"""Detection of lists of dicts that a fit must read as the rows of a table."""

from collections.abc import Mapping
from itertools import chain
from operator import methodcaller
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from maxent.features.schema import are_identifiers

_NUMERIC_TYPES = int, float, np.integer, np.floating, np.bool_


def needs_table(rows: Any, unpenalized: bool) -> bool:
    """Return whether `rows` are records that would give a wrong fit if read as feature values.

    Records have the same string keys, and scalar values. Identifiers would each get a weight. In
    an `unpenalized` fit, None would count as 0, and a text key would have no base level.
    """
    if not (isinstance(rows, list) and rows and isinstance(rows[0], Mapping)):
        return False
    keys = rows[0].keys()
    if not all(isinstance(key, str) for key in keys):
        return False
    try:
        is_affected = unpenalized or any(_is_identifier_key(rows, key) for key in keys)
        if not (is_affected and all(row.keys() == keys for row in rows)):
            return False
    except AttributeError:  # A later row is not a mapping.
        return False
    values = list(chain.from_iterable(row.values() for row in rows))
    value_types = {
        value_type
        for value_type in set(map(type, values))
        if not issubclass(value_type, _NUMERIC_TYPES)
    }
    if not value_types:
        return bool(pd.isna(values).any())
    return all(issubclass(value_type, str | NoneType) for value_type in value_types)


def _is_identifier_key(rows: list[Any], key: str) -> bool:
    if not isinstance(rows[0][key], str | NoneType):
        return False
    for sample, min_distinct_ratio in (
        (rows[:100], 0.5),
        (rows[:1000], 0.8),
        (rows, 0),
    ):  # Small samples reject most keys early.
        cells = [
            cell for cell in map(methodcaller("get", key), sample) if isinstance(cell, str) and cell
        ]
        if len(set(cells)) < min_distinct_ratio * len(cells):
            return False
    return are_identifiers(len(set(cells)), len(cells))
