"""The layout of a choice model's weights: shared by the alternatives, or for one of them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from maxent.arrays import DenseOrSparse, FloatArray, IntArray, RowIndexer
from maxent.design.base import Design, Matrix, hstack_dense, take_columns
from maxent.design.dense import DenseMatrix
from maxent.design.sparse import SparseMatrix
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.vocabulary import Vocabulary
from maxent.features.blocks import FeatureBlocks
from maxent.features.schema import Schema
from maxent.named import Names

CONSTANT = "constant"
_MAX_DENSE_ALTERNATIVES = 8  # With more alternatives, a block that has a column for each is sparse.


class ChoiceNames(Names):
    """The names of shared weights, followed by (feature, alternative) pairs."""

    def get_attribute_indices(self, attribute: Hashable) -> list[int]:
        named = enumerate(self.joint)
        return [j for j, name in named if isinstance(name, tuple) and name[0] == attribute]


@dataclass(frozen=True, kw_only=True)
class ChoiceSpace(FeatureSpace):
    """The `classes` are alternatives, and the `attributes` are the features of a row.

    The weights are those of the attributes at `shared_indices`, then one for each of the `pairs`
    (n_pairs, 2) of an attribute and an alternative. Constants come last, as the attribute -1.
    An unseen alternative takes the mean of the others' weights under `alternative_frequencies`.
    """

    shared_indices: IntArray
    pairs: IntArray
    has_fixed_alternatives: bool = True  # Whether `classes` is complete, so others are unseen.
    has_counts: bool = False  # Whether the fit's y held counts, so that a later 0/1 y does too.
    alternative_frequencies: FloatArray | None = None

    @classmethod
    def from_attributes(cls, attributes: Vocabulary, schema: Schema | None) -> Self:
        """Return the space that has one weight for each attribute, and no alternatives."""
        shared, pairs = np.arange(len(attributes.names)), np.empty((0, 2), int)
        return cls(
            np.empty(0, object), attributes, schema=schema, shared_indices=shared, pairs=pairs
        )

    @cached_property
    def names(self) -> Names:
        features = [*self.attributes.names, CONSTANT]
        paired_names = [
            (features[feature], self.labels[label]) for feature, label in self.pairs.tolist()
        ]
        return ChoiceNames(
            (), None, [*(features[feature] for feature in self.shared_indices), *paired_names]
        )

    @cached_property
    def n_penalized(self) -> int:
        return len(self.shared_indices) + int(np.count_nonzero(self.pairs[:, 0] >= 0))

    @property
    def shift_invariant_shape(self) -> tuple[int, int]:
        return 0, 1

    @property
    def is_single_table(self) -> bool:
        """Whether each column has one shared weight. Any constants are added to the scores."""
        n_shared = len(self.shared_indices)
        return super().is_single_table and n_shared == self.n_penalized == len(
            self.attributes.names
        )

    def get_weight_table(self, weights: FloatArray) -> FloatArray:
        """Return the shared weights as one column. See `get_constants` for the constants."""
        return weights[: len(self.shared_indices), None]

    def get_constants(self, weights: FloatArray) -> FloatArray:
        """Return each alternative's constant, which is zero if it has none."""
        constants, n_penalized = np.zeros(len(self.labels)), self.n_penalized
        constants[self.pairs[n_penalized - len(self.shared_indices) :, 1]] = weights[n_penalized:]
        return constants

    def build_choice_design(
        self, n_sets: int, rows: FeatureBlocks, order: RowIndexer, codes: IntArray | None
    ) -> Design:
        """Encode `rows` in `order`. `codes` are their alternatives in that order, -1 if unseen."""
        matrices = [matrix.take(order) for matrix in self.attributes.encode_blocks(rows)]
        blocks: list[Matrix] = []
        if len(self.shared_indices):
            all_shared = len(self.shared_indices) == len(self.attributes.names)
            blocks += matrices if all_shared else take_columns(matrices, self.shared_indices)
        if len(self.pairs):
            assert codes is not None
            blocks.append(self._build_alternative_block(matrices, codes))
        return Design(n_sets, rows.n_rows, joint=tuple(blocks))

    def _build_alternative_block(self, matrices: Sequence[Matrix], codes: IntArray) -> Matrix:
        features, feature_indices = np.unique(self.pairs[:, 0], return_inverse=True)
        values = np.ones((len(codes), len(features)))
        if len(attribute_indices := features[features >= 0]):
            values[:, -len(attribute_indices) :] = hstack_dense(
                take_columns(matrices, attribute_indices), len(codes), np.float64
            )
        unseen, means = np.flatnonzero(codes < 0), np.empty((0, len(self.pairs)))
        if (frequencies := self.alternative_frequencies) is None:
            unseen = unseen[:0]
        elif len(unseen):
            means = (
                values[unseen][:, feature_indices]
                * (frequencies / frequencies.sum())[self.pairs[:, 1]]
            )
        if len(self.labels) <= _MAX_DENSE_ALTERNATIVES:
            dense: DenseOrSparse = np.empty((len(self.pairs), len(codes)))
            for column, feature_index, label in zip(
                dense, feature_indices, self.pairs[:, 1], strict=True
            ):
                np.multiply(values[:, feature_index], codes == label, out=column)
            dense[:, unseen] = means.T
            return DenseMatrix(dense.T)
        table = np.full((len(self.labels) + 1, len(features)), -1)  # The last row is for code -1.
        table[self.pairs[:, 1], feature_indices] = np.arange(len(self.pairs))
        columns = table[codes]
        values[columns < 0] = 0
        starts = np.arange(0, values.size + 1, len(features))
        shape = len(codes), len(self.pairs)
        matrix = sparse.csr_array((values.ravel(), np.maximum(columns, 0).ravel(), starts), shape)
        matrix.eliminate_zeros()
        if len(unseen):
            rows, columns = np.nonzero(means)
            matrix += sparse.csr_array((means[rows, columns], (unseen[rows], columns)), shape)
        return SparseMatrix.from_csr(matrix)

    def prune_zero_weights(self, weights: FloatArray) -> tuple[Self, FloatArray]:
        return self, weights

    def transfer_weights(self, old: FeatureSpace, weights: FloatArray) -> FloatArray:
        known = dict(zip(old.names, weights.tolist(), strict=True))
        return np.array([known.get(name, 0.0) for name in self.names])
