"""Choosing a penalty by cross-validation."""

import copy
import time
from collections.abc import Iterator
from functools import partial
from inspect import signature
from itertools import count
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from maxent.arrays import FloatArray, IntArray
from maxent.encoding.alignment import require_aligned
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.validation import as_frequencies, as_random_state, require_parameter
from maxent.errors import NoLabeledSamplesError, capture_warnings
from maxent.estimators.folds import (
    as_indexable,
    create_folds,
    memoize_features,
    select_offset_columns,
    take_rows,
)
from maxent.estimators.log_linear import LogLinear
from maxent.estimators.method_wrappers import reject_dask_input
from maxent.estimators.penalties import build_penalty_vector, transfer_penalties
from maxent.estimators.penalty_grid import MAX_EXTENSION_COUNT, create_grid, propose_extension
from maxent.features.input_copier import InputCopier
from maxent.features.snapshots import copy_input, snapshot_value
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import map_in_threads, serial_blas, use_thread_pool
from maxent.serialization.pickling import VersionedPickleMixin
from maxent.solvers.regularization_path import RegularizationPathState


class _FitArguments(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    offset: Any

    def take(self, rows: IntArray) -> Self:
        return type(self)(*(take_rows(argument, rows) for argument in self))


def _create_delegate_method(name: str) -> Any:
    def call_model_method(self: CrossValidated, *arguments: Any, **keywords: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.model_, name)(*arguments, **keywords)

    call_model_method.__name__ = name
    call_model_method.__doc__ = f"Return the result of `model_.{name}`."
    if hasattr(LogLinear, name):  # scikit-learn inspects the parameter names.
        vars(call_model_method)["__signature__"] = signature(getattr(LogLinear, name))
    return available_if(lambda self: hasattr(self.model, name))(call_model_method)


class CrossValidated(VersionedPickleMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A model whose penalty maximizes the held-out likelihood.

    Each fold learns its features, labels and constraints from its training split, and fits the
    penalties in decreasing order with warm starts. Feature functions are called once per input.

    Parameters
    ----------
    model : LogLinear
        The base estimator, which is not modified. The search uses its `n_jobs` and `random_state`.
    over : {"auto", "l2", "l1", "alpha"}
        The parameter to tune. If its value is a vector or a mapping, `values` multiply it. A
        `LogisticRegression`'s "alpha" multiplies both penalties, and replaces its `C`. "auto" is
        "alpha" if the model sets `l1_ratio`, and otherwise "l2".
    values : sequence of numbers or None
        None selects a grid of ten or more values that covers every feature's scale. The grid is
        extended by up to ten values while the score increases toward one of its endpoints.
    cv : int, splitter or iterable of splits, default 5
        An integer selects shuffled, stratified folds, or `GroupKFold` if `groups` is passed.
    scoring : str, callable or None
        A scikit-learn scorer. None selects the mean held-out log-likelihood per observation,
        excluding inputs whose labels have zero probability under the fold's model.

    Attributes
    ----------
    values_, scores_ : arrays of shape (n_values,)
    path_ : list of NamedVector
        The weights for each value, fitted on all the data.
    over_ : str
        The name of the tuned parameter.
    best_value_ : float
        The value with the highest score. Ties are resolved in favor of the strongest penalty.
    model_
        The model with that penalty, fitted on all the data.

    Examples
    --------
    >>> from maxent import LogisticRegression
    >>> X, y = np.arange(12)[:, None], [0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1]
    >>> CrossValidated(LogisticRegression(), values=[0.01, 10, 10_000], cv=3).fit(X, y).best_value_
    10.0
    """

    def __init__(
        self,
        model: Any,
        over: str = "auto",
        values: Any = None,
        cv: Any = 5,
        scoring: Any = None,
    ) -> None:
        self.model = model
        self.over = over
        self.values = values
        self.cv = cv
        self.scoring = scoring

    def __sklearn_tags__(self) -> Any:
        return copy.deepcopy(get_tags(self.model))

    predict, predict_proba = (
        _create_delegate_method("predict"),
        _create_delegate_method("predict_proba"),
    )
    predict_log_proba, predict_top = (
        _create_delegate_method("predict_log_proba"),
        _create_delegate_method("predict_top"),
    )
    decision_function, score = (
        _create_delegate_method("decision_function"),
        _create_delegate_method("score"),
    )
    log_likelihood, explain = (
        _create_delegate_method("log_likelihood"),
        _create_delegate_method("explain"),
    )
    entropy, sample = _create_delegate_method("entropy"), _create_delegate_method("sample")
    summary, save = _create_delegate_method("summary"), _create_delegate_method("save")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        alternatives: Any = None,
    ) -> Self:
        """Select the penalty and fit the model with it. No group is split across folds.

        For a `ConditionalLogit`, the `groups` are the choice sets.
        """
        reject_dask_input(X, "CrossValidated")
        offset = None if isinstance(offset, Real) and offset == 0 else offset
        arguments = _FitArguments(X, y, sample_weight, offset)
        require_aligned(arguments._asdict() | {"groups": groups, "alternatives": alternatives})
        over = self._resolve_over()
        model = self._create_search_model(over, offset)
        calls_user_code = model._has_parts or any(
            getattr(model, name, None) is not None for name in ("features", "candidates")
        )
        copy_item = InputCopier() if calls_user_code else snapshot_value
        arguments = _FitArguments(
            as_indexable(X, copy_item),
            *(as_indexable(argument, copy_input) for argument in arguments[1:]),
        )
        inputs, groups = model._prepare_fold_inputs(arguments.X, groups, alternatives)
        arguments = arguments._replace(X=inputs)
        with (
            use_thread_pool(model.n_jobs),
            serial_blas,
            ProgressBar(self.model.verbose) as progress,
        ):
            data = model._encode_dataset(*arguments, None, progress)
            model._check_fit_data(data)
            # This also validates parameters that the folds would ignore.
            objective = model._build_objective(data)
            if self.values is None:
                values = create_grid(
                    objective, model._compute_initial_weights(objective, data.space), over
                )
            else:
                values = self._validate_values()
            del objective
            order = np.argsort(-values, kind="stable")
            n_rows = len(arguments.X if isinstance(arguments.X, ChoiceSets) else data.weights)
            folds = create_folds(
                self.cv, arguments.X, arguments.y, groups, n_rows, model.random_state
            )
            search = _PenaltySearch(model, over, self.scoring, arguments, data, folds)
            search.evaluate_values(values[order], progress)
            if self.values is None:
                search.extend_grid(progress)
                order = np.arange(len(search.values))
        best_index, inverse_order = int(np.nanargmax(search.scores)), np.argsort(order)
        self.values_, self.scores_ = search.values[inverse_order], search.scores[inverse_order]
        self.path_, self.over_ = [search.models[i].weights_ for i in inverse_order], over
        self.best_value_, self.model_ = float(search.values[best_index]), search.models[best_index]
        for name in {"features", "candidates", "verbose"} & vars(self.model).keys():
            setattr(self.model_, name, getattr(self.model, name))
        self.model_._record_features()  # This replaces the memoized functions.
        for name in ("classes_", "weights_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.model_, name):
                setattr(self, name, getattr(self.model_, name))
        return self

    def _resolve_over(self) -> str:
        """Validate `model` and `over`, and return the name of the parameter to tune."""
        penalties = getattr(self.model, "_penalty_parameters", ())
        is_valid = bool(penalties) and "l2" in self.model.get_params(deep=False)
        require_parameter(
            "model", self.model, is_valid, "a predictive model with penalty parameters"
        )
        parameters = self.model.get_params(deep=False)
        has_alpha = "alpha" in penalties
        is_valid = self.over in ("auto", *penalties)
        expected = '"auto", "l1", "l2", or for a LogisticRegression "alpha", which is 1 / C'
        require_parameter("over", self.over, is_valid, expected)
        if self.over != "auto":
            return self.over
        return "alpha" if has_alpha and parameters.get("l1_ratio") is not None else "l2"

    def _create_search_model(self, over: str, offset: Any) -> Any:
        has_fixed_classes = is_classifier(self.model) and self.model._has_fixed_classes
        is_scorer_name = isinstance(self.scoring, str) and has_fixed_classes
        expected = "None, a callable (model, X, y), or a scorer name if the model has fixed classes"
        require_parameter(
            "scoring",
            self.scoring,
            self.scoring is None or callable(self.scoring) or is_scorer_name,
            expected,
        )
        if self.scoring is not None and offset is not None:
            raise ValueError(
                f"scoring={self.scoring!r:.60} cannot pass the held-out offset to the model. "
                "Use scoring=None with offset."
            )
        model = clone(self.model).set_params(verbose=False)
        model._check_solver_and_penalties()
        if over == "alpha":
            model.C = 1.0
        else:
            model = model._resolve_l1_ratio()
        if model.random_state is not None and not isinstance(model.random_state, Integral):
            # Folds run concurrently, so they cannot share a random generator.
            model.random_state = as_random_state(model.random_state).randint(2**31)
        for name in {"features", "candidates"} & vars(model).keys():
            setattr(model, name, memoize_features(getattr(self.model, name)))
        if isinstance(getattr(model, over), Real):
            setattr(model, over, 1.0)
        return model

    def _validate_values(self) -> FloatArray:
        values = as_frequencies(self.values, "values")
        is_valid = values.ndim == 1 and bool(values.size)
        require_parameter("values", self.values, is_valid, "a nonempty list of penalties, or None")
        return values


class _PenaltySearch:
    """Descending penalty `values`, with their held-out `scores` and full-data `models`."""

    def __init__(
        self,
        model: Any,
        parameter_name: str,
        scoring: Any,
        arguments: _FitArguments,
        data: EncodedDataset,
        folds: list[tuple[IntArray, IntArray]],
    ) -> None:
        self._model, self._parameter_name, self._scoring = model, parameter_name, scoring
        self._arguments, self._dataset, self._folds = arguments, data, folds
        # The state of the full-data path, followed by one state per fold.
        self._path_states: list[RegularizationPathState] = []
        self.values: FloatArray = np.empty(0)
        self.scores: FloatArray = np.empty(0)
        self.models: list[Any] = []

    def extend_grid(self, progress: ProgressBar) -> None:
        """Evaluate more values while the score increases toward an endpoint of the grid."""
        for _ in range(MAX_EXTENSION_COUNT):
            if not (values := propose_extension(self.values, self.scores)).size:
                return
            self.evaluate_values(values, progress)

    def evaluate_values(self, values: FloatArray, progress: ProgressBar) -> None:
        """Add descending `values`, which are all above or all below those evaluated so far."""
        index = int(np.sum(self.values > values[0]))
        if not index:  # Warm starts apply only to decreasing penalties.
            self._path_states = [RegularizationPathState() for _ in range(len(self._folds) + 1)]
        tasks: list[Any] = [
            partial(list, self._fit_path(self._model, self._dataset, values, self._path_states[0]))
        ]
        tasks += [
            partial(self._compute_fold_scores, *fold, values, path_state)
            for fold, path_state in zip(self._folds, self._path_states[1:], strict=True)
        ]
        completion_counter = count(1)

        def run_task(task: Any) -> Any:
            with use_thread_pool(1):  # The other threads are running other folds.
                result = task()
            progress.report_folds(next(completion_counter), len(tasks))
            return result

        self.models[index:index], *fold_scores = map_in_threads(run_task, tasks)
        score_sums, total_weights = np.sum(fold_scores, axis=0).T
        if not total_weights.all():
            raise ValueError(
                "Cannot score any fold: every held-out label in y is missing, has zero weight or "
                "has zero probability under its fold's model. Use more training data."
            )
        self.values = np.insert(self.values, index, values)
        self.scores = np.insert(self.scores, index, score_sums / total_weights)
        if np.isnan(self.scores).all():
            raise ValueError(
                f"scoring={self._scoring!r:.60} returned NaN for every value. A held-out split may "
                "lack a class. Use fewer folds in cv, or scoring=None."
            )

    def _fit_path(
        self,
        model: Any,
        data: EncodedDataset,
        values: FloatArray,
        path_state: RegularizationPathState,
    ) -> Iterator[Any]:
        """Yield a fitted model for each value."""
        is_scalar = isinstance(getattr(model, self._parameter_name), Real)
        unit_penalty = (
            1.0 if is_scalar else build_penalty_vector(model, self._parameter_name, data.space)
        )
        for value in values.tolist():
            path_model = copy.copy(model)
            setattr(path_model, self._parameter_name, value * unit_penalty)
            with ProgressBar(False) as progress:
                yield path_model._fit_encoded(
                    data,
                    path_state.extrapolate_weights(value),
                    progress,
                    time.perf_counter(),
                    path_state,
                )
            path_state.record_optimum(value, path_model._weights)
        path_state.hessian = None  # It references data that a grid extension re-encodes.

    def _compute_fold_scores(
        self,
        train: IntArray,
        test: IntArray,
        values: FloatArray,
        path_state: RegularizationPathState,
    ) -> list[tuple[float, float]]:
        """Return the sum of the held-out scores and their total weight, for each value."""
        arguments, space = self._arguments, self._dataset.space
        model, training_arguments = copy.copy(self._model), arguments.take(train)
        model._is_fold = True
        with ProgressBar(False) as progress, capture_warnings():
            if arguments.offset is not None and len(space.labels) > 2 and model._has_fixed_classes:
                labels = model._encode_dataset(
                    *training_arguments._replace(offset=None), None, progress
                ).space.labels
                columns = [space.label_indices[label] for label in labels]
                arguments = arguments._replace(
                    offset=select_offset_columns(arguments.offset, columns)
                )
                training_arguments = arguments.take(train)
            data = model._encode_dataset(*training_arguments, None, progress)
        vars(model).update(transfer_penalties(model, space, data.space))
        path = self._fit_path(model, data, values, path_state)
        if self._scoring is not None:
            scorer, (X, y, weights, _) = check_scoring(model, self._scoring), arguments.take(test)
            keywords = {} if weights is None else {"sample_weight": weights}
            return [(capture_warnings()(scorer)(fitted, X, y, **keywords), 1.0) for fitted in path]
        test_batches = list(_encode_scorable_rows(model, arguments, test, data))
        total = sum(batch.require_target().weights.sum() for batch in test_batches)
        return [
            (sum(batch.compute_log_likelihood(fitted._weights) for batch in test_batches), total)
            for fitted in path
        ]


def _encode_scorable_rows(
    model: Any, arguments: _FitArguments, rows: IntArray, training_data: EncodedDataset
) -> Iterator[EncodedDataset]:
    """Yield batches of `rows` in the space of `training_data`, omitting impossible labels."""
    subset = arguments.take(rows)
    try:
        with ProgressBar(False) as progress, capture_warnings():
            data = model._encode_dataset(*subset, training_data.space, progress)
    except NoLabeledSamplesError:
        return
    if not data.label_error:
        yield model._apply_training_structure(data)
    elif len(rows) > 1:
        for half in np.array_split(rows, 2):
            yield from _encode_scorable_rows(model, arguments, half, training_data)
