"""Detection of a generator's mutation of an input that could not be fully copied."""

from collections import deque
from contextlib import suppress
from itertools import islice
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from maxent.features.snapshots import SCALAR_TYPES

_MAX_VALUE_COUNT = 100_000
_MAX_ARRAY_SIZE = 1_000_000  # A larger array is sampled.
_ALWAYS_CHECKED_COUNT = 8


class MutationCheck:
    """Records the state of the first inputs of a stream, then of inputs 16, 32, 64 and so on.

    Each record is verified when the next is made, and at the end of the stream. Added members and
    values that replace None are allowed, since a corpus may grow and an attribute may be lazy.
    """

    def __init__(self) -> None:
        self._input_count = 0
        self._states: list[tuple[Any, dict[Any, Any]]] = []

    def add_input(self, x: Any) -> None:
        self._input_count += 1
        if self._input_count <= _ALWAYS_CHECKED_COUNT or self._input_count.bit_count() == 1:
            self.require_unchanged()
            self._record_state(x)

    def require_unchanged(self) -> None:
        states, self._states = self._states, []
        for container, recorded in states:
            current = _read_members(container)
            for key, old in recorded.items():
                new = current.get(key)
                is_equal = type(old) in SCALAR_TYPES and type(new) is type(old) and new == old
                if not (old is None or new is old or is_equal):
                    raise ValueError(
                        f"An iterator of inputs reused the same {type(container).__name__} object, "
                        f"and changed its {key!r} after yielding it. That object is too large to "
                        "copy or hashes by identity. Yield new objects for each input. If the "
                        "change does not affect the features, pass a list instead of the iterator."
                    )

    def _record_state(self, x: Any) -> None:
        pending, visited, value_count = deque([x]), set(), 0
        while pending and value_count < _MAX_VALUE_COUNT:
            if id(value := pending.popleft()) not in visited:
                visited.add(id(value))
                self._states.append((value, members := _read_members(value)))
                value_count += len(members) + 1
                pending += (item for item in members.values() if type(item) not in SCALAR_TYPES)


def _read_members(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(islice(value, _MAX_VALUE_COUNT)))
    if isinstance(value, dict | MappingProxyType):
        return dict(islice(value.items(), _MAX_VALUE_COUNT))
    if isinstance(value, set):
        return dict.fromkeys(value, True)
    if isinstance(value, type | ModuleType | pd.DataFrame):
        return {}
    if hasattr(type(value), "tolist"):
        with suppress(TypeError, RuntimeError):  # A tensor may not support the conversion.
            array = np.asarray(value)
            return {"values": array.flat[:: array.size // _MAX_ARRAY_SIZE + 1].tobytes()}
    state: Any = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return (attributes or {}) | (slots or {})
