"""Validation of a `Distribution`'s support, per-point weights and target means."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.labels import as_list, build_class_array
from maxent.encoding.validation import as_floats, as_frequencies
from maxent.errors import format_items
from maxent.features.frames import as_frame
from maxent.features.matrices import as_numeric_matrix
from maxent.named import Names, series_to_dict
from maxent.structures.categorical import RaggedCategorical


class WeightedSupport(NamedTuple):
    """An indexable `support`, the `prior` weight of each point, and any `targets` of the fit."""

    support: Any
    prior: FloatArray
    targets: Any = None

    @classmethod
    def from_support(cls, support: Any, prior: Any, copy_point: Callable[[Any], Any]) -> Self:
        if (frame := as_frame(support)) is not None:
            support = frame.copy()
        elif sparse.issparse(support) or (
            isinstance(support, np.ndarray) and support.ndim == 2 and support.dtype.kind in "biuf"
        ):
            support = as_numeric_matrix(support).copy()
        else:
            items = support.tolist() if isinstance(support, np.ndarray) else support
            points = as_list(items, "support", copy_point)
            numbers = all(isinstance(point, Real) for point in points)
            support = np.array(points) if numbers else build_class_array(points)
        if not (n_points := support.shape[0]):
            raise ValueError("support is empty. Give at least one point.")
        return cls(
            support,
            np.ones(n_points)
            if prior is None
            else validate_point_weights(prior, "prior", n_points),
        )

    def compute_probabilities(self, data: EncodedDataset, weights: FloatArray) -> FloatArray:
        probabilities = np.zeros(len(self.prior))
        probabilities[self.prior > 0] = data.batch.map_scores(
            weights, RaggedCategorical.probabilities
        )
        return probabilities


def is_scalar_support(support: Any) -> bool:
    """Return whether each point is one number or string, and not a record."""
    if not isinstance(support, np.ndarray) or support.ndim != 1:
        return False
    return support.dtype != object or all(
        point is None or isinstance(point, str | int | float | np.number | np.bool_)
        for point in support
    )


def validate_point_weights(values: Any, name: str, n_points: int) -> FloatArray:
    numbers = as_frequencies(values, name)
    if numbers.shape != (n_points,) or not numbers.any():
        raise ValueError(
            f"{name} has shape {numbers.shape} and sums to {numbers.sum():g}. "
            f"Give a number for each of the {n_points} points, and not only zeros."
        )
    return numbers


def parse_target_means(targets: Any, names: Names) -> FloatArray:
    if isinstance(targets := series_to_dict(targets), Mapping):
        if mismatched_names := set(targets).symmetric_difference(names):
            raise ValueError(
                "targets and the features differ in "
                f"{format_items(sorted(mismatched_names, key=str))}. "
                f"Give a mean for each of {format_items(names)}."
            )
        targets = [targets[name] for name in names]
    means = np.atleast_1d(as_floats(targets, "targets"))
    if means.shape != (len(names),):
        raise ValueError(
            f"targets has shape {means.shape}. Give a mean for each of {format_items(names)}, "
            "in that order or by name."
        )
    return means
