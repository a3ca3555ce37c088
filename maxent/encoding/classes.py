"""The `y` of a scikit-learn classifier: a vector of classes, or a table of their frequencies."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from maxent.arrays import FloatArray, IntArray
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import (
    as_label_list,
    build_class_array,
    describe_unknown_label,
    encode_labels,
    find_sorted_labels,
)
from maxent.encoding.validation import as_frequencies, require_parameter
from maxent.errors import NoLabeledSamplesError, SeparationError, format_items, require_length, warn
from maxent.features.frames import as_frame, is_arrow_dictionary
from maxent.features.values import is_number
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts, Outcomes
from maxent.text import format_count


def read_classes(
    y: Any,
    weights: FloatArray,
    classes: NDArray[Any] | None,
    class_weight: Any,
    y_format: str = "auto",
) -> tuple[NDArray[Any], Outcomes | Counts, str]:
    """Return the given or inferred classes, the target, and any unknown-label message."""
    if y is None:
        raise ValueError("LogisticRegression requires y to be passed, but the target y is None.")
    frame = as_frame(y)
    if frame is not None and frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        y, frame = frame.to_numpy(), None  # Unnamed columns are matched by position.
    valid = isinstance(y_format, str) and y_format in ("auto", "labels", "counts")
    require_parameter("y_format", y_format, valid, '"auto", "labels" or "counts"')
    array = _as_array(y if frame is None else frame, _are_tuples_labels(y, classes, y_format))
    is_table = array.ndim == 2 and array.shape[1] > 1
    if y_format == ("labels" if is_table else "counts") and classes is None:
        expected = "one label for each row" if is_table else "a column for each class"
        raise ValueError(
            f"y has shape {array.shape}, but y_format={y_format!r} expects {expected}."
        )
    require_length(len(array), len(weights), "y")
    if is_table:
        names = (
            np.arange(array.shape[1])
            if frame is None
            else build_class_array(frame.columns.tolist())
        )
        return _read_counts(as_frequencies(array, "y"), names, frame is not None, weights, classes)
    if array.ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected. It is taken as one."
        warn(message, DataConversionWarning)
        array = array.ravel()

    active_mask = weights > 0
    if not active_mask.all():
        array = np.where(active_mask, array, array[[active_mask.argmax()]])
    observed_classes, codes = _factorize_labels(array)
    if classes is None:
        if isinstance(class_weight, Mapping) and 0 in class_weight.values():
            kept = np.array([class_weight.get(label) != 0 for label in observed_classes.tolist()])
            codes, weights = np.maximum(kept.cumsum() - 1, 0)[codes], weights * kept[codes]
            observed_classes = observed_classes[kept]
        return observed_classes, Outcomes(codes.astype(np.int32, copy=False), weights), ""
    labels = classes.tolist()
    if observed_classes.tolist() == labels:
        return classes, Outcomes(codes.astype(np.int32, copy=False), weights), ""
    outcomes = encode_labels(
        observed_classes.tolist(), {label: i for i, label in enumerate(labels)}
    )[codes]
    return (
        classes,
        Outcomes(outcomes, weights),
        describe_unknown_label(outcomes, array, lambda _: labels),
    )


def _are_tuples_labels(y: Any, classes: NDArray[Any] | None, y_format: str) -> bool:
    """Return whether `y` is a list of tuples that are labels, and not rows of counts."""
    if not (isinstance(y, list | tuple) and y and isinstance(y[0], tuple)):
        return False
    if classes is not None:
        return any(isinstance(label, tuple) for label in classes.tolist())
    if y_format != "auto":
        return y_format == "labels"
    if not all(isinstance(row, tuple) and len(row) == len(y[0]) for row in y):
        return True
    values = list(chain.from_iterable(y))
    if not all(is_number(value) and value >= 0 for value in values):
        return True
    if all(isinstance(value, Integral | np.bool_) for value in values):
        raise ValueError(
            f"y holds tuples of integers, such as {y[0]!r:.60}, which could be labels or rows of "
            'counts. Pass y_format="labels" or y_format="counts".'
        )
    return False


class LabelMatrixCounts(NamedTuple):
    """How many rows of each kind a table `y` has. The counts add up over partitions."""

    non_binary_count: int = 0  # Rows with an entry other than 0 and 1.
    multi_observation_count: int = 0  # Rows that hold several observations, or several labels.

    def require_unambiguous(self, y_format: str) -> None:
        if y_format == "auto" and self.multi_observation_count and not self.non_binary_count:
            raise ValueError(
                "y is a 0/1 matrix with several ones in "
                f"{format_count(self.multi_observation_count, 'row')}"
                ", which could be multi-label data or counts. For multi-label data, use "
                "sklearn.multiclass.OneVsRestClassifier(LogisticRegression()). For counts of "
                'mutually exclusive classes, pass y_format="counts".'
            )


def count_label_matrix_rows(target: Outcomes | Counts, weights: FloatArray) -> LabelMatrixCounts:
    """Describe a `target` from `read_classes`, which multiplied its rows by `weights`."""
    if not isinstance(target, Counts):
        return LabelMatrixCounts()
    table = target.counts.reshape(len(weights), -1)
    non_binary = ((table != 0) & (table != weights[:, None])).any(axis=1)
    multiple = target.weights > 1.5 * weights  # Rounded probabilities may sum to just over 1.
    return LabelMatrixCounts(int(non_binary.sum()), int(multiple.sum()))


def _as_array(y: Any, tuples_are_labels: bool) -> NDArray[Any]:
    if is_arrow_dictionary(y):
        y = y.to_pylist()  # NumPy would convert a null to the last class.
    # NumPy would turn a list of numbers and strings into strings, and tuples of those into rows.
    mixed = isinstance(y, list | tuple) and not set(map(type, y)) <= {int, float, bool, list}
    if mixed and (isinstance(y[0], tuple) or (isinstance(y[0], np.ndarray) and y[0].ndim)):
        mixed = tuples_are_labels or np.asarray(y[0]).dtype.kind not in "biuf"
    try:
        array = np.fromiter(y, object, len(y)) if mixed else np.asarray(y)
    except ValueError:
        raise ValueError("The rows of y differ in length. Give a column for each class.") from None
    if array.ndim not in (1, 2) or 0 in array.shape[1:] or array.dtype.kind == "c":
        raise ValueError(
            f"y is {y!r:.60}. Give a label for each row, or a table with a column for each class."
        )
    return array


def _factorize_labels(array: NDArray[Any]) -> tuple[NDArray[Any], IntArray]:
    """Return the distinct labels, sorted, and each row's index into them."""
    if array.dtype.kind in "biuf":
        distinct, codes = _factorize_numeric_labels(array)
    else:
        labels = as_label_list(array)
        distinct = build_class_array(find_sorted_labels(labels))
        if set in set(map(type, labels)):
            raise ValueError(
                "y holds a set of labels. MaxEnt takes those; here give one for each row."
            )
        codes = encode_labels(labels, {label: i for i, label in enumerate(distinct.tolist())})
    if (
        distinct.dtype.kind == "f"
        and (fractional := ~np.isfinite(distinct) | (distinct != distinct.round())).any()
    ):
        row = int(np.argmax(fractional[codes]))
        raise ValueError(
            f"Unknown label type: continuous. y[{row}] is {array[row]}. Give classes; or, for "
            "probabilities p, a column for each class, as in np.column_stack([1 - p, p])."
        )
    return distinct, codes


def _factorize_numeric_labels(array: NDArray[Any]) -> tuple[NDArray[Any], IntArray]:
    extremes = np.array([array.min(), array.max()])
    is_maximum = array == extremes[1]
    if (
        np.count_nonzero(is_maximum) + np.count_nonzero(array == extremes[0]) == len(array)
        and extremes[0] < extremes[1]
    ):
        return extremes, is_maximum.astype(np.int32)  # Two classes need no hashing.
    codes, distinct = pd.factorize(array, sort=True, size_hint=64)
    if codes.min() < 0:
        find_sorted_labels(array.tolist())  # It raises, naming the row of the NaN.
    return distinct, codes


def _read_counts(
    table: FloatArray,
    names: NDArray[Any],
    by_name: bool,
    weights: FloatArray,
    classes: NDArray[Any] | None,
) -> tuple[NDArray[Any], Counts, str]:
    labels = names.tolist()
    if len(set(labels)) < len(labels):
        raise ValueError(
            f"Two columns of y have one name, among {format_items(labels)}. Rename one."
        )
    classes = build_class_array(find_sorted_labels(labels)) if classes is None else classes
    expected = classes.tolist()
    if len(labels) != len(expected) or (by_name and set(labels) != set(expected)):
        raise ValueError(
            f"y has the columns {format_items(labels)}. "
            f"Give one for each class: {format_items(expected)}."
        )
    table = table[:, [labels.index(label) for label in expected]] if by_name else table
    table *= weights[:, None]
    if not table.any():
        raise NoLabeledSamplesError("Every entry of y is zero. Give probabilities or counts.")
    return classes, Counts(table.ravel(), table.sum(axis=1)), ""


def compute_class_totals(objective: Objective, n_classes: int) -> FloatArray:
    """Return the frequency of each class in a partition."""
    if isinstance(target := objective.target, Outcomes):
        return np.bincount(target.outcomes, target.weights, n_classes)
    assert isinstance(target, Counts)
    return np.asarray(_as_count_matrix(target).sum(axis=0))


def _as_count_matrix(target: Counts) -> FloatArray:
    table = target.counts.reshape(len(target.weights), -1)
    return table if table.shape[1] > 1 else np.column_stack([target.weights - target.counts, table])


def apply_class_weights(
    objective: Objective, space: FeatureSpace, class_weight: Any, partial: bool
) -> Objective:
    """Multiply each sample weight by its class weight. `partial` data may lack some classes."""
    if class_weight is None:
        return objective
    labels = space.labels
    totals = objective.reduce_sum(compute_class_totals, len(labels))
    if isinstance(class_weight, Mapping):
        # As in scikit-learn, extra keys are valid if every class has one: a fold may lack a class.
        extra_keys = [
            key for key, weight in class_weight.items() if key not in labels and weight != 0
        ]
        valid = partial or not extra_keys or all(label in class_weight for label in labels)
        require_parameter(
            "class_weight", class_weight, valid, f"weights of the classes {format_items(labels)}"
        )
        factors = np.array(
            [as_frequencies(class_weight.get(y, 1), f"class_weight[{y!r}]") for y in labels]
        )
    else:
        valid = isinstance(class_weight, str) and class_weight == "balanced"
        require_parameter("class_weight", class_weight, valid, 'a mapping, "balanced" or None')
        factors = totals.sum() / len(labels) / np.where(totals > 0, totals, np.inf)
    weighted: Objective = objective.transform_partitions(
        _scale_target_by_class, factors, space.log_odds
    )
    if not weighted.distributed_data:
        return weighted
    size = weighted.size._replace(total_weight=float(totals @ factors))
    return replace(weighted, distributed_data=weighted.distributed_data._replace(size=size))


def _scale_target_by_class(objective: Objective, factors: FloatArray, log_odds: bool) -> Objective:
    if isinstance(target := objective.target, Outcomes):
        target = Outcomes(target.outcomes, target.weights * factors[target.outcomes])
    else:
        assert isinstance(target, Counts)
        table = _as_count_matrix(target) * factors
        target = Counts(table[:, 1].copy() if log_odds else table.ravel(), table.sum(axis=1))
    return replace(objective, target=target)


def require_every_class(totals: FloatArray, labels: list[Any]) -> None:
    """Raise SeparationError for an unobserved class, whose optimal intercept is -inf."""
    if not totals.all():
        raise SeparationError(
            f"The class {labels[int(totals.argmin())]!r} is never observed, so its intercept has "
            "no finite optimum. Drop its column from y."
        )
