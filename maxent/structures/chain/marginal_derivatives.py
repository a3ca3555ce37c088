"""Exact Hessian products of chains, as directional derivatives of the marginals in log space."""

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.runtime.jit import jit_kernel
from maxent.structures.centering import center_columns
from maxent.structures.chain.log_space import compute_final_marginals, exponentiate_incoming_scores


@jit_kernel
def add_chain_derivatives(
    starts: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    messages: FloatArray,
    weights: FloatArray,
    score_tangents: tuple[FloatArray, FloatArray, FloatArray],
    derivatives: tuple[FloatArray, FloatArray, FloatArray],
) -> None:
    """Add the directional derivative of the weighted marginals to the zeroed `derivatives`.

    `score_tangents` is the direction. Both tuples hold the arrays for the nodes, the table and the
    edges. A path's probability is the product of each label's conditional given the next label, and
    the derivative of a log-conditional is its score tangent minus the mean tangent.
    """
    K = nodes.shape[1]
    potentials, maxima, sums, tangents = (
        np.empty((K, K)),
        np.empty(K),
        np.empty(K),
        np.empty((K, K)),
    )
    node_derivatives, table_derivatives, edge_derivatives = derivatives
    # The mean tangent of the path prefixes that end in each label at each token.
    prefix_tangents = score_tangents[0].copy()
    marginals, final_tangents, means = np.empty((2, K)), np.empty((K, 1)), np.empty(K)
    for s in range(len(weights)):
        first, last = starts[s], starts[s + 1] - 1
        if last < first:
            continue
        prefix_tangents[first] += score_tangents[1][K, :K]
        for t in range(first + 1, last + 1):
            exponentiate_incoming_scores(t, nodes, table, edges, messages, potentials, maxima, sums)
            _compute_transition_tangents(
                t, score_tangents, prefix_tangents, potentials, sums, tangents, means
            )
            for j in range(K):
                prefix_tangents[t, j] += means[j] - means[0]
        current = marginals[last % 2]
        compute_final_marginals(last, nodes, table, messages, current)
        final_tangents[:, 0] = prefix_tangents[last] + score_tangents[1][:K, K]
        center_columns(current.reshape(K, 1), final_tangents, means[:1])
        for j in range(K):
            current[j] *= weights[s]
            node_derivatives[last, j] = current[j] * final_tangents[j, 0]
            table_derivatives[j, K] += node_derivatives[last, j]
        for t in range(last, first, -1):
            exponentiate_incoming_scores(t, nodes, table, edges, messages, potentials, maxima, sums)
            _compute_transition_tangents(
                t, score_tangents, prefix_tangents, potentials, sums, tangents, means
            )
            current = marginals[t % 2]
            for i in range(K):
                marginal, derivative = 0.0, 0.0
                for j in range(np.uint64(K)):
                    pair_derivative = potentials[i, j] * (
                        node_derivatives[t, j] + current[j] * tangents[i, j]
                    )
                    marginal, derivative = (
                        marginal + potentials[i, j] * current[j],
                        derivative + pair_derivative,
                    )
                    table_derivatives[i, j] += pair_derivative
                    if len(edges):
                        edge_derivatives[t, i, j] = pair_derivative
                marginals[1 - t % 2, i], node_derivatives[t - 1, i] = marginal, derivative
        table_derivatives[K, :K] += node_derivatives[first]


@jit_kernel
def _compute_transition_tangents(
    t: int,
    score_tangents: tuple[FloatArray, FloatArray, FloatArray],
    prefix_tangents: FloatArray,
    potentials: FloatArray,
    sums: FloatArray,
    tangents: FloatArray,
    means: FloatArray,
) -> None:
    """Normalize the columns of `potentials`; write the centered `tangents` and their `means`."""
    K, (_, table, edges) = np.uint64(len(potentials)), score_tangents
    for j in range(K):
        sums[j] = 1 / sums[j] if sums[j] else 0.0
    for i in range(K):
        for j in range(K):
            potentials[i, j] *= sums[j]
            tangents[i, j] = (
                prefix_tangents[t - 1, i] + table[i, j] + (edges[t, i, j] if len(edges) else 0.0)
            )
    center_columns(potentials, tangents, means)
