"""Vectors with named entries, and lazily constructed name sequences."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice, product
from typing import Any

import numpy as np
import pandas as pd

from maxent.arrays import FloatArray, IntArray, as_read_only


class Names(Sequence[Any]):
    """The names of a model's weights, in order.

    The ``(attribute, label)`` pairs come first, in attribute-major order, then the `joint` names.
    With ``labels=None`` each attribute has one weight, named after the attribute.
    """

    def __init__(
        self,
        attributes: Sequence[Hashable],
        labels: Sequence[Hashable] | None = None,
        joint: Sequence[Hashable] = (),
    ) -> None:
        self.attributes = attributes
        self.labels = labels
        self.joint = joint
        self.width = 1 if labels is None else len(labels)
        self.n_paired = len(attributes) * self.width

    def __len__(self) -> int:
        return self.n_paired + len(self.joint)

    def __iter__(self) -> Iterator[Any]:
        paired = self.attributes if self.labels is None else product(self.attributes, self.labels)
        return chain(paired, self.joint)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[i] for i in index]
        if index >= self.n_paired:
            return self.joint[index - self.n_paired]
        row, column = divmod(index, self.width)
        attribute = self.attributes[row]
        return attribute if self.labels is None else (attribute, self.labels[column])

    def take(self, positions: IntArray) -> list[Any]:
        """Return the names at the indices `positions`."""
        if not self.n_paired:
            source = list(self) if 16 * len(positions) > len(self) else self
            return list(map(source.__getitem__, positions.tolist()))
        if 16 * len(positions) < len(self.attributes) or np.any(positions >= self.n_paired):
            return list(map(self.__getitem__, positions.tolist()))
        rows, columns = np.divmod(positions, self.width)
        attributes: list[Any] = self._attribute_array[rows].tolist()
        if self.labels is None:
            return attributes
        return list(zip(attributes, map(self.labels.__getitem__, columns.tolist()), strict=True))

    @cached_property
    def _attribute_array(self) -> Any:
        return np.fromiter(self.attributes, object, len(self.attributes))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Names({self[:5]}, {len(self):,} in all)"

    @cached_property
    def _index_maps(self) -> tuple[dict[Hashable, int], ...]:
        return tuple(
            {name: index for index, name in enumerate(part)}
            for part in (self.attributes, self.labels or (), self.joint)
        )

    def get_index(self, name: Hashable) -> int:
        """Return the index of `name`, or raise KeyError."""
        rows, columns, joint = self._index_maps
        if name in joint:
            return self.n_paired + joint[name]
        match name:
            case (attribute, label) if attribute in rows and label in columns:
                return rows[attribute] * self.width + columns[label]
            case _ if self.labels is None and name in rows:
                return rows[name]
        raise KeyError(name)

    def get_attribute_indices(self, attribute: Hashable) -> Sequence[int]:
        """Return the weight indices of `attribute` for all labels; empty if it is unknown."""
        row = self._index_maps[0].get(attribute)
        return range(0) if row is None else range(row * self.width, (row + 1) * self.width)


class NamedVector(Mapping[Any, float]):
    """A read-only mapping from feature name to number.

    ``np.asarray`` returns its values in key order.

    Examples
    --------
    >>> weights = NamedVector(Names(["short", "long"]), np.array([0.5, -2.0]))
    >>> weights["long"], np.asarray(weights).tolist()
    (-2.0, [0.5, -2.0])
    >>> weights.strongest(1)
    {'long': -2.0}
    """

    def __init__(self, names: Names, vector: FloatArray) -> None:
        self.names = names
        self._vector = vector

    def __getitem__(self, name: Hashable) -> float:
        return float(self._vector[self.names.get_index(name)])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self._vector)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(as_read_only(self._vector), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {self[name]:.6g}" for name in islice(self, 20)]
        if len(self) > len(shown):
            shown.append(f"... {len(self):,} in all")
        return "NamedVector({" + ", ".join(shown) + "})"

    def strongest(self, n: int = 10) -> dict[Any, float]:
        """Return the `n` entries of greatest absolute value, greatest first."""
        order = np.argsort(-np.abs(self._vector), kind="stable")[:n]
        return {self.names[i]: float(self._vector[i]) for i in order}


def series_to_dict(values: Any) -> Any:
    """Convert a pandas Series with a non-range index to a dict. Return other values unchanged."""
    has_named_index = isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex)
    return values.to_dict() if has_named_index else values
