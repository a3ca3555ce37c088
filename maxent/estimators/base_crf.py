"""The base class of chain and graph CRFs, which predict a label for each token or node."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np

from maxent.arrays import FloatArray, IntArray, as_read_only
from maxent.encoding import inspection
from maxent.encoding.chain_space import TRANSITION, ChainSpace, compute_label_column
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import find_sorted_labels, read_class_order
from maxent.encoding.sequences import SequenceArguments
from maxent.encoding.validation import as_random_state, check_min_count, require_parameter
from maxent.errors import format_items
from maxent.estimators.log_linear import LogLinear
from maxent.features.sparsity_pattern import SparsityPattern
from maxent.objective.targets import PartialLabels, StructuredLabels, Target
from maxent.objective.tiling import Tile
from maxent.runtime.progress import ProgressBar
from maxent.runtime.thread_pool import use_thread_pool
from maxent.serialization.feature_spaces import DocumentNode
from maxent.structures.pairwise_mrf import PairwiseMRF

_CACHED_ATTRIBUTES = "_packed_weights", "_tagger"


class BaseCRF(LogLinear):
    """A conditional random field with one label per token or node.

    `y` has a list of labels for each input, where None is an unknown label and a set lists the
    allowed labels. `known` has the same format, and gives labels to condition on. `offset` has an
    array (n_tokens, n_classes) for each input.
    """

    pairs: str
    min_count: float
    _space_kind = "chain"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    @abstractmethod
    def _encode_arguments(
        self, arguments: SequenceArguments, space: ChainSpace | None, progress: ProgressBar
    ) -> EncodedDataset:
        """Encode `arguments` in `space`. If it is None, build a feature space from them."""

    def _check_parameters(self) -> None:
        is_valid = isinstance(self.pairs, str) and self.pairs in ("seen", "all")
        require_parameter("pairs", self.pairs, is_valid, '"seen" or "all"')
        check_min_count(self.min_count)

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        space: FeatureSpace | None,
        progress: ProgressBar,
    ) -> EncodedDataset:
        assert space is None or isinstance(space, ChainSpace)
        if space is None:
            self._check_parameters()
            if y is None:
                raise ValueError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None."
                )
        return self._encode_arguments(
            SequenceArguments(X, y, sample_weight, offset), space, progress
        )

    def _set_fitted_state(
        self, space: FeatureSpace, weights: FloatArray, value: float | None = None
    ) -> Self:
        assert isinstance(space, ChainSpace)
        self.transitions_ = as_read_only(space.get_transition_weights(weights))
        for name in _CACHED_ATTRIBUTES:
            self.__dict__.pop(name, None)
        return super()._set_fitted_state(space, weights, value)

    def _export_state(self) -> DocumentNode:
        assert isinstance(self._space, ChainSpace)
        constraints = "steps" if callable(self._space.constraints) else self._space.constraints
        return super()._export_state() | {"constraints": constraints}

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in super().__getstate__().items()
            if name not in _CACHED_ATTRIBUTES
        }

    @cached_property
    def _packed_weights(self) -> FloatArray:
        """The weights for prediction, in the packed layout that the design expects."""
        space, weights = self._prediction_state
        assert isinstance(space, ChainSpace)
        return space.packed_layout.pack_weights(weights)

    def _encode_with_evidence(
        self, X: Any, known: Any, offset: Any, name: str = "known"
    ) -> EncodedDataset:
        """Encode the inputs `X`, representing any `known` labels as an offset."""
        space = self._prediction_state[0]
        assert isinstance(space, ChainSpace)
        with self._create_progress_bar() as progress:
            return self._encode_arguments(
                SequenceArguments(X, known, None, offset, name), space, progress
            )

    def _infer_by_token(self, X: Any, offset: Any, known: Any, function: Callable[..., Any]) -> Any:
        """Return the structure, and ``function(structure, scores)`` over all inputs."""
        with use_thread_pool(self.n_jobs):
            batch = self._encode_with_evidence(X, known, offset).batch
            return batch.structure, batch.map_scores(self._packed_weights, function)

    def _decode_labels(self, structure: PairwiseMRF, path: IntArray) -> list[list[Any]]:
        labels = self._space.labels
        return _split_by_input(structure, [labels[code] for code in path.tolist()])

    def predict(self, X: Any, offset: Any = None, known: Any = None) -> list[list[Any]]:
        """Return the most probable labels of each input, conditioned on any `known` labels."""
        return self._decode_labels(
            *self._infer_by_token(X, offset, known, _create_method_caller("argmax"))
        )

    def predict_proba(self, X: Any, offset: Any = None, known: Any = None) -> list[FloatArray]:
        """Return each input's marginals: (n_tokens, n_classes), in the order of `classes_`."""
        return _split_by_input(
            *self._infer_by_token(X, offset, known, _create_method_caller("probabilities"))
        )

    def predict_log_proba(self, X: Any, offset: Any = None, known: Any = None) -> list[FloatArray]:
        """Return the logarithms of `predict_proba`, exact even where those underflow."""
        return _split_by_input(
            *self._infer_by_token(X, offset, known, _create_method_caller("log_probabilities"))
        )

    def predict_top(
        self, X: Any, k: int, offset: Any = None, known: Any = None
    ) -> list[list[tuple[list[Any], float]]]:
        """Return up to `k` pairs ``(labels, probability)`` for each input, best first."""
        require_parameter("k", k, isinstance(k, Integral) and k > 0, "an integer, 1 or more")
        with use_thread_pool(self.n_jobs):
            batch, weights = (
                self._encode_with_evidence(X, known, offset).batch,
                self._packed_weights,
            )

            def decode_tile(tile: Tile) -> list[tuple[IntArray, FloatArray]]:
                assert isinstance(tile.batch.structure, PairwiseMRF)
                return list(
                    tile.batch.structure.decode_top_k(tile.batch.compute_scores(weights), int(k))
                )

            results = [
                item for tile_results in batch.map_tiles(decode_tile) for item in tile_results
            ]
        return [
            list(
                zip(
                    self._space.classes[paths].tolist(),
                    np.exp(log_probabilities).tolist(),
                    strict=True,
                )
            )
            for paths, log_probabilities in results
        ]

    def entropy(self, X: Any, offset: Any = None, known: Any = None) -> FloatArray:
        """Return the entropy of each input's distribution over all its labelings, in nats."""
        return np.asarray(
            self._infer_by_token(X, offset, known, _create_method_caller("entropy"))[1]
        )

    def sample(
        self, X: Any, random_state: Any = None, offset: Any = None, known: Any = None
    ) -> list[list[Any]]:
        """Draw labels for each input from its distribution."""
        sample_labels = partial(PairwiseMRF.sample, random=as_random_state(random_state))
        with use_thread_pool(1):  # Tiles must draw from the random generator sequentially.
            batch = self._encode_with_evidence(X, known, offset).batch
            assert isinstance(batch.structure, PairwiseMRF)
            return self._decode_labels(
                batch.structure, batch.map_scores(self._packed_weights, sample_labels)
            )

    def _count_matches(self, target: Target, structure: Any, predicted: Any) -> tuple[float, float]:
        assert isinstance(target, StructuredLabels | PartialLabels)
        weights = np.repeat(target.weights, np.diff(structure.starts))
        if isinstance(target, StructuredLabels):
            is_correct = predicted == target.outcomes
        else:
            allowed = target.allowed.reshape(len(predicted), -1)
            is_correct = allowed[np.arange(len(predicted)), predicted]
            weights[allowed.all(axis=1)] = 0
        return weights @ is_correct, weights.sum()

    def explain(
        self, x: Any, label: Any = None, offset: Any = None, position: int | None = None
    ) -> Any:
        """Return a pandas DataFrame of the features that contribute to a labeling's score.

        Each row has a feature's ``value`` for the input `x`, its ``weight``, and their product,
        ``share``. `label` lists the labels, and unspecified ones are predicted. If `position` is
        given, only the features that involve the label of that token are included.
        """
        known, offset = (None if value is None else [value] for value in (label, offset))
        batch = (data := self._encode_with_evidence([x], known, offset, "[label]")).batch
        structure = batch.structure
        assert isinstance(structure, PairwiseMRF)
        path = structure.argmax(batch.compute_scores(self._packed_weights))
        labels = self._decode_labels(structure, path)[0]
        if position is None:
            return inspection.build_explanation(
                data, self._prediction_state[1], structure.indicators(path), labels
            )
        is_in_range = isinstance(position, Integral) and -len(path) <= position < len(path)
        require_parameter(
            "position", position, is_in_range, f"the index of one of the {len(path)} tokens"
        )
        parts = structure.compute_node_indicators(path, position % len(path))
        return inspection.build_explanation(
            data, self._prediction_state[1], parts, labels[position]
        )


def _split_by_input(structure: PairwiseMRF, values: Any) -> list[Any]:
    return [values[start:stop] for start, stop in pairwise(structure.starts.tolist())]


def _create_method_caller(name: str) -> Callable[[PairwiseMRF, FloatArray], Any]:
    return lambda structure, scores: getattr(structure, name)(scores)


def parse_weight_names(
    named_weights: dict[Any, float],
    classes: Any,
    kinds: Collection[int],
    boundaries: Collection[str],
    symmetric: bool,
) -> tuple[list[Any], list[SparsityPattern]]:
    """Return the labels in the names of `named_weights`, and a sparsity pattern per feature kind.

    Raise ValueError if a name refers to a kind of feature that is not in `kinds`.
    """
    order_labels: Any = sorted if symmetric else list
    keys = [name if isinstance(name, tuple) else (name,) for name in named_weights]
    named_labels = [y for key in keys for y in key[1:]]
    labels = find_sorted_labels(named_labels) if classes is None else read_class_order(classes)
    if not labels:
        raise ValueError(
            "classes is None and no name in weights contains a label, so the labels are unknown. "
            "Pass classes."
        )
    codes = {label: code for code, label in enumerate(labels)}
    reserved_by_arity = {1: boundaries, 2: (TRANSITION,), 0: ()}
    sections = []
    for kind, (arity, reserved) in enumerate(reserved_by_arity.items()):
        section_keys = [key for key in keys if len(key) == 1 + arity and key[0] not in reserved]
        section_keys = [key for key in section_keys if all(label in codes for label in key[1:])]
        if section_keys and kind not in kinds:
            raise ValueError(
                f"weights has an entry for {format_items([key[0] for key in section_keys], 1)} as "
                "a transition feature or a function f(x, t, previous, label), but features has "
                "none of that kind."
            )
        columns = [
            compute_label_column(order_labels(codes[y] for y in key[1:]), len(labels))
            for key in section_keys
        ]
        sections.append(
            SparsityPattern.from_pairs(
                [key[0] for key in section_keys], columns, len(labels) ** arity
            )
        )
    return labels, sections
