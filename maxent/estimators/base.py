"""The base class of all log-linear estimators. Subclasses define how the data are encoded."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.distributed.protocols import InputKind
from maxent.encoding import inspection
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.validation import as_codes, check_solver_parameters
from maxent.errors import format_items, warn
from maxent.estimators.method_wrappers import wrap_methods
from maxent.estimators.penalties import build_penalties, check_penalties
from maxent.estimators.training import ObjectiveFunction, Report, State, fit_weights
from maxent.features.blocks import DefaultColumnNames
from maxent.named import NamedVector
from maxent.objective.objective import Objective
from maxent.runtime.memory import require_memory
from maxent.runtime.partitions import LocalPartitions
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import serial_blas, use_thread_pool
from maxent.serialization.archive import check_type, require_valid
from maxent.serialization.feature_spaces import DocumentNode, SpaceKind
from maxent.serialization.model_file import save_model
from maxent.serialization.pickling import VersionedPickleMixin
from maxent.serialization.values import deserialize_value, serialize_value
from maxent.solvers.regularization_path import RegularizationPathState
from maxent.statistics.reporting import Clusters, StatisticalInference, check_weight_count
from maxent.statistics.summary import Summary
from maxent.statistics.weighting import encode_observations, get_weighted_loss

_BYTES_PER_WEIGHT = 130  # solver="auto" allocates about a dozen weight vectors at its peak.
_MIN_TOL = 1e-12  # Replaces tol=0, because rounding error prevents certifying a gap of 0.


class LogLinearModel(VersionedPickleMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """The model ``p(y | x) = exp(offset(x, y) + w . F(x, y)) / Z(x)``.

    `fit` minimizes the following objective, in nats, subject to any bounds:
    ``J(w) = -sum_i s_i log p(y_i | x_i) + sum_j l1_j |w_j - m_j| + (l2_j / 2) (w_j - m_j)**2``.
    `sample_weight` gives the frequencies s: 3 is equivalent to three copies of the row, and 0
    excludes it. `offset` has the shape of the scores: (n,) for two classes, (n, n_classes), or one
    array per input. A model that was fitted with an offset requires one in later calls; pass
    ``offset=0`` for a zero offset.

    Attributes
    ----------
    weights_ : NamedVector
    classes_ : array of shape (n_classes,)
    objective_ : float
        J at `weights_`.
    report_ : Report
    """

    l1: Any
    l2: Any
    solver: Any
    tol: float
    warm_start: bool
    callback: Callable[[State], object] | None
    n_jobs: int | None
    verbose: bool | str
    _space: FeatureSpace
    _space_kind: ClassVar[SpaceKind] = "choice"
    _input_kind: ClassVar[InputKind] = "objects"
    _file_formats: ClassVar[tuple[str, ...]] = ()  # The input formats that the CLI supports.
    _default_l2 = 1.0
    _is_fold = False  # Whether the model is fitted on a cross-validation fold of the data.
    _accepts_offset = False  # Whether a batch's offset comes from the caller, not from a prior.
    _counts_are_weights = False  # Whether counts take the role of sample_weight in a summary.
    _requires_offset = False  # Whether the fit had an offset, so that prediction requires one.
    _pruned_state: tuple[FeatureSpace, FloatArray] | None = None
    # The total weight of the training rows so far, and the number of `partial_fit` steps.
    _training_counts = 0.0, 0
    weights_: NamedVector

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # A user's override may compute the offset itself. It is checked when it calls super().
        if cls.__module__.startswith("maxent."):
            wrap_methods(cls)

    @abstractmethod
    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        """Validate and encode the arguments in `space`. If it is None, build one from them."""

    def _apply_training_structure(self, data: EncodedDataset) -> EncodedDataset:
        """Return labeled `data` with the structure whose likelihood the fit maximizes."""
        return data

    def _build_objective(self, data: EncodedDataset) -> Objective:
        n_weights = data.batch.design.n_weights
        description = f"A fit of {n_weights:,} weights"
        require_memory(_BYTES_PER_WEIGHT * n_weights, description, "Use fewer features or labels.")
        l2, mean, l1_box_penalty = build_penalties(self, data.space, self._penalty_scale)
        loss = self._apply_training_structure(data).build_objective()
        return replace(
            loss,
            l2=l2,
            shift_invariant_shape=data.space.shift_invariant_shape,
            mean=mean,
            l1_box_penalty=l1_box_penalty,
        )

    @property
    def _penalty_scale(self) -> float:
        return 1.0

    def _compute_initial_weights(self, objective: Objective, space: FeatureSpace) -> FloatArray:
        zeros = np.zeros(objective.n_weights)
        if objective.mean is None:
            return zeros
        # With large feature values, the prior mean can saturate the probabilities, so that the
        # Hessian vanishes.
        return min(
            objective.mean.copy(),
            zeros,
            key=lambda weights: objective.compute_value_and_gradient(weights).value,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Find the weights that minimize J. If an error is raised, the model is unchanged."""
        start_time = time.perf_counter()
        self._check_solver_and_penalties()
        with use_thread_pool(self.n_jobs), serial_blas, ProgressBar(self.verbose) as progress:
            data = self._encode_dataset(X, y, sample_weight, offset, None, progress)
            return self._fit_encoded(
                data, self._get_warm_start_weights(data.space), progress, start_time
            )

    def _get_warm_start_weights(self, space: FeatureSpace) -> FloatArray | None:
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        return space.transfer_weights(self._space, self._weights) if is_warm_start else None

    def _resolve_solver(self) -> Any:
        """Return the solver that the `solver` parameter selects."""
        return self.solver

    def _resolve_l1_ratio(self) -> Self:
        """Return an equivalent model whose penalties are given by `l1` and `l2`."""
        return self

    def _check_solver_and_penalties(self) -> None:
        check_solver_parameters(self)
        check_penalties(self)

    def _check_fit_data(self, data: EncodedDataset) -> None:
        """Raise ValueError if the user's functions produced `data` that cannot be fitted.

        This is separate from `_encode_dataset`, because `feature_table` must accept faulty
        functions.
        """

    def _fit_encoded(
        self,
        data: EncodedDataset,
        warm_start_weights: FloatArray | None,
        progress: ProgressBar,
        start_time: float,
        path_state: RegularizationPathState | None = None,
    ) -> Self:
        """Fit encoded `data`, starting from `warm_start_weights` unless that is None.

        `start_time` is the value of `time.perf_counter` before the data were encoded.
        """
        if path_state is None:  # Cross-validation checks the full dataset once, not in each fit.
            self._check_fit_data(data)
        space, objective = data.space, self._build_objective(data)
        is_warm_start = warm_start_weights is not None
        default_weights = self._compute_initial_weights(objective, space)
        has_offset = self._accepts_offset and data.batch.offset is not None
        build_model = partial(_copy_with_weights, self, space, has_offset)
        settings = self if self.tol else copy.copy(self)
        settings.tol = self.tol or _MIN_TOL
        result = fit_weights(
            objective,
            space.names,
            default_weights if warm_start_weights is None else warm_start_weights,
            is_warm_start,
            settings,
            progress,
            build_model,
            path_state,
        )
        self._set_fitted_state(space, result.x, result.fun)
        self._training_counts, self._requires_offset = (objective.total_weight, 0), has_offset
        elapsed_seconds = time.perf_counter() - start_time
        self.report_ = Report(
            result.success,
            result.gap,
            result.nit,
            result.method,
            result.history,
            elapsed_seconds,
            objective.batch.structure.is_exact,
        )
        self.n_iter_ = np.array([result.nit])
        if not result.success:
            warn(
                f"The fit did not converge after {result.nit} iterations: {result.message}. "
                f"J is {result.fun:.8g}, and the estimated optimality gap is {result.gap:.2g}.",
                ConvergenceWarning,
            )
        return self

    def _set_fitted_state(
        self, space: FeatureSpace, weights: FloatArray, value: float | None = None
    ) -> Self:
        """Replace all fitted attributes. `value` is J at `weights`, or None if it is unknown."""
        fitted: dict[str, Any] = {"_space": space, "weights_": NamedVector(space.names, weights)}
        fitted["classes_"] = space.classes
        is_sparse = 2 * np.count_nonzero(weights) < len(weights)
        fitted["_pruned_state"] = (
            space.prune_zero_weights(weights) if is_sparse and value is not None else None
        )
        if value is not None:
            fitted["objective_"] = value
        if space.schema:
            fitted["n_features_in_"] = len(space.schema.columns)
            if not isinstance(space.schema.columns, DefaultColumnNames):
                fitted["feature_names_in_"] = np.array(space.schema.columns, dtype=object)
        for name in (
            "objective_",
            "report_",
            "n_iter_",
            "n_features_in_",
            "feature_names_in_",
            "data_format_",
        ):
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted)
        return self

    def _set_named_weights(self, space: FeatureSpace, weights: dict[Any, float]) -> Self:
        vector = np.zeros(len(space.names))
        for name, weight in weights.items():
            try:
                vector[space.names.get_index(name)] = weight
            except KeyError:
                raise ValueError(
                    f"{name!r} is not a weight name of a model with the classes "
                    f"{format_items(space.labels)}. Expected names such as "
                    f"{format_items(space.names, 3)}."
                ) from None
        return self._set_fitted_state(space, vector)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "weights_":  # The prediction paths hold copies, which would become stale.
            raise AttributeError(
                "weights_ is read-only. Use from_weights to create a model with other weights."
            )
        super().__setattr__(name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return "_space" in vars(self)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit, or use from_weights."
            )

    @property
    def _fitted_space(self) -> FeatureSpace:
        self._require_fitted()
        return self._space

    @property
    def _weights(self) -> FloatArray:
        return np.asarray(self.weights_)

    @property
    def _prediction_state(self) -> tuple[FeatureSpace, FloatArray]:
        """The feature space and weights for prediction, without the zeros of a sparse fit."""
        space = self._fitted_space
        return self._pruned_state or (space, self._weights)

    def _encode_in_fitted_space(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        learn: bool = False,
    ) -> EncodedDataset:
        """Encode the arguments in the fitted feature space.

        An unfitted model builds a space from the arguments if `learn` is true, and otherwise raises
        NotFittedError.
        """
        space = None if learn and not self.__sklearn_is_fitted__() else self._fitted_space
        with self._create_progress_bar() as progress:
            return self._encode_dataset(X, y, sample_weight, offset, space, progress)

    def _get_weights_or_zeros(self, data: EncodedDataset) -> FloatArray:
        return self._weights if self.__sklearn_is_fitted__() else np.zeros(len(data.space.names))

    def _create_progress_bar(self) -> ProgressBar:
        return ProgressBar(self.verbose == "auto" and "auto")

    def log_likelihood(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """Return ``sum_i s_i log p(y_i | x_i)``.

        The result is -inf if a label is not among the classes or the input's candidates.
        """
        with use_thread_pool(self.n_jobs):
            return self._encode_in_fitted_space(X, y, sample_weight, offset).compute_log_likelihood(
                self._weights
            )

    def empirical_expectation(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> NamedVector:
        """Return the mean of each feature under the observed labels. No fit is required.

        Each label in a label set is weighted by its probability under the model.
        """
        with use_thread_pool(self.n_jobs):
            data = self._encode_in_fitted_space(X, y, sample_weight, offset, learn=True)
            means = data.compute_expectation(self._get_weights_or_zeros(data), observed=True)
        return NamedVector(data.space.names, means)

    def model_expectation(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> NamedVector:
        """Return the mean of each feature under the model. `y` is used only if it holds counts."""
        with use_thread_pool(self.n_jobs):
            data = self._encode_in_fitted_space(X, y, sample_weight, offset)
            return NamedVector(
                data.space.names, data.compute_expectation(self._weights, observed=False)
            )

    def objective(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> ObjectiveFunction:
        """Return J on these data as a function of the weight vector.

        The vector has the layout of `weights_`, or before a fit the layout that `fit` would use.
        """
        with use_thread_pool(self.n_jobs):
            data = self._encode_in_fitted_space(X, y, sample_weight, offset, learn=True)
        return ObjectiveFunction(self._build_objective(data), data.space.names, self.n_jobs)

    def summary(
        self,
        X: Any,
        y: Any,
        covariance: str = "observed",
        clusters: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        weight_type: str = "auto",
    ) -> Summary:
        """Return the weights with their standard errors, and the statistics of the fit.

        Pass the training data. ``covariance="observed"`` inverts the Hessian of J. ``"robust"``
        is the sandwich estimator, with no small-sample correction. `clusters` gives each input's
        cluster, and implies ``"robust"``. The model may have up to 5,000 weights.

        ``weight_type="frequency"`` treats weights as repeated observations. ``"sampling"`` treats
        each weighted row as one observation, and implies ``"robust"``. Under ``"auto"``, class
        weights are sampling weights, and so is a `sample_weight` that is not all integers.
        """
        with use_thread_pool(self.n_jobs), serial_blas:
            return self._build_statistical_inference(
                X, y, covariance, clusters, sample_weight, offset, weight_type
            ).build_summary()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file atomically. `maxent.load` reads the file.

        Python functions are not stored, so they must be passed to `load`.
        """
        save_model(self, path)

    @property
    def _has_parts(self) -> bool:
        return False

    def _record_features(self) -> None:
        """Record the current feature functions, if any, as the ones used for the fit."""

    def _export_parameters(self) -> dict[str, object]:
        return dict(self.get_params(deep=False))

    def _export_state(self) -> DocumentNode:
        fitted = vars(self)
        return {
            "objective": serialize_value(fitted.get("objective_")),
            "report": serialize_value(vars(self.report_)) if "report_" in fitted else None,
            "requires_offset": self._requires_offset,
            "seen": serialize_value(self._training_counts),
            "data_format": serialize_value(fitted.get("data_format_")),
        }

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        value = deserialize_value(document["objective"])
        self._set_fitted_state(space, weights, None if value is None else check_type(value, float))
        self._pruned_state = None  # The stored weights are pruned already.
        self._training_counts = total, step_count = tuple(deserialize_value(document["seen"]))
        is_valid = 0 <= check_type(total, float) < np.inf and check_type(step_count, int) >= 0
        require_valid(
            is_valid,
            f"its training counts are {self._training_counts}, but must be finite and non-negative",
        )
        if document["format"] > 1:
            self._requires_offset = check_type(document["requires_offset"], bool)
        if document["report"] is not None:
            self.report_ = Report(**deserialize_value(document["report"]))
            field_types = bool, float, int, str, list, float, bool
            for field, field_type in zip(vars(self.report_).values(), field_types, strict=True):
                check_type(field, field_type)
            self.n_iter_ = np.array([self.report_.n_iter])
        if document["data_format"] is not None:
            self.data_format_ = check_type(deserialize_value(document["data_format"]), dict)

    def _build_statistical_inference(
        self,
        X: Any,
        y: Any,
        covariance: str,
        clusters: Any,
        sample_weight: Any,
        offset: Any,
        weight_type: str = "auto",
    ) -> StatisticalInference:
        check_weight_count(len(self._fitted_space.names), "standard errors are given for")
        data = encode_observations(self, X, y, sample_weight, offset)
        losses = LocalPartitions(get_weighted_loss(self, data))
        if clusters is None:
            return StatisticalInference(self, data, losses, covariance, weight_type)
        is_unused = data.require_target().weights == 0
        codes = self._encode_clusters(X, clusters, is_unused)[0]
        n_clusters = len(np.unique(codes[~is_unused]))
        return StatisticalInference(
            self, data, losses, covariance, weight_type, Clusters(n_clusters, codes)
        )

    def _encode_clusters(self, X: Any, clusters: Any, is_unused: BoolArray) -> tuple[IntArray, Any]:
        """Return each input's cluster index, and the distinct values of `clusters`."""
        return as_codes(clusters, "clusters", is_unused)

    def feature_table(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Any:
        """Return a pandas DataFrame with one row per feature. No fit is required.

        ``count`` is the number of observations in which the feature is nonzero. ``min`` and ``max``
        are taken over all inputs and labels. ``empirical`` and ``model`` are the feature's
        expectations; before a fit, ``model`` uses zero weights. ``never_fires`` marks a feature
        that is always zero. ``never_varies`` marks one that is constant across the labels of each
        input, so that it cannot affect any probability.
        """
        with use_thread_pool(self.n_jobs):
            data = self._encode_in_fitted_space(X, y, sample_weight, offset, learn=True)
            return inspection.build_feature_table(data, self._get_weights_or_zeros(data))


def _copy_with_weights(
    model: LogLinearModel, space: FeatureSpace, has_offset: bool, weights: FloatArray, value: float
) -> LogLinearModel:
    model = copy.copy(model)
    model._requires_offset = has_offset
    return model._set_fitted_state(space, weights, value)
