"""Exact Hessian products of graphs, as directional derivatives on the junction tree."""

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.runtime.jit import jit_kernel
from maxent.structures.centering import center_columns
from maxent.structures.graph.elimination import Topology
from maxent.structures.graph.junction_tree import (
    add_edge_marginals,
    add_edge_scores,
    compute_edge_steps,
    eliminate_variables,
    fill_projection_indices,
    get_separator,
    send_message,
)


@jit_kernel
def add_graph_derivatives(
    topology: Topology,
    graph_indices: IntArray,
    lattice: tuple[FloatArray, FloatArray, FloatArray],
    weights: FloatArray,
    score_tangents: tuple[FloatArray, FloatArray, FloatArray],
    derivatives: tuple[FloatArray, FloatArray, FloatArray],
) -> None:
    """Like `add_chain_derivatives`, for the graphs in `graph_indices`."""
    K = len(lattice[1])
    for g in graph_indices:
        tables, table_offsets, _ = eliminate_variables(topology, g, *lattice, False)
        probabilities, tangents = np.exp(tables), np.zeros(len(tables))
        projection = np.empty(np.diff(table_offsets).max() if len(tables) else 0, np.int64)
        edge_steps, first, i = compute_edge_steps(topology, g), topology.starts[g], 0
        for step in range(len(table_offsets) - 1):
            table_slice, separator = (
                slice(table_offsets[step], table_offsets[step + 1]),
                get_separator(topology, g, step),
            )
            i = add_edge_scores(
                tangents[table_slice],
                projection,
                step,
                separator,
                edge_steps,
                i,
                score_tangents[1],
                score_tangents[2],
            )
            rows, means = (
                tangents[table_slice].reshape(-1, K),
                np.empty(len(tangents[table_slice]) // K),
            )
            rows += score_tangents[0][first + topology.elimination_order[first + step]]
            center_columns(probabilities[table_slice].reshape(-1, K).T, rows.T, means)
            send_message(
                tangents, table_offsets, projection, K, topology, g, separator, means, means[0]
            )
        for step in range(len(table_offsets) - 2, -1, -1):
            table_slice, separator = (
                slice(table_offsets[step], table_offsets[step + 1]),
                get_separator(topology, g, step),
            )
            # The separator's marginals and their derivatives.
            separator_marginals = np.zeros((2, len(tangents[table_slice]) // K))
            if len(separator):
                fill_projection_indices(
                    projection, K, separator[0], get_separator(topology, g, separator[0]), separator
                )
                for entry in range(table_offsets[separator[0] + 1] - table_offsets[separator[0]]):
                    separator_marginals[0, projection[entry]] += probabilities[
                        table_offsets[separator[0]] + entry
                    ]
                    separator_marginals[1, projection[entry]] += tangents[
                        table_offsets[separator[0]] + entry
                    ]
            else:
                separator_marginals[0] = weights[g]
            clique, clique_tangents = probabilities[table_slice], tangents[table_slice]
            for entry in range(len(clique)):
                r, k = divmod(entry, K)
                clique_tangents[entry] = clique[entry] * (
                    separator_marginals[1, r] + separator_marginals[0, r] * clique_tangents[entry]
                )
                clique[entry] *= separator_marginals[0, r]
                derivatives[0][first + topology.elimination_order[first + step], k] += (
                    clique_tangents[entry]
                )
            i = add_edge_marginals(
                clique_tangents,
                projection,
                step,
                separator,
                edge_steps,
                i,
                derivatives[1],
                derivatives[2],
            )
