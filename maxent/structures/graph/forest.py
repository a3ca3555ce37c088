"""Inference on forests. Sum-product needs K exponentials per node; `junction_tree` needs K * K."""

import math

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.runtime.jit import compute_exp_nonpositive, jit_inline, jit_kernel
from maxent.structures.graph.elimination import Topology

MAX_SCORE_RANGE = 100.0  # No message can underflow if the table's scores span less than this.
# If a node's potentials sum to less than this, an underflowed one may have been significant.
_MIN_NORMALIZER = 1e-150


@jit_kernel
def run_sum_product(
    topology: Topology,
    graph_indices: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    weights: FloatArray,
    node_marginals: FloatArray,
    table_marginals: FloatArray,
) -> FloatArray:
    """Return log Z of the forests in `graph_indices`, and compute their weighted marginals.

    It writes `node_marginals` and adds to `table_marginals`. If underflow could affect a forest,
    its log Z is NaN and it adds nothing.
    """
    K, max_score = np.uint64(len(table)), table.max()
    # Indexed by which endpoint is the child.
    potentials, sums = np.empty((2, K, K)), np.zeros((2, K, K))
    potentials[0], potentials[1] = np.exp(table - max_score), np.exp(table.T - max_score)
    log_z, messages, ratios = np.empty(len(graph_indices)), np.empty_like(nodes), np.empty(K)
    for index, g in enumerate(graph_indices):
        first, stop, e = topology.starts[g], topology.starts[g + 1], topology.edge_starts[g]
        total = exponentiate_rows(nodes[first:stop], node_marginals[first:stop])
        for step in range(first, stop):
            node, normalizer = np.uint64(first + topology.elimination_order[step]), 0.0
            for k in range(K):
                normalizer += node_marginals[node, k]
            total += math.log(normalizer) if normalizer > _MIN_NORMALIZER else np.nan
            for k in range(K):
                node_marginals[node, k] *= 1 / normalizer
                messages[node, k] = 0
            if topology.separator_starts[step + 1] > topology.separator_starts[step]:
                parent, side = _get_parent(topology, g, step, e)
                for i in range(K):
                    belief = node_marginals[node, i]
                    for k in range(K):
                        messages[node, k] += belief * potentials[side, i, k]
                for k in range(K):
                    node_marginals[parent, k] *= messages[node, k]
                total, e = total + max_score, e + 1
        log_z[index] = total
        for step in range(stop - 1 if total == total else first - 1, first - 1, -1):
            node = np.uint64(first + topology.elimination_order[step])
            if topology.separator_starts[step + 1] == topology.separator_starts[step]:
                node_marginals[node] *= weights[g]
                continue
            e -= 1
            parent, side = _get_parent(topology, g, step, e)
            for k in range(K):
                ratios[k] = node_marginals[parent, k] / messages[node, k]
            for i in range(K):
                belief, message = node_marginals[node, i], 0.0
                for k in range(K):
                    sums[side, i, k] += belief * ratios[k]
                    message += potentials[side, i, k] * ratios[k]
                node_marginals[node, i] = belief * message
    table_marginals += sums[0] * potentials[0] + (sums[1] * potentials[1]).T
    return log_z


@jit_kernel
def decode_max_product(
    topology: Topology,
    graph_indices: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    path: IntArray,
) -> None:
    """Write the most probable labels of the forests in `graph_indices` to `path`."""
    K, max_scores, oriented_tables = len(table), nodes.copy(), np.stack((table.T, table))
    for g in graph_indices:
        first, stop, e = topology.starts[g], topology.starts[g + 1], topology.edge_starts[g]
        for step in range(first, stop):
            if topology.separator_starts[step + 1] > topology.separator_starts[step]:
                node, (parent, side) = (
                    np.uint64(first + topology.elimination_order[step]),
                    _get_parent(topology, g, step, e),
                )
                for k in range(K):
                    max_score = -np.inf
                    for i in range(K):
                        max_score = max(
                            max_score, max_scores[node, i] + oriented_tables[side, k, i]
                        )
                    max_scores[parent, k] += max_score
                e += 1
        for step in range(stop - 1, first - 1, -1):
            node, label = np.uint64(first + topology.elimination_order[step]), 0
            if topology.separator_starts[step + 1] > topology.separator_starts[step]:
                e -= 1
                parent, side = _get_parent(topology, g, step, e)
                for i in range(K):
                    max_scores[node, i] += oriented_tables[side, path[parent], i]
            for i in range(K):
                label = i if max_scores[node, i] > max_scores[node, label] else label
            path[node] = label


@jit_inline
def _get_parent(topology: Topology, g: int, step: int, e: int) -> tuple[int, int]:
    """Return the parent of the node eliminated at `step`, and the child's side of their edge."""
    edge = topology.edge_starts[g] + topology.edge_order[e]
    side = np.uint64(topology.endpoints[edge, 1] == topology.elimination_order[step])
    return np.uint64(topology.starts[g] + topology.endpoints[edge, np.uint64(1) - side]), side  # type: ignore[return-value]


@jit_kernel
def exponentiate_rows(scores: FloatArray, out: FloatArray) -> float:
    """Write ``exp(row - max(row))`` for each row to `out`, and return the sum of the maxima."""
    total = 0.0
    for row in range(len(scores)):
        max_score = -np.inf
        for k in range(scores.shape[1]):
            max_score = max(max_score, scores[row, k])
        for k in range(scores.shape[1]):
            out[row, k] = scores[row, k] - max_score
        total += max_score
    flat = out.reshape(-1)
    for k in range(flat.size):
        flat[k] = compute_exp_nonpositive(flat[k])
    return total
