"""A linear-chain Markov random field: one label per token, with token and transition scores."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from maxent.arrays import (
    FloatArray,
    IntArray,
    RowIndexer,
    SparseArray,
    rows_to_flat_indices,
    take_ragged,
)
from maxent.runtime import simd
from maxent.runtime.memory import require_memory
from maxent.structures.chain import log_space, marginal_derivatives, scaled
from maxent.structures.pairwise_mrf import PairwiseMRF
from maxent.structures.path_differences import compute_chain_path_differences

_EMPTY_PATH, _EMPTY_DRAWS = np.empty(0, np.int32), np.empty((0, 0))


class Chain(PairwiseMRF):
    """Sequences with the token offsets `starts`. See `Structure` for the methods.

    Edge t is the transition into token t.

    Parameters
    ----------
    starts : array of shape (n_sequences + 1,)
    transition_mask : array of shape (K + 1, K + 1)
        Zero for each transition that is allowed, and -inf for the others. The last row is for
        the start, and the last column for the end.
    varying : bool
        Whether each token has separate scores for the transitions into it.
    """

    def __init__(
        self, starts: IntArray, transition_mask: FloatArray, varying: bool = False
    ) -> None:
        super().__init__(starts, starts, len(transition_mask) - 1, varying)
        self.transition_mask = transition_mask

    def _build_lattice(
        self, scores: FloatArray
    ) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
        nodes, table, edges = self.split_scores(scores)
        return self.starts, nodes, table + self.transition_mask, edges

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        starts, tokens = take_ragged(self.starts, rows)
        return type(self)(starts, self.transition_mask, self.has_edge_scores), rows_to_flat_indices(
            tokens, self.n_labels
        )

    def indicators(self, outcomes: IntArray, weights: FloatArray | None = None) -> FloatArray:
        counts = np.zeros(self.n_scores)
        weights = np.ones(self.n_instances) if weights is None else weights
        log_space.add_path_counts(self.starts, outcomes, weights, *self.split_scores(counts))
        return counts

    def compute_node_indicators(self, path: IntArray, t: int) -> FloatArray:
        counts = np.zeros(self.n_scores)
        nodes, table, edges = self.split_scores(counts)
        # The boundary label is last, so index -1 also selects it.
        labels = np.append(path, self.n_labels)
        nodes[t, path[t]] = 1
        for target in (t, t + 1):
            table[labels[target - 1], labels[target]] += 1
            if 0 < target < len(edges):
                edges[target, labels[target - 1], labels[target]] = 1
        return counts

    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        weights = np.ones(self.n_instances) if weights is None else weights
        return self._run_forward_backward(scores, _EMPTY_PATH, weights)

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        losses, gradient = self._run_forward_backward(scores, outcomes, weights)
        if self._is_dominated_by_rounding(value := _sum_weighted_losses(losses, weights), weights):
            losses, gradient = self._infer_in_log_space(scores, outcomes, weights)
            value = _sum_weighted_losses(losses, weights)
        return value, gradient

    def _run_forward_backward(
        self, scores: FloatArray, path: IntArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each sequence's ``log Z - score(path)``, and their weighted sum's gradient."""
        if self.has_edge_scores:
            return self._infer_in_log_space(scores, path, weights)
        marginals = np.empty(self.n_scores)
        node_marginals, table_marginals, _ = parts = self.split_scores(marginals)
        lattice = self._build_lattice(scores)[:3]
        results, table_marginals[:] = scaled.run_forward_backward(
            *lattice, path, weights, node_marginals, _EMPTY_DRAWS
        )
        needs_fallback = np.isnan(results)
        if len(path):
            log_space.add_path_counts(self.starts, path, weights * (needs_fallback - 1.0), *parts)
        if len(fallback_rows := np.flatnonzero(needs_fallback)):
            subset, subset_scores, tokens = self._select_sequences(fallback_rows, scores)
            subset_path = path[tokens] if len(path) else path
            results[fallback_rows], subset_marginals = subset._infer_in_log_space(
                subset_scores, subset_path, weights[fallback_rows]
            )
            node_marginals[tokens] = subset.split_scores(subset_marginals)[0]
            table_marginals += subset.split_scores(subset_marginals)[1]
        return results, marginals

    def _select_sequences(
        self, rows: IntArray, scores: FloatArray
    ) -> tuple[Self, FloatArray, RowIndexer]:
        """Return the chain of the sequences `rows`, its scores, and the indices of its tokens."""
        starts, tokens = take_ragged(self.starts, rows)
        nodes, table, edges = self.split_scores(scores)
        subset_scores = np.concatenate(
            [nodes[tokens], table, edges[tokens] if self.has_edge_scores else []], None
        )
        return type(self)(starts, self.transition_mask, self.has_edge_scores), subset_scores, tokens

    def _infer_in_log_space(
        self, scores: FloatArray, path: IntArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        lattice, marginals = self._build_lattice(scores), np.zeros(self.n_scores)
        messages, results = log_space.compute_log_alpha(*lattice, path)
        stable_losses = log_space.add_marginals(
            *lattice, messages, path, weights, *self.split_scores(marginals)
        )
        return np.where(results < 0.1, stable_losses, results) if len(path) else results, marginals

    def _compute_exact_derivative(
        self, scores: FloatArray, change: FloatArray, weights: FloatArray
    ) -> FloatArray:
        lattice, derivatives = self._build_lattice(scores), np.zeros(self.n_scores)
        messages = log_space.compute_log_alpha(*lattice, _EMPTY_PATH)[0]
        marginal_derivatives.add_chain_derivatives(
            *lattice, messages, weights, self.split_scores(change), self.split_scores(derivatives)
        )
        return derivatives

    def compute_path_differences(self, outcomes: IntArray, sizes: FloatArray) -> SparseArray:
        """Return one row per run of tokens on which two consecutive paths differ."""
        capacity = (6 + 4 * self.has_edge_scores) * int(
            np.count_nonzero(outcomes[1:] != outcomes[:-1])
        )
        parts = compute_chain_path_differences(
            self.starts, outcomes, sizes, self.n_labels, self.has_edge_scores, capacity
        )
        return sparse.csr_array(parts, (len(parts[2]) - 1, self.n_scores))

    def argmax(self, scores: FloatArray) -> IntArray:
        lattice = self._build_lattice(scores)
        messages = log_space.compute_viterbi_messages(*lattice, simd.choose_shape(self.n_labels))
        return log_space.backtrack_viterbi(*lattice, messages)

    def decode_top_k(self, scores: FloatArray, k: int) -> Iterator[tuple[IntArray, FloatArray]]:
        lattice = self._build_lattice(scores)
        messages = log_space.compute_viterbi_messages(*lattice, simd.choose_shape(self.n_labels))
        best_path = log_space.backtrack_viterbi(*lattice, messages)
        losses = self._run_forward_backward(scores, best_path, np.ones(self.n_instances))[0].clip(
            min=0
        )
        for (first, stop), loss in zip(pairwise(self.starts.tolist()), losses, strict=True):
            n_paths = min(k, self.n_labels ** min(stop - first, 64))
            n_bytes = n_paths * (20 * (stop - first) + 40 * self.n_labels)
            require_memory(
                n_bytes, f"Decoding the top {k:,} paths of a sequence", "Request fewer paths."
            )
            paths, relative_scores = log_space.find_top_k_paths(
                first, stop, *lattice[1:], messages, n_paths
            )
            yield paths, relative_scores - loss

    def draw_samples(
        self, scores: FloatArray, n_draws: int, random: np.random.RandomState
    ) -> IntArray:
        draws = random.uniform(1e-16, 1 - 1e-14, (n_draws, self.n_tokens))
        fallback_rows = np.arange(self.n_instances)
        if not self.has_edge_scores:
            lattice, weights = self._build_lattice(scores)[:3], np.ones(self.n_instances)
            results, _ = scaled.run_forward_backward(
                *lattice, _EMPTY_PATH, weights, np.empty_like(lattice[1]), draws
            )
            fallback_rows = fallback_rows[np.isnan(results)]
        if len(fallback_rows):
            subset, subset_scores, tokens = self._select_sequences(fallback_rows, scores)
            subset_lattice = subset._build_lattice(subset_scores)
            messages = log_space.compute_log_alpha(*subset_lattice, _EMPTY_PATH)[0]
            for draw in draws:
                draw[tokens] = log_space.backtrack_viterbi(
                    *subset_lattice, messages + random.gumbel(size=messages.shape)
                )
        return draws.astype(np.int32)

    def entropy(self, scores: FloatArray) -> FloatArray:
        lattice = self._build_lattice(scores)
        messages = log_space.compute_log_alpha(*lattice, _EMPTY_PATH)[0]
        return log_space.compute_entropies(*lattice, messages, self.probabilities(scores))

    def log_probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the logarithm of `probabilities`, accurate even where they underflow."""
        starts, nodes, table, edges = self._build_lattice(scores)
        log_alpha = log_space.compute_log_alpha(starts, nodes, table, edges, _EMPTY_PATH)[0]
        reversed_edges = np.roll(edges[::-1], 1, axis=0).swapaxes(1, 2).copy()
        reversed_lattice = (
            self.n_tokens - starts[::-1],
            nodes[::-1].copy(),
            table.T.copy(),
            reversed_edges,
        )
        log_beta = log_space.compute_log_alpha(*reversed_lattice, _EMPTY_PATH)[0]
        return np.asarray(log_softmax(log_alpha + nodes + log_beta[::-1], axis=1))


def _sum_weighted_losses(losses: FloatArray, weights: FloatArray) -> float:
    """Return the weighted sum of `losses`, clipping values that rounding made negative."""
    return float(weights @ np.where((weights > 0) & ~(losses < 0), losses, 0))
