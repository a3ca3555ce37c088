"""The base class of chains and graphs: one label per node, with node scores and edge scores."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.structures.base import FusedStructure, compute_max_abs_score

# Few fits reach a score of this magnitude. Above it, differences lose significant digits.
LARGE_SCORE_THRESHOLD = 100
_MAX_WEIGHT_RATIO = 1e3  # The maximum ratio of frequency weights for finite differences.


class PairwiseMRF(FusedStructure):
    """Pairwise Markov random fields with node offsets `starts` and edge offsets `edge_starts`.

    The score vector concatenates the arrays of `split_scores`. All instances share the transition
    table, so its marginals are summed over them. An outcome is one label per node. If `varying` is
    true, each edge also has a separate table.
    """

    samples = True
    max_terms_per_edge = 1  # The maximum number of times that an outcome counts one edge.

    def __init__(
        self, starts: IntArray, edge_starts: IntArray, n_labels: int, varying: bool
    ) -> None:
        self.starts, self.edge_starts, self.has_edge_scores = starts, edge_starts, varying
        self.n_instances, self.n_tokens = len(starts) - 1, int(starts[-1])
        self.n_labels = K = n_labels
        self.n_scores = self.n_tokens * K + (K + 1) ** 2 + varying * int(edge_starts[-1]) * K * K

    @abstractmethod
    def draw_samples(
        self, scores: FloatArray, n_draws: int, random: np.random.RandomState
    ) -> IntArray:
        """Return `n_draws` sampled outcomes: (n_draws, n_tokens)."""

    @abstractmethod
    def decode_top_k(self, scores: FloatArray, k: int) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield each instance's best `k` outcomes, or all if fewer, and their log-probabilities."""

    @abstractmethod
    def _compute_exact_derivative(
        self, scores: FloatArray, change: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return `derivative` to full precision."""

    @abstractmethod
    def compute_node_indicators(self, path: IntArray, t: int) -> FloatArray:
        """Return the `indicators` of the parts of one instance's outcome that involve node t."""

    @property
    def n_leading(self) -> int:
        return self.n_tokens * self.n_labels

    def split_scores(self, scores: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return views: nodes (n_tokens, K), table (K + 1, K + 1), edges (n_edges or 0, K, K).

        The table's last row and column are for the start and the end of a chain.
        """
        K, table_start = self.n_labels, self.n_leading
        stop = table_start + (K + 1) ** 2
        return (
            scores[:table_start].reshape(-1, K),
            scores[table_start:stop].reshape(K + 1, K + 1),
            scores[stop:].reshape(-1, K, K),
        )

    def positions_of(self, rows: slice) -> IntArray:
        K, bounds = self.n_labels, [rows.start, rows.stop]
        table = self.n_leading + np.arange((K + 1) ** 2)
        edges = np.arange(*self.edge_starts[bounds] * K * K * self.has_edge_scores)
        return np.concatenate([np.arange(*self.starts[bounds] * K), table, table[-1] + 1 + edges])

    def spread(self, values: FloatArray) -> FloatArray:
        return np.repeat(values, np.diff(self.starts) * self.n_labels)

    def derivative(
        self, scores: FloatArray, change: FloatArray, weights: FloatArray, exact: bool = False
    ) -> FloatArray:
        """Use finite differences, which are several times faster, if their error is negligible."""
        has_similar_weights = weights.max(initial=0) <= _MAX_WEIGHT_RATIO * weights.min(
            initial=1, where=weights > 0
        )
        if (
            exact
            or not has_similar_weights
            or compute_max_abs_score(scores) > LARGE_SCORE_THRESHOLD
        ):
            return self._compute_exact_derivative(scores, change, weights)
        nodes = self.split_scores(change := change.copy())[0]
        nodes -= nodes[:, :1].copy()  # A shift common to a node's labels only adds rounding error.
        return super().derivative(scores, change, weights)

    def _is_dominated_by_rounding(self, loss: float, weights: FloatArray) -> bool:
        """Return whether `loss` has few significant digits, as in a close fit to large weights."""
        return bool(max(loss, 1) < 1e-6 * (weights @ np.diff(self.starts)))

    def variances(self, expected: FloatArray, weights: FloatArray) -> FloatArray:
        """Estimate a transition count's variance by its mean, capped by its labels' variances."""
        nodes, table, edges = self.split_scores(expected)
        inverse_weights = np.divide(1, weights, out=np.zeros_like(weights), where=weights > 0)
        nodes *= 1 - nodes * np.repeat(inverse_weights, np.diff(self.starts))[:, None]
        if self.has_edge_scores:
            edge_inverses = np.repeat(
                inverse_weights / self.max_terms_per_edge, np.diff(self.edge_starts)
            )
            edges *= 1 - edges * edge_inverses[:, None, None]
        label_variances = np.append(nodes.sum(axis=0), 0)
        np.minimum(table, label_variances[:, None] + label_variances, out=table)
        return expected.clip(min=0, out=expected)

    def sample(self, scores: FloatArray, random: np.random.RandomState) -> IntArray:
        return np.asarray(self.draw_samples(scores, 1, random)[0])

    def probabilities(self, scores: FloatArray) -> FloatArray:
        """Return each node's marginals: (n_tokens, K)."""
        return self.split_scores(self.infer(scores)[1])[0]
