"""The conversion of Python values to named features.

Values are read in batches grouped by type, so that the loops over them run inside ``map`` and
NumPy.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from decimal import Decimal
from functools import cache
from itertools import chain, compress, repeat
from numbers import Real
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from maxent.arrays import BoolArray, IntArray
from maxent.features.blocks import (
    UNNAMED_VECTOR_KEY,
    FeatureBlocks,
    ValueTypes,
    create_vector_names,
    describe_invalid_value,
    is_invalid_value,
)
from maxent.features.keys import decode_bytes, format_key
from maxent.features.matrix_builder import SparseMatrixBuilder

type Keys = str | list[str] | None  # One key for all values, one for each, or none.

_NONE, _NUMBER, _TEXT, _BYTES, _MAPPING, _LIST, _SET, _TUPLE, _ARRAY, _OTHER = range(10)


@cache
def _classify_type(cls: type) -> int:
    for category, bases in (
        (_NONE, type(None)),
        (_NUMBER, (Real, np.bool_, Decimal)),
        (_TEXT, str),
        (_BYTES, bytes),
        (_MAPPING, Mapping),
        (_LIST, list),
        (_SET, Set),
        (_TUPLE, tuple),
        (_ARRAY, np.ndarray),
    ):
        if issubclass(cls, bases):
            return category
    return _OTHER


def _classify_values(values: Iterable[Any]) -> set[int]:
    return set(map(_classify_type, set(map(type, values))))


def is_number(value: Any) -> bool:
    return _classify_type(value.__class__) == _NUMBER


def format_level(level: Any) -> str:
    """Format a level so that 3 and 3.0 (from a column with missing values) have the same name."""
    is_integer = isinstance(level, float | np.floating) and level.is_integer()
    return str(int(level) if is_integer else level)


class ValueReader:
    """Collects the features of `n_rows` rows. `format_location` describes a row in messages."""

    def __init__(
        self,
        n_rows: int,
        format_location: Callable[[int], str],
        value_types: ValueTypes | None = None,
    ) -> None:
        self._value_types = value_types or ValueTypes()
        self._format_key: Callable[[Any], str] = (
            str if self._value_types.uses_format_1_names else format_key
        )
        self._current_function: str | None = None
        self._source_by_name: dict[str, int] = {}
        self.reset_rows(n_rows, format_location)

    def reset_rows(self, n_rows: int, format_location: Callable[[int], str]) -> None:
        """Discard the rows read so far, and start `n_rows` new rows from the same source."""
        self._builder, self._format_location = SparseMatrixBuilder(n_rows), format_location

    def add_values(
        self, start: int, values: Any, function_name: str | None = None, source: int = 0
    ) -> None:
        """Read a list of values, or the rows of a numeric array, beginning at row `start`.

        `function_name` identifies their producer. `source` distinguishes functions of one name.
        """
        self._builder.source_index, self._current_function = source, function_name
        rows = np.arange(start, start + len(values), dtype=np.int32)
        if isinstance(values, list):
            self._read_values(rows, None, values, is_top_level=True)
        else:
            self._read_vectors(rows, UNNAMED_VECTOR_KEY, values)
        self._builder.require_projected_memory(start + len(values))

    def build_blocks(self, warn_on_shared_names: bool = False) -> FeatureBlocks:
        """Return the features read, optionally warning of names that several functions return."""
        return FeatureBlocks(
            self._builder.n_rows,
            self._builder.build_blocks(warn_on_shared_names),
            self._value_types,
        )

    def _read_values(
        self, rows: IntArray, keys: Keys, values: list[Any], is_top_level: bool = False
    ) -> None:
        category_by_type = {cls: _classify_type(cls) for cls in set(map(type, values))}
        if len(distinct := sorted(set(category_by_type.values()))) > 1:
            codes = np.fromiter(
                map(category_by_type.__getitem__, map(type, values)), np.int8, len(values)
            )
            for category in distinct:
                self._read_values(
                    *_select_subset(codes == category, rows, keys, values), is_top_level
                )
        elif distinct and (category := distinct[0]) != _NONE:
            if category == _BYTES:
                category, values = _TEXT, list(map(decode_bytes, values))
            if is_top_level and category in (_NUMBER, _TEXT) and self._current_function is not None:
                keys = self._register_function_name()
            elif is_top_level and category == _NUMBER:
                category, values = _LIST, [[value] for value in values]
            readers: dict[int, Callable[[IntArray, Keys, list[Any]], None]] = {
                _NUMBER: self._read_numbers,
                _TEXT: self._read_text,
                _MAPPING: self._read_mappings,
                _LIST: self._read_lists,
                _SET: self._read_sets,
                _TUPLE: self._read_tuples,
                _ARRAY: self._read_arrays,
            }
            readers.get(category, self._raise_unsupported_type)(rows, keys, values)

    def _read_numbers(self, rows: IntArray, keys: Keys, values: list[Any]) -> None:
        if keys is None:
            self._raise_unsupported_type(rows, keys, values)
        try:
            numbers = np.fromiter(values, float, len(values))
        except OverflowError:
            numbers = np.array([value if abs(value) < 1e308 else np.inf for value in values], float)
        if (invalid_mask := is_invalid_value(numbers)).any():
            invalid_index = int(invalid_mask.argmax())
            self._raise_invalid_number(
                _get_key(keys, invalid_index), numbers[invalid_index], rows[invalid_index]
            )
        names = [keys] if isinstance(keys, str) else keys
        self._value_types.numeric_keys.update(names)
        codes = self._builder.intern_names(names, len(names))
        codes = codes.repeat(len(rows)) if isinstance(keys, str) else codes
        nonzero = slice(None) if numbers.all() else numbers != 0
        self._builder.add_entries(rows[nonzero], codes[nonzero], numbers[nonzero])

    def _read_text(self, rows: IntArray, keys: Keys, values: list[str]) -> None:
        if isinstance(keys, str):
            self._value_types.text_keys.add(keys)
            codes = self._builder.intern_names(values, len(rows), f"{keys}=")
        else:
            self._value_types.text_keys.update(keys or ())
            names = values if keys is None else map("=".join, zip(keys, values, strict=True))
            codes = self._builder.intern_names(names, len(rows))
        self._builder.add_entries(rows, codes, np.ones(len(rows)))

    def _read_mappings(self, rows: IntArray, keys: Keys, values: list[Mapping[Any, Any]]) -> None:
        if columns := _transpose_mappings(values):
            for key, column in columns.items():
                self._read_values(rows, _join_keys(keys, self._format_key(key)), column)
            return
        inner_keys = list(chain.from_iterable(values))
        inner = list(chain.from_iterable([value.values() for value in values]))
        if set(map(type, inner_keys)) != {str}:
            inner_keys = list(map(self._format_key, inner_keys))
        rows, outer = _repeat_for_members(rows, keys, values)
        self._read_values(rows, _join_keys(outer, inner_keys), inner)

    def _read_sets(self, rows: IntArray, keys: Keys, values: list[Any]) -> None:
        # Members are levels, even if numeric. They are sorted because set order varies by process.
        format_member = format_level if self._value_types.uses_format_1_names else format_key
        self._read_lists(rows, keys, [sorted(map(format_member, value)) for value in values])

    def _read_lists(self, rows: IntArray, keys: Keys, values: list[list[Any]]) -> None:
        inner = list(chain.from_iterable(values))
        if _NUMBER in (member_categories := _classify_values(inner)):
            rows, keys, values = self._extract_vectors(rows, keys, values)
            for index, value in enumerate(values):
                if _NUMBER in _classify_values(value):
                    raise ValueError(
                        f"{self._describe_value(rows[index], _get_key(keys, index))} is a list of "
                        f"numbers and non-numeric values: {value!r:.80}. Use a dict to name each."
                    )
            inner = list(chain.from_iterable(values))
        if _TUPLE in member_categories and not self._value_types.uses_format_1_names:
            # A tuple in a list is one conjunction, named as it would be as the key of a dict.
            inner = [format_key(item) if isinstance(item, tuple) else item for item in inner]
        self._read_values(*_repeat_for_members(rows, keys, values), inner)

    def _read_tuples(self, rows: IntArray, keys: Keys, values: list[tuple[Any, ...]]) -> None:
        if _NUMBER in _classify_values(chain.from_iterable(values)):
            rows, keys, values = self._extract_vectors(rows, keys, values)
        if len(set(map(len, values))) == 1:
            for index, column in enumerate(zip(*values, strict=True)):
                self._read_values(rows, _join_keys(keys, str(index)), list(column))
        elif values:
            self._read_mappings(rows, keys, [dict(enumerate(value)) for value in values])

    def _extract_vectors(
        self, rows: IntArray, keys: Keys, values: list[Any]
    ) -> tuple[IntArray, Keys, list[Any]]:
        """Read the sequences that hold only numbers as vectors, and return the others."""
        is_numeric = np.array([_classify_values(value) == {_NUMBER} for value in values])
        if is_numeric.any():
            vector_rows, vector_keys, vectors = _select_subset(is_numeric, rows, keys, values)
            self._read_arrays(vector_rows, vector_keys, [np.array(v, float) for v in vectors])
        return _select_subset(~is_numeric, rows, keys, values)

    def _read_arrays(self, rows: IntArray, keys: Keys, values: list[Any]) -> None:
        if all(array.ndim == 0 and array.dtype.kind in "biuf" for array in values):
            self._read_values(
                rows, keys, [array.item() for array in values], is_top_level=keys is None
            )
        elif any(array.dtype.kind in "OSTU" for array in values):
            container_type = tuple if keys is None else list
            self._read_values(
                rows, keys, [container_type(np.atleast_1d(array).tolist()) for array in values]
            )
        elif isinstance(keys, list):
            for key in dict.fromkeys(keys):
                key_rows, _, arrays = _select_subset(np.array(keys) == key, rows, keys, values)
                self._read_vectors(key_rows, key, arrays)
        else:
            self._read_vectors(rows, keys or UNNAMED_VECTOR_KEY, values)

    def _read_vectors(self, rows: IntArray, key: str, vectors: Any) -> None:
        length = self._value_types.vector_lengths.setdefault(key, vectors[0].size)
        for row, vector in zip(
            rows, vectors if isinstance(vectors, list) else vectors[:1], strict=False
        ):
            if vector.shape != (length,) or vector.dtype.kind not in "biuf":
                raise ValueError(
                    f"{self._describe_value(row, key)} has shape {vector.shape} and type "
                    f"{vector.dtype}. "
                    f"Expected a 1-D vector of real numbers, of length {length} in all rows."
                )
        table = np.asarray(vectors, dtype=float)
        if (invalid_mask := is_invalid_value(table)).any():
            row, column = np.argwhere(invalid_mask)[0]
            name = create_vector_names(key, length)[column]
            self._raise_invalid_number(name, table[row, column], rows[row])
        self._builder.add_vectors(rows, key, table)

    def _register_function_name(self) -> str:
        assert self._current_function is not None
        source = self._builder.source_index
        if self._source_by_name.setdefault(self._current_function, source) != source:
            raise ValueError(
                f"Two feature functions are named {self._current_function!r}, so their "
                "feature names would collide. "
                'Name them in a mapping, as in features={"first": f, "second": g}.'
            )
        return self._current_function

    def _describe_value(self, row: int, key: str | None) -> str:
        origin = (
            f" from {self._current_function!r}" if self._current_function not in (None, key) else ""
        )
        return f"The value{f' of {key!r}' if key else ''}{origin} for {self._format_location(row)}"

    def _raise_invalid_number(self, name: str | None, number: float, row: int) -> NoReturn:
        raise ValueError(
            f"{self._describe_value(row, name)} is {describe_invalid_value(number)} "
            "Replace the value, or use None to omit the feature."
        )

    def _raise_unsupported_type(self, rows: IntArray, keys: Keys, values: list[Any]) -> NoReturn:
        raise ValueError(
            f"{self._describe_value(rows[0], _get_key(keys, 0))} is {values[0]!r:.60}, of type "
            f"{type(values[0]).__name__}, which is unsupported. Expected a number, a bool, a "
            "string, an array or None, or a dict, list or tuple of those."
        )


def _transpose_mappings(mappings: list[Any]) -> dict[Any, list[Any]] | None:
    """Return the values by key if many dicts have the same keys. Most columns have one type."""
    if len(mappings) < 32 or len(set(map(len, mappings))) > 1 or set(map(type, mappings)) != {dict}:
        return None
    try:
        return {key: list(map(itemgetter(key), mappings)) for key in mappings[0]}
    except KeyError:
        return None


def _get_key(keys: Keys, index: int) -> str | None:
    return keys[index] if isinstance(keys, list) else keys


def _select_subset(
    mask: BoolArray, rows: IntArray, keys: Keys, values: list[Any]
) -> tuple[IntArray, Keys, list[Any]]:
    flags = mask.tolist()
    selected_keys = list(compress(keys, flags)) if isinstance(keys, list) else keys
    return rows[mask], selected_keys, list(compress(values, flags))


def _repeat_for_members(
    rows: IntArray, keys: Keys, containers: Sequence[Any]
) -> tuple[IntArray, Keys]:
    """Repeat each container's row and key for its members."""
    sizes = list(map(len, containers))
    if isinstance(keys, list):
        keys = list(chain.from_iterable(map(repeat, keys, sizes, strict=True)))
    return np.repeat(rows, sizes), keys


def _join_keys(outer: Keys, inner: str | list[str]) -> Keys:
    if outer is None:
        return inner
    if isinstance(outer, str) and isinstance(inner, str):
        return f"{outer}.{inner}"
    parts = (repeat(part) if isinstance(part, str) else part for part in (outer, inner))
    return list(map(".".join, zip(*parts, strict=False)))
