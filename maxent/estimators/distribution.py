"""The maximum-entropy distribution over a finite support."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
from scipy.special import entr

from maxent.arrays import FloatArray, as_read_only
from maxent.encoding.alignment import require_aligned
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import build_class_array
from maxent.encoding.support import (
    WeightedSupport,
    is_scalar_support,
    parse_target_means,
    validate_point_weights,
)
from maxent.encoding.tables import read_attributes
from maxent.encoding.validation import (
    as_random_state,
    has_no_penalty,
    require_parameter,
    validate_named_weights,
)
from maxent.encoding.vocabulary import Vocabulary
from maxent.errors import InfeasibleError, SeparationError, format_items
from maxent.estimators.base import LogLinearModel
from maxent.estimators.feature_functions import FeatureFunctionModel
from maxent.estimators.maxent import as_rows
from maxent.estimators.training import ObjectiveFunction, State
from maxent.features.blocks import FeatureBlocks
from maxent.features.frame_columns import FrameColumns
from maxent.features.frame_rows import read_frame_rows
from maxent.features.functions import FeatureFunctions, check_known_features
from maxent.features.input_copier import InputCopier
from maxent.features.schema import Schema
from maxent.features.snapshots import snapshot_value
from maxent.named import Names, series_to_dict
from maxent.objective.moment_matching import MomentMatchingProblem
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts
from maxent.objective.tiling import Batch
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import serial_blas, use_thread_pool
from maxent.serialization.archive import check_vector, require_valid
from maxent.serialization.feature_spaces import DocumentNode
from maxent.serialization.model_file import save_model
from maxent.serialization.values import deserialize_value, serialize_value
from maxent.statistics.feasibility import find_infeasible_features
from maxent.statistics.summary import Summary
from maxent.structures.categorical import RaggedCategorical


def _wrap_counts_method(method: Callable[..., Any]) -> Any:
    """Wrap a `LogLinearModel` method so that it takes `support`, `counts` and `prior`."""

    def call_method(self: Any, support: Any, counts: Any = None, prior: Any = None) -> Any:
        return method(self, self._read_support(support, prior), counts)

    call_method.__name__, call_method.__doc__ = method.__name__, method.__doc__
    return call_method


class Distribution(FeatureFunctionModel):
    """The distribution ``p(x) = prior(x) exp(w . F(x)) / Z`` over the points x of a support.

    Among all distributions with the given feature means, it minimizes the KL divergence from the
    prior. Without a prior, it maximizes the entropy (Jaynes, 1957). See `MaxEnt` for `l1` and the
    parameters after it.

    Parameters
    ----------
    features : callable, list, mapping or None
        Functions of one point. With None, each point is a number, a row or a feature value.
    l2 : number, vector or mapping, default 0

    Attributes
    ----------
    support_ : the points
        A loaded model has this attribute only if the file stores the support. See `save`.
    probabilities_ : array of shape (n_points,)
    entropy_ : float
        The Shannon entropy in nats.

    Examples
    --------
    >>> die = Distribution().fit([1, 2, 3, 4, 5, 6], targets=[4.5])
    >>> die.probabilities_.round(3).tolist()
    [0.054, 0.079, 0.114, 0.165, 0.24, 0.347]
    """

    _default_l2 = 0.0
    _counts_are_weights = True
    _weighted_support: WeightedSupport  # Both attributes exist only during a fit.
    _encoded_support: EncodedDataset

    def __init__(
        self,
        features: Any = None,
        *,
        l1: Any = 0.0,
        l2: Any = 0.0,
        prior_mean: Any = 0.0,
        bounds: Any = None,
        solver: Any = "auto",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        callback: Callable[[State], object] | None = None,
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.features = features
        self.l1 = l1
        self.l2 = l2
        self.prior_mean = prior_mean
        self.bounds = bounds
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.callback = callback
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, support: Any, targets: Any = None, counts: Any = None, prior: Any = None) -> Self:
        """Fit the feature means to `targets` (by name or in order), or to the means under `counts`.

        `counts` and `prior` have one value per point. With `targets`, the objective is
        ``J(w) = log Z - w . targets`` plus the penalty.
        """
        start_time, working_copy = time.perf_counter(), copy.copy(self)
        self._check_solver_and_penalties()
        with use_thread_pool(self.n_jobs), serial_blas, ProgressBar(self.verbose) as progress:
            working_copy._weighted_support = points = self._read_support(support, prior)
            working_copy._encoded_support = data = self._encode_targets_or_counts(
                points, targets, counts, None, progress
            )
            if targets is None:
                working_copy._fit_encoded(
                    data, working_copy._get_warm_start_weights(data.space), progress, start_time
                )
            else:
                # Target means are exact, so no sampling error masks the optimization error.
                working_copy.tol /= 100
                working_copy._fit_to_means(
                    data, parse_target_means(targets, data.space.names), progress, start_time
                )
        temporary_attributes = "tol", "_weighted_support", "_encoded_support"
        self.__dict__.update(
            {
                name: value
                for name, value in vars(working_copy).items()
                if name not in temporary_attributes
            }
        )
        return self

    def _fit_to_means(
        self, data: EncodedDataset, means: FloatArray, progress: ProgressBar, start_time: float
    ) -> None:
        """Fit to `means`. Means on or outside the feasible set's boundary appear as separation."""
        problem, weights = (
            MomentMatchingProblem(data.batch, means),
            self._get_warm_start_weights(data.space),
        )
        for batch, baseline in problem.generate_batches():
            augmented_data = data._replace(batch=batch, target=problem.target, baseline=baseline)
            try:
                self._fit_encoded(augmented_data, weights, progress, start_time)
            except SeparationError as error:
                self._require_feasible_targets(augmented_data)
                raise _make_boundary_error(error.features) from None
            weights, loss = self._weights, self.objective_ + baseline
            if problem.is_exact(
                loss if has_no_penalty(self) else -augmented_data.compute_log_likelihood(weights)
            ):
                break
            self._require_feasible_targets(augmented_data)
        self._require_strict_feasibility(augmented_data)

    def _require_strict_feasibility(self, data: EncodedDataset) -> None:
        """Reject targets whose distance from the feasible set equals the slack that L1 allows."""
        if np.min(self.probabilities_[self._weighted_support.prior > 0]) >= 1e-9:
            return
        objective = self._build_objective(data)
        if objective.l1_box_penalty and objective.l1_box_penalty.l1.any():
            reduced_penalty = objective.l1_box_penalty._replace(
                l1=objective.l1_box_penalty.l1 * (1 - 1e-5)
            )
            if len(
                infeasible_indices := find_infeasible_features(
                    replace(objective, l1_box_penalty=reduced_penalty)
                )
            ):
                raise _make_boundary_error([data.space.names[j] for j in infeasible_indices])

    def _require_feasible_targets(self, data: EncodedDataset) -> None:
        if len(infeasible_indices := find_infeasible_features(self._build_objective(data))):
            raise InfeasibleError(
                "No distribution over this support has the targets of "
                f"{format_items([data.space.names[j] for j in infeasible_indices])}. "
                "Check the targets, extend the support, or set l2 > 0 to match them approximately."
            ) from None

    @classmethod
    def from_weights(
        cls,
        weights: Mapping[str, float],
        support: Any,
        features: Any = None,
        prior: Any = None,
        **settings: Any,
    ) -> Self:
        """Return the distribution that the given `weights` define on `support`.

        >>> Distribution.from_weights({"x0": np.log(3)}, [0, 1]).probabilities_.round(2).tolist()
        [0.25, 0.75]
        """
        require_aligned({"support": support, "prior": prior})
        model, named_weights = (
            cls(features, **settings),
            validate_named_weights(weights, most_labels=0),
        )
        space = ChoiceSpace.from_attributes(Vocabulary.from_names(named_weights), None)
        model._weighted_support = model._read_support(support, prior)
        with use_thread_pool(model.n_jobs), model._create_progress_bar() as progress:
            model._encoded_support = model._encode_dataset(
                model._weighted_support, None, None, None, space, progress
            )
        model._set_named_weights(space, named_weights)
        del model._weighted_support, model._encoded_support
        return model

    def _set_fitted_state(
        self, space: FeatureSpace, weights: FloatArray, value: float | None = None
    ) -> Self:
        if hasattr(self, "_weighted_support"):  # A model file stores the probabilities instead.
            self._set_distribution(
                self._weighted_support.support,
                self._weighted_support.compute_probabilities(self._encoded_support, weights),
            )
        return super()._set_fitted_state(space, weights, value)

    def _set_distribution(self, support: Any, probabilities: FloatArray) -> None:
        if support is not None:  # A model file may omit it.
            self.support_ = support
        self.probabilities_ = as_read_only(probabilities)
        self.entropy_ = float(entr(probabilities).sum())

    def probabilities(self, support: Any, prior: Any = None) -> FloatArray:
        """Return the probabilities that the fitted weights define on another `support`."""
        with use_thread_pool(self.n_jobs):
            points = self._read_support(support, prior)
            return points.compute_probabilities(self._encode_in_fitted_space(points), self._weights)

    def sample(self, n: int = 1, random_state: Any = None) -> Any:
        """Sample `n` points from `support_`."""
        require_parameter("n", n, isinstance(n, Integral) and n >= 0, "a non-negative integer")
        self._require_support("sample")
        probabilities = self.probabilities_
        indices = as_random_state(random_state).choice(len(probabilities), n, p=probabilities)
        return (
            self.support_.iloc[indices]
            if hasattr(self.support_, "iloc")
            else self.support_[indices]
        )

    def save(self, path: str | PathLike[str], include_support: bool = False) -> None:
        """See `LogLinearModel.save`. A support of scalars is always stored.

        Any other support, such as a table, may contain private data that no feature reads, and is
        stored only with `include_support`. Without it, the loaded model has no `support_`.
        """
        is_flag = isinstance(include_support, bool | np.bool_)
        require_parameter("include_support", include_support, is_flag, "True or False")
        if include_support:
            self._require_support("include_support=True")
        is_stored = include_support or is_scalar_support(getattr(self, "support_", None))
        save_model(self, path, support=serialize_value(self.support_) if is_stored else None)

    def _export_state(self) -> DocumentNode:
        return super()._export_state() | {"support": None, "probabilities": self.probabilities_}

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        support = deserialize_value(document["support"])
        support = build_class_array(support) if isinstance(support, list) else support
        require_valid(
            support is not None or document["format"] > 1,
            "it has no support, which format 1 requires",
        )
        probabilities = check_vector(document["probabilities"], np.float64, 0)
        is_normalized = abs(probabilities.sum() - 1) < 1e-9
        has_same_length = support is None or len(probabilities) == support.shape[0]
        require_valid(
            is_normalized and has_same_length,
            "its probabilities must sum to 1 and have one value per support point",
        )
        self._set_distribution(support, probabilities)
        super()._import_state(document, space, weights)

    def _require_support(self, operation: str) -> None:
        self._require_fitted()
        if not hasattr(self, "support_"):
            raise ValueError(
                f"{operation} needs support_, but this model was loaded from a file without it. "
                "Save the fitted model with include_support=True, or use probabilities(support)."
            )

    log_likelihood = _wrap_counts_method(LogLinearModel.log_likelihood)
    empirical_expectation = _wrap_counts_method(LogLinearModel.empirical_expectation)
    model_expectation = _wrap_counts_method(LogLinearModel.model_expectation)
    feature_table = _wrap_counts_method(LogLinearModel.feature_table)

    def summary(
        self,
        support: Any,
        counts: Any = None,
        covariance: str = "observed",
        *,
        prior: Any = None,
        targets: Any = None,
        weight_type: str = "auto",
    ) -> Summary:
        """See `LogLinearModel.summary`. It requires `counts`, since targets have no sample size."""
        if counts is None:
            raise ValueError(
                "summary needs counts, but counts is None. targets do not determine a sample size."
            )
        points = self._read_support(support, prior)
        return super().summary(points, counts, covariance, weight_type=weight_type)

    def objective(
        self, support: Any, targets: Any = None, counts: Any = None, prior: Any = None
    ) -> ObjectiveFunction:
        """Return the objective J as a function of `weights_`, or of the weights of a new fit."""
        with use_thread_pool(self.n_jobs), self._create_progress_bar() as progress:
            space = vars(self).get("_space")
            data = self._encode_targets_or_counts(
                self._read_support(support, prior), targets, counts, space, progress
            )
        names = data.space.names
        if targets is None:
            return ObjectiveFunction(self._build_objective(data), names, self.n_jobs)
        # With zero counts, the loss is log Z.
        data = data._replace(target=Counts(np.zeros(data.batch.design.n_scores), np.ones(1)))
        return _MomentObjectiveFunction(
            self._build_objective(data), names, self.n_jobs, parse_target_means(targets, names)
        )

    def _read_support(self, support: Any, prior: Any) -> WeightedSupport:
        return WeightedSupport.from_support(
            support, prior, snapshot_value if self.features is None else InputCopier()
        )

    def _encode_targets_or_counts(
        self,
        points: WeightedSupport,
        targets: Any,
        counts: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        if (targets is None) == (counts is None):
            raise ValueError(
                "Pass either targets (the mean of each feature) or counts (the number of "
                "observations of each point), but not both."
            )
        return self._encode_dataset(
            points._replace(targets=series_to_dict(targets)), counts, None, None, space, progress
        )

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        assert isinstance(X, WeightedSupport)
        possible_indices = np.flatnonzero(X.prior)
        schema, blocks = self._read_features(X, space, progress)
        if not space:
            base_levels = (
                set(schema.first_levels.values()) if schema and has_no_penalty(self) else set()
            )
            if X.targets is not None:  # A level keeps its weight if it has a target.
                base_levels = (
                    base_levels.difference(X.targets) if isinstance(X.targets, Mapping) else set()
                )
            space = ChoiceSpace.from_attributes(Vocabulary.from_blocks(blocks, base_levels), schema)
        assert isinstance(space, ChoiceSpace)
        order = (
            possible_indices
            if len(possible_indices) < len(X.prior)
            else slice(0, len(possible_indices))
        )
        design = replace(
            space.build_choice_design(1, blocks, order, None), n_scores=len(possible_indices)
        )
        batch = Batch(
            design, RaggedCategorical(np.array([len(possible_indices)])), np.log(X.prior[order])
        )
        if y is None:
            return EncodedDataset(space, batch, np.ones(1))
        counts, error_message = validate_point_weights(y, "counts", len(X.prior)), ""
        for index in np.flatnonzero((counts > 0) & (X.prior == 0))[:1]:
            error_message = f"counts[{index}] is {counts[index]:g}, but that point's prior is zero."
        return EncodedDataset(
            space,
            batch,
            np.ones(1),
            Counts(counts[order], counts.sum(keepdims=True)),
            error_message,
        )

    def _read_features(
        self, points: WeightedSupport, space: FeatureSpace | None, progress: ProgressBar
    ) -> tuple[Schema | None, FeatureBlocks]:
        support = points.support
        if (features := self._get_features(use_fitted=bool(space))) is not None:
            parsed = FeatureFunctions.from_features(features)
            is_pointwise = not (parsed.per_transition or parsed.templates)
            require_parameter("features", features, is_pointwise, "functions of one point")
            functions = FeatureFunctions(parsed.joint + parsed.per_label, (), (), ())
            vocabulary = space.attributes if space else None
            if vocabulary and vocabulary.value_types.frame_columns and hasattr(support, "iloc"):
                support = read_frame_rows(support, vocabulary.value_types.frame_columns, "support")
            blocks = functions.read_attributes(
                as_rows(support), progress.report_extraction, vocabulary
            )
            if vocabulary:
                check_known_features(blocks.n_rows, (blocks, vocabulary))
            else:
                blocks.value_types.frame_columns = FrameColumns.from_frame(
                    support, required_count=0
                )
            return None, blocks
        if isinstance(support, np.ndarray) and support.ndim == 1:
            support = support[:, None] if support.dtype.kind in "biuf" else support.tolist()
        weights = np.sign(points.prior)
        return read_attributes(
            support, weights, space, (), progress, "Distribution", keep_identifiers=True
        )


class _MomentObjectiveFunction(ObjectiveFunction):
    def __init__(
        self, objective: Objective, names: Names, n_jobs: int | None, means: FloatArray
    ) -> None:
        super().__init__(objective, names, n_jobs)
        self._means = means

    def __call__(self, weights: Any) -> tuple[float, FloatArray]:
        value, gradient = super().__call__(weights)
        return value - float(self._means @ weights), gradient - self._means


def _make_boundary_error(features: list[Any]) -> SeparationError:
    return SeparationError(
        f"The targets of {format_items(features)} are on the boundary of the feasible set, so "
        "some points would need probability zero, and there is no finite optimum. Drop those "
        "points, move the targets into the interior, or set l2 > 0.",
        features,
    )
