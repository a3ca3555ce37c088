"""Low-rank blocks: rows that share a long vector, such as the encoding of unseen categories."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from maxent.arrays import DenseOrSparse, FloatArray, IntArray, RowIndexer, SparseArray
from maxent.design.base import Matrix, as_matrix
from maxent.design.sparse import SparseMatrix
from maxent.features.blocks import Block
from maxent.runtime.memory import require_memory

_MAX_EXPANDED_ENTRIES = 1_000_000  # Up to this size, the expanded matrix is as fast as its factors.


class LowRankBlock(Block):
    """The block ``indicators @ values``, with `indicators` of shape (row_count, rank)."""

    indicators: SparseArray

    @classmethod
    def from_factors(
        cls, names: Sequence[str], indicators: SparseArray, vectors: SparseArray
    ) -> LowRankBlock:
        block = cls(names, vectors)
        block.indicators = indicators
        return block


def add_low_rank(base: DenseOrSparse, indicators: SparseArray, vectors: DenseOrSparse) -> Matrix:
    """Return ``base + indicators @ vectors``, whose two terms have no entry in common."""
    matrix = LowRankSum(sparse.csr_array(base), indicators, sparse.csr_array(vectors))
    return matrix if matrix.n_entries > _MAX_EXPANDED_ENTRIES else as_matrix(matrix.to_sparse())


class LowRankSum(SparseMatrix):
    """``base + indicators @ vectors``. Scores use the factors; other operations expand them."""

    def __init__(self, base: SparseArray, indicators: SparseArray, vectors: SparseArray) -> None:
        self._factors = base, indicators, vectors
        self.shape = base.shape
        self.n_entries = base.nnz + int(np.diff(vectors.indptr)[indicators.indices].sum())

    def __reduce__(self) -> tuple[Callable[..., SparseMatrix], Any]:
        return type(self), self._factors

    def __getattr__(self, name: str) -> Any:
        """Delegate to the expanded matrix, whose storage the inherited methods use."""
        if name.startswith("__") or name in ("_expanded", "_factors"):
            raise AttributeError(name)
        return getattr(self._expanded, name)

    @cached_property
    def _expanded(self) -> SparseMatrix:
        require_memory(
            24 * self.n_entries,
            "Encoding the unseen categories of X",
            "Use fewer rows, or merge the column's rare categories.",
        )
        base, indicators, vectors = self._factors
        return SparseMatrix.from_csr(base + indicators @ vectors)

    def take(self, rows: RowIndexer) -> SparseMatrix:
        base, indicators, vectors = self._factors
        return LowRankSum(base[rows], indicators[rows], vectors)

    def take_columns(self, columns: IntArray) -> SparseMatrix:
        base, indicators, vectors = self._factors
        return LowRankSum(base[:, columns], indicators, vectors[:, columns])

    def multiply(self, table: FloatArray) -> FloatArray:
        base, indicators, vectors = self._factors
        return np.asarray(base @ table + indicators @ (vectors @ table), table.dtype)
