"""The linear map from weights to the scores of chains and graphs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from maxent.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    RowIndexer,
    SparseArray,
    compute_offsets,
    rows_to_flat_indices,
    take_ragged,
)
from maxent.design.base import Design
from maxent.design.pair_matrix import PairMatrix
from maxent.features.sequences import EDGES, JOINT, NODES
from maxent.runtime import simd
from maxent.runtime.thread_pool import split_range


class WeightSelection(NamedTuple):
    """A subset of the weights: the output column for each packed index, or -1 if unselected."""

    column_indices: IntArray
    size: int


@dataclass(frozen=True)
class PackedWeightLayout:
    """A layout for fast products, with the weights at `packed_indices` in a longer vector.

    The vector starts with the transition table, and has one slice for each feature kind.
    """

    packed_indices: IntArray
    block_slices: list[slice]

    @property
    def size(self) -> int:
        return int(self.block_slices[-1].stop)

    def pack_weights(self, weights: FloatArray) -> FloatArray:
        packed_weights = simd.allocate_aligned(self.size)
        packed_weights[self.packed_indices] = weights
        return packed_weights

    @cached_property
    def full_selection(self) -> WeightSelection:
        return self.select_weights(np.arange(len(self.packed_indices)))

    def select_weights(self, positions: IntArray) -> WeightSelection:
        column_indices = np.full(self.size, -1, np.int32)
        column_indices[self.packed_indices[positions]] = np.arange(len(positions))
        return WeightSelection(column_indices, len(positions))


@dataclass(frozen=True, kw_only=True)
class ChainDesign(Design):
    """Sequences with token offsets `starts`, and one matrix for each feature kind.

    The scores have the layout of a `PairwiseMRF` with edge offsets `edge_starts`. The weights form
    no full table, so the table fields of `Design` are empty.
    """

    starts: IntArray
    edge_starts: IntArray
    matrices: dict[int, PairMatrix]
    packed_layout: PackedWeightLayout

    @classmethod
    def from_matrices(
        cls,
        starts: IntArray,
        edge_starts: IntArray,
        matrices: dict[int, PairMatrix],
        n_labels: int,
        packed_layout: PackedWeightLayout,
    ) -> Self:
        n_varying = (len(matrices) > 1) * int(edge_starts[-1])
        n_scores = int(starts[-1]) * n_labels + (n_labels + 1) ** 2 + n_varying * n_labels**2
        return cls(
            len(starts) - 1,
            n_scores,
            n_labels=n_labels,
            starts=starts,
            edge_starts=edge_starts,
            matrices=matrices,
            packed_layout=packed_layout,
        )

    @cached_property
    def n_weights(self) -> int:
        return len(self.packed_layout.packed_indices)

    @cached_property
    def n_entries(self) -> int:
        return sum(matrix.n_entries for matrix in self.matrices.values())

    @cached_property
    def n_handled(self) -> int:
        return self.n_entries + 8 * self.n_scores  # The recursions also read the scores.

    @cached_property
    def is_dense(self) -> bool:
        return False

    @cached_property
    def n_shared(self) -> int:
        return (self.n_labels + 1) ** 2

    @property
    def n_summed(self) -> int:
        return self.packed_layout.size

    def split_inputs(self, n_parts: float) -> list[slice]:
        token_starts = [part.start for part in split_range(int(self.starts[-1]), n_parts)]
        boundaries = sorted(
            {*self.starts.searchsorted(token_starts[1:]).tolist()} - {0, self.n_inputs}
        )
        return [slice(*ends) for ends in pairwise([0, *boundaries, self.n_inputs])]

    def take(self, rows: RowIndexer, positions: RowIndexer) -> Self:
        starts, tokens = edge_starts, edges = take_ragged(self.starts, rows)
        if self.edge_starts is not self.starts:
            edge_starts, edges = take_ragged(self.edge_starts, rows)
        matrices = {
            kind: matrix.take(
                rows_to_flat_indices(edges, self.n_labels**2)
                if kind == JOINT
                else edges
                if kind == EDGES
                else tokens
            )
            for kind, matrix in self.matrices.items()
        }
        return self.from_matrices(starts, edge_starts, matrices, self.n_labels, self.packed_layout)

    def select_weights(self, positions: IntArray) -> WeightSelection:
        return self.packed_layout.select_weights(positions)

    def pack_weights(self, weights: FloatArray) -> FloatArray:
        return (
            weights
            if len(weights) == self.packed_layout.size
            else self.packed_layout.pack_weights(weights)
        )

    def compute_scores(self, weights: FloatArray) -> FloatArray:
        weights, block_slices, matrices = (
            self.pack_weights(weights),
            self.packed_layout.block_slices,
            self.matrices,
        )
        scores = np.empty(self.n_scores)
        nodes, table, edges = self._split_scores(scores)
        table[:] = weights[: len(table)]
        matrices[NODES].multiply(weights[block_slices[NODES]], nodes)
        if EDGES in matrices:
            matrices[EDGES].multiply(weights[block_slices[EDGES]], edges)
        if JOINT in matrices:
            joint = np.empty_like(edges)
            matrices[JOINT].multiply(weights[block_slices[JOINT]], joint.reshape(-1, 1))
            edges[:] = edges + joint if EDGES in matrices else joint
            nodes[self._first_token_indices] += joint[self._first_token_indices, : self.n_labels]
        return scores

    def compute_transpose_partials(
        self, residuals: FloatArray, squared: bool = False, earlier: list[FloatArray] | None = None
    ) -> list[FloatArray]:
        (total,) = earlier or [simd.allocate_aligned(self.packed_layout.size)]
        nodes, table, edges = self._split_scores(residuals.astype(float, copy=False))
        total[: len(table)] += table
        by_kind = {NODES: nodes, EDGES: edges}
        if JOINT in self.matrices:
            joint = edges.copy()
            joint[self._first_token_indices, : self.n_labels] = nodes[self._first_token_indices]
            by_kind[JOINT] = joint.reshape(-1, 1)
        for kind, matrix in self.matrices.items():
            matrix.add_transposed(
                by_kind[kind], total[self.packed_layout.block_slices[kind]], squared
            )
        return [total]

    def finish_transpose(
        self, partial_sums: list[FloatArray], residuals: FloatArray, squared: bool = False
    ) -> FloatArray:
        return (
            partial_sums[0]
            .take(self.packed_layout.packed_indices)
            .astype(residuals.dtype, copy=False)
        )

    def to_sparse(self) -> SparseArray:
        identity = sparse.eye_array(self.n_scores, format="csr")
        return self.combine_rows(identity, self.packed_layout.full_selection)

    def compute_value_range(self) -> FloatArray:
        value_range = np.zeros((2, self.n_weights))
        for part in self.split_inputs(self.n_entries * self.n_labels / 1e6):
            rows = self.take(part, part).to_sparse()
            np.minimum.at(value_range[0], rows.indices, rows.data)
            np.maximum.at(value_range[1], rows.indices, rows.data)
        return value_range

    def combine_rows(self, combinations: SparseArray, selection: WeightSelection) -> SparseArray:
        total = sparse.csr_array((combinations.shape[0], selection.size))
        for mask, rows in self._iter_row_terms(combinations.indices.astype(np.int64), selection):
            if rows.nnz:
                entries = np.flatnonzero(mask)
                csr_indices = np.arange(len(entries)), entries.searchsorted(combinations.indptr)
                parts = combinations.data[entries], *(part.astype(np.int32) for part in csr_indices)
                total = total + sparse.csr_array(parts, (total.shape[0], len(entries))) @ rows
        return total

    def _iter_row_terms(
        self, positions: IntArray, selection: WeightSelection
    ) -> Iterator[tuple[BoolArray, SparseArray]]:
        """Yield terms of the design's rows, as a mask over `positions` and the masked rows."""
        K = self.n_labels
        node_score_count = int(self.starts[-1]) * K
        edge_indices = positions - node_score_count - self.n_shared
        is_node, is_edge = positions < node_score_count, edge_indices >= 0
        is_transition = ~is_node & ~is_edge
        column_indices = selection.column_indices[positions[is_transition] - node_score_count]
        is_selected = column_indices >= 0
        table = (
            np.ones(is_selected.sum()),
            column_indices[is_selected],
            compute_offsets(is_selected).astype(np.int32),
        )
        yield is_transition, sparse.csr_array(table, (len(is_selected), selection.size))
        by_kind = {NODES: (is_node, positions, K), EDGES: (is_edge, edge_indices, K * K)}
        if JOINT in self.matrices:
            is_first_token = is_node & np.isin(positions // K, self._first_token_indices)
            flat_indices = np.where(is_edge, edge_indices, positions // K * K * K + positions % K)
            by_kind[JOINT] = is_edge | is_first_token, flat_indices, 1
        for kind, matrix in self.matrices.items():
            mask, flat_indices, width = by_kind[kind]
            column_indices = selection.column_indices[self.packed_layout.block_slices[kind]]
            tokens, columns = np.divmod(flat_indices[mask], width)
            for rows in matrix.iter_row_terms(tokens, columns, column_indices, selection.size):
                yield mask, rows

    @cached_property
    def _first_token_indices(self) -> IntArray:
        """The index of the first token of each nonempty sequence."""
        return np.unique(self.starts)[:-1]

    def _split_scores(self, scores: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return views of the node scores, the transition table and the per-edge scores."""
        K = self.n_labels
        node_score_count = int(self.starts[-1]) * K
        stop = node_score_count + (K + 1) ** 2
        return (
            scores[:node_score_count].reshape(-1, K),
            scores[node_score_count:stop],
            scores[stop:].reshape(-1, K * K),
        )
