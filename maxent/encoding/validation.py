"""Validation of data arguments and estimator parameters."""

from math import isfinite, isnan
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.encoding.labels import as_list, unwrap_tensors
from maxent.errors import NoLabeledSamplesError, format_items, require_length
from maxent.solvers.minimize import SOLVERS
from maxent.solvers.sgd import SGD


def as_reals(values: Any, name: str) -> FloatArray:
    """Return a float64 copy of `values`."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        return np.array(array, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers, but {error}.") from None


def as_floats(values: Any, name: str, finite: bool = True) -> FloatArray:
    """Return a float64 copy of `values`, with no NaN."""
    array = as_reals(values, name)
    if not array.ndim and (isfinite(array) or (not finite and not isnan(array))):
        return array  # Most settings are one number, and NumPy's checks would take far longer.
    if finite:
        _reject_invalid_values(~np.isfinite(array), array, name, "Give a finite number.")
    _reject_invalid_values(
        np.isnan(array), array, name, "Give a number, or np.inf or -np.inf for no bound."
    )
    return array


def as_codes(values: Any, name: str, is_unused: BoolArray | None = None) -> tuple[IntArray, Any]:
    """Return the code of each value, and the distinct `values` in order of first appearance.

    A row that `is_unused` gets the code 0, so its value may be missing.
    """
    if not isinstance(values, pd.Series | pd.Index | np.ndarray):
        items = unwrap_tensors(as_list(values, name))
        values = np.fromiter(items, object, len(items))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
        values = np.asarray(values)  # This prevents pandas from building an index.
    try:
        codes, distinct = pd.factorize(values)
    except TypeError, ValueError:
        raise ValueError(
            f"{name} is {values!r:.60}. Give one number or string for each row."
        ) from None
    if is_unused is not None:
        require_length(len(codes), len(is_unused), name)
        codes = np.where(is_unused, 0, codes)
    if len(codes) and codes.min() < 0:
        raise ValueError(f"{name}[{codes.argmin()}] is missing. Fill it in, or drop the row.")
    return codes, distinct


def as_frequencies(values: Any, name: str) -> FloatArray:
    """Return a finite, non-negative float64 copy of `values`."""
    array = as_floats(values, name)
    _reject_invalid_values(array < 0, array, name, "Give zero or more.")
    return array


def _reject_invalid_values(invalid_mask: Any, array: FloatArray, name: str, hint: str) -> None:
    if invalid_mask.any() if array.ndim else invalid_mask:
        index = np.argwhere(invalid_mask)[0].tolist() if array.ndim else ""
        raise ValueError(
            f"{name}{index} is {str(array[invalid_mask][0]).replace('nan', 'NaN')}. {hint}"
        )


def as_sample_weights(sample_weight: Any, n_inputs: int) -> FloatArray:
    if sample_weight is None:
        return np.ones(n_inputs)
    weights = as_frequencies(sample_weight, "sample_weight")
    if weights.ndim > 1:
        raise ValueError(f"sample_weight has shape {weights.shape}. Give one number for each row.")
    weights = weights if weights.ndim else np.full(n_inputs, weights)
    require_length(len(weights), n_inputs, "sample_weight")
    if not weights.any():
        raise NoLabeledSamplesError(
            "Every sample_weight is zero. Give at least one row a positive weight."
        )
    return weights


def replace_zero_weight_rows(items: list[Any], weights: FloatArray) -> list[Any]:
    """Replace each zero-weight row by a weighted one, so that it adds no feature or label."""
    if not items or weights.all():
        return items
    replacement = items[weights.argmax()]
    return [item if weight else replacement for item, weight in zip(items, weights, strict=True)]


def flatten_label_offsets(
    offset: Any, n_inputs: int, n_labels: int, log_odds: bool
) -> FloatArray | None:
    """Return `offset` as a vector of scores. With two labels, shape (n,) offsets the second."""
    if offset is None:
        return None
    table = as_floats(offset, "offset")
    if n_labels == 2 and table.shape == (n_inputs,):
        return table if log_odds else np.column_stack([np.zeros(n_inputs), table]).ravel()
    if table.shape != (n_inputs, n_labels):
        expected = (n_inputs,) if n_labels == 2 else (n_inputs, n_labels)
        raise ValueError(f"offset has shape {table.shape}. Give an array of shape {expected}.")
    return table[:, 1] - table[:, 0] if log_odds else table.ravel()


def flatten_candidate_offsets(offset: list[Any], sizes: list[int]) -> FloatArray:
    """Return one array for each input as a vector of scores."""
    parts = [as_floats(part, f"offset[{i}]") for i, part in enumerate(offset)]
    for i, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        if part.shape != (size,):
            raise ValueError(
                f"offset[{i}] has shape {part.shape}, but X[{i}] has {size} candidates. "
                "Give one number for each."
            )
    return np.concatenate(parts)


def validate_named_weights(weights: Any, most_labels: int = 1) -> dict[Any, float]:
    """Check a mapping from a feature's name, alone or with some labels, to a number."""
    if not hasattr(weights, "items"):
        raise ValueError(f"weights is {weights!r:.60}. Give a mapping from name to weight.")
    named = dict(weights.items())
    for name, weight in named.items():
        feature = name[0] if isinstance(name, tuple) and 0 < len(name) - 1 <= most_labels else name
        if not isinstance(feature, str) or not isinstance(weight, Real) or not isfinite(weight):
            raise ValueError(
                f"weights holds {name!r}: {weight!r}. A name is a string or a tuple such as "
                "(string, label), and a weight is a finite number."
            )
    return named


def as_random_state(seed: Any) -> np.random.RandomState:
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    return cast(np.random.RandomState, check_random_state(seed))


def require_parameter(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise ValueError(f"{name} is {value!r:.60}. Give {expected}.")


def check_min_count(min_count: Any) -> None:
    is_valid = isinstance(min_count, Real) and float(min_count) >= 0
    require_parameter("min_count", min_count, is_valid, "a number, 1 or more")


def check_solver_parameters(model: Any) -> None:
    solver, tol, max_iter, n_jobs = model._resolve_solver(), model.tol, model.max_iter, model.n_jobs
    is_valid_solver = isinstance(solver, SGD) or (isinstance(solver, str) and solver in SOLVERS)
    require_parameter(
        "solver", solver, is_valid_solver, f"one of {format_items(SOLVERS)}, or an SGD"
    )
    require_parameter(
        "tol", tol, isinstance(tol, Real) and 0 <= float(tol) < np.inf, "a finite number, 0 or more"
    )
    is_valid_max_iter = isinstance(max_iter, Integral) and int(max_iter) >= 0
    require_parameter("max_iter", max_iter, is_valid_max_iter, "an integer, 0 or more")
    is_valid_n_jobs = n_jobs is None or (isinstance(n_jobs, Integral) and n_jobs != 0)
    require_parameter(
        "n_jobs", n_jobs, is_valid_n_jobs, "a number of threads, or None for every core"
    )
    callable_or_none = model.callback is None or callable(model.callback)
    require_parameter("callback", model.callback, callable_or_none, "a function of one argument")
    is_valid_verbose = model.verbose == "auto" or isinstance(model.verbose, Integral)
    require_parameter("verbose", model.verbose, is_valid_verbose, 'True, False or "auto"')


def has_no_penalty(model: Any) -> bool:
    return all(isinstance(strength, Real) and strength == 0 for strength in (model.l1, model.l2))
