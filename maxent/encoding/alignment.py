"""Detection of pandas arguments whose indexes show that their rows are misaligned.

Arguments are matched by position. Equal or unrelated indexes are accepted.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from maxent.errors import format_items

# The parameters that have a value for each row, token or point.
ROW_ARGUMENTS = (
    *("X", "x", "support", "y", "label", "known", "counts", "prior"),
    *("sample_weight", "offset", "groups", "alternatives", "clusters"),
)
_INDEXED_TYPES = pd.Series, pd.DataFrame


def require_aligned(arguments: Mapping[str, Any]) -> None:
    """Raise ValueError if two of the `ROW_ARGUMENTS` in `arguments` have conflicting indexes."""
    given = {name: value for name in ROW_ARGUMENTS if (value := arguments.get(name)) is not None}
    if len(given) < 2:
        return
    for first, second in combinations(_get_indexes(given).items(), 2):
        _compare_indexes(*first, *second)
    if _is_pandas_list(inputs := given.pop("X", None)):  # Each sequence is a frame of tokens.
        for name in filter(lambda name: _is_pandas_list(given[name]), given):
            for i, (x, value) in enumerate(zip(inputs, given[name], strict=False)):
                if isinstance(x, _INDEXED_TYPES) and isinstance(value, _INDEXED_TYPES):
                    _compare_indexes(f"X[{i}]", x.index, f"{name}[{i}]", value.index)
    if "support" in given:
        _check_support_order(given)


def _is_pandas_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], _INDEXED_TYPES)


def _get_indexes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    values = {name: arguments.get(name) for name in ROW_ARGUMENTS}
    # A list of columns may start with a name. A long list has an identifier for each row.
    if isinstance(columns := arguments.get("groups"), list | tuple) and len(columns) <= 32:
        values |= {f"groups[{i}]": column for i, column in enumerate(columns)}
    return {
        name: value.index for name, value in values.items() if isinstance(value, _INDEXED_TYPES)
    }


def _check_support_order(arguments: Mapping[str, Any]) -> None:
    """Check a Series that is indexed by the points of a support, as ``value_counts()`` is."""
    support = arguments["support"]
    if not isinstance(support, list | tuple | range | np.ndarray | pd.Index):
        return
    for name, index in _get_indexes(arguments).items():
        if not isinstance(index, pd.RangeIndex) and getattr(support, "ndim", 1) == 1:
            with suppress(TypeError):  # Points need not be hashable.
                points = pd.Index(support, tupleize_cols=False)
                if len(points) == len(index) and _is_permutation(
                    *_factorize_indexes(points, index)
                ):
                    raise ValueError(
                        f"The index of {name} holds the points of support in another order: "
                        f"{format_items(index[:5].tolist())} against "
                        f"{format_items(points[:5].tolist())}. "
                        f"Values are matched by position. Pass {name}.loc[list(support)]."
                    )


def _compare_indexes(first_name: str, first: Any, second_name: str, second: Any) -> None:
    # A length mismatch is reported by a separate check.
    if len(first) != len(second) or first.equals(second):
        return
    has_range = _is_range(first) or _is_range(second)
    has_bounds = has_range and _has_integers(first) and _has_integers(second)
    if has_bounds and (first.min(), first.max()) != (second.min(), second.max()):
        return  # One index was reset and the other filtered; no hashing is needed.
    codes = _factorize_indexes(first, second)
    if _is_permutation(*codes):
        mismatch = "the same labels in another order"
    elif not has_range and _is_conflicting_overlap(first, second, *codes):
        mismatch = "mostly the same labels at other positions, as after separate splits or filters"
    else:
        return
    position = int(np.argmax(codes[0] != codes[1]))
    labels = [index[position : position + 1].tolist()[0] for index in (first, second)]
    raise make_index_error(
        first_name,
        second_name,
        f"{mismatch}: position {position} has label {labels[0]!r} in {first_name} and "
        f"{labels[1]!r} in {second_name}",
    )


def make_index_error(first_name: str, second_name: str, mismatch: str) -> ValueError:
    return ValueError(
        f"The index of {second_name} and the index of {first_name} hold {mismatch}. "
        "Rows are matched by position. "
        f"To match them by label, pass {second_name}.loc[{first_name}.index]; if the "
        f"positions are correct, pass {second_name}.to_numpy()."
    )


def _has_integers(index: Any) -> bool:
    return isinstance(index.dtype, np.dtype) and index.dtype.kind in "iu"


def _is_range(index: Any) -> bool:
    """Return whether `index` counts up in steps of 1, as a default index does."""
    if not (_has_integers(index) and index.is_monotonic_increasing):
        return False
    return bool(index[-1] - index[0] == len(index) - 1 and index.is_unique)


def _factorize_indexes(first: Any, second: Any) -> Any:
    """Return codes of shape (2, row_count) for two indexes. Equal labels get equal codes."""
    return first.append(second).factorize(use_na_sentinel=False)[0].reshape(2, -1)


def _is_permutation(first_codes: Any, second_codes: Any) -> bool:
    same_labels = np.array_equal(np.bincount(first_codes), np.bincount(second_codes))
    return same_labels and not np.array_equal(first_codes, second_codes)


def _is_conflicting_overlap(first: Any, second: Any, first_codes: Any, second_codes: Any) -> bool:
    """Return whether two indexes look like different selections from the rows of one table.

    A lag, as in ``X.iloc[:-1]`` beside ``y.iloc[1:]``, is legitimate. It keeps the relative order
    of the labels, and leaves none at the same position.
    """
    if first.names != second.names or not (first.is_unique and second.is_unique):
        return False
    shared_count = np.count_nonzero(second_codes < len(first))
    matching_count = np.count_nonzero(first_codes == second_codes)
    if 2 * shared_count <= len(first) or matching_count == shared_count:
        return False
    with suppress(TypeError):  # Labels of mixed types have no order.
        return bool(matching_count) or not np.array_equal(first.argsort(), second.argsort())
    return True


class IndexDifferences(NamedTuple):
    """For each pair of arguments whose indexes differ in a partition, the difference of hashes.

    Over all partitions, that sums to zero modulo 2**64 if both hold the same labels.
    """

    hash_differences: dict[tuple[str, str], int]

    def require_aligned(self) -> None:
        for names, difference in self.hash_differences.items():
            if difference % 2**64 == 0:
                raise make_index_error(*names, "the same labels in different partitions")


def compare_partition_indexes(arguments: Mapping[str, Any]) -> IndexDifferences:
    """Check one partition's `arguments`, and return what the check across partitions needs."""
    require_aligned(arguments)
    differences = {}
    for (first_name, first), (second_name, second) in combinations(
        _get_indexes(arguments).items(), 2
    ):
        if not first.equals(second):
            hashes = [pd.util.hash_pandas_object(index).to_numpy() for index in (first, second)]
            if not np.array_equal(*hashes):
                differences[first_name, second_name] = int((hashes[0] - hashes[1]).sum())
    return IndexDifferences(differences)
