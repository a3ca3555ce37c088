"""Canonical feature names for keys that are not strings."""

from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

_have_canonical_reprs = frozenset({str, int, type(None)}).issuperset


def format_key(key: Any) -> str:
    """Return the name of `key`, which is the same for all equal keys and in every process.

    >>> format_key((np.str_("of"), 2.0, frozenset("ba")))
    "('of', 2, frozenset({'a', 'b'}))"
    """
    if type(key) is str or type(key) is int:
        return str(key)
    if type(key) is tuple and _have_canonical_reprs(map(type, key)):
        return repr(key)
    if isinstance(key, bytes):
        return decode_bytes(key)
    return _format_member(key, is_nested=False)


def decode_bytes(value: bytes) -> str:
    """Decode UTF-8. Invalid bytes become escape sequences, so distinct values stay distinct."""
    return value.decode("utf-8", "backslashreplace")


def unwrap_scalar(value: Any) -> Any:
    """Return the Python scalar in a NumPy scalar or a 0-d array or tensor; otherwise `value`."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def _format_member(key: Any, is_nested: bool = True) -> str:
    if isinstance(key, np.datetime64) and isinstance(key.item(), int):
        key = key.astype("datetime64[us]")  # With a finer unit, `item` returns an integer.
    if isinstance(key, np.timedelta64) and isinstance(key.item(), int):
        key = key.astype("timedelta64[us]")
    match key := unwrap_scalar(key):
        case str():
            return str.__repr__(key) if is_nested else str.__str__(key)
        case Real() | Decimal():
            number: Any = key
            is_integer = number == number and abs(number) != np.inf and number == int(number)
            return repr(int(number) if is_integer else float(number))
        case tuple():
            return f"({', '.join(map(_format_member, key))}{',' * (len(key) == 1)})"
        case frozenset() | set():
            return f"frozenset({{{', '.join(sorted(map(_format_member, key)))}}})"
        case list() | np.ndarray():
            return f"[{', '.join(map(_format_member, key))}]"
        case complex() if not key.imag:
            return _format_member(key.real)
        case datetime() if key.tzinfo:
            return str(key.astimezone(UTC))
        case pd.Timedelta() if not key.nanoseconds:
            return str(key.to_pytimedelta())
        case date() | timedelta():
            return str(key)
    key_type: Any = type(key)
    if is_dataclass(key_type):
        names = [field.name for field in fields(key_type) if field.compare]
        members = (f"{name}={_format_member(getattr(key, name))}" for name in names)
        return f"{type(key).__qualname__}({', '.join(members)})"
    has_repr = key_type.__repr__ is not object.__repr__
    if not has_repr and key_type.__str__ is object.__str__ and key_type.__eq__ is not object.__eq__:
        raise ValueError(
            f"A feature key contains an instance of {key_type.__name__}, whose default repr "
            "differs between equal instances. Define __repr__, or use a string or a tuple."
        )
    return repr(key) if is_nested and has_repr else str(key)
