"""A fast path of `CRF.predict` for simple tokens, arrays, ``U`` templates, and one function.

The setup of the general path takes longer than tagging a sentence. This path calls the same kernels
directly, one chunk at a time. The tests compare the two.
"""

from functools import cached_property
from itertools import accumulate, chain, pairwise, repeat
from typing import Any

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.design.pair_matrix import multiply_packed, partition_entries
from maxent.encoding.chain_space import ChainSpace
from maxent.features.blocks import UNNAMED_VECTOR_KEY, DefaultColumnNames, ValueTypes
from maxent.features.entries import ONES, Entries, EntryReader
from maxent.features.functions import (
    MIN_BATCH_SIZE_FOR_WARNING,
    PerLabel,
    collect_results,
    get_feature_name,
)
from maxent.features.interning import UNKNOWN, Utf8Array
from maxent.features.matrices import find_first_invalid_value
from maxent.features.native_extractor import extract_native
from maxent.features.sequences import EDGES, JOINT, NODES
from maxent.features.templates import Template
from maxent.runtime import simd
from maxent.runtime.jit import jit_kernel
from maxent.runtime.thread_pool import map_in_threads, use_thread_pool
from maxent.structures.chain.log_space import backtrack_viterbi, compute_viterbi_messages

_CHUNK_TOKEN_COUNT = 2_048  # Tokens per chunk.
_MAX_SEQUENCE_LENGTH = 50_000  # The general path checks that a longer sequence fits in memory.


class Tagger:
    """Tags sequences using `packed_weights`, which are in the design's packed layout."""

    def __init__(self, space: ChainSpace, packed_weights: FloatArray) -> None:
        self._sparsity_pattern, self._labels = pattern, labels = space.features[NODES], space.labels
        self._token_format = (
            None if pattern.value_types.is_ordered else pattern.value_types.description
        )
        self._n_columns = pattern.value_types.vector_lengths.get(UNNAMED_VECTOR_KEY, 0)
        has_edge_features = len(space.features[EDGES]) or len(space.features[JOINT])
        self._is_applicable = space.allows_any_length and not has_edge_features
        self._kernel_arguments: tuple[Any, ...] = (
            *(
                np.require(part, requirements="W")
                for part in (
                    pattern.starts,
                    pattern.columns,
                    pattern.is_dense_row,
                    pattern.layout.row_offsets,
                )
            ),
            packed_weights[space.packed_layout.block_slices[NODES]],
            packed_weights[: space.transition_mask.size].reshape(space.transition_mask.shape)
            + space.transition_mask,
            simd.choose_shape(len(labels)),
        )

    def tag_sequences(self, X: Any, features: Any, n_jobs: int | None) -> list[list[Any]] | None:
        """Return the best labels of each sequence, or None if this path does not apply."""
        if (
            self._is_applicable
            and features is None
            and type(X) is list
            and X
            and type(X[0]) is np.ndarray
        ):
            return self._tag_arrays(X)
        is_supported = features is None or (
            isinstance(features, Template) and features.unigrams.lines
        )
        is_supported = is_supported or isinstance(features, PerLabel)
        if not (
            self._is_applicable and is_supported and type(X) is list and set(map(type, X)) == {list}
        ):
            return None
        starts = [0, *accumulate(map(len, X))]
        if starts[-1] <= _CHUNK_TOKEN_COUNT:
            return self._tag_chunk(X, starts, features, len(X) >= MIN_BATCH_SIZE_FOR_WARNING)
        if isinstance(features, PerLabel) or max(map(len, X)) > _MAX_SEQUENCE_LENGTH:
            return None
        chunk_boundaries = (
            np.searchsorted(starts, range(1, starts[-1], _CHUNK_TOKEN_COUNT), side="right") - 1
        )
        fallback_flags: list[bool] = []

        def tag_range(bounds: tuple[int, int]) -> list[list[Any]]:
            sequences = X[bounds[0] : bounds[1]]
            may_warn = bounds[0] == 0 and len(X) >= MIN_BATCH_SIZE_FOR_WARNING
            chunk_starts = [0, *accumulate(map(len, sequences))]
            tags = (
                None
                if fallback_flags
                else self._tag_chunk(sequences, chunk_starts, features, may_warn)
            )
            if tags is None:
                fallback_flags.append(True)
            return tags or []

        with use_thread_pool(n_jobs):
            parts = map_in_threads(
                tag_range, list(pairwise(sorted({0, *chunk_boundaries.tolist(), len(X)})))
            )
        return None if fallback_flags else list(chain.from_iterable(parts))

    def _tag_chunk(
        self, X: list[list[Any]], starts: list[int], features: Any, may_warn: bool
    ) -> list[list[Any]] | None:
        tokens, sequence_starts = (
            X[0] if len(X) == 1 else list(chain.from_iterable(X)),
            np.array(starts),
        )
        try:  # The general path reports any error with its location.
            if isinstance(features, PerLabel):
                entries = self._call_feature_function(features, X)
            elif features:
                is_format_1 = self._sparsity_pattern.value_types.uses_format_1_names
                rows, names = features.unigrams.expand_tokens(
                    tokens, sequence_starts, 0, str, is_format_1
                )
                entries = Entries(rows, self._sparsity_pattern.attributes.find_codes(names), ONES)
            elif not (entries := self._extract_native(tokens, True)):
                return None
        except Exception:
            return None
        if may_warn and entries.codes.max(initial=UNKNOWN) == UNKNOWN:
            return None  # The general path decides whether to warn that no feature is known.
        return self._decode_labels(
            _score_and_decode(sequence_starts, *entries[:3], *self._kernel_arguments), starts
        )

    def _tag_arrays(self, X: list[Any]) -> list[list[Any]] | None:
        are_arrays = self._n_columns and set(map(type, X)) == {np.ndarray}
        if not are_arrays or {(x.dtype.kind, *x.shape[1:]) for x in X} != {("f", self._n_columns)}:
            return None
        starts = [0, *accumulate(map(len, X))]
        if starts[-1] > _CHUNK_TOKEN_COUNT or find_first_invalid_value(
            rows := np.concatenate(X, dtype=float)
        ):
            return None
        path = _decode_viterbi(
            np.array(starts), rows @ self._column_weights, *self._kernel_arguments[-2:]
        )
        return self._decode_labels(path, starts)

    @cached_property
    def _column_weights(self) -> FloatArray:
        """The weights of each column for each label, if the fit's tokens were rows of numbers."""
        codes = self._sparsity_pattern.attributes.find_codes(
            Utf8Array.from_strings(DefaultColumnNames(self._n_columns))
        )
        return _compute_node_scores(np.arange(len(codes) + 1), codes, ONES, *self._kernel_arguments)

    def _decode_labels(self, path: IntArray, starts: list[int]) -> list[list[Any]]:
        tags = list(map(self._labels.__getitem__, path.tolist()))
        return [tags] if len(starts) == 2 else [tags[i:j] for i, j in pairwise(starts)]

    def _extract_native(self, values: list[Any], allow_bare_strings: bool) -> Any:
        """Return the entries of `values`, or None unless all are supported and match the fit."""
        rows, names, numbers, fallback_rows = extract_native(
            values, value_types := ValueTypes(), allow_bare_strings
        )
        self._sparsity_pattern.value_types.require_compatible(value_types)
        if len(fallback_rows) or self._token_format not in (value_types.description, None):
            return None
        return Entries(rows, self._sparsity_pattern.attributes.find_codes(names), numbers)

    def _call_feature_function(self, feature: PerLabel, X: list[list[Any]]) -> Entries:
        values: list[Any] = []
        for x in X:
            collect_results(values, feature.function, zip(repeat(x), range(len(x))))
        entries: Entries | None = self._extract_native(values, False)
        if entries:
            return entries
        value_types = self._sparsity_pattern.value_types.create_empty()
        reader = EntryReader(
            self._sparsity_pattern.attributes, dense=False, value_types=value_types
        )
        reader.add_values(values, str, get_feature_name(feature))
        reader.flush_chunk(len(values))
        self._sparsity_pattern.value_types.require_compatible(reader.value_types)
        return reader.build_entries()


@jit_kernel
def _score_and_decode(sequence_starts: IntArray, *arguments: Any) -> IntArray:
    """Run both kernels in one call from Python, which saves a microsecond."""
    return _decode_viterbi(
        sequence_starts, _compute_node_scores(*arguments), arguments[-2], arguments[-1]
    )


@jit_kernel
def _compute_node_scores(
    rows: IntArray,
    codes: IntArray,
    values: FloatArray,
    pair_starts: IntArray,
    columns: IntArray,
    is_dense_row: BoolArray,
    row_offsets: IntArray,
    weights: FloatArray,
    table: FloatArray,
    shape: simd.VectorShape,
) -> FloatArray:
    term_starts, terms, term_values = partition_entries(
        rows, codes, values, pair_starts, columns, is_dense_row, row_offsets
    )
    nodes = np.empty((len(rows) - 1, len(table) - 1))
    multiply_packed(rows, codes, values, term_starts, terms, term_values, weights, nodes, shape)
    return nodes


@jit_kernel
def _decode_viterbi(
    sequence_starts: IntArray, nodes: FloatArray, table: FloatArray, shape: simd.VectorShape
) -> IntArray:
    edges = np.empty((0, 0, 0))
    return backtrack_viterbi(
        sequence_starts,
        nodes,
        table,
        edges,
        compute_viterbi_messages(sequence_starts, nodes, table, edges, shape),
    )
