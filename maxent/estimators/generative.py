"""Naive Bayes and the hidden Markov model: the generative counterparts of `MaxEnt` and `CRF`."""

import copy
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.chain_space import ChainSpace
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.sequences import iterate_inputs
from maxent.encoding.validation import require_parameter
from maxent.errors import format_items
from maxent.estimators.crf import CRF
from maxent.estimators.feature_functions import FeatureFunctionModel
from maxent.estimators.log_linear import LogLinear
from maxent.estimators.maxent import MaxEnt
from maxent.estimators.method_wrappers import reject_dask_input
from maxent.features.functions import FeatureFunctions, Symbols, per_label
from maxent.features.sequences import NODES
from maxent.features.snapshots import is_materialized, materialize_items, snapshot_value
from maxent.objective.targets import Outcomes
from maxent.runtime.thread_pool import serial_blas, use_thread_pool
from maxent.serialization.feature_spaces import DocumentNode


class _GenerativeModel(FeatureFunctionModel, LogLinear):
    """A model that is estimated by counting, without a solver.

    The parameters of its discriminative counterpart are fixed at their defaults.
    """

    alpha: float
    min_count: float = 1
    l1, l2, prior_mean, bounds = 0.0, 1.0, 0.0, None
    n_jobs, verbose = None, "auto"

    def _check_solver_and_penalties(self) -> None:
        is_valid = isinstance(self.alpha, Real) and 0 < float(self.alpha) < np.inf
        require_parameter("alpha", self.alpha, is_valid, "a positive number")

    def _count_features(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[EncodedDataset, FloatArray]:
        """Return the encoded data, and the total of each feature under the observed labels."""
        self._check_solver_and_penalties()
        with use_thread_pool(self.n_jobs), serial_blas, self._create_progress_bar() as progress:
            data = self._encode_dataset(X, y, sample_weight, None, None, progress)
            self._check_fit_data(data)
            if not isinstance(data.require_target(), Outcomes):
                raise ValueError(
                    f"y contains label sets or unknown labels, but {type(self).__name__} "
                    "requires one known label per input or token. Fit the model from "
                    "to_log_linear() instead."
                )
            return data, data.compute_feature_totals(np.empty(0), observed=True)

    def _estimate_log_probabilities(self, counts: FloatArray, axis: int) -> FloatArray:
        smoothed = counts + self.alpha
        smoothed /= smoothed.sum(axis=axis, keepdims=True)
        return np.log(smoothed, out=smoothed)

    def _build_statistical_inference(self, *arguments: Any) -> Any:
        raise ValueError(
            "Weights estimated by counting have no standard errors. Fit the model from "
            "to_log_linear() first."
        )


class NaiveBayes(_GenerativeModel, MaxEnt):
    """The multinomial naive Bayes classifier.

    Its weights are ``log p(feature | label)``, named ``(feature, label)``, and ``log p(label)``,
    named ``("<prior>", label)``. It predicts as `MaxEnt` does.

    Parameters
    ----------
    features : per_label(g), Words, a list or a mapping of those, or None
        See `MaxEnt`. The feature values must be non-negative, and are typically counts.
    alpha : float, default 1
        The pseudocount added to each pair of a feature and a label.

    Examples
    --------
    >>> model = NaiveBayes().fit([["win", "cash"], ["lunch"], ["cash"]], ["spam", "ham", "spam"])
    >>> round(float(np.exp(model.weights_["cash", "spam"])), 2), model.predict([["win"]]).tolist()
    (0.5, ['spam'])
    """

    candidates, class_prior, missing = None, True, "auto"

    def __init__(self, features: Any = None, *, alpha: float = 1.0) -> None:
        self.features = features
        self.alpha = alpha

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Estimate the weights by counting. If an error is raised, the model is unchanged."""
        reject_dask_input(X, "NaiveBayes.fit")
        if (
            functions := self.features and FeatureFunctions.from_features(self.features)
        ) and functions.joint:
            raise ValueError(
                f"features contains {functions.joint[0][0]!r}, which is a function f(x, y), but "
                "NaiveBayes supports only features of the input. Use per_label(g)."
            )
        data, totals = self._count_features(X, y, sample_weight)
        design = data.batch.design
        if any(matrix.compute_min_value() < 0 for matrix in design.per_label):
            negative_indices = np.flatnonzero(
                design.get_weight_table(design.compute_value_range()[0])[:, 0] < 0
            ).tolist()
            raise ValueError(
                "Negative values in data: "
                f"{format_items([data.space.attributes.names[j] for j in negative_indices])}. "
                "NaiveBayes requires non-negative counts. Shift the values, or use MaxEnt."
            )
        table = design.get_weight_table(totals)
        table[:-1], table[-1] = (
            self._estimate_log_probabilities(table[:-1], 0),
            np.log(table[-1] / table[-1].sum()),
        )
        return self._set_fitted_state(data.space, totals)

    def to_log_linear(self) -> MaxEnt:
        """Return the `MaxEnt` with the same probabilities. Its `fit` starts from these weights."""
        model = MaxEnt(self._get_features(), class_prior=True, warm_start=True)
        return model._set_fitted_state(self._fitted_space, self._weights)


class HMM(_GenerativeModel, CRF):
    """The hidden Markov model, fitted on sequences of symbols and their labels.

    Its weights are the logarithms of ``p(symbol | label)``, ``p(label | previous)`` and
    ``p(first label)``, named as in `CRF`, whose methods it has. An unseen symbol scores 0.

    Parameters
    ----------
    alpha : float, default 0.1
        The pseudocount added to each emission, transition and start count.

    Examples
    --------
    >>> model = HMM().fit([["a", "dog", "runs"], ["a", "cat"]], [["D", "N", "V"], ["D", "N"]])
    >>> model.predict([["a", "fox", "runs"]])
    [['D', 'N', 'V']]
    """

    features, pairs, boundaries, constraints = None, "all", True, None
    _file_formats = ()

    def __init__(self, *, alpha: float = 0.1) -> None:
        self.alpha = alpha

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Estimate the weights by counting. If an error is raised, the model is unchanged."""
        reject_dask_input(X, "HMM.fit")
        sequences, working_copy = iterate_inputs(X, "X"), copy.copy(self)
        X = list(sequences) if is_materialized(X) else list(map(_snapshot_sequence, sequences))
        # Strings are valid feature values, so lists of them take the fastest extraction path.
        has_string_lists = set(map(type, X)) == {list} and _are_strings(X)
        working_copy.features = None if has_string_lists else per_label(Symbols())
        data, totals = working_copy._count_features(X, y, sample_weight)
        space = data.space
        assert isinstance(space, ChainSpace)
        n_labels = len(space.labels)
        emissions, transitions = np.split(
            totals.reshape(-1, n_labels), [len(space.features[NODES].attributes)]
        )
        weights = np.vstack(
            [
                self._estimate_log_probabilities(emissions, 0),
                self._estimate_log_probabilities(transitions[:-1], 1),
            ]
        )
        self.features = working_copy.features
        return self._set_fitted_state(replace(space, ends=False), weights.ravel())

    def _export_state(self) -> DocumentNode:
        return super()._export_state() | {"symbols": self.features is not None}

    def _import_state(
        self, document: DocumentNode, space: FeatureSpace, weights: FloatArray
    ) -> None:
        self.features = per_label(Symbols()) if document["symbols"] else None
        super()._import_state(document, space, weights)

    def to_log_linear(self) -> CRF:
        """Return the `CRF` with the same probabilities. Its `fit` starts from these weights."""
        model = CRF(self._get_features(), pairs="all", constraints=None, warm_start=True)
        return model._set_fitted_state(self._fitted_space, self._weights)


def _snapshot_sequence(x: Any) -> Any:
    return materialize_items(x) if isinstance(x, Iterator) else snapshot_value(x)


def _are_strings(X: list[list[Any]]) -> bool:
    try:  # Joining is several times faster than checking the type of each token.
        deque(map("".join, X), maxlen=0)
    except TypeError:
        return False
    return True
