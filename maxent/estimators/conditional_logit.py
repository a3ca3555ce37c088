"""The conditional logit model of discrete choice among the rows of each choice set."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.design.base import take_columns
from maxent.encoding import inspection
from maxent.encoding.choice_layout import build_choice_space, build_named_space, encode_alternatives
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.choice_space import CONSTANT, ChoiceSpace
from maxent.encoding.choice_targets import (
    EncodedChoices,
    TargetProfile,
    check_likelihood,
    read_choices,
)
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import (
    UNKNOWN,
    encode_labels,
    find_sorted_labels,
)
from maxent.encoding.missing import (
    drop_incomplete,
    find_incomplete_rows,
    get_dropped_count,
    make_no_complete_rows_error,
    record_dropped_count,
)
from maxent.encoding.records import needs_table
from maxent.encoding.tables import as_columns, as_table_with_missing_values, read_attributes
from maxent.encoding.validation import (
    as_random_state,
    has_no_penalty,
    require_parameter,
    validate_named_weights,
)
from maxent.encoding.vocabulary import Vocabulary
from maxent.errors import NoLabeledSamplesError
from maxent.estimators.log_linear import LogLinear
from maxent.estimators.method_wrappers import enable_dask
from maxent.estimators.training import State
from maxent.features.blocks import FeatureBlocks, ValueTypes
from maxent.features.schema import Schema
from maxent.named import NamedVector, Names
from maxent.objective.targets import StructuredLabels, Target
from maxent.objective.tiling import Batch
from maxent.runtime.progress import ProgressBar
from maxent.statistics.effects import compute_elasticities
from maxent.statistics.summary import Summary
from maxent.structures.categorical import RaggedCategorical
lazy from maxent.estimators.folds import as_indexable  # It imports sklearn.model_selection.


def _as_choice_sets(X: Any, groups: Any, alternatives: Any) -> ChoiceSets:
    return X if isinstance(X, ChoiceSets) else ChoiceSets(X, groups, alternatives)


def _wrap_choice_method(method: Callable[..., Any]) -> Any:
    """Wrap a `LogLinear` method so that it takes the arguments of `ConditionalLogit.fit`."""

    def call_method(
        self: Any,
        X: Any,
        y: Any = None,
        groups: Any = None,
        alternatives: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Any:
        return method(self, _as_choice_sets(X, groups, alternatives), y, sample_weight, offset)

    call_method.__name__, call_method.__doc__ = method.__name__, method.__doc__
    return call_method


@enable_dask
class ConditionalLogit(LogLinear):
    """A discrete choice model with candidate-specific features (McFadden, 1974).

    `X` has one row per candidate. Rows with the same value of `groups` form a choice set, which may
    have any size and row order. `y` is 1 or a count for the chosen rows. `sample_weight` and
    `offset` also have one value per row. `groups` and `alternatives` may name columns of `X`, and
    `groups` may consist of several columns, such as a person and a task number.
    See `LogLinearModel` for the objective, and `MaxEnt` for `l1` and the parameters after it.

    Parameters
    ----------
    constants : bool, default False
        Whether each alternative has an unpenalized weight ``("constant", alternative)``.
    per_alternative : list of columns
        The columns that have weights ``(column, alternative)`` instead of one shared weight.
    reference : alternative or None
        The alternative that has no constant, and no weight for columns that are constant within
        every set. The default is the first in sorted order.
    likelihood : {"auto", "exact", "multinomial"}, default "auto"
        "exact" is the conditional likelihood of selecting m of a set's n rows together, as the
        cases of a matched set are. "multinomial" treats `y` as counts of independent choices.
        "auto" is "multinomial", but rejects an ambiguous `y`, such as 0/1 with several ones in a
        set.
    categorical, missing
        See `LogisticRegression`. Dropping an incomplete row drops its entire choice set.
    l2 : number, vector or mapping, default 0

    Attributes
    ----------
    classes_ : array
        The alternatives, if any were passed to `fit`.
    dropped_count_ : int
        The number of incomplete choice sets that the fit dropped.

    Examples
    --------
    >>> X, y = [[1], [0], [1], [0], [0], [1], [0]], [1, 0, 1, 0, 0, 0, 1]
    >>> model = ConditionalLogit().fit(X, y, groups=list("aabbbcc"))
    >>> round(model.weights_["x0"], 4)
    0.9406
    >>> model.predict_proba([[1], [0]], groups=[0, 0]).round(2).tolist()
    [0.72, 0.28]
    """

    _default_l2 = 0.0
    _input_kind = "choice_sets"
    _file_formats = "table", "tableaux"
    _has_fixed_classes = False
    _ROUTED_METADATA: ClassVar[dict[str, bool]] = {"groups": True, "alternatives": True}
    __metadata_request__fit = __metadata_request__score = __metadata_request__predict = (
        _ROUTED_METADATA
    )
    __metadata_request__predict_proba = __metadata_request__predict_log_proba = _ROUTED_METADATA

    def __init__(
        self,
        *,
        constants: bool = False,
        per_alternative: Any = (),
        reference: Hashable = None,
        likelihood: str = "auto",
        categorical: Any = None,
        missing: str = "auto",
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
        self.constants = constants
        self.per_alternative = per_alternative
        self.reference = reference
        self.likelihood = likelihood
        self.categorical = categorical
        self.missing = missing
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def dropped_count_(self) -> int:
        return get_dropped_count(self._fitted_space)

    def _check_solver_and_penalties(self) -> None:
        super()._check_solver_and_penalties()
        check_likelihood(self.likelihood)

    @classmethod
    def from_weights(
        cls, weights: Mapping[Any, float], classes: Any = None, **settings: Any
    ) -> Self:
        """Return a fitted model with the given `weights`. `classes` lists the alternatives.

        >>> model = ConditionalLogit.from_weights({"x0": -1.0, ("constant", "bus"): 1.0})
        >>> model.predict_proba([[2], [1]], [0, 0], ["bus", "car"]).tolist()
        [0.5, 0.5]
        """
        model, named_weights = cls(**settings), validate_named_weights(weights)
        return model._set_named_weights(build_named_space(named_weights, classes), named_weights)

    fit, score = _wrap_choice_method(LogLinear.fit), _wrap_choice_method(LogLinear.score)
    log_likelihood = _wrap_choice_method(LogLinear.log_likelihood)
    empirical_expectation = _wrap_choice_method(LogLinear.empirical_expectation)
    model_expectation = _wrap_choice_method(LogLinear.model_expectation)
    objective, feature_table = (
        _wrap_choice_method(LogLinear.objective),
        _wrap_choice_method(LogLinear.feature_table),
    )

    def _prepare_fold_inputs(self, X: Any, groups: Any, alternatives: Any) -> tuple[Any, Any]:
        sets = ChoiceSets(X, as_indexable(groups), as_indexable(alternatives))
        return sets, sets.set_indices

    def _create_empty_predictions(self, method_name: str) -> NDArray[Any]:
        return np.empty(0, int if method_name == "predict" else float)

    def _infer_by_row(
        self, sets: ChoiceSets, offset: Any, function: Callable[..., FloatArray]
    ) -> Any:
        if offset is None and (scores := self._compute_scores_fast(sets)) is not None:
            return sets.restore_row_order(function(sets.structure, scores[sets.row_order]))
        return sets.restore_row_order(self._run_inference(sets, offset, function)[1])

    def _compute_scores_fast(self, sets: ChoiceSets) -> FloatArray | None:
        """Return each row's score from the `TableScorer`, or None if the general path is needed."""
        space, scorer = self._fitted_space, self._scorer
        assert isinstance(space, ChoiceSpace)
        if not scorer or (len(space.pairs) and sets.alternatives is None):
            return None
        scores: FloatArray | None = scorer.map_scores(sets.raw_table, np.ravel, self.n_jobs)
        if scores is not None and len(space.pairs):
            codes, distinct = sets.encoded_alternatives
            if UNKNOWN in (indices := encode_labels(distinct, space.label_indices)):
                return None
            scores += space.get_constants(self._weights)[indices][codes]
        return scores

    def predict(
        self, X: Any, groups: Any = None, alternatives: Any = None, offset: Any = None
    ) -> IntArray:
        """Return 1 for the most probable row of each set, and 0 for the others."""

        def compute_argmax_indicators(
            structure: RaggedCategorical, scores: FloatArray
        ) -> FloatArray:
            return structure.indicators(structure.argmax(scores))

        return np.asarray(
            self._infer_by_row(
                _as_choice_sets(X, groups, alternatives), offset, compute_argmax_indicators
            ),
            int,
        )

    def predict_proba(
        self, X: Any, groups: Any = None, alternatives: Any = None, offset: Any = None
    ) -> Any:
        """Return the probability of each row within its set."""
        return self._infer_by_row(
            _as_choice_sets(X, groups, alternatives), offset, RaggedCategorical.probabilities
        )

    def predict_log_proba(
        self, X: Any, groups: Any = None, alternatives: Any = None, offset: Any = None
    ) -> Any:
        """Return the logarithms of `predict_proba`, accurate even where probabilities underflow."""
        return self._infer_by_row(
            _as_choice_sets(X, groups, alternatives), offset, RaggedCategorical.log_probabilities
        )

    def entropy(
        self, X: Any, groups: Any = None, alternatives: Any = None, offset: Any = None
    ) -> FloatArray:
        """Return the entropy of each set in nats, in the order in which the sets first appear."""
        return super().entropy(_as_choice_sets(X, groups, alternatives), offset)

    def sample(
        self,
        X: Any,
        random_state: Any = None,
        groups: Any = None,
        alternatives: Any = None,
        offset: Any = None,
    ) -> IntArray:
        """Sample one row from each set. Return 1 for the sampled rows and 0 for the others."""
        sets = _as_choice_sets(X, groups, alternatives)
        scores, structure = (
            self._run_inference(sets, offset, lambda _, scores: scores)[1],
            sets.structure,
        )
        indicators = structure.indicators(structure.sample(scores, as_random_state(random_state)))
        return np.asarray(sets.restore_row_order(indicators), int)

    def summary(
        self,
        X: Any,
        y: Any,
        covariance: str = "observed",
        clusters: Any = None,
        *,
        groups: Any = None,
        alternatives: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        weight_type: str = "auto",
    ) -> Summary:
        """See `LogLinearModel.summary`. `clusters` has one value per row, constant within a set."""
        sets = _as_choice_sets(X, groups, alternatives)
        return super().summary(
            sets,
            y,
            covariance,
            clusters,
            sample_weight=sample_weight,
            offset=offset,
            weight_type=weight_type,
        )

    def _count_correct_predictions(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[float, float]:
        model = copy.copy(self)  # Every set has a prediction, so incomplete sets are included.
        model._space = self._fitted_space.include_incomplete_rows()
        return LogLinear._count_correct_predictions(model, X, y, sample_weight, offset)

    def _count_matches(self, target: Target, structure: Any, predicted: Any) -> tuple[float, float]:
        if not isinstance(target, StructuredLabels):
            return super()._count_matches(target, structure, predicted)
        chosen = structure.indicators(target.outcomes, target.weights)
        return float(chosen @ predicted), float(chosen.sum())

    def _encode_clusters(self, X: Any, clusters: Any, is_unused: BoolArray) -> tuple[IntArray, Any]:
        codes, distinct = super()._encode_clusters(X, clusters, X.broadcast_to_rows(is_unused))
        return X.reduce_to_sets(codes[X.row_order], "clusters"), distinct

    def elasticities(
        self,
        X: Any,
        column: Any,
        groups: Any = None,
        alternatives: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        by_row: bool = False,
    ) -> pd.DataFrame:
        """Return a data frame of the percent change in probability per 1% increase in `column`.

        Each row is the alternative whose expected share changes, and each column is the alternative
        whose value increases. With `by_row`, or without alternatives, the result has one row per
        row of `X`: ``own`` is the elasticity of that row's probability, and ``cross`` is the
        elasticity of the probabilities of the other rows in its set.
        """
        sets = _as_choice_sets(X, groups, alternatives)
        data, probabilities = self._run_inference(sets, offset, RaggedCategorical.probabilities)
        space, name = data.space, f"x{column}" if type(column) is int else column
        weight_indices = [
            *space.names.get_attribute_indices(name),
            *([space.names.get_index(name)] if name in self.weights_ else []),
        ]
        require_parameter(
            "column",
            column,
            bool(weight_indices) and name != CONSTANT,
            "a numeric column that has a weight",
        )
        weights = np.zeros(len(space.names))
        weights[weight_indices] = self._weights[weight_indices]
        utilities = data.batch.design.compute_scores(weights)
        if by_row or sets.alternatives is None:
            cross_elasticities = sets.restore_row_order(-utilities * probabilities)
            direct_elasticities = sets.restore_row_order(utilities) + cross_elasticities
            return pd.DataFrame(
                {"own": direct_elasticities, "cross": cross_elasticities},
                getattr(sets.X, "index", None),
            )
        codes, distinct = sets.encoded_alternatives
        labels = find_sorted_labels(distinct)
        codes = encode_labels(distinct, {label: i for i, label in enumerate(labels)})[
            codes[sets.row_order]
        ]
        matrix = compute_elasticities(
            sets.structure, sets.compute_set_weights(sample_weight), probabilities, utilities, codes
        )
        index = pd.Index(labels, tupleize_cols=False)
        return pd.DataFrame(matrix, index.rename("share of"), index.rename(f"{name} of"))

    def explain(
        self, x: Any, label: Any = None, offset: Any = None, alternatives: Any = None
    ) -> Any:
        """Return a data frame of the feature contributions to the score of one row of the set `x`.

        `label` is the row's alternative, or its index if there are no alternatives. The default is
        the most probable row.
        """
        return self._explain_input(ChoiceSets.from_single_set(x, alternatives), label, offset)

    def feature_values(self, x: Any, y: Any, alternatives: Any = None) -> NamedVector:
        """Return the non-zero features of a set's row. See `explain` for `x` and the label `y`."""
        sets = ChoiceSets.from_single_set(x, alternatives)
        model = copy.copy(self).set_params(likelihood="multinomial")  # Every row is an observation.
        data = model._encode_in_fitted_space(sets, np.ones(len(sets)), learn=True)
        indicators = sets.structure.indicators(np.array([data.get_outcome_index(y)]))
        indices, values = inspection.find_nonzero_features(data, indicators)
        return NamedVector(Names(data.space.names.take(indices)), values)

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        assert isinstance(X, ChoiceSets)
        if y is None and not space:
            raise ValueError("ConditionalLogit requires y to be passed, but the target y is None.")
        choices = None if y is None else self._read_choices(X, y, sample_weight, space)
        profile = None
        if choices and not (isinstance(space, ChoiceSpace) and space.has_counts):
            profile = TargetProfile.from_choices(X, choices)
            # A subset of count data can look ambiguous, so folds are not checked.
            if self.likelihood == "auto" and not self._is_fold:
                profile.require_unambiguous()
            if profile.has_counts and not space and choices.dropped_count is not None:
                choices = self._read_choices(X, y, sample_weight, None, ignored=())
        weights = choices.weights if choices else X.compute_set_weights(sample_weight)
        structure, target = (choices.structure, choices.target) if choices else (X.structure, None)
        dropped_count = choices.dropped_count if choices else None
        has_counts = bool(profile and profile.has_counts)
        offsets = None if offset is None else X.validate_row_values(offset, "offset", signed=True)
        frequencies = X.broadcast_to_rows(weights if target is None else target.weights)
        table, has_weight = self._get_table(X, space), frequencies > 0
        schema, blocks = self._read_features(table, frequencies, space, progress, has_counts)
        if not space:

            def find_varying_columns(vocabulary: Vocabulary, columns: IntArray) -> BoolArray:
                return X.find_varying_columns(
                    take_columns(vocabulary.encode_blocks(blocks), columns), has_weight
                )

            schema = record_dropped_count(schema, dropped_count, self.missing, "choice set")
            alternative_totals = X.count_alternatives(frequencies)
            space = build_choice_space(
                self, alternative_totals, schema, blocks, find_varying_columns, has_counts
            )
        assert isinstance(space, ChoiceSpace)
        codes = encode_alternatives(X, space, has_weight) if len(space.pairs) else None
        design = space.build_choice_design(len(weights), blocks, X.row_order, codes)
        candidates = [X.get_row_labels()] if len(weights) == 1 else None
        batch = Batch(design, structure, offsets)
        return EncodedDataset(
            space, batch, weights, target, "", candidates, dropped_count=dropped_count or 0
        )

    def _get_table(self, sets: ChoiceSets, space: FeatureSpace | None) -> Any:
        has_categorical = bool(len(as_columns(self.categorical)))
        is_table = has_categorical or (not space and needs_table(sets.X, has_no_penalty(self)))
        return as_table_with_missing_values(sets.X, space, self.missing, is_table)

    def _read_choices(
        self,
        sets: ChoiceSets,
        y: Any,
        sample_weight: Any,
        space: FeatureSpace | None,
        ignored: Collection[str] | None = None,
    ) -> EncodedChoices:
        weights, dropped_count = self._drop_incomplete(
            sets, sets.compute_set_weights(sample_weight), space, ignored
        )
        try:
            choices = read_choices(sets, y, weights, self.likelihood)
        except NoLabeledSamplesError:
            if not dropped_count:
                raise
            raise make_no_complete_rows_error(dropped_count) from None
        return choices._replace(dropped_count=dropped_count)

    def _drop_incomplete(
        self,
        sets: ChoiceSets,
        weights: FloatArray,
        space: FeatureSpace | None,
        ignored: Collection[str] | None = None,
    ) -> tuple[FloatArray, int | None]:
        """Drop entire sets, since dropping only a row would change the available alternatives."""
        table = self._get_table(sets, space)
        incomplete = find_incomplete_rows(
            table,
            self.missing,
            has_no_penalty(self),
            space,
            (),
            as_columns(self.categorical),
            ignored,
        )
        if incomplete is not None:
            incomplete = np.logical_or.reduceat(
                incomplete[sets.row_order], sets.structure.starts[:-1]
            )
        return drop_incomplete(weights, incomplete)

    def _read_features(
        self,
        table: Any,
        frequencies: FloatArray,
        space: FeatureSpace | None,
        progress: ProgressBar,
        has_counts: bool = False,
    ) -> tuple[Schema | None, FeatureBlocks]:
        if len(space.attributes.names) if space else getattr(table, "shape", (1, 1))[1]:
            categorical, name = as_columns(self.categorical), "ConditionalLogit"
            return read_attributes(
                table, frequencies, space, categorical, progress, name, keep_identifiers=has_counts
            )
        require_parameter(
            "X", "empty", bool(space or self.constants), "a column, or constants=True"
        )
        return None, FeatureBlocks(len(frequencies), [], ValueTypes())
