"""The base class of all predictive models, and the extension point for custom structures."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin

from maxent.arrays import FloatArray, IntArray
from maxent.design.base import MIN_LABELS_FOR_PRUNING
from maxent.encoding import inspection
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import build_class_array
from maxent.encoding.parts import encode_parts, require_varying_parts
from maxent.encoding.validation import as_random_state, require_parameter, validate_named_weights
from maxent.encoding.vocabulary import Vocabulary
from maxent.errors import format_items
from maxent.estimators.base import LogLinearModel
from maxent.estimators.gradient_check import require_consistent_marginals
from maxent.estimators.training import State
from maxent.named import NamedVector, Names
from maxent.objective.targets import Target
from maxent.prediction.table_scorer import TableScorer
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import use_thread_pool
from maxent.structures.base import Structure
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical


class LogLinear(ClassifierMixin, LogLinearModel):  # type: ignore[misc]
    """An estimator that combines features with a `Structure` to fit, predict and explain.

    A subclass implements `parts` and `structure`. If its outputs are not vectors of part counts, it
    also implements `counts` and `output`. The built-in models use faster encoders and inherit
    everything else. See `LogLinearModel` for the objective, and `MaxEnt` for the parameters.
    """

    _is_classifier = False
    _accepts_offset = True
    _penalty_parameters: ClassVar[tuple[str, ...]] = "l1", "l2"  # Tunable by cross-validation.
    _scorer: TableScorer | None = None

    def __init__(
        self,
        *,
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

    def parts(self, x: Any) -> Iterable[Any]:
        """Return the feature value of each part that an output for the input `x` may have."""
        raise NotImplementedError(f"{type(self).__name__} does not implement parts(x).")

    def structure(self, X: list[Any], sizes: list[int]) -> Structure:
        """Return the structure of the inputs `X`, where ``X[i]`` has ``sizes[i]`` parts."""
        raise NotImplementedError(f"{type(self).__name__} does not implement structure(X, sizes).")

    def counts(self, x: Any, y: Any) -> Any:
        """Return the number of times that each of the `parts` of `x` occurs in the output `y`."""
        return y

    def output(self, x: Any, counts: IntArray) -> Any:
        """Return the output that has the part counts `counts`. This is the inverse of `counts`."""
        return counts

    @property
    def _has_parts(self) -> bool:
        return type(self)._encode_dataset is LogLinear._encode_dataset

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if not self._is_classifier:  # Otherwise scikit-learn would stratify folds by the outputs.
            tags.estimator_type = tags.classifier_tags = None
        return tags

    @classmethod
    def from_weights(
        cls, weights: Mapping[Any, float], classes: Any = None, **settings: Any
    ) -> Self:
        """Return a fitted model with the given `weights`. Omitted weights are zero."""
        named_weights = validate_named_weights(weights, most_labels=0)
        return cls(**settings)._set_named_weights(
            ChoiceSpace.from_attributes(Vocabulary.from_names(named_weights), None), named_weights
        )

    def feature_values(self, x: Any, y: Any) -> NamedVector:
        """Return the nonzero feature values of the input `x` and the output `y`, by name."""
        unfitted = copy.copy(self)
        unfitted.__dict__.pop("_space", None)
        values = {
            name: value for name, value in unfitted.empirical_expectation([x], [y]).items() if value
        }
        return NamedVector(Names(list(values)), np.array(list(values.values())))

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        return encode_parts(self, X, y, sample_weight, offset, space, progress)

    def _check_fit_data(self, data: EncodedDataset) -> None:
        if self._has_parts:
            require_consistent_marginals(self, data)
            require_varying_parts(data)

    def _decode_outputs(self, data: EncodedDataset, outcomes: IntArray) -> Any:
        if data.inputs is not None:
            pairs = zip(
                data.inputs, _split_by_input(data, np.rint(outcomes).astype(int)), strict=True
            )
            return [self.output(x, counts) for x, counts in pairs]
        if data.candidates is None:
            return data.space.classes[outcomes]
        chosen = [
            candidates[i] for candidates, i in zip(data.candidates, outcomes.tolist(), strict=True)
        ]
        return build_class_array(chosen)

    def _find_reference_index(self, reference: Any, labels: list[Any], noun: str) -> int | None:
        """Return the index of `reference` in `labels`, or None. It may be absent from a fold."""
        is_valid = reference is None or reference in labels or self._is_fold
        require_parameter(
            "reference", reference, is_valid, f"one of the {noun}, {format_items(labels)}"
        )
        return labels.index(reference) if reference in labels else None

    @property
    def _has_fixed_classes(self) -> bool:
        """Whether all inputs share the labels `classes_`, rather than per-input candidates."""
        return not getattr(self, "candidates", None)

    def _prepare_fold_inputs(self, X: Any, groups: Any, alternatives: Any) -> tuple[Any, Any]:
        """Return `X` in a form that cross-validation can index, and the groups not to split."""
        return X, groups

    def _create_empty_predictions(self, method_name: str) -> NDArray[Any] | None:
        """Return a method's result for an empty Dask partition, or None if results are bags."""
        return None

    def _wrap_single_input(self, x: Any) -> Any:
        """Return a batch `X` that contains only the input `x`."""
        if not self._is_classifier:
            return [x]
        if isinstance(x, pd.Series):
            return x.to_frame().T
        if isinstance(x, np.ndarray) and x.ndim == 1:
            return x[None]
        shape: tuple[int, ...] = getattr(x, "shape", ())
        if len(shape) == 2 and shape[0] != 1:
            raise ValueError(f"x has {shape[0]} rows, but must have 1. Pass a single input.")
        if sparse.issparse(x):
            return x.reshape(1, -1)
        return x if len(shape) == 2 else [x]

    def _run_inference(
        self, X: Any, offset: Any, function: Callable[..., FloatArray]
    ) -> tuple[EncodedDataset, FloatArray]:
        """Return the encoded data, and ``function(structure, scores)`` over all inputs."""
        with use_thread_pool(self.n_jobs):
            space, weights = self._prediction_state
            with self._create_progress_bar() as progress:
                data = self._encode_dataset(X, None, None, offset, space, progress)
            design, weights = data.batch.design.drop_zero_weight_rows(weights)
            batch = (
                data.batch if design is data.batch.design else replace(data.batch, design=design)
            )
            return data, batch.map_scores(weights, function)

    def _select_outcomes(self, structure: Any, scores: FloatArray) -> IntArray:
        return np.asarray(structure.argmax(scores))

    def _set_fitted_state(
        self, space: FeatureSpace, weights: FloatArray, value: float | None = None
    ) -> Self:
        super()._set_fitted_state(space, weights, value)
        # See `drop_zero_weight_rows`, which `_run_inference` applies to the design.
        use_pruning = self._pruned_state and space.names.width >= MIN_LABELS_FOR_PRUNING
        self._scorer = (
            TableScorer(space, self.weights_) if space.schema and not use_pruning else None
        )
        return self

    def _infer_with_scorer(self, X: Any, offset: Any, function: Callable[..., Any]) -> Any:
        """Return ``function(structure, scores)`` over `X`, or None if no `TableScorer` applies."""
        is_supported = (
            self._is_classifier and offset is None and not getattr(self, "candidates", None)
        )
        if not (is_supported and self._scorer):
            return None

        def infer_tile(scores: FloatArray) -> Any:
            structure = (
                Bernoulli(len(scores)) if self._space.log_odds else Categorical(*scores.shape)
            )
            return function(structure, scores.ravel())

        return self._scorer.map_scores(X, infer_tile, self.n_jobs)

    def _infer_by_label(self, X: Any, offset: Any, function: Callable[..., FloatArray]) -> Any:
        if (values := self._infer_with_scorer(X, offset, function)) is None:
            return _split_by_input(*self._run_inference(X, offset, function))
        return values.reshape(-1, len(self.classes_))

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Return the most probable label of each input."""
        labels = self._infer_with_scorer(
            X, offset, lambda *arguments: self.classes_.take(self._select_outcomes(*arguments))
        )
        return (
            self._decode_outputs(*self._run_inference(X, offset, self._select_outcomes))
            if labels is None
            else labels
        )

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Return probabilities: (n, n_classes), or one vector per input if it has candidates."""
        return self._infer_by_label(
            X, offset, lambda structure, scores: structure.probabilities(scores)
        )

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """Return the logarithms of `predict_proba`, exact even where those underflow."""
        return self._infer_by_label(
            X, offset, lambda structure, scores: structure.log_probabilities(scores)
        )

    def entropy(self, X: Any, offset: Any = None) -> FloatArray:
        """Return the entropy of each input's distribution over labels, in nats."""
        return self._run_inference(X, offset, lambda structure, scores: structure.entropy(scores))[
            1
        ]

    def sample(self, X: Any, random_state: Any = None, offset: Any = None) -> Any:
        """Draw a label for each input from its distribution."""
        data, scores = self._run_inference(X, offset, lambda _, scores: scores)
        return self._decode_outputs(
            data, data.batch.structure.sample(scores, as_random_state(random_state))
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy over the observations, or over the labeled tokens."""
        return self._compute_accuracy(*self._count_correct_predictions(X, y, sample_weight, offset))

    @staticmethod
    def _compute_accuracy(correct_weight: float, total_weight: float) -> float:
        if not total_weight:
            raise ValueError("y holds no label. Pass at least one labeled token.")
        return float(correct_weight / total_weight)

    def _count_correct_predictions(
        self, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> tuple[float, float]:
        """Return the total weight of the correctly predicted labels, and of all labels."""
        with use_thread_pool(self.n_jobs):
            space = self._fitted_space.include_incomplete_rows()  # As `predict` does.
            with self._create_progress_bar() as progress:
                data = self._encode_dataset(X, y, sample_weight, offset, space, progress)
            predicted = data.batch.map_scores(self._weights, self._select_outcomes)
        return self._count_matches(
            data.target or data.require_target(), data.batch.structure, predicted
        )

    def _count_matches(self, target: Target, structure: Any, predicted: Any) -> tuple[float, float]:
        return target.count_matches(structure, predicted), target.weights.sum()

    def explain(self, x: Any, label: Any = None, offset: Any = None) -> Any:
        """Return a pandas DataFrame of the features that contribute to the score of `label`.

        Each row has a feature's ``value`` for the input `x`, its ``weight``, and their product,
        ``share``. `label` defaults to the predicted label, or to the second most probable one if
        all features of the predicted label are zero, as for a reference class. `offset` is the
        offset of `x`.
        """
        return self._explain_input(
            self._wrap_single_input(x), label, None if offset is None else [offset]
        )

    def _explain_input(self, X: Any, label: Any, offset: Any) -> Any:
        data, scores = self._run_inference(X, offset, lambda _, scores: scores)
        structure: Any = data.batch.structure
        if data.inputs is not None:
            counts = structure.argmax(scores) if label is None else self.counts(X[0], label)
            label = self._decode_outputs(data, counts)[0]
            return inspection.build_explanation(
                data, self._prediction_state[1], np.asarray(counts, float), label
            )

        def explain_outcome(outcome: int) -> Any:
            parts = structure.indicators(np.array([outcome]))
            return inspection.build_explanation(
                data, self._prediction_state[1], parts, data.get_candidates(0)[outcome]
            )

        if label is not None:
            return explain_outcome(data.get_outcome_index(label))
        if len(
            table := explain_outcome(predicted := int(self._select_outcomes(structure, scores)[0]))
        ):
            return table
        ranked = np.argsort(-structure.log_probabilities(scores), kind="stable")
        return explain_outcome(
            next((outcome for outcome in ranked if outcome != predicted), predicted)
        )


def _split_by_input(data: EncodedDataset, values: FloatArray) -> Any:
    if data.candidates is None and data.inputs is None:
        return values.reshape(data.batch.design.n_inputs, -1)
    return np.split(values, data.batch.structure.starts[1:-1])
