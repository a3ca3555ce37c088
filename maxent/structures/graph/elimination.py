"""Elimination orders and separators for exact inference on graphs."""

import heapq
from typing import NamedTuple, Self

import numpy as np

from maxent.arrays import IntArray, RowIndexer, compute_offsets, take_ragged
from maxent.runtime.jit import jit_kernel

FOREST, JUNCTION_TREE, LOOPY = 0, 1, 2
MAX_CLIQUE_ENTRIES = 100_000
MAX_GRAPH_ENTRIES = 20_000_000


class Topology(NamedTuple):
    """Graphs, with an elimination order for each whose inference method is not `LOOPY`.

    Node, edge and step numbers are local to a graph. Edge e connects the nodes ``endpoints[e]``.
    Step p eliminates the node ``elimination_order[p]`` from a table over that node and its
    separator: the nodes of the later steps
    ``separators[separator_starts[p]:separator_starts[p+1]]``, in ascending order. `edge_order`
    sorts the edges by the step of the endpoint that is eliminated first.
    """

    starts: IntArray
    edge_starts: IntArray
    endpoints: IntArray
    inference_methods: IntArray
    elimination_order: IntArray
    separator_starts: IntArray
    separators: IntArray
    edge_order: IntArray

    @classmethod
    def from_edges(
        cls,
        starts: IntArray,
        edge_starts: IntArray,
        endpoints: IntArray,
        n_labels: int,
        exact: bool,
    ) -> Self:
        """Plan the elimination of each graph whose tables are small enough, if `exact` is true."""
        max_separator_size = int(np.log(MAX_CLIQUE_ENTRIES + 0.5) / np.log(max(n_labels, 2))) - 1
        methods = np.full(len(starts) - 1, LOOPY)
        order, sizes = np.zeros((2, starts[-1]), int)
        edge_order, separators = np.zeros(len(endpoints), int), np.zeros(0, int)
        if exact:
            limits = max(max_separator_size, 1), float(n_labels), float(MAX_GRAPH_ENTRIES)
            separators = _plan_elimination(
                starts, edge_starts, endpoints, *limits, methods, order, sizes, edge_order
            )
        return cls(
            starts,
            edge_starts,
            endpoints,
            methods,
            order,
            compute_offsets(sizes),
            separators,
            edge_order,
        )

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        """Return the topology of the graphs `rows`, and the indices of their nodes."""
        starts, nodes = take_ragged(self.starts, rows)
        edge_starts, edges = take_ragged(self.edge_starts, rows)
        separator_starts, separators = take_ragged(self.separator_starts, nodes)
        methods = np.ascontiguousarray(self.inference_methods[rows])
        return type(self)(
            starts,
            edge_starts,
            self.endpoints[edges],
            methods,
            self.elimination_order[nodes],
            separator_starts,
            self.separators[separators],
            self.edge_order[edges],
        ), nodes


@jit_kernel
def _plan_elimination(
    starts: IntArray,
    edge_starts: IntArray,
    endpoints: IntArray,
    max_separator_size: int,
    K: float,
    max_entries: float,
    methods: IntArray,
    order: IntArray,
    sizes: IntArray,
    edge_order: IntArray,
) -> IntArray:
    """Write the elimination plans to the last four arguments, and return the separators."""
    separators = [0][:0]
    for g in range(len(methods)):
        nodes, edges = slice(starts[g], starts[g + 1]), slice(edge_starts[g], edge_starts[g + 1])
        graph_edges, counts, offset = endpoints[edges], sizes[nodes], len(separators)
        if _has_intractable_prefix(graph_edges, len(counts), max_separator_size):
            continue
        steps = _eliminate_leaves(graph_edges, order[nodes], counts, separators)
        is_forest = (steps >= 0).all()
        if not is_forest:
            del separators[offset:]
            steps = _eliminate_min_degree(
                graph_edges, max_separator_size, order[nodes], counts, separators
            )
        if (steps < 0).any() or not (is_forest or np.sum(K ** (counts + 1)) <= max_entries):
            del separators[offset:]
            counts[:] = 0
            continue
        methods[g] = FOREST if is_forest else JUNCTION_TREE
        for count in counts:  # Replace the nodes by their steps, with an insertion sort.
            for i in range(offset, offset + count):
                step, j = steps[separators[i]], i
                while j > offset and separators[j - 1] > step:
                    separators[j], j = separators[j - 1], j - 1
                separators[j] = step
            offset += count
        bucket_offsets = np.zeros(len(steps) + 1, np.int64)
        for e in range(len(graph_edges)):
            bucket_offsets[min(steps[graph_edges[e, 0]], steps[graph_edges[e, 1]]) + 1] += 1
        bucket_offsets = np.cumsum(bucket_offsets)
        for e in range(len(graph_edges)):
            step = min(steps[graph_edges[e, 0]], steps[graph_edges[e, 1]])
            edge_order[edge_starts[g] + bucket_offsets[step]] = e
            bucket_offsets[step] += 1
    return np.array(separators)


@jit_kernel
def _has_intractable_prefix(endpoints: IntArray, n_nodes: int, max_separator_size: int) -> bool:
    """Return whether a large graph's first nodes alone are intractable, which is fast to check."""
    if n_nodes < 10_000 or len(endpoints) < n_nodes:
        return False
    order, counts = np.empty(n_nodes // 16, np.int64), np.empty(n_nodes // 16, np.int64)
    prefix_edges = endpoints[(endpoints[:, 0] < len(order)) & (endpoints[:, 1] < len(order))]
    return bool(
        (_eliminate_min_degree(prefix_edges, max_separator_size, order, counts, [0][:0]) < 0).any()
    )


@jit_kernel
def _eliminate_leaves(
    endpoints: IntArray, order: IntArray, counts: IntArray, separators: list[int]
) -> IntArray:
    """Like `_eliminate_min_degree`, without a queue. It removes only leaves, so cycles remain."""
    n, step = len(order), 0
    # The sum of a leaf's neighbor indices is the index of its only neighbor.
    steps, degrees, neighbor_sums = np.full(n, -1), np.zeros(n, np.int64), np.zeros(n, np.int64)
    for e in range(len(endpoints)):
        for side in range(2):
            degrees[endpoints[e, side]] += 1
            neighbor_sums[endpoints[e, side]] += endpoints[e, 1 - side]
    for first in range(n):
        node = first
        while node <= first and steps[node] < 0 and degrees[node] <= 1:
            steps[node], order[step], counts[step] = step, node, degrees[node]
            step += 1
            if degrees[node]:
                node, leaf = neighbor_sums[node], node
                separators.append(node)
                degrees[node], neighbor_sums[node] = degrees[node] - 1, neighbor_sums[node] - leaf
    return steps


@jit_kernel
def _eliminate_min_degree(
    endpoints: IntArray,
    max_separator_size: int,
    order: IntArray,
    counts: IntArray,
    separators: list[int],
) -> IntArray:
    """Repeatedly eliminate the node of minimum degree, and return the step of each node.

    Each eliminated node's neighbors are connected to each other and appended to `separators`. When
    every remaining degree exceeds `max_separator_size`, the remaining nodes get the step -1.
    """
    n = len(order)
    steps, degrees, heads = np.full(n, -1), np.zeros(n, np.int64), np.full(n, -1)
    # Each linked-list entry is a neighbor and the index of the node's previous entry.
    links, edge_keys = [(0, 0)][:0], {-1}

    def add_edge(a: int, b: int) -> None:
        if min(a, b) * n + max(a, b) not in edge_keys:
            edge_keys.add(min(a, b) * n + max(a, b))
            for node, other in ((a, b), (b, a)):
                links.append((other, heads[node]))
                heads[node], degrees[node] = len(links) - 1, degrees[node] + 1

    for e in range(len(endpoints)):
        add_edge(endpoints[e, 0], endpoints[e, 1])
    queue, step = [degrees[node] * n + node for node in range(n)], 0
    heapq.heapify(queue)
    while len(queue) and queue[0] // n <= max_separator_size:
        degree, node = divmod(heapq.heappop(queue), n)
        if steps[node] >= 0 or degree != degrees[node]:
            continue
        steps[node], order[step], counts[step] = step, node, degree
        step, first, link = step + 1, len(separators), heads[node]
        while link >= 0:
            other, link = links[link]
            if steps[other] < 0:
                degrees[other] -= 1
                for i in range(first, len(separators)):
                    add_edge(separators[i], other)
                separators.append(other)
        for i in range(first, len(separators)):
            heapq.heappush(queue, degrees[separators[i]] * n + separators[i])
    return steps
