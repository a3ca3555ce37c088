"""A pairwise Markov random field on arbitrary graphs: one label per node."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from maxent.arrays import (
    FloatArray,
    IntArray,
    RowIndexer,
    SparseArray,
    rows_to_flat_indices,
    take_ragged,
)
from maxent.runtime.memory import require_memory
from maxent.structures.base import compute_max_abs_score
from maxent.structures.graph import belief_propagation, forest, junction_tree, marginal_derivatives
from maxent.structures.graph.elimination import FOREST, JUNCTION_TREE, LOOPY, Topology
from maxent.structures.pairwise_mrf import LARGE_SCORE_THRESHOLD, PairwiseMRF

# The node, table and edge scores, in the format of `junction_tree`.
Lattice = tuple[FloatArray, FloatArray, FloatArray]

_EMPTY_DRAWS = np.empty((0, 0))


class EdgeTerms(NamedTuple):
    """The `edges` that an outcome counts, and the indices of the labels of their `endpoints`."""

    edges: IntArray
    endpoints: IntArray


class GraphMRF(PairwiseMRF):
    """Graphs with exact inference where `topology` allows, and loopy belief propagation elsewhere.

    If `symmetric` is true, both orders of an edge's labels map to the part in the upper triangle.
    """

    def __init__(self, topology: Topology, n_labels: int, varying: bool, symmetric: bool) -> None:
        super().__init__(topology.starts, topology.edge_starts, n_labels, varying)
        self.topology, self.is_symmetric = topology, symmetric
        self._exact_graphs = np.flatnonzero(topology.inference_methods != LOOPY)
        self._forest_graphs = np.flatnonzero(topology.inference_methods == FOREST)
        self.loopy_graphs = np.flatnonzero(topology.inference_methods == LOOPY)
        self.is_exact = not len(self.loopy_graphs)

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        topology, nodes = self.topology.take(rows)
        return self._with_topology(topology, nodes), rows_to_flat_indices(nodes, self.n_labels)

    def _with_topology(self, topology: Topology, nodes: RowIndexer) -> Self:
        return type(self)(topology, self.n_labels, self.has_edge_scores, self.is_symmetric)

    @cached_property
    def endpoints(self) -> IntArray:
        """The two nodes of each edge, indexed across all graphs."""
        return np.asarray(
            self.topology.endpoints
            + np.repeat(self.starts[:-1], np.diff(self.edge_starts))[:, None]
        )

    @cached_property
    def _edge_terms(self) -> EdgeTerms:
        return EdgeTerms(np.arange(len(self.endpoints)), self.endpoints)

    def _append_observed_labels(self, path: IntArray) -> IntArray:
        """Return the label array that `EdgeTerms.endpoints` indexes."""
        return path

    def _build_lattice(self, scores: FloatArray) -> Lattice:
        nodes, table, edges = self.split_scores(scores)
        table = table[:-1, :-1].copy()
        if self.is_symmetric:
            table, edges = (
                np.triu(part) + np.triu(part, 1).swapaxes(-1, -2) for part in (table, edges)
            )
        return nodes, table, np.ascontiguousarray(edges)

    def _get_edge_part_indices(self, path: IntArray, terms: EdgeTerms) -> IntArray:
        """Return each term's score index in the shared table and any edge table: (1 or 2, n)."""
        K, labels = self.n_labels, self._append_observed_labels(path)[terms.endpoints].astype(int)
        first, second = np.sort(labels).T if self.is_symmetric else labels.T
        parts = [first * (K + 1) + second]
        if self.has_edge_scores:
            parts.append((K + 1) ** 2 + (terms.edges * K + first) * K + second)
        return np.asarray(self.n_leading + np.array(parts))

    def _get_part_indices(self, path: IntArray, nodes: IntArray, terms: EdgeTerms) -> IntArray:
        """Return the score indices of the parts of `path` at `nodes`, then at the edge `terms`."""
        return np.append(
            nodes * self.n_labels + path[nodes], self._get_edge_part_indices(path, terms)
        )

    def _expand_to_nodes(self, weights: FloatArray) -> FloatArray:
        return np.repeat(weights, np.diff(self.starts))

    def _expand_to_edges(self, weights: FloatArray) -> FloatArray:
        return np.repeat(weights, np.diff(self.edge_starts))

    def indicators(self, outcomes: IntArray, weights: FloatArray | None = None) -> FloatArray:
        weights = np.ones(self.n_instances) if weights is None else weights
        counts, values = (
            np.zeros(self.n_scores),
            self._expand_to_edges(weights)[self._edge_terms.edges],
        )
        counts[np.arange(self.n_tokens) * self.n_labels + outcomes] = self._expand_to_nodes(weights)
        for positions in self._get_edge_part_indices(outcomes, self._edge_terms):
            np.add.at(counts, positions, values)
        return counts

    def compute_node_indicators(self, path: IntArray, t: int) -> FloatArray:
        edges = np.flatnonzero((self.endpoints == t).any(axis=1))
        positions = self._get_part_indices(
            path, np.array([t]), EdgeTerms(edges, self.endpoints[edges])
        )
        return np.bincount(positions, minlength=self.n_scores).astype(float)

    def compute_path_differences(self, outcomes: IntArray, sizes: FloatArray) -> SparseArray:
        """Return one row per connected component of the nodes on which two outcomes differ."""
        entries, n_rows, terms, n_copies = [], 0, self._edge_terms, 1 + self.has_edge_scores
        node_sizes, edge_sizes = self._expand_to_nodes(sizes), self._expand_to_edges(sizes)
        for pair in pairwise(outcomes):
            differs = (pair[0] != pair[1]) & (node_sizes != 0)
            differs = np.append(differs, np.zeros_like(differs))  # Observed labels never differ.
            nodes, endpoint_differs = np.flatnonzero(differs), differs[terms.endpoints]
            node_indices = np.cumsum(differs) - 1
            inner_edges, is_incident = (
                node_indices[terms.endpoints[endpoint_differs.all(axis=1)]],
                endpoint_differs.any(axis=1),
            )
            adjacency = sparse.coo_array(
                (np.ones(len(inner_edges)), tuple(inner_edges.T)), (len(nodes),) * 2
            )
            n_components, node_rows = connected_components(adjacency, directed=False)
            incident_terms = EdgeTerms(terms.edges[is_incident], terms.endpoints[is_incident])
            edge_rows = node_rows[
                node_indices[
                    np.where(endpoint_differs[is_incident, 0], *incident_terms.endpoints.T)
                ]
            ]
            rows = np.concatenate([node_rows, *[edge_rows] * n_copies])
            values = np.concatenate(
                [node_sizes[nodes], *[edge_sizes[incident_terms.edges]] * n_copies]
            )
            for path, signed_values in zip(pair, (values, -values), strict=True):
                entries.append(
                    (
                        signed_values,
                        n_rows + rows,
                        self._get_part_indices(path, nodes, incident_terms),
                    )
                )
            n_rows += n_components
        values, *coordinates = map(np.concatenate, zip(*entries, strict=True))
        differences = sparse.csr_array((values, coordinates), (n_rows, self.n_scores))
        differences.eliminate_zeros()
        return differences

    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return log Z and the marginals. Log Z is NaN for graphs with loopy belief propagation."""
        weights = np.ones(self.n_instances) if weights is None else weights
        lattice, marginals = self._build_lattice(scores), np.zeros(self.n_scores)
        (nodes, table, _), (node_marginals, _, edge_marginals) = (
            lattice,
            self.split_scores(marginals),
        )
        log_z, table_marginals = np.full(self.n_instances, np.nan), np.zeros_like(table)
        forests = self._forest_graphs
        if (
            len(forests)
            and not self.has_edge_scores
            and table.max() - forest.MAX_SCORE_RANGE < table.min()
        ):
            log_z[forests] = forest.run_sum_product(
                self.topology, forests, nodes, table, weights, node_marginals, table_marginals
            )
        if len(remaining := self._exact_graphs[np.isnan(log_z[self._exact_graphs])]):
            log_z[remaining] = junction_tree.run_sum_product(
                self.topology,
                remaining,
                *lattice,
                weights,
                node_marginals,
                table_marginals,
                edge_marginals,
            )[0]
            node_indices = take_ragged(self.starts, remaining)[1]
            node_marginals[node_indices] = (
                np.exp(node_marginals[node_indices])
                * np.repeat(weights, np.diff(self.starts))[node_indices, None]
            )
        if len(self.loopy_graphs):
            self._add_approximate_marginals(
                lattice, weights, log_z, node_marginals, table_marginals, edge_marginals
            )
        return log_z, self._pack_marginals(marginals, table_marginals)

    def _pack_marginals(self, marginals: FloatArray, table_marginals: FloatArray) -> FloatArray:
        """Copy the (K, K) `table_marginals` into `marginals`, and sum symmetric parts."""
        _, padded_table, edge_marginals = self.split_scores(marginals)
        if self.is_symmetric:
            for part in table_marginals, edge_marginals:
                part[:] = np.triu(part) + np.triu(part.swapaxes(-1, -2), 1)
        padded_table[:-1, :-1] = table_marginals
        return marginals

    def _compute_exact_derivative(
        self, scores: FloatArray, change: FloatArray, weights: FloatArray
    ) -> FloatArray:
        lattice, score_tangents, result = (
            self._build_lattice(scores),
            self._build_lattice(change),
            np.zeros_like(scores),
        )
        node_derivatives, _, edge_derivatives = self.split_scores(result)
        derivatives = node_derivatives, np.zeros_like(lattice[1]), edge_derivatives
        if len(self._exact_graphs):
            marginal_derivatives.add_graph_derivatives(
                self.topology, self._exact_graphs, lattice, weights, score_tangents, derivatives
            )
        if len(self.loopy_graphs):
            self._add_approximate_derivative(lattice, weights, score_tangents, derivatives)
        return self._pack_marginals(result, derivatives[1])

    def _add_approximate_derivative(
        self, lattice: Lattice, weights: FloatArray, score_tangents: Lattice, derivatives: Lattice
    ) -> None:
        self._require_exact("Computing the Hessian")

    def _add_approximate_marginals(
        self,
        lattice: Lattice,
        weights: FloatArray,
        log_z: FloatArray,
        node_marginals: FloatArray,
        table_marginals: FloatArray,
        edge_marginals: FloatArray,
    ) -> None:
        """Add the marginals of the graphs without exact inference."""
        for g, nodes, edges, beliefs in self._iter_loopy_beliefs(lattice, with_edges=True):
            node_marginals[nodes] = weights[g] * beliefs.nodes
            table_marginals += weights[g] * np.tensordot(
                np.ones(len(beliefs.edges)), beliefs.edges, 1
            )
            if self.has_edge_scores:
                edge_marginals[edges] = weights[g] * beliefs.edges

    def _iter_loopy_beliefs(
        self, lattice: Lattice, maximize: bool = False, with_edges: bool = False
    ) -> Iterator[tuple[int, slice, slice, belief_propagation.Beliefs]]:
        """Yield the index, node slice, edge slice and beliefs of each loopy graph."""
        scores, table, edge_tables = lattice
        for g in self.loopy_graphs.tolist():
            nodes, edges = slice(*self.starts[g : g + 2]), slice(*self.edge_starts[g : g + 2])
            tables = table + edge_tables[edges] if self.has_edge_scores else table[None]
            yield (
                g,
                nodes,
                edges,
                belief_propagation.compute_beliefs(
                    self.topology.endpoints[edges], scores[nodes], tables, maximize, with_edges
                ),
            )

    def _require_exact(self, operation: str) -> None:
        if not self.is_exact:
            raise ValueError(
                f"{operation} requires exact inference, but at least one graph uses loopy belief "
                'propagation, because its clique tables are too large or inference="loopy". '
                "Use predict, predict_proba or score."
            )

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        self._require_exact("Computing the likelihood")
        if compute_max_abs_score(scores) <= LARGE_SCORE_THRESHOLD:
            value, gradient = super().loss(scores, outcomes, weights)
            if not self._is_dominated_by_rounding(value, weights):
                return value, gradient
        return self._compute_stable_loss(scores, outcomes, weights)

    def _compute_stable_loss(
        self, scores: FloatArray, path: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        """Compute each observed part's gradient from the other parts, to avoid cancellation."""
        (nodes, table, edges), K = self._build_lattice(scores), self.n_labels
        edges = edges if self.has_edge_scores else np.zeros((len(self.endpoints), K, K))
        gradient, pair_gradients = np.zeros(self.n_scores), np.zeros_like(edges)
        node_gradient, _, edge_gradient = self.split_scores(gradient)
        lattice = nodes, table, edges
        junction_tree.run_sum_product(
            self.topology,
            self._exact_graphs,
            *lattice,
            weights,
            node_gradient,
            table.copy(),
            pair_gradients,
        )
        node_gradient[:] = np.exp(node_gradient) * self._expand_to_nodes(weights)[:, None]
        for rows, observed in (
            (node_gradient, path),
            (pair_gradients.reshape(-1, K * K), path[self.endpoints] @ [K, 1]),
        ):
            rows[np.arange(len(rows)), observed] = 0
            rows[np.arange(len(rows)), observed] = -rows.sum(axis=1)
        edge_gradient[:] = pair_gradients[: len(edge_gradient)]
        losses = junction_tree.compute_path_losses(
            self.topology, weighted_graphs := np.flatnonzero(weights), lattice, path
        )
        return float(weights[weighted_graphs] @ losses), self._pack_marginals(
            gradient, pair_gradients.sum(axis=0)
        )

    def _decode_paths(self, scores: FloatArray, draws: FloatArray) -> IntArray:
        """Sample one path per row of uniform `draws`. If it is empty, return the best path."""
        lattice = self._build_lattice(scores)
        paths = np.zeros((max(len(draws), 1), self.n_tokens), np.int32)
        remaining = self._exact_graphs
        if not (len(draws) or self.has_edge_scores) and len(self._forest_graphs):
            forest.decode_max_product(self.topology, self._forest_graphs, *lattice[:2], paths[0])
            remaining = np.flatnonzero(self.topology.inference_methods == JUNCTION_TREE)
        if len(remaining):
            junction_tree.decode_paths(self.topology, remaining, *lattice, draws, paths)
        if len(self.loopy_graphs):
            self._fill_approximate_paths(lattice, draws, paths)
        return paths

    def _fill_approximate_paths(self, lattice: Lattice, draws: FloatArray, paths: IntArray) -> None:
        if len(draws):
            self._require_exact("Sampling")
        for _, nodes, _, beliefs in self._iter_loopy_beliefs(lattice, maximize=True):
            paths[0, nodes] = beliefs.labels

    def argmax(self, scores: FloatArray) -> IntArray:
        return np.asarray(self._decode_paths(scores, _EMPTY_DRAWS)[0])

    def draw_samples(
        self, scores: FloatArray, n_draws: int, random: np.random.RandomState
    ) -> IntArray:
        return self._decode_paths(scores, random.uniform(1e-16, 1, (n_draws, self.n_tokens)))

    def _infer_in_log_space(self, lattice: Lattice, log_nodes: FloatArray) -> FloatArray:
        """Return log Z and the entropy of the graphs with exact inference; write `log_nodes`."""
        unused = map(np.zeros_like, lattice[1:])
        return junction_tree.run_sum_product(
            self.topology,
            self._exact_graphs,
            *lattice,
            np.ones(self.n_instances),
            log_nodes,
            *unused,
        )

    def entropy(self, scores: FloatArray) -> FloatArray:
        self._require_exact("Computing the entropy")
        lattice = self._build_lattice(scores)
        return np.asarray(self._infer_in_log_space(lattice, np.empty_like(lattice[0]))[1])

    def probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the node marginals. If all graphs are loopy, skip the edge marginals."""
        if len(self._exact_graphs) or self.is_exact:
            return super().probabilities(scores)
        return np.concatenate(
            [beliefs.nodes for *_, beliefs in self._iter_loopy_beliefs(self._build_lattice(scores))]
        )

    def log_probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the logarithm of `probabilities`. Exact inference avoids their underflow."""
        lattice = self._build_lattice(scores)
        log_marginals = (
            np.empty_like(lattice[0]) if self.is_exact else super().log_probabilities(scores)
        )
        self._infer_in_log_space(lattice, log_marginals)
        return log_marginals

    def decode_top_k(self, scores: FloatArray, k: int) -> Iterator[tuple[IntArray, FloatArray]]:
        self._require_exact("predict_top")
        lattice, log_z = self._build_lattice(scores), self.log_partition(scores)
        for g in range(self.n_instances):
            order = self.topology.elimination_order[self.starts[g] : self.starts[g + 1]]
            n_labelings = min(k, self.n_labels ** min(len(order), 64))
            require_memory(
                n_labelings * (200 + 12 * len(order)),
                f"Decoding the top {k:,} labelings",
                "Request fewer labelings.",
            )
            tables, table_offsets, max_score = junction_tree.eliminate_variables(
                self.topology, g, *lattice, True
            )
            labelings, score_gaps = junction_tree.find_top_k_labelings(
                self.topology, g, tables, table_offsets, n_labelings
            )
            paths = np.empty_like(labelings)
            paths[:, order] = labelings
            yield paths, min(max_score - log_z[g], 0) - score_gaps
