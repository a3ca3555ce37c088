"""The maximum-entropy classifier with user-defined feature functions."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sized
from contextlib import suppress
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from maxent.arrays import FloatArray
from maxent.encoding.dataset import EncodedDataset, require_score_memory
from maxent.encoding.extracted_features import ExtractedFeatures, validate_labels
from maxent.encoding.feature_space import PRIOR, FeatureSpace
from maxent.encoding.inspection import has_varying_rows
from maxent.encoding.label_options import (
    LabelCandidates,
    create_candidate_reader,
    create_label_candidates,
    index_labels,
    read_candidates,
)
from maxent.encoding.labels import (
    as_list,
    build_class_array,
    build_label_target,
    describe_unknown_label,
    find_sorted_labels,
    preserve_class_order,
    read_class_order,
)
from maxent.encoding.missing import (
    drop_incomplete,
    find_incomplete_rows,
    get_dropped_count,
    record_dropped_count,
)
from maxent.encoding.tables import as_table_with_missing_values, read_attributes
from maxent.encoding.validation import (
    as_sample_weights,
    check_min_count,
    flatten_candidate_offsets,
    has_no_penalty,
    replace_zero_weight_rows,
    require_parameter,
    validate_named_weights,
)
from maxent.encoding.vocabulary import FeatureCounts, Vocabulary
from maxent.errors import require_length
from maxent.estimators.feature_functions import (
    FeatureFunctionModel,
    check_untokenized_texts,
    name_conjunctions,
    require_function_results,
    require_label_dependence,
)
from maxent.estimators.log_linear import LogLinear
from maxent.estimators.method_wrappers import enable_dask
from maxent.estimators.training import State
from maxent.features.blocks import DefaultColumnNames, FeatureBlocks, ValueTypes
from maxent.features.eager_calls import EagerCalls
from maxent.features.frame_rows import FrameRows, read_frame_rows
from maxent.features.frames import as_frame
from maxent.features.functions import FeatureFunctions, check_known_features
from maxent.features.input_copier import InputCopier
from maxent.features.matrices import as_numeric_matrix
from maxent.features.schema import Schema
from maxent.features.snapshots import copy_input, is_materialized, snapshot_value
from maxent.named import NamedVector
from maxent.runtime.progress import ProgressBar
from maxent.serialization.archive import require_valid
from maxent.serialization.feature_spaces import DocumentNode
from maxent.structures.categorical import RaggedCategorical


@enable_dask
class MaxEnt(FeatureFunctionModel, LogLinear):
    """A classifier whose features are functions of an input and a label.

    See `LogLinearModel` for the objective and the fitted attributes. There is no implicit
    intercept: add a constant feature to fit one. An element of `y` may be a set of labels (a
    partial label), which means that the true label is one of its members.

    Parameters
    ----------
    features : callable, list, mapping or None
        Functions ``f(x, y)`` and ``per_label(g)``: a single function, a list, or a mapping by name.
        With None, the inputs are precomputed feature values, which get one weight per label.
    candidates : callable or None
        ``candidates(x)`` returns the candidate labels of `x`. The default is all of `classes_`.
    class_prior : bool, default False
        Whether each label has an unpenalized weight ``("<prior>", label)``, as in naive Bayes.
        It requires all features to be per-label features.
    min_count : number, default 1
        If greater than 1, a feature gets a weight only if it is non-zero for this many inputs.
    missing : {"auto", "drop", "indicator"}, default "auto"
        Applies to a table without feature functions. See `LogisticRegression` for this parameter
        and the attribute `dropped_count_`.
    l1, l2 : number, vector or mapping, default 0 and 1
        The penalty strengths: one value for all weights, one per weight, or a mapping by name.
    prior_mean : number, vector or mapping, default 0
        The values toward which the penalties shrink the weights.
    bounds : (lower, upper) or None
        Each bound is None, a number, a vector or a mapping.
    solver : {"auto", "lbfgs", "newton", "sgd", "gis", "iis"} or SGD
    tol : float, default 1e-6
        The fit stops when ``J - min J <= tol * max(abs(J), 1)``.
    max_iter : int, default 10,000
    warm_start : bool, default False
        Whether to initialize from the current weights, matched by name.
    callback : callable or None
        Called with a `State` after each iteration. Raising StopIteration ends the fit.
    n_jobs : int or None
        The number of threads. None uses every core available to this process.
    verbose : bool or "auto"
        Whether to show a progress bar. "auto" shows it in a terminal or notebook after two seconds.
    random_state : int, RandomState or None
        Seeds the solver. None uses a fixed seed, so fits are reproducible.

    Examples
    --------
    >>> def vowel_end(name, gender):
    ...     return name[-1] in "aeiy" and gender == "female"
    >>> model = MaxEnt(vowel_end).fit(["Ada", "Eve", "Tom"], ["female", "female", "male"])
    >>> round(model.weights_["vowel_end"], 3)
    0.675
    >>> model.predict_proba(["Ida"]).round(2).tolist()
    [[0.66, 0.34]]
    """

    _is_classifier = True
    _space_kind = "table"

    def __init__(
        self,
        features: Any = None,
        *,
        candidates: Callable[[Any], Iterable[Hashable]] | None = None,
        class_prior: bool = False,
        min_count: float = 1,
        missing: str = "auto",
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
    ) -> None:
        self.features = features
        self.candidates = candidates
        self.class_prior = class_prior
        self.min_count = min_count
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
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.dict = True
        return tags

    @classmethod
    def from_weights(
        cls,
        weights: Mapping[Any, float],
        classes: Any = None,
        features: Any = None,
        **settings: Any,
    ) -> Self:
        """Return a fitted model with the given `weights`. Omitted weights are zero.

        The order of `classes` is preserved. It defaults to the sorted labels in the weight names.

        >>> MaxEnt.from_weights({("rain", "wet"): 2.0}, ["dry", "wet"]).predict([["rain"]]).tolist()
        ['wet']
        """
        model = cls(features, **settings)
        named_weights = validate_named_weights(name_conjunctions(weights, features))
        per_label_names = [name for name in named_weights if isinstance(name, tuple)]
        named_labels = [y for _, y in per_label_names]
        labels = find_sorted_labels(named_labels) if classes is None else read_class_order(classes)
        if not labels and model.candidates is None:
            raise ValueError(
                "Cannot infer the labels: no key of weights has the form (feature, label). "
                "Pass the labels as classes."
            )
        joint_names = [name for name in named_weights if not isinstance(name, tuple)]
        functions = model._resolve_feature_functions()
        if joint_names and not (functions and functions.joint):
            raise ValueError(
                f"{joint_names[0]!r} is the weight of a function f(x, y), but features has none. "
                "Pass the function in features, or name the weight (feature, label)."
            )
        space = FeatureSpace(
            build_class_array(labels),
            Vocabulary.from_names(
                name for name, _ in per_label_names if name != PRIOR or not model.class_prior
            ),
            Vocabulary.from_names(joint_names),
            intercept=bool(model.class_prior),
            intercept_name=PRIOR,
        )
        return model._set_named_weights(space, named_weights)

    @property
    def dropped_count_(self) -> int:
        return get_dropped_count(self._fitted_space)

    def feature_values(self, x: Any, y: Hashable) -> NamedVector:
        """Return F(x, y) by name, including features that have no fitted weight."""
        unfitted_model = MaxEnt(self._get_features(), verbose=False)
        return unfitted_model.empirical_expectation(unfitted_model._wrap_single_input(x), [y])

    def _prepare_fold_inputs(self, X: Any, groups: Any, alternatives: Any) -> tuple[Any, Any]:
        # Memoized functions must receive the same objects in every fold.
        return as_rows(X) if self.features is not None or self.candidates else X, groups

    def _wrap_single_input(self, x: Any) -> Any:
        is_row = isinstance(x, pd.Series) or as_frame(x) is not None
        return super()._wrap_single_input(x) if is_row or self._get_features() is None else [x]

    def _resolve_feature_functions(self, use_fitted: bool = False) -> FeatureFunctions | None:
        features = self._get_features(use_fitted)
        functions = None if features is None else FeatureFunctions.from_features(features)
        if functions and (functions.per_transition or functions.templates):
            raise ValueError(
                "features contains a per_transition function or a Template, which are only valid "
                "for a CRF. Expected f(x, y) or per_label functions."
            )
        supports_prior = self.candidates is None and not (functions and functions.joint)
        expected = "False, unless all features are per label and there are no candidates"
        require_parameter(
            "class_prior", self.class_prior, supports_prior or not self.class_prior, expected
        )
        return functions

    def _check_fit_data(self, data: EncodedDataset) -> None:
        space = data.space
        require_function_results([space.attributes.value_types, space.joint.value_types])
        has_alternatives = self.candidates is not None or len(space.labels) > 1
        has_label_weights = space.attributes.groups or space.intercept
        if self.features is not None and has_alternatives and not has_label_weights:
            require_label_dependence(space.joint.names, space.joint.value_types)

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        is_regression = space.log_odds or space.reference is not None
        has_invalid_prior = space.intercept and (self.candidates or space.joint.groups)
        is_valid = not (is_regression or has_invalid_prior) and (space.labels or self.candidates)
        require_valid(is_valid, "its label configuration is invalid for a MaxEnt")
        super()._import_state(document, space, weights)

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        extracted = self._extract_features(X, y, sample_weight, offset, space, progress)
        space = space or self._build_space(
            extracted.classes, *extracted.count_features(self.min_count), extracted.schema
        )
        return extracted.to_dataset(space)

    def _extract_features(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
        classes: list[Any] | None = None,
    ) -> ExtractedFeatures:
        """Call the feature functions. Without a `space`, the labels come from `classes` or `y`."""
        check_min_count(self.min_count)
        functions, table = self._resolve_feature_functions(use_fitted=bool(space)), _as_table(X)
        columns = space.attributes.value_types.frame_columns if functions and space else None
        needs_rows = table is None or functions or self.candidates
        candidate_reader = create_candidate_reader(self.candidates)
        if columns and isinstance(table, pd.DataFrame):
            inputs = as_rows(read_frame_rows(table, columns, "X"))
        elif functions and table is None and not is_materialized(X):
            known_labels = space.labels if space else classes
            needs_classes = functions.joint and not candidate_reader and not known_labels
            if needs_classes and not (known_labels := _peek_classes(y, sample_weight)):
                inputs = as_rows(X, InputCopier())
            else:
                inputs = as_rows(
                    X, calls := EagerCalls(functions, candidate_reader, known_labels or [])
                )
                functions, candidate_reader = calls.get_functions()
        else:
            copy_row = copy_input if functions else snapshot_value
            inputs = as_rows(X if table is None else table, copy_row) if needs_rows else []
        frame_columns = inputs.frame_columns if isinstance(inputs, FrameRows) else None
        weights = as_sample_weights(sample_weight, len(inputs) if table is None else table.shape[0])
        dropped_count = None
        if not functions and table is not None:
            table = as_table_with_missing_values(table, space, self.missing, names_columns=False)
        if y is not None:
            weights, dropped_count = self._drop_incomplete(table, functions, weights, space)
        inputs = replace_zero_weight_rows(inputs, weights)
        labels = None if y is None and space else validate_labels(y, weights)
        observed_labels = find_sorted_labels(labels or [])
        observed_labels = observed_labels if space else preserve_class_order(self, observed_labels)

        if candidate_reader is None:
            label_options = create_label_candidates(
                space.labels if space else classes or observed_labels, len(weights), offset
            )
        else:
            candidate_lists = read_candidates(candidate_reader, inputs)
            label_options = self._build_label_candidates(candidate_lists, weights, offset, space)
        target, unknown_label_message = None, ""
        if labels is not None:
            target, outcomes = build_label_target(
                labels, label_options.label_indices, label_options.structure, weights
            )
            unknown_label_message = describe_unknown_label(
                outcomes, labels, label_options.label_lists.__getitem__
            )
            if unknown_label_message and not space:
                raise ValueError(unknown_label_message)

        starts = label_options.structure.starts
        if functions:
            schema = None
            vocabularies = (space.attributes, space.joint) if space else (None, None)
            attributes = functions.read_attributes(
                inputs, progress.report_extraction, vocabularies[0]
            )
            joint = functions.read_joint(
                inputs,
                label_options.label_lists,
                starts,
                progress.report_extraction,
                vocabularies[1],
            )
            if space:
                blocks_and_vocabularies = (attributes, space.attributes), (joint, space.joint)
                check_known_features(len(inputs), *blocks_and_vocabularies)
            else:
                attributes.value_types.frame_columns = frame_columns
                first_rows = label_options.structure.spread(starts[:-1])
                joint.value_types.varies_with_label = any(
                    has_varying_rows(block.values, first_rows) for block in joint.blocks
                )
        else:
            if not space:
                check_untokenized_texts(inputs, type(self).__name__)
            values = inputs if table is None else table
            schema, attributes = read_attributes(
                values, weights, space, (), progress, type(self).__name__
            )
            if not space:
                schema = record_dropped_count(schema, dropped_count, self.missing)
            joint = FeatureBlocks(label_options.structure.n_scores, [], ValueTypes())
        candidates = None if self.candidates is None else label_options.label_lists
        input_fields = (
            schema,
            attributes,
            joint,
            label_options.structure,
            label_options.offset,
            candidates,
        )
        return ExtractedFeatures(
            label_options.classes,
            *input_fields,
            weights,
            target,
            unknown_label_message,
            dropped_count or 0,
        )

    def _drop_incomplete(
        self,
        table: Any,
        functions: FeatureFunctions | None,
        weights: FloatArray,
        space: FeatureSpace | None,
    ) -> tuple[FloatArray, int | None]:
        if functions and not space:
            expected = (
                '"auto": feature functions receive None for a missing value and must handle it'
            )
            require_parameter("missing", self.missing, self.missing == "auto", expected)
            return weights, None
        if table is None and not space:
            expected = '"auto", or X as a frame: feature values cannot be missing'
            require_parameter("missing", self.missing, self.missing == "auto", expected)
        incomplete = find_incomplete_rows(table, self.missing, has_no_penalty(self), space)
        return drop_incomplete(weights, incomplete)

    def _build_space(
        self,
        classes: list[Any],
        attributes: FeatureCounts,
        joint: FeatureCounts,
        schema: Schema | None = None,
    ) -> FeatureSpace:
        vocabulary = attributes.build_vocabulary()
        if (
            self.class_prior
            and not isinstance(vocabulary.names, DefaultColumnNames)
            and PRIOR in vocabulary.names
        ):
            raise ValueError(
                f"The feature name {PRIOR!r} is reserved for the class prior weights when "
                "class_prior=True. Rename the feature."
            )
        return FeatureSpace(
            build_class_array(classes),
            vocabulary,
            joint.build_vocabulary(),
            schema,
            bool(self.class_prior),
            intercept_name=PRIOR,
        )

    def _build_label_candidates(
        self,
        candidate_lists: list[list[Any]],
        weights: FloatArray,
        offset: Any,
        space: FeatureSpace | None,
    ) -> LabelCandidates:
        sizes = list(map(len, candidate_lists))
        require_score_memory(len(sizes), sum(sizes))
        functions = self._resolve_feature_functions()
        if space:
            classes = space.labels
        elif functions is None or functions.per_label:
            classes = find_sorted_labels(list(chain.from_iterable(candidate_lists)), "candidates")
        else:  # Without per-label weights, the candidates are only input data and are not stored.
            classes = []
        if offset is not None:
            offset = as_list(offset, "offset")
            require_length(len(offset), len(sizes), "offset")
            offset = flatten_candidate_offsets(replace_zero_weight_rows(offset, weights), sizes)
        return LabelCandidates(
            classes,
            candidate_lists,
            map(index_labels, candidate_lists),
            RaggedCategorical(np.array(sizes)),
            offset,
        )


def _as_table(X: Any) -> Any:
    """Return `X` as a table if it is a data frame or a numeric matrix, or else None."""
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        return as_numeric_matrix(X)
    return as_frame(X)


def as_rows(X: Any, copy_row: Callable[[Any], Any] = copy_input) -> list[Any]:
    """Return a list of the inputs, with a dict per data frame row. See `as_list` for `copy_row`."""
    if isinstance(X, pd.DataFrame):
        X = FrameRows(X)
    if isinstance(X, FrameRows) and X:
        return X
    if isinstance(X, np.ndarray) and X.ndim == 1:
        X = X.tolist()
    if not (rows := as_list(X, "X", copy_row)):
        raise ValueError("X is empty. Expected at least one input.")
    return rows


def _peek_classes(y: Any, sample_weight: Any) -> list[Any] | None:
    """Return the classes, unless `y` is an iterator, which may share its source with `X`."""
    if isinstance(y, Sized):
        with suppress(ValueError):  # The error is raised again after `X` has been read.
            return find_sorted_labels(validate_labels(y, as_sample_weights(sample_weight, len(y))))
    return None
