"""Copying of the inputs that a generator yields, since it may mutate them or their members."""

from collections import UserDict, deque
from collections.abc import Callable, Mapping, Sized
from copy import copy
from dataclasses import fields, is_dataclass
from operator import is_
from types import MappingProxyType
from typing import Any

import numpy as np

from maxent.features.mutation_check import MutationCheck
from maxent.features.snapshots import SCALAR_TYPES, copy_input

MAX_NESTED_SIZE = 2_000  # The maximum value count of a copied member. A larger one is shared.
_MAX_CACHE_SIZE = 10_000


class _SizeExceeded(Exception):
    pass


class InputCopier:
    """Copies the inputs of one stream, keeping their types, for the user's functions to read later.

    Members are copied recursively up to `MAX_NESTED_SIZE`, because an input such as
    ``(corpus, index)`` may refer to far more data than its feature function reads. Objects that
    hash by identity are never copied, because they may be keys. A change in an object that is not
    copied raises ValueError.
    """

    def __init__(self) -> None:
        # Both dicts reference the originals, so that their ids are not reused.
        self._large_members: dict[int, Any] = {}
        self._cache: dict[int, tuple[Any, list[Any], list[Any], Any]] = {}
        self._mutation_check = MutationCheck()
        self._remaining_size = 0

    def __call__(self, x: Any) -> Any:
        if type(x) in SCALAR_TYPES:
            return x
        if not _hashes_by_identity(x):
            keys, members = _split_members(x)
            x = _rebuild_container(x, keys, members, _map_members(self._copy_member, members))
        self._mutation_check.add_input(x)
        return x

    def require_unchanged(self) -> None:
        """Raise ValueError if the stream, which has ended, changed an object that is shared."""
        self._mutation_check.require_unchanged()

    def _copy_member(self, member: Any) -> Any:
        if id(member) in self._large_members:
            return member
        self._remaining_size = MAX_NESTED_SIZE
        try:
            return self._copy_recursively(member)
        except _SizeExceeded, RecursionError:
            self._large_members[id(member)] = member
            return member

    def _copy_recursively(self, value: Any) -> Any:
        """Return a copy of `value`, reusing the cached copy if `value` is unchanged."""
        if type(value) in SCALAR_TYPES or _hashes_by_identity(value):
            return value
        self._remaining_size -= _count_values(value)
        if self._remaining_size < 0:
            raise _SizeExceeded
        keys, members = _split_members(value)
        copies = _map_members(self._copy_recursively, members)
        if cached := self._cache.get(id(value)):
            _, cached_keys, cached_copies, snapshot = cached
            if members and keys == cached_keys and _are_identical(copies, cached_copies):
                return snapshot
            if not members and _are_equal_arrays(value, snapshot):
                return snapshot
        if len(self._cache) == _MAX_CACHE_SIZE:
            self._cache.clear()
        snapshot = _rebuild_container(value, keys, members, copies)
        self._cache[id(value)] = value, keys, copies, snapshot
        return snapshot


def _hashes_by_identity(value: Any) -> bool:
    hash_function: object = type(value).__hash__
    return hash_function is object.__hash__


def _count_values(value: Any) -> int:
    if hasattr(value, "shape"):
        return int(np.prod(value.shape))
    return len(value) if isinstance(value, Sized) else 1


def _split_members(value: Any) -> tuple[list[Any], list[Any]]:
    """Return the keys or attribute names of a container, if it has any, and its members."""
    if isinstance(value, list | tuple | deque):
        return [], list(value)
    if isinstance(value, Mapping):
        return list(value), list(value.values())
    if is_dataclass(value):
        names = [field.name for field in fields(value) if hasattr(value, field.name)]
    else:
        names = [] if isinstance(value, Sized) else list(getattr(value, "__dict__", ()))
    return names, [getattr(value, name) for name in names]


def _rebuild_container(value: Any, keys: list[Any], members: list[Any], copies: list[Any]) -> Any:
    """Return a copy of `value` with its `members` replaced by `copies`."""
    if _are_identical(members, copies):
        return copy_input(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), copies)
    if isinstance(value, MappingProxyType):
        return MappingProxyType(dict(zip(keys, copies, strict=True)))
    if isinstance(value, Mapping) and not isinstance(value, dict | UserDict):
        return copy_input(value)  # Its copy may write through to the original's storage.
    result = copy(value)
    for key, member in zip(keys or range(len(copies)), copies, strict=True):
        if isinstance(result, list | deque | dict | UserDict):
            result[key] = member
        else:
            object.__setattr__(result, str(key), member)  # A dataclass may be frozen.
    return result


def _map_members(function: Callable[[Any], Any], members: list[Any]) -> list[Any]:
    return members if SCALAR_TYPES.issuperset(map(type, members)) else list(map(function, members))


def _are_identical(first: list[Any], second: list[Any]) -> bool:
    return first is second or (
        len(first) == len(second) and all(map(is_, first, second, strict=True))
    )


def _are_equal_arrays(value: Any, snapshot: Any) -> bool:
    return (
        type(value) is np.ndarray
        and (value.shape, value.dtype) == (snapshot.shape, snapshot.dtype)
        and value.tobytes() == snapshot.tobytes()
    )
