"""The pseudo-likelihood (Besag, 1975), which conditions each node on its neighbors' labels."""

from functools import cached_property
from typing import Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray, RowIndexer
from maxent.runtime.jit import jit_kernel
from maxent.structures.base import Structure
from maxent.structures.categorical import Categorical
from maxent.structures.graph.elimination import LOOPY, Topology
from maxent.structures.graph.structure import EdgeTerms, GraphMRF, Lattice
from maxent.structures.pairwise_mrf import PairwiseMRF


class PseudoLikelihood(GraphMRF):
    """Graphs in which, without exact inference, each node is an independent categorical variable.

    Such a *conditional* node's edges use the `observed` label of the other endpoint. The node is
    excluded if a neighbor's label is missing (-1). Graphs with exact inference keep their full
    likelihood.
    """

    max_terms_per_edge = 2

    def __init__(
        self, topology: Topology, n_labels: int, varying: bool, symmetric: bool, observed: IntArray
    ) -> None:
        super().__init__(topology, n_labels, varying, symmetric)
        self._observed_labels = observed

    def _with_topology(self, topology: Topology, nodes: RowIndexer) -> Self:
        return type(self)(
            topology,
            self.n_labels,
            self.has_edge_scores,
            self.is_symmetric,
            self._observed_labels[nodes],
        )

    @cached_property
    def _is_conditional(self) -> BoolArray:
        return np.repeat(self.topology.inference_methods == LOOPY, np.diff(self.starts))

    @cached_property
    def is_included(self) -> BoolArray:
        """The mask of the nodes that contribute to the loss."""
        included = np.ones(self.n_tokens, bool)
        included[self.endpoints[:, ::-1][self._observed_labels[self.endpoints] < 0]] = False
        return included | ~self._is_conditional

    @cached_property
    def _conditional_terms(self) -> EdgeTerms:
        """The edge terms of conditional nodes. One endpoint of each indexes the observed labels."""
        edges, sides = np.nonzero((self._is_conditional & self.is_included)[self.endpoints])
        return EdgeTerms(edges, self.endpoints[edges] + self.n_tokens * (sides[:, None] != [0, 1]))

    @cached_property
    def _edge_terms(self) -> EdgeTerms:
        exact_edges = np.flatnonzero(~self._is_conditional[self.endpoints[:, 0]])
        return EdgeTerms(
            np.append(exact_edges, self._conditional_terms.edges),
            np.vstack([self.endpoints[exact_edges], self._conditional_terms.endpoints]),
        )

    def _append_observed_labels(self, path: IntArray) -> IntArray:
        return np.append(path, self._observed_labels)

    def _expand_to_nodes(self, weights: FloatArray) -> FloatArray:
        return np.asarray(super()._expand_to_nodes(weights) * self.is_included)

    def _build_conditionals(self, lattice: Lattice) -> tuple[IntArray, Categorical, FloatArray]:
        """Return the indices, the structure and the scores of the conditional nodes."""
        local_scores, node_indices = lattice[0].copy(), np.flatnonzero(self._is_conditional)
        _accumulate_neighbor_terms(
            *self._conditional_terms,
            self._observed_labels,
            local_scores,
            lattice[1],
            lattice[2],
            False,
        )
        return (
            node_indices,
            Categorical(len(node_indices), self.n_labels),
            local_scores[node_indices].ravel(),
        )

    def _add_approximate_marginals(
        self,
        lattice: Lattice,
        weights: FloatArray,
        log_z: FloatArray,
        node_marginals: FloatArray,
        table_marginals: FloatArray,
        edge_marginals: FloatArray,
    ) -> None:
        node_indices, conditionals, scores = self._build_conditionals(lattice)
        node_log_z, expected = conditionals.infer(
            scores, self._expand_to_nodes(weights)[node_indices]
        )
        graph_indices = np.repeat(np.arange(self.n_instances), np.diff(self.starts))[node_indices]
        totals = np.bincount(
            graph_indices, node_log_z * self.is_included[node_indices], self.n_instances
        )
        log_z[self.loopy_graphs] = totals[self.loopy_graphs]
        node_marginals[node_indices] = expected.reshape(-1, self.n_labels)
        _accumulate_neighbor_terms(
            *self._conditional_terms,
            self._observed_labels,
            node_marginals,
            table_marginals,
            edge_marginals,
            True,
        )

    def _add_approximate_derivative(
        self, lattice: Lattice, weights: FloatArray, score_tangents: Lattice, derivatives: Lattice
    ) -> None:
        node_indices, conditionals, scores = self._build_conditionals(lattice)
        covariance = conditionals.covariance(
            scores, self._expand_to_nodes(weights)[node_indices], np.float64
        )
        derivatives[0][node_indices] = covariance.multiply(
            self._build_conditionals(score_tangents)[2]
        ).reshape(-1, self.n_labels)
        _accumulate_neighbor_terms(
            *self._conditional_terms, self._observed_labels, *derivatives, True
        )

    def _fill_approximate_paths(self, lattice: Lattice, draws: FloatArray, paths: IntArray) -> None:
        node_indices, conditionals, scores = self._build_conditionals(lattice)
        if len(draws):
            cumulative = (
                conditionals.probabilities(scores).reshape(-1, self.n_labels).cumsum(axis=1)
            )
            paths[:, node_indices] = np.sum(
                cumulative < draws[:, node_indices, None] * cumulative[:, -1:], axis=2
            )
        else:
            paths[0, node_indices] = conditionals.argmax(scores)

    probabilities = PairwiseMRF.probabilities  # This class does not use belief propagation.

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        return Structure.loss(self, scores, outcomes, weights)


@jit_kernel
def _accumulate_neighbor_terms(
    edge_indices: IntArray,
    endpoints: IntArray,
    observed: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    adjoint: bool,
) -> None:
    """Add to each node the row or column of its edge scores that the neighbor's label selects.

    If `adjoint` is true, apply the transposed operation, which adds `nodes` to `table` and `edges`.
    """
    n = len(nodes)
    for term in range(len(edge_indices)):
        node, neighbor_label = (
            min(endpoints[term, 0], endpoints[term, 1]),
            observed[max(endpoints[term, 0], endpoints[term, 1]) - n],
        )
        for k in range(nodes.shape[1]):
            i, j = (k, neighbor_label) if endpoints[term, 0] < n else (neighbor_label, k)
            if not adjoint:
                nodes[node, k] += table[i, j] + (
                    edges[edge_indices[term], i, j] if len(edges) else 0.0
                )
                continue
            table[i, j] += nodes[node, k]
            if len(edges):
                edges[edge_indices[term], i, j] += nodes[node, k]
