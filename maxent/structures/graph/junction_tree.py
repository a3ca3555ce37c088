"""Exact inference on a junction tree, in log space (Lauritzen and Spiegelhalter, 1988).

Each step of a `Topology` has a clique table over its node and its separator, in which the node's
label varies fastest. After elimination, the table holds the log-probability of the node's label
given the separator. `nodes` is (n_nodes, K) and `table` is (K, K). `edges` is either empty or
(n_edges, K, K), and is added to `table`.
"""

import heapq
import math

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.runtime.jit import compute_exp_nonpositive, jit_kernel
from maxent.structures.chain.log_space import sum_excluding
from maxent.structures.graph.elimination import Topology


@jit_kernel
def get_separator(topology: Topology, g: int, step: int) -> IntArray:
    index = topology.starts[g] + step
    return topology.separators[
        topology.separator_starts[index] : topology.separator_starts[index + 1]
    ]


@jit_kernel
def fill_projection_indices(
    projection: IntArray, K: int, step: int, separator: IntArray, kept: IntArray
) -> None:
    """Map each entry of a step's clique table to its index in a table over the steps `kept`."""
    projection[0], size = 0, 1
    for digit in range(len(separator) + 1):
        member, stride = separator[digit - 1] if digit else step, 0
        for j in range(len(kept)):
            stride = K**j if kept[j] == member else stride
        for k in range(1, K):
            for entry in range(size):
                projection[k * size + entry] = projection[entry] + k * stride
        size *= K


@jit_kernel
def compute_edge_steps(topology: Topology, g: int) -> IntArray:
    """Return the second endpoint's step, the first's, and the index of each edge, in order."""
    order = topology.elimination_order[topology.starts[g] : topology.starts[g + 1]]
    steps, first = np.empty_like(order), topology.edge_starts[g]
    for step in range(len(order)):
        steps[order[step]] = step
    # The last row is a sentinel.
    edge_steps = np.full((topology.edge_starts[g + 1] - first + 1, 3), len(order))
    for i in range(len(edge_steps) - 1):
        e = first + topology.edge_order[first + i]
        edge_steps[i, 0], edge_steps[i, 1] = (
            steps[topology.endpoints[e, 1]],
            steps[topology.endpoints[e, 0]],
        )
        edge_steps[i, 2] = e
    return edge_steps


@jit_kernel
def eliminate_variables(
    topology: Topology,
    g: int,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    maximize: bool,
) -> tuple[FloatArray, IntArray, float]:
    """Return a graph's clique tables, their offsets and log Z. `maximize` uses max-product."""
    K, first, n = len(table), topology.starts[g], topology.starts[g + 1] - topology.starts[g]
    table_offsets, max_table_size = np.zeros(n + 1, np.int64), K
    for step in range(n):
        size = K ** (1 + len(get_separator(topology, g, step)))
        table_offsets[step + 1], max_table_size = (
            table_offsets[step] + size,
            max(max_table_size, size),
        )
    tables, projection, message = (
        np.zeros(table_offsets[n]),
        np.empty(max_table_size, np.int64),
        np.empty(max_table_size // K),
    )
    edge_steps, i, total = compute_edge_steps(topology, g), 0, 0.0
    for step in range(n):
        clique, separator = (
            tables[table_offsets[step] : table_offsets[step + 1]],
            get_separator(topology, g, step),
        )
        i = add_edge_scores(clique, projection, step, separator, edge_steps, i, table, edges)
        max_score = _normalize_conditionals(
            clique.reshape(-1, K),
            nodes[first + topology.elimination_order[first + step]],
            maximize,
            message,
        )
        total += max_score
        send_message(
            tables, table_offsets, projection, K, topology, g, separator, message, max_score
        )
    return tables, table_offsets, total


@jit_kernel
def add_edge_scores(
    clique: FloatArray,
    projection: IntArray,
    step: int,
    separator: IntArray,
    edge_steps: IntArray,
    i: int,
    table: FloatArray,
    edges: FloatArray,
) -> int:
    """Add a step's edge scores, from ``edge_steps[i]``, to `clique`. Return the end index."""
    while min(edge_steps[i, 0], edge_steps[i, 1]) == step:
        fill_projection_indices(projection, len(table), step, separator, edge_steps[i, :2])
        scores = (table + edges[edge_steps[i, 2]] if len(edges) else table).reshape(-1)
        for entry in range(len(clique)):
            clique[entry] += scores[projection[entry]]
        i += 1
    return i


@jit_kernel
def add_edge_marginals(
    clique: FloatArray,
    projection: IntArray,
    step: int,
    separator: IntArray,
    edge_steps: IntArray,
    i: int,
    table: FloatArray,
    edges: FloatArray,
) -> int:
    """Marginalize `clique` onto the step's edges, which end at `i`. Return the start index."""
    while i and min(edge_steps[i - 1, 0], edge_steps[i - 1, 1]) == step:
        i -= 1
        fill_projection_indices(projection, len(table), step, separator, edge_steps[i, :2])
        pair_marginals = np.zeros_like(table)
        for entry in range(len(clique)):
            pair_marginals.reshape(-1)[projection[entry]] += clique[entry]
        table += pair_marginals
        if len(edges):
            edges[edge_steps[i, 2]] = pair_marginals
    return i


@jit_kernel
def send_message(
    tables: FloatArray,
    table_offsets: IntArray,
    projection: IntArray,
    K: int,
    topology: Topology,
    g: int,
    separator: IntArray,
    message: FloatArray,
    shift: float,
) -> None:
    """Add ``message - shift`` to the clique table of the first step in `separator`."""
    if len(separator):
        fill_projection_indices(
            projection, K, separator[0], get_separator(topology, g, separator[0]), separator
        )
        for entry in range(table_offsets[separator[0] + 1] - table_offsets[separator[0]]):
            tables[table_offsets[separator[0]] + entry] += message[projection[entry]] - shift


@jit_kernel
def _normalize_conditionals(
    rows: FloatArray, node: FloatArray, maximize: bool, message: FloatArray
) -> float:
    """Add `node` to each row and normalize it, and return the maximum normalizer.

    The normalizers of the rows are written to `message`.
    """
    max_message = -np.inf
    for r in range(len(rows)):
        max_score, total = -np.inf, 0.0
        for k in range(len(node)):
            rows[r, k] += node[k]
            max_score = max(max_score, rows[r, k])
        for k in range(len(node) if max_score > -np.inf else 0):
            rows[r, k] -= max_score
            total += 0.0 if maximize else compute_exp_nonpositive(rows[r, k])
        log_sum = math.log(total) if total else 0.0
        for k in range(len(node)):
            rows[r, k] -= log_sum
        message[r], max_message = max_score + log_sum, max(max_message, max_score + log_sum)
    return max_message


@jit_kernel
def _compute_grouped_logsumexp(
    log_values: FloatArray, projection: IntArray, size: int
) -> FloatArray:
    """Return the log-sum-exp of `log_values` for each of the `size` groups in `projection`."""
    maxima, sums = np.full(size, -1e300), np.zeros(size)
    for entry in range(len(log_values)):
        maxima[projection[entry]] = max(maxima[projection[entry]], log_values[entry])
    probabilities = np.empty(len(log_values))
    for entry in range(len(log_values)):
        probabilities[entry] = log_values[entry] - maxima[projection[entry]]
    for entry in range(len(log_values)):
        probabilities[entry] = compute_exp_nonpositive(probabilities[entry])
    for entry in range(len(log_values)):
        sums[projection[entry]] += probabilities[entry]
    return np.asarray(maxima + np.log(sums))


@jit_kernel
def run_sum_product(
    topology: Topology,
    graph_indices: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    weights: FloatArray,
    log_nodes: FloatArray,
    table_marginals: FloatArray,
    edge_marginals: FloatArray,
) -> FloatArray:
    """Return log Z and the entropy of each graph in `graph_indices`: (2, len(graph_indices)).

    It also writes the log-marginals of their nodes, and adds the weighted marginals of their edges.
    """
    K, results = len(table), np.zeros((2, len(graph_indices)))
    for index, g in enumerate(graph_indices):
        tables, table_offsets, results[0, index] = eliminate_variables(
            topology, g, nodes, table, edges, False
        )
        max_table_size = np.diff(table_offsets).max() if len(tables) else 0
        projection, probabilities = np.empty(max_table_size, np.int64), np.empty(max_table_size)
        edge_steps, first = compute_edge_steps(topology, g), topology.starts[g]
        i = len(edge_steps) - 1
        for step in range(len(table_offsets) - 2, -1, -1):
            clique, separator = (
                tables[table_offsets[step] : table_offsets[step + 1]],
                get_separator(topology, g, step),
            )
            separator_log_marginals = np.zeros(1)
            if len(separator):
                fill_projection_indices(
                    projection, K, separator[0], get_separator(topology, g, separator[0]), separator
                )
                separator_log_marginals = _compute_grouped_logsumexp(
                    tables[table_offsets[separator[0]] : table_offsets[separator[0] + 1]],
                    projection,
                    len(clique) // K,
                )
            for r in range(len(separator_log_marginals)):
                for entry in range(r * K, (r + 1) * K):
                    probabilities[entry] = compute_exp_nonpositive(
                        min(clique[entry] + separator_log_marginals[r], 0.0)
                    )
                    results[1, index] -= (
                        probabilities[entry] * clique[entry] if probabilities[entry] else 0.0
                    )
                    clique[entry], projection[entry] = (
                        clique[entry] + separator_log_marginals[r],
                        entry - r * K,
                    )
                    probabilities[entry] *= weights[g]
            log_nodes[first + topology.elimination_order[first + step]] = (
                _compute_grouped_logsumexp(clique, projection, K)
            )
            i = add_edge_marginals(
                probabilities[: len(clique)],
                projection,
                step,
                separator,
                edge_steps,
                i,
                table_marginals,
                edge_marginals,
            )
    return results


@jit_kernel
def _backtrack_labels(
    topology: Topology,
    g: int,
    tables: FloatArray,
    table_offsets: IntArray,
    draws: FloatArray,
    labels: IntArray,
) -> FloatArray:
    """Fill in the `labels` that are -1, in reverse step order, and return the conditionals used.

    Each label is sampled given its separator using the uniform `draws`, or is the argmax if `draws`
    is empty.
    """
    # The last step has an empty separator.
    K = (table_offsets[-1] - table_offsets[-2]) if len(labels) else 0
    rows = np.empty((len(labels), K))
    for step in range(len(labels) - 1, -1, -1):
        row, separator = 0, get_separator(topology, g, step)
        for digit in range(len(separator)):
            row += labels[separator[digit]] * K**digit
        label, remaining_mass = 0, draws[step] if len(draws) else 0.0
        for k in range(K):
            rows[step, k] = tables[table_offsets[step] + row * K + k]
            if len(draws) and remaining_mass > 0 and rows[step, k] > -np.inf:
                label, remaining_mass = k, remaining_mass - math.exp(rows[step, k])
            elif not len(draws) and rows[step, k] > rows[step, label]:
                label = k
        labels[step] = label if labels[step] < 0 else labels[step]
    return rows


@jit_kernel
def decode_paths(
    topology: Topology,
    graph_indices: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    draws: FloatArray,
    paths: IntArray,
) -> None:
    """Write one sampled path per row of uniform `draws`, or the best path if `draws` is empty."""
    for g in graph_indices:
        first, stop = topology.starts[g], topology.starts[g + 1]
        tables, table_offsets, _ = eliminate_variables(
            topology, g, nodes, table, edges, not len(draws)
        )
        for row in range(len(paths)):
            labels = np.full(stop - first, -1)
            graph_draws = draws[row, first:stop] if len(draws) else np.empty(0)
            _backtrack_labels(topology, g, tables, table_offsets, graph_draws, labels)
            for step in range(stop - first):
                paths[row, first + topology.elimination_order[first + step]] = labels[step]


@jit_kernel
def compute_path_losses(
    topology: Topology,
    graph_indices: IntArray,
    lattice: tuple[FloatArray, FloatArray, FloatArray],
    path: IntArray,
) -> FloatArray:
    """Return ``-log p(path)`` for each graph in `graph_indices`, accurate even if p is near 1."""
    results = np.zeros(len(graph_indices))
    for index, g in enumerate(graph_indices):
        first, stop = topology.starts[g], topology.starts[g + 1]
        labels = path[first + topology.elimination_order[first:stop]].astype(np.int64)
        tables, table_offsets, _ = eliminate_variables(topology, g, *lattice, False)
        for step, row in enumerate(
            _backtrack_labels(topology, g, tables, table_offsets, np.empty(0), labels)
        ):
            log_probability = row[labels[step]]
            results[index] -= (
                log_probability
                if log_probability < -0.1
                else math.log1p(-sum_excluding(np.exp(row), labels[step]))
            )
    return results


def find_top_k_labelings(
    topology: Topology, g: int, tables: FloatArray, table_offsets: IntArray, k: int
) -> tuple[IntArray, FloatArray]:
    """Return up to `k` best labelings, indexed by step, and their score gaps to the best one.

    Each labeling after the first shares a suffix with an earlier one, deviates from it at one step,
    and is optimal in the remaining steps (Lawler, 1972). The next labeling is therefore among the
    candidates generated from those already found.
    """
    n = len(table_offsets) - 1
    candidates, labelings, score_gaps = [(0.0, 0, n, 0)], [np.full(n, -1)], list[float]()
    while candidates and len(score_gaps) < k:
        score_gap, parent, step, label = heapq.heappop(candidates)
        labels = labelings[parent].copy()
        labels[:step], labels[step : step + 1] = -1, label
        losses = -_backtrack_labels(topology, g, tables, table_offsets, np.empty(0), labels)[:step]
        losses[np.arange(step), labels[:step]] = np.inf
        labelings.append(labels)
        score_gaps.append(score_gap)
        for flat_index in np.argsort(losses, axis=None, kind="stable")[
            : k - len(score_gaps)
        ].tolist():
            if losses.flat[flat_index] < np.inf:
                step, label = divmod(int(flat_index), int(losses.shape[1]))
                candidate = score_gap + float(losses[step, label]), len(labelings) - 1, step, label
                heapq.heappush(candidates, candidate)
    return np.array(labelings[1:], np.int32), np.array(score_gaps)
