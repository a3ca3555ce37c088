"""One SGD epoch over a batch of rows, starting from a model's current weights."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from maxent.encoding.labels import as_label_list, build_class_array, find_sorted_labels
from maxent.encoding.validation import as_random_state, require_parameter
from maxent.errors import format_items, warn
from maxent.features.schema import Schema
from maxent.features.snapshots import materialize_items
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import use_thread_pool
from maxent.solvers.sgd import SGD


def run_partial_fit(
    model: Any, X: Any, y: Any, classes: Any, sample_weight: Any, offset: Any
) -> None:
    """Update `model` in place. See `LogisticRegression.partial_fit`."""
    model._check_solver_and_penalties()
    known_classes, space = vars(model).get("classes_"), vars(model).get("_space")
    if classes is not None:
        requested_classes = build_class_array(find_sorted_labels(as_label_list(classes), "classes"))
        classes_match = known_classes is None or set(requested_classes.tolist()) == set(
            known_classes.tolist()
        )
        require_parameter(
            "classes", classes, classes_match, "classes equal to those of the first call, or None"
        )
        known_classes = requested_classes if known_classes is None else known_classes
    require_parameter("firth", model.firth, not model.firth, "False for partial_fit")
    has_fixed_weights = not isinstance(model.class_weight, str)
    require_parameter(
        "class_weight", model.class_weight, has_fixed_weights, "a mapping for partial_fit"
    )
    sgd = model.solver if isinstance(model.solver, SGD) else SGD()
    total_weight, n_steps = model._training_counts
    random_state = as_random_state(n_steps if model.random_state is None else model.random_state)
    learning_rate = sgd.learning_rate / np.sqrt(1 + n_steps / 1000)
    with use_thread_pool(model.n_jobs), ProgressBar(False) as progress:
        if space and space.schema:
            X = materialize_items(X) if isinstance(X, Iterator) else X
            _warn_new_columns(X, space.schema)
        data = model._encode_with_classes(
            known_classes, X, y, sample_weight, offset, space, progress, extend=True
        )
        objective = model._build_objective(data)
        total_weight += objective.total_weight
        weights = model._get_weights_or_zeros(data)
        if space and data.space.attributes is not space.attributes:
            weights = data.space.transfer_weights(space, weights)
        weights = np.array(objective.clip_to_bounds(weights))
        initial_log_likelihood = data.compute_log_likelihood(weights)
        n_steps += sgd.epoch(objective, weights, learning_rate, total_weight, random_state)
        sgd.require_no_divergence(
            data.build_objective(),
            -initial_log_likelihood,
            -data.compute_log_likelihood(weights),
            10,
        )
    model._training_counts = total_weight, n_steps
    model._set_fitted_state(data.space, weights)


def _warn_new_columns(X: Any, schema: Schema) -> None:
    """Warn about dict keys in `X` that are not among the fixed columns of `schema`."""
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return
    if new_keys := sorted(set(map(str, chain.from_iterable(X))).difference(schema.columns)):
        warn(
            f"X has the new keys {format_items(new_keys)}, which are ignored: this model reads "
            "dicts as table rows, and the first call fixed the columns. Include every key in the "
            "first call, or pass only dicts and do not set categorical=, text= or missing=."
        )
