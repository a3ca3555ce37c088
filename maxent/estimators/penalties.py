"""Expanding the parameters `l1`, `l2`, `prior_mean` and `bounds` to one value per weight."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.validation import as_floats, as_frequencies, require_parameter
from maxent.errors import format_items
from maxent.named import NamedVector, series_to_dict
from maxent.objective.l1_box_penalty import L1BoxPenalty

_as_bounds = partial(as_floats, finite=False)


def check_penalties(model: Any) -> None:
    """Validate the penalty parameters, except mappings, which require the weight names."""
    for name, setting, validate, _ in _get_penalty_parameters(model):
        if not isinstance(setting, Mapping):
            validate(setting, name)


def _get_penalty_parameters(
    model: Any,
) -> list[tuple[str, Any, Callable[[Any, str], FloatArray], float]]:
    """Return each parameter's name, value, validator and default."""
    bounds = (None, None) if model.bounds is None else model.bounds
    is_pair = isinstance(bounds, tuple | list | np.ndarray) and len(bounds) == 2
    require_parameter(
        "bounds", bounds, is_pair, "a pair (lower, upper), where None means unbounded"
    )
    lower, upper = bounds
    return [
        ("l2", model.l2, as_frequencies, model._default_l2),
        ("l1", model.l1, as_frequencies, 0.0),
        ("prior_mean", model.prior_mean, as_floats, 0.0),
        ("bounds[0]", -np.inf if lower is None else lower, _as_bounds, -np.inf),
        ("bounds[1]", np.inf if upper is None else upper, _as_bounds, np.inf),
    ]


def build_penalties(
    model: Any, space: FeatureSpace, scale: float
) -> tuple[FloatArray, FloatArray | None, L1BoxPenalty | None]:
    """Return the L2 vector, prior mean and `L1BoxPenalty`. `scale` multiplies L1 and L2."""
    values = [_expand_per_weight(*parameter, space) for parameter in _get_penalty_parameters(model)]

    def pad_with_intercepts(
        penalized_values: FloatArray, intercept_value: float = 0.0
    ) -> FloatArray:
        vector = np.full(len(space.names), intercept_value)
        vector[: space.n_penalized] = penalized_values
        return vector

    l2, l1, mean, lower, upper = values
    prior_means = pad_with_intercepts(mean) if np.count_nonzero(mean) else None
    if not any(map(np.count_nonzero, (l1 * scale, lower != -np.inf, upper != np.inf))):
        return pad_with_intercepts(l2 * scale), prior_means, None
    l1_box = L1BoxPenalty(
        pad_with_intercepts(l1 * scale),
        pad_with_intercepts(mean),
        pad_with_intercepts(lower, -np.inf),
        pad_with_intercepts(upper, np.inf),
    )
    for index in np.flatnonzero(
        (l1_box.lower > l1_box.upper) | np.isposinf(l1_box.lower) | np.isneginf(l1_box.upper)
    ):
        raise ValueError(
            f"The bounds of {space.names[index]!r} are {l1_box.lower[index]} and "
            f"{l1_box.upper[index]}, so no finite weight is feasible. Expected "
            "bounds=(lower, upper) with lower <= upper, where None means unbounded."
        )
    return pad_with_intercepts(l2 * scale), prior_means, l1_box


def build_penalty_vector(model: Any, name: str, space: FeatureSpace) -> FloatArray:
    """Return the parameter `name`, "l1" or "l2", as a vector."""
    return next(
        _expand_per_weight(*parameter, space)
        for parameter in _get_penalty_parameters(model)
        if parameter[0] == name
    )


def transfer_penalties(
    model: Any, full_space: FeatureSpace, fold_space: FeatureSpace
) -> dict[str, Any]:
    """Map the penalty parameters from the weights of `full_space` to those of `fold_space`."""
    vectors = [
        (_expand_per_weight(*parameter, full_space), parameter[-1])
        for parameter in _get_penalty_parameters(model)
    ]
    if not any(vector.ndim for vector, _ in vectors):
        return {}
    one_based_indices = np.arange(1.0, len(full_space.names) + 1)
    indices = fold_space.transfer_weights(full_space, one_based_indices)[
        : fold_space.n_penalized
    ].astype(int)
    l2, l1, mean, *bounds = (
        np.append(default, vector)[indices] if vector.ndim else float(vector)
        for vector, default in vectors
    )
    return {"l2": l2, "l1": l1, "prior_mean": mean, "bounds": tuple(bounds)}


def _expand_per_weight(
    name: str,
    setting: Any,
    validate: Callable[[Any, str], FloatArray],
    default: float,
    space: FeatureSpace,
) -> FloatArray:
    """Convert a scalar, vector or mapping to a scalar or one value per penalized weight."""
    n_penalized = space.n_penalized
    if not isinstance(setting := series_to_dict(setting), Mapping):
        values = validate(setting, name)
        if values.shape not in ((), (n_penalized,)):
            raise ValueError(
                f"{name} has shape {values.shape}, but {n_penalized} weights are penalized. "
                f"Expected a scalar, shape ({n_penalized},), or a mapping from names to values."
            )
        return values
    vector = np.full(n_penalized, default)
    # An entry for a weight overrides the entry for its attribute.
    for key in sorted(setting, key=lambda key: isinstance(key, tuple)):
        if len(indices := _find_weight_indices(key, space)) == 0:
            raise ValueError(
                f"{name} names {key!r}, which is not a penalized weight or feature. "
                f"The weights are {format_items(space.names)}."
            )
        if indices[0] >= n_penalized:
            if isinstance(setting, NamedVector):  # Fitted weights include the intercepts.
                continue
            raise ValueError(
                f"{name} names {key!r}, which is not a penalized weight: intercepts and constants "
                "are never penalized or bounded. Remove that key."
            )
        value = default if setting[key] is None and np.isinf(default) else setting[key]
        entry_values = validate(value, entry_name := f"{name}[{key!r}]")
        require_parameter(
            entry_name, value, entry_values.shape in ((), (len(indices),)), "a scalar"
        )
        vector[list(indices)] = entry_values
    return vector


def _find_weight_indices(key: Any, space: FeatureSpace) -> Sequence[int]:
    try:
        return [space.names.get_index(key)]
    except KeyError:
        return space.names.get_attribute_indices(key)
