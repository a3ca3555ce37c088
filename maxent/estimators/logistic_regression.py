"""Logistic regression: a log-linear classifier whose features are the columns of a table."""

from collections.abc import Callable, Collection, Hashable
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

from maxent.arrays import FloatArray, IntArray
from maxent.encoding import inspection
from maxent.encoding.classes import (
    apply_class_weights,
    compute_class_totals,
    count_label_matrix_rows,
    read_classes,
    require_every_class,
)
from maxent.encoding.dataset import EncodedDataset, require_score_memory
from maxent.encoding.feature_space import INTERCEPT, FeatureSpace
from maxent.encoding.labels import build_class_array, find_sorted_labels, read_class_order
from maxent.encoding.missing import (
    drop_incomplete,
    find_incomplete_rows,
    get_dropped_count,
    record_dropped_count,
)
from maxent.encoding.records import needs_table
from maxent.encoding.tables import (
    as_columns,
    as_table,
    as_table_with_missing_values,
    read_attributes,
)
from maxent.encoding.validation import (
    as_sample_weights,
    flatten_label_offsets,
    has_no_penalty,
    require_parameter,
    validate_named_weights,
)
from maxent.encoding.vocabulary import Vocabulary
from maxent.errors import format_items
from maxent.estimators.log_linear import LogLinear
from maxent.estimators.method_wrappers import enable_dask
from maxent.estimators.partial_fit import run_partial_fit
from maxent.estimators.sklearn_api import ScikitLearnInterface
from maxent.estimators.training import State
from maxent.features.blocks import DefaultColumnNames, FeatureBlocks
from maxent.features.schema import Schema, are_default_names
from maxent.named import NamedVector, Names
from maxent.objective.firth import FirthObjective
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts
from maxent.objective.tiling import Batch
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import serial_blas, use_thread_pool
from maxent.serialization.archive import require_valid
from maxent.serialization.feature_spaces import DocumentNode
from maxent.statistics.reporting import check_weight_count
from maxent.statistics.summary import Estimates
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical


@enable_dask
class LogisticRegression(ScikitLearnInterface, LogLinear):
    """A scikit-learn classifier for arrays, sparse matrices, and pandas and Polars frames.

    See `LogLinearModel` for the objective, and `MaxEnt` for `l1` and the parameters after it.
    A binary model has one weight vector, indexed by column name. A multiclass model has one per
    class, with weights named ``(column, label)``. A `y` of shape (n, n_classes) contains
    probabilities or counts.

    Parameters
    ----------
    alpha : float, default 1
        Multiplies both penalties, as in scikit-learn. 0 disables them.
    C : float, default 1
        Divides both penalties. ``np.inf`` disables them. Set `alpha` or `C`, not both.
    l1_ratio : float or None
        ``l1_ratio=r`` means ``l1=r, l2=1 - r``.
    fit_intercept : bool, default True
        Whether to fit intercepts, which are never penalized.
    class_weight : mapping, "balanced" or None
        A factor per class that multiplies the sample weights of its rows during the fit.
    reference : label or None
        A class whose weights are fixed at zero. An unpenalized model defaults to the first class.
    threshold : float, default 0.5
        In a binary model, `predict` returns the second class if its probability exceeds this value.
    firth : bool, default False
        Whether to replace both penalties with Firth's correction, which keeps the weights finite
        under separation.
    categorical : list, mapping or None
        The names or indices of numeric columns that contain category codes, or a mapping from each
        column to its base level.
    text : list or None
        The data frame columns that contain free text. Each word becomes a binary feature.
    missing : {"auto", "drop", "indicator"}, default "auto"
        Whether the fit drops rows that have missing values, or encodes those values as the feature
        ``column=missing``. "auto" drops the rows if the model is unpenalized.
    y_format : {"auto", "labels", "counts"}, default "auto"
        How to interpret an ambiguous `y`: tuples of integers, or several ones in a 0/1 row.
    dual, intercept_scaling
        Accepted for compatibility with scikit-learn's liblinear solver. They have no effect.

    Attributes
    ----------
    coef_ : array of shape (1, n_features) or (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,)
    feature_importances_ : array of shape (n_features_in_,)
        The L2 norm of the weights of all the features derived from each column.
    dropped_count_ : int
        The number of incomplete rows that the fit dropped.

    Examples
    --------
    >>> days = 1.7e9 + 86_400 * np.arange(8)[:, None]
    >>> model = LogisticRegression().fit(days, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> model.predict_proba(days)[[0, 7], 1].round(4).tolist()
    [0.1111, 0.8889]
    """

    _is_classifier = True
    _space_kind = "table"
    _input_kind = "table"
    _file_formats = "table", "svmlight"
    _penalty_parameters = "l1", "l2", "alpha"

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        reference: Hashable = None,
        threshold: float = 0.5,
        firth: bool = False,
        categorical: Any = None,
        text: Any = None,
        missing: str = "auto",
        y_format: str = "auto",
        l1: Any = 0.0,
        l2: Any = 1.0,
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
        dual: bool | str = False,
        intercept_scaling: float = 1,
    ) -> None:
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.reference = reference
        self.threshold = threshold
        self.firth = firth
        self.categorical = categorical
        self.text = text
        self.missing = missing
        self.y_format = y_format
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
        self.dual = dual
        self.intercept_scaling = intercept_scaling

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @classmethod
    def from_weights(cls, weights: Any, classes: Any = None, **settings: Any) -> Self:
        """Return a fitted model with the given `weights`. Omitted weights are zero.

        The order of `classes` is preserved. It defaults to the sorted labels in the weight names,
        or to 0 and 1. Weights without a label define the log-odds of the second of two `classes`.

        >>> model = LogisticRegression.from_weights({"x0": 1, "x1": 1, "intercept": -3})
        >>> model.predict([[1, 1], [2, 2]]).tolist()
        [0, 1]
        """
        model, named_weights = cls(**settings), validate_named_weights(weights)
        named_labels = [name[1] for name in named_weights if isinstance(name, tuple)]
        if classes is None:
            classes = find_sorted_labels(
                named_labels + [model.reference] * (model.reference is not None)
            )
        labels = read_class_order(classes) or [0, 1]
        # Fitted weights omit the reference class, so a single absent class is the reference.
        if (
            named_labels
            and model.reference is None
            and len(absent_labels := set(labels) - set(named_labels)) == 1
        ):
            model.reference = absent_labels.pop()
        if len(labels) == 2 and model.reference != labels[1]:
            named_weights = _to_log_odds_weights(named_weights, labels)
        features = [name[0] if isinstance(name, tuple) else name for name in named_weights]
        has_intercept = model.fit_intercept
        columns = [name for name in features if name != INTERCEPT or not has_intercept]
        if are_default_names(columns):
            columns.sort(key=lambda name: int(name[1:]))
        vocabulary = Vocabulary.from_names(columns)
        space = model._build_space(build_class_array(labels), vocabulary, None)
        return model._set_named_weights(space, named_weights)

    @property
    def coef_(self) -> Any:
        table = self._get_coefficient_table()[:, : len(self._space.attributes.names)]
        return sparse.csr_array(table) if self._has_sparse_coef else table

    @property
    def intercept_(self) -> FloatArray:
        table = self._get_coefficient_table()
        return table[:, -1] if self._space.intercept else np.zeros(len(table))

    @property
    def dropped_count_(self) -> int:
        return get_dropped_count(self._fitted_space)

    def _get_coefficient_table(self) -> FloatArray:
        """Return the weights in scikit-learn's layout, with the intercepts in the last column."""
        return _as_log_odds(self._fitted_space.get_weight_table(self._weights)).T

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Run one epoch of SGD on these rows, dividing the penalty among all rows seen so far.

        The first call requires `classes` unless its `y` contains every class. That call fixes a
        table's columns, but later calls add weights for new keys, levels and words. The update rule
        is that of `solver` if it is an `SGD`, and otherwise that of ``SGD()``. The learning rate
        decays as ``1 / sqrt(1 + steps / 1000)``, regardless of the solver's `decay`.
        """
        run_partial_fit(self, X, y, classes, sample_weight, offset)
        return self

    def decision_function(self, X: Any, offset: Any = None) -> FloatArray:
        """Return scores of shape (n, n_classes), or the second of two classes' log-odds, (n,)."""
        scores = self._infer_with_scorer(X, offset, lambda _, scores: scores)
        scores = (
            self._run_inference(X, offset, lambda _, scores: scores)[1]
            if scores is None
            else scores
        )
        table = _as_log_odds(scores.reshape(-1, 1 if self._space.log_odds else len(self.classes_)))
        return table.ravel() if table.shape[1] == 1 else table

    def marginal_effects(
        self,
        X: Any,
        y: Any,
        covariance: str = "observed",
        clusters: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        weight_type: str = "auto",
    ) -> Estimates:
        """Return each column's average marginal effect, with delta-method standard errors.

        In a binary model, the effects are on the probability of the non-reference class and are
        named by column. In a multiclass model, they are named ``(column, label)``. The effect of a
        numeric column is a derivative. The effect of a level is the difference from its column's
        base level. The arguments are those of `summary`.
        """
        with use_thread_pool(self.n_jobs), serial_blas:
            return self._build_statistical_inference(
                X, y, covariance, clusters, sample_weight, offset, weight_type
            ).estimate_marginal_effects()

    def feature_values(self, x: Any, y: Hashable) -> NamedVector:
        """Return the non-zero entries of F(x, y), named ``(column, y)`` before the first fit."""
        with use_thread_pool(self.n_jobs), ProgressBar(False) as progress:
            if self.__sklearn_is_fitted__():
                data = self._encode_in_fitted_space(self._wrap_single_input(x))
                outcome = data.get_outcome_index(y)
            else:
                weights = np.ones(1)
                schema, blocks = self._read_features(
                    as_table(self._wrap_single_input(x)), weights, None, progress
                )
                vocabulary = Vocabulary.from_blocks(blocks)
                space = FeatureSpace(
                    build_class_array([y]), vocabulary, schema=schema, intercept=self.fit_intercept
                )
                data, outcome = (
                    EncodedDataset(
                        space, Batch(space.build_design(blocks), Categorical(1, 1)), weights
                    ),
                    0,
                )
            indicators = data.batch.structure.indicators(np.array([outcome]))
            indices, values = inspection.find_nonzero_features(data, indicators)
        return NamedVector(Names([data.space.names[i] for i in indices]), values)

    def _create_empty_predictions(self, method_name: str) -> NDArray[Any]:
        if method_name == "predict":
            return np.empty(0, self.classes_.dtype)
        is_log_odds = method_name == "decision_function" and len(self.classes_) == 2
        return np.empty(0 if is_log_odds else (0, len(self.classes_)))

    def _select_outcomes(self, structure: Any, scores: FloatArray) -> IntArray:
        self._check_threshold(len(self._space.labels))
        if self.threshold == 0.5:
            return super()._select_outcomes(structure, scores)
        log_odds = _as_log_odds(scores.reshape(structure.n_instances, -1)).ravel()
        return np.asarray(log_odds > logit(self.threshold), dtype=np.intp)

    def _check_threshold(self, n_classes: int) -> None:
        value = self.threshold
        is_valid = isinstance(value, Real) and (
            0 <= float(value) <= 1 if n_classes == 2 else value == 0.5
        )
        expected = "a probability" if n_classes == 2 else f"0.5, as there are {n_classes} classes"
        require_parameter("threshold", value, is_valid, expected)

    @property
    def _is_unpenalized(self) -> bool:
        require_parameter(
            "firth", self.firth, isinstance(self.firth, bool | np.bool_), "True or False"
        )
        return not self._penalty_scale or has_no_penalty(self._resolve_l1_ratio())

    @property
    def _penalty_scale(self) -> float:
        scale = self._resolve_alpha()
        return 0.0 if self.firth else scale

    def _check_solver_and_penalties(self) -> None:
        super()._check_solver_and_penalties()
        self._resolve_alpha()
        self._resolve_l1_ratio()

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        require_valid(
            len(space.labels) > 1 and not space.joint.groups,
            "a LogisticRegression requires at least 2 labels and no joint features",
        )
        super()._import_state(document, space, weights)

    def _build_objective(self, data: EncodedDataset) -> Objective:
        objective = LogLinear._build_objective(self._resolve_l1_ratio(), data)
        objective = apply_class_weights(objective, data.space, self.class_weight, self._is_fold)
        if not self.firth:
            return objective
        require_parameter(
            "bounds", self.bounds, not objective.l1_box_penalty, "None, or firth=False"
        )
        check_weight_count(objective.n_weights, "firth=True takes")
        return FirthObjective.from_objective(objective)

    def _compute_initial_weights(self, objective: Objective, space: FeatureSpace) -> FloatArray:
        """Initialize the intercepts to match the class frequencies."""
        initial_weights = super()._compute_initial_weights(objective, space)
        if space.intercept and not self.firth:
            class_totals = objective.reduce_sum(compute_class_totals, len(space.labels))
            require_every_class(class_totals, space.labels)
            log_totals, reference = np.log(class_totals), 0 if space.log_odds else space.reference
            intercepts = (
                log_totals
                if reference is None
                else np.delete(log_totals - log_totals[reference], reference)
            )
            initial_weights[-len(intercepts) :] = (
                intercepts if objective.batch.offset is None else 0
            )
        return initial_weights

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        classes = space.classes if space else None
        return self._encode_with_classes(classes, X, y, sample_weight, offset, space, progress)

    def _encode_with_classes(
        self,
        classes: Any,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
        extend: bool = False,
    ) -> EncodedDataset:
        """Encode like `_encode_dataset`, with the given `classes`, or infer them if None.

        If `extend` is true, unseen features are added to `space`.
        """
        inputs = self._as_table(X, space, extend)
        n_inputs = len(inputs) if isinstance(inputs, list) else inputs.shape[0]
        weights = as_sample_weights(sample_weight, n_inputs)
        target, unknown_label_message, dropped_count = None, "", None
        # Whether rows aggregate observations. If so, unique strings are not identifiers.
        is_grouped = False
        if y is not None or not space:
            weights, dropped_count = self._drop_incomplete(inputs, weights, space)
            classes, target, unknown_label_message = read_classes(
                y, weights, classes, self.class_weight, self.y_format
            )
            if not space:
                row_counts = count_label_matrix_rows(target, weights)
                row_counts.require_unambiguous("counts" if self._is_fold else self.y_format)
                is_grouped = row_counts.multi_observation_count > 0
            if is_grouped and dropped_count is not None:  # No column is ignored in grouped data.
                weights = as_sample_weights(sample_weight, n_inputs)
                weights, dropped_count = self._drop_incomplete(inputs, weights, None, ignored=())
                target = read_classes(y, weights, classes, None, self.y_format)[1]
        label_space = space or self._build_space(classes, Vocabulary(), None)
        offsets = flatten_label_offsets(offset, n_inputs, len(classes), label_space.log_odds)
        require_score_memory(n_inputs, n_inputs * (1 if label_space.log_odds else len(classes)))

        frequencies = weights if target is None else target.weights
        # A model without a schema reads only its known features from a table.
        extend = extend and bool(space and (space.schema or isinstance(inputs, list)))
        schema, blocks = self._read_features(
            inputs, frequencies, space, progress, keep_identifiers=is_grouped, extend=extend
        )
        if not space:
            schema = record_dropped_count(schema, dropped_count, self.missing)
            space = self._learn_space(classes, schema, blocks)
        elif extend:
            space = space.add_features(
                record_dropped_count(schema, dropped_count, self.missing), blocks
            )
            _require_no_intercept_column(space.attributes.names, space.intercept)
        structure = Bernoulli(n_inputs) if space.log_odds else Categorical(n_inputs, len(classes))
        if space.log_odds and isinstance(target, Counts):
            target = Counts(target.counts[1::2].copy(), target.weights)
        batch = Batch(space.build_design(blocks), structure, offsets)
        return EncodedDataset(
            space, batch, weights, target, unknown_label_message, dropped_count=dropped_count or 0
        )

    def _as_table(self, X: Any, space: FeatureSpace | None, extend: bool = False) -> Any:
        is_table = bool(len(as_columns(self.categorical)) or len(as_columns(self.text)))
        if not (is_table or space or extend):  # A table's columns cannot be extended.
            is_table = needs_table(X := as_table(X), self._is_unpenalized)
        return as_table_with_missing_values(X, space, self.missing, is_table)

    def _drop_incomplete(
        self,
        table: Any,
        weights: FloatArray,
        space: FeatureSpace | None,
        ignored: Collection[str] | None = None,
    ) -> tuple[FloatArray, int | None]:
        columns = as_columns(self.text), as_columns(self.categorical), ignored
        incomplete = find_incomplete_rows(
            table, self.missing, self._is_unpenalized, space, *columns
        )
        return drop_incomplete(weights, incomplete)

    def _read_features(
        self,
        inputs: Any,
        weights: FloatArray,
        space: FeatureSpace | None,
        progress: ProgressBar,
        **options: bool,
    ) -> tuple[Schema | None, FeatureBlocks]:
        categorical, text = as_columns(self.categorical), as_columns(self.text)
        return read_attributes(
            inputs, weights, space, categorical, progress, type(self).__name__, text, **options
        )

    def _learn_space(
        self, classes: Any, schema: Schema | None, blocks: FeatureBlocks
    ) -> FeatureSpace:
        base_levels: dict[str, str] = {}
        if schema:
            base_levels |= (
                schema.first_levels if self._is_unpenalized and self.fit_intercept else {}
            )
            base_levels |= schema.get_base_levels(self.categorical)
        return self._build_space(
            classes, Vocabulary.from_blocks(blocks, set(base_levels.values())), schema
        )

    def _build_space(
        self, classes: Any, vocabulary: Vocabulary, schema: Schema | None
    ) -> FeatureSpace:
        labels, names = classes.tolist(), vocabulary.names
        if len(labels) < 2:
            raise ValueError(
                f"y has only {len(labels)} class in the rows with non-zero weight: "
                f"{format_items(labels)}. Expected at least 2 classes."
            )
        explicit_reference = self._find_reference_index(self.reference, labels, "classes")
        self._check_threshold(len(labels))
        is_valid = isinstance(self.fit_intercept, bool | np.bool_)
        require_parameter("fit_intercept", self.fit_intercept, is_valid, "True or False")
        _require_no_intercept_column(names, self.fit_intercept)
        reference = 0 if self._is_unpenalized and explicit_reference is None else explicit_reference
        log_odds = len(labels) == 2 and not reference
        return FeatureSpace(
            classes,
            vocabulary,
            schema=schema,
            intercept=bool(self.fit_intercept),
            reference=None if log_odds else reference,
            log_odds=log_odds,
        )


def _require_no_intercept_column(names: Any, fit_intercept: bool) -> None:
    if fit_intercept and not isinstance(names, DefaultColumnNames) and INTERCEPT in names:
        raise ValueError(
            f"X has a column named {INTERCEPT!r}, which is reserved for the model's intercept. "
            "Drop or rename the column, or pass fit_intercept=False."
        )


def _to_log_odds_weights(weights: dict[Any, float], labels: list[Any]) -> dict[Any, float]:
    """Convert the per-class weights of a binary model to log-odds weights of the second class."""
    log_odds_weights: dict[Any, float] = {}
    for name, weight in weights.items():
        feature, label = (
            name if isinstance(name, tuple) and name[1] in labels else (name, labels[1])
        )
        log_odds_weights[feature] = log_odds_weights.get(feature, 0) + (
            weight if label == labels[1] else -weight
        )
    return log_odds_weights


def _as_log_odds(table: FloatArray) -> FloatArray:
    """Return the second column minus the first if `table` has two columns, or else `table`."""
    return np.diff(table) if table.shape[1] == 2 else table
