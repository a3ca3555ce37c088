"""Copying values whose producer, a feature function or an iterator, may overwrite them."""

from collections.abc import Callable, Iterable, Mapping, Set
from copy import copy
from operator import is_
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

SCALAR_TYPES = frozenset(
    {type(None), bool, int, float, str, bytes, *np.sctypeDict.values()} - {np.object_, np.void}
)
are_scalar_types = SCALAR_TYPES.issuperset


def snapshot_value(value: Any) -> Any:
    """Return an equivalent feature value that shares no mutable container with `value`."""
    # This runs once per call of a feature function, so the commonest types come first.
    value_type = type(value)
    if value_type is dict:
        if are_scalar_types(map(type, value.values())):
            return value.copy()
    elif value_type in SCALAR_TYPES:
        return value
    elif isinstance(value, list):
        is_flat = are_scalar_types(map(type, value))
        return list(value) if is_flat else list(map(snapshot_value, value))
    elif isinstance(value, tuple):
        if are_scalar_types(map(type, value)):
            return value
        members = tuple(map(snapshot_value, value))
        return value if all(map(is_, members, value, strict=True)) else members
    elif isinstance(value, Set):
        return value if isinstance(value, frozenset) else set(value)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        return np.fromiter(map(snapshot_value, value.flat), object).reshape(value.shape)
    elif not isinstance(value, Mapping):
        return copy_input(value)
    elif are_scalar_types(map(type, value.values())):
        return dict(value)
    return {key: snapshot_value(member) for key, member in value.items()}


def copy_input(x: Any) -> Any:
    """Return a shallow copy of `x`, of the same type, if it is mutable.

    Python marks mutable values by making them unhashable. `InputCopier` copies members too.
    """
    if type(x) is MappingProxyType:
        return MappingProxyType(dict(x))
    return copy(x) if type(x).__hash__ is None else x


def is_materialized(items: Any) -> bool:
    """Return whether all of `items` exist at once, so that reading one cannot overwrite another."""
    return isinstance(items, (list, tuple, str, np.ndarray, pd.Series))


def materialize_items(
    items: Iterable[Any], copy_item: Callable[[Any], Any] = snapshot_value
) -> list[Any]:
    """Return `items` as a list. Lazily produced items are copied before the next is requested."""
    if is_materialized(items):
        return list(items)
    copies = list(map(copy_item, items))
    finish_copying(copy_item)
    return copies


def finish_copying(copy_item: Callable[[Any], Any]) -> None:
    """Call `copy_item.require_unchanged`, if that method exists, after the last item."""
    if require_unchanged := getattr(copy_item, "require_unchanged", None):
        require_unchanged()
