"""A sparse, unbiased estimate of a pairwise MRF's covariance from differences of sampled paths.

The expected outer product of the difference of two independent paths is twice the covariance. The
paths differ on separate segments, and swapping their labels on one segment preserves their joint
probability. The segments are therefore uncorrelated, and each contributes a separate outer product
over a few tokens.
"""

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, IntArray, SparseArray
from maxent.runtime.jit import jit_kernel
from maxent.structures.pairwise_mrf import PairwiseMRF


def sample_covariance_root(
    structure: PairwiseMRF,
    scores: FloatArray,
    weights: FloatArray,
    n_pairs: int,
    random: np.random.RandomState,
) -> SparseArray:
    """Return a random matrix B such that the expected ``B.T @ B`` is the weighted covariance."""
    paths = structure.draw_samples(scores, n_pairs + 1, random)
    return structure.compute_path_differences(paths, np.sqrt(weights / 2 / n_pairs))


def sample_tempered_root(
    structure: PairwiseMRF,
    scores: FloatArray,
    weights: FloatArray,
    pair_count: int,
    random: np.random.RandomState,
) -> SparseArray:
    """Like `sample_covariance_root`, with a second set of rows that covers improbable parts.

    For those rows, every second path is sampled with halved scores. Their importance weights omit
    the ratio of the normalizers, so the estimate is accurate only to within a small factor.
    """
    paths = structure.draw_samples(scores, pair_count + 1, random)
    scales = np.sqrt(0.3 * weights / pair_count)
    untempered = structure.compute_path_differences(paths, scales)
    paths[1::2] = structure.draw_samples(scores / 2, len(paths[1::2]), random)
    tempered = structure.compute_path_differences(paths, scales)
    importance = np.exp(-abs(tempered.sign() @ scores) / 4)
    tempered.data *= np.repeat(importance, np.diff(tempered.indptr))
    return sparse.vstack([untempered, tempered], format="csr")


@jit_kernel
def compute_chain_path_differences(
    starts: IntArray,
    paths: IntArray,
    scales: FloatArray,
    K: int,
    has_edge_scores: bool,
    capacity: int,
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return CSR arrays with one row per segment on which consecutive `paths` differ."""
    data, indices = np.empty(capacity), np.empty(capacity, np.int64)
    indptr, n_rows, n_entries = np.zeros(capacity // 2 + 1, np.int64), 0, 0
    table_offset = starts[-1] * K
    edge_offset = table_offset + (K + 1) ** 2
    for pair in range(len(paths) - 1):
        for s in range(len(scales)):
            first, stop, previous_differs = starts[s], starts[s + 1], False
            for t in range(first, stop + 1):
                differs = t < stop and paths[pair, t] != paths[pair + 1, t]
                for side in range(2 if differs or previous_differs else 0):
                    previous = paths[pair + side, t - 1] if t > first else K
                    label, first_entry = paths[pair + side, t] if t < stop else K, n_entries
                    indices[n_entries], n_entries = (
                        table_offset + previous * (K + 1) + label,
                        n_entries + 1,
                    )
                    if differs:
                        indices[n_entries], n_entries = t * K + label, n_entries + 1
                    if has_edge_scores and first < t < stop:
                        indices[n_entries], n_entries = (
                            edge_offset + (t * K + previous) * K + label,
                            n_entries + 1,
                        )
                    for entry in range(first_entry, n_entries):
                        data[entry] = -scales[s] if side else scales[s]
                if previous_differs and not differs:
                    indptr[n_rows + 1], n_rows = n_entries, n_rows + 1
                previous_differs = differs
    return data[:n_entries], indices[:n_entries], indptr[: n_rows + 1]
