"""Chain recursions in log space, which support any scores and per-token transitions.

Sequence s has the tokens ``starts[s]:starts[s + 1]``. `nodes` is (n_tokens, K). `table` is (K + 1,
K + 1), with the start scores in its last row and the end scores in its last column. `edges` is
either empty or (n_tokens, K, K), and is added to `table` for the transition into each token.

``messages[t, j]`` is the maximum or the log-sum-exp of the scores of all path prefixes that end in
label j at token t. It excludes ``nodes[t, j]``, and is shifted by a constant that is independent of
j.
"""

import math

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.runtime import simd
from maxent.runtime.jit import compute_exp_nonpositive, jit_inline, jit_kernel


@jit_kernel
def compute_viterbi_messages(
    starts: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    shape: simd.VectorShape,
) -> FloatArray:
    """Return the max-product messages."""
    K = nodes.shape[1]
    messages, negative_infinity = np.empty_like(nodes), simd.broadcast_scalar(-np.inf, shape)
    for s in range(len(starts) - 1):
        max_score = 0.0
        for t in range(starts[s], starts[s + 1]):
            maxima = negative_infinity
            for k in range(0, K, len(shape)):
                best = negative_infinity
                if t == starts[s]:
                    best = simd.load_masked_or(table, K * (K + 1) + k, K - k, negative_infinity)
                for i in range(K if t > starts[s] else 0):
                    transition = simd.load_masked_or(
                        table, i * (K + 1) + k, K - k, negative_infinity
                    )
                    if len(edges):
                        transition = transition + simd.load_masked_or(
                            edges, (t * K + i) * K + k, K - k, negative_infinity
                        )
                    best = simd.maximum(best, transition + (messages[t - 1, i] + nodes[t - 1, i]))
                best = best - max_score
                simd.store_masked(messages, t * K + k, K - k, best)
                maxima = simd.maximum(
                    maxima, best + simd.load_masked_or(nodes, t * K + k, K - k, negative_infinity)
                )
            max_score = simd.reduce_max(maxima)
    return messages


@jit_kernel
def backtrack_viterbi(
    starts: IntArray, nodes: FloatArray, table: FloatArray, edges: FloatArray, messages: FloatArray
) -> IntArray:
    """Return the best label of each token given the next label, computed in reverse order."""
    K = nodes.shape[1]
    path = np.empty(len(nodes), np.int32)
    for s in range(len(starts) - 1):
        next_label = K
        for t in range(starts[s + 1] - 1, starts[s] - 1, -1):
            best, label = -np.inf, 0
            for i in range(K):
                score = (
                    messages[t, i]
                    + nodes[t, i]
                    + _get_transition_score(table, edges, t + 1, i, next_label)
                )
                if score > best:
                    best, label = score, i
            path[t] = next_label = label
    return path


@jit_inline
def _get_transition_score(
    table: FloatArray, edges: FloatArray, t: int, previous: int, label: int
) -> float:
    """Return the score of a transition into token t. Either label may be the boundary."""
    has_edge_score = len(edges) > 0 and max(previous, label) < len(table) - 1
    return float(table[previous, label] + (edges[t, previous, label] if has_edge_score else 0.0))


@jit_kernel
def compute_log_alpha(
    starts: IntArray, nodes: FloatArray, table: FloatArray, edges: FloatArray, path: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the sum-product messages, and each sequence's ``log Z - score(path)``.

    An empty `path` has the score zero.
    """
    K = nodes.shape[1]
    messages, results = np.empty_like(nodes), np.zeros(len(starts) - 1)
    potentials, maxima, sums, last = np.empty((K, K)), np.empty(K), np.empty(K), np.empty(K)
    for s in range(len(results)):
        previous = K
        for t in range(starts[s], starts[s + 1]):
            if t > starts[s]:
                exponentiate_incoming_scores(
                    t, nodes, table, edges, messages, potentials, maxima, sums
                )
            shift = -np.inf
            for j in range(K):
                messages[t, j] = maxima[j] + math.log(sums[j]) if t > starts[s] else table[K, j]
                shift = max(shift, messages[t, j] + nodes[t, j])
            for j in range(K):
                messages[t, j] -= shift
            if len(path):  # Subtracting per token avoids cancellation.
                shift -= nodes[t, path[t]] + _get_transition_score(
                    table, edges, t, previous, path[t]
                )
                previous = path[t]
            results[s] += shift
        if starts[s + 1] > starts[s]:
            results[s] += compute_final_marginals(starts[s + 1] - 1, nodes, table, messages, last)
            results[s] -= table[previous, K] if len(path) else 0.0
    return messages, results


@jit_kernel
def exponentiate_incoming_scores(
    t: int,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    messages: FloatArray,
    potentials: FloatArray,
    maxima: FloatArray,
    sums: FloatArray,
) -> None:
    """Write the exponentiated prefix scores into token t to `potentials` (K, K).

    Each column is shifted by its maximum score. The column `maxima` and `sums` are also written.
    """
    K = np.uint64(nodes.shape[1])
    for j in range(K):
        # A finite maximum prevents NaN in a column that is all -inf.
        maxima[j], sums[j] = -1e300, 0.0
    for i in range(K):
        prefix_score = messages[t - 1, i] + nodes[t - 1, i]
        for j in range(K):
            potentials[i, j] = prefix_score + table[i, j] + (edges[t, i, j] if len(edges) else 0.0)
            maxima[j] = potentials[i, j] if potentials[i, j] > maxima[j] else maxima[j]
    for i in range(K):
        for j in range(K):
            potentials[i, j] -= maxima[j]
    flat = potentials.reshape(-1)
    for k in range(flat.size):
        flat[k] = compute_exp_nonpositive(flat[k])
    for i in range(K):
        for j in range(K):
            sums[j] += potentials[i, j]


@jit_kernel
def compute_final_marginals(
    t: int, nodes: FloatArray, table: FloatArray, messages: FloatArray, marginals: FloatArray
) -> float:
    """Write the `marginals` (K,) of a final token t, and return their log-normalizer."""
    K, max_score, total = nodes.shape[1], -np.inf, 0.0
    for j in range(K):
        marginals[j] = messages[t, j] + nodes[t, j] + table[j, K]
        max_score = max(max_score, marginals[j])
    for j in range(K):
        marginals[j] = math.exp(marginals[j] - max_score)
        total += marginals[j]
    for j in range(K):
        marginals[j] /= total
    return max_score + math.log(total)


@jit_kernel
def add_marginals(
    starts: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    messages: FloatArray,
    path: IntArray,
    weights: FloatArray,
    node_marginals: FloatArray,
    table_marginals: FloatArray,
    edge_marginals: FloatArray,
) -> FloatArray:
    """Add the weighted marginals, minus the counts of `path` if any, to three zeroed arrays.

    Return each path's ``-log p``. This loss and the entries of the path's parts are computed from
    the probabilities of the other parts, so they are accurate when p is near 1. The loss is
    inaccurate when p is very small.
    """
    K, losses = np.uint64(nodes.shape[1]), np.zeros(len(weights))
    potentials, maxima, sums = np.empty((K, K)), np.empty(K), np.empty(K)
    for s in range(len(weights)):
        first, last = starts[s], starts[s + 1] - 1
        if last < first:
            continue
        compute_final_marginals(last, nodes, table, messages, node_marginals[last])
        if len(path):
            losses[s] -= math.log1p(-sum_excluding(node_marginals[last], path[last]))
        node_marginals[last] *= weights[s]
        for t in range(last, first, -1):
            exponentiate_incoming_scores(t, nodes, table, edges, messages, potentials, maxima, sums)
            if len(path):
                losses[s] -= math.log1p(
                    -sum_excluding(potentials[:, path[t]], path[t - 1]) / sums[path[t]]
                )
            for j in range(K):
                sums[j] = node_marginals[t, j] / sums[j] if sums[j] else 0.0
            for i in range(K):
                total = 0.0
                for j in range(K):
                    potentials[i, j] *= sums[j]
                    total += potentials[i, j]
                node_marginals[t - 1, i] = total
            if len(path):
                pair = path[t - 1] * nodes.shape[1] + path[t]
                potentials[path[t - 1], path[t]] = -sum_excluding(potentials.reshape(-1), pair)
            for i in range(K):
                for j in range(K):
                    table_marginals[i, j] += potentials[i, j]
                    if len(edges):
                        edge_marginals[t, i, j] = potentials[i, j]
        for t in range(first, last + 1 if len(path) else first):
            node_marginals[t, path[t]] = -sum_excluding(node_marginals[t], path[t])
        for j in range(K):
            table_marginals[K, j] += node_marginals[first, j]
            table_marginals[j, K] += node_marginals[last, j]
    return losses


@jit_kernel
def sum_excluding(values: FloatArray, excluded_index: int) -> float:
    """Return the sum of `values` without the entry at `excluded_index`."""
    total = 0.0
    for k in range(len(values)):
        total += 0.0 if k == excluded_index else values[k]
    return total


@jit_kernel
def compute_entropies(
    starts: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    messages: FloatArray,
    marginals: FloatArray,
) -> FloatArray:
    """Return each sequence's entropy, as a sum of each label's entropy given the next label."""
    K = nodes.shape[1]
    results = np.zeros(len(starts) - 1)
    potentials, maxima, sums = np.empty((K, K)), np.empty(K), np.empty(K)
    for s in range(len(results)):
        for t in range(starts[s], starts[s + 1]):
            if t > starts[s]:
                exponentiate_incoming_scores(
                    t, nodes, table, edges, messages, potentials, maxima, sums
                )
            for j in range(K):
                if marginals[t, j] and t == starts[s + 1] - 1:
                    results[s] -= marginals[t, j] * math.log(marginals[t, j])
                if marginals[t, j] and t > starts[s]:
                    conditional_entropy = math.log(sums[j])
                    for i in range(K):
                        if potentials[i, j]:
                            score = (
                                messages[t - 1, i]
                                + nodes[t - 1, i]
                                + _get_transition_score(table, edges, t, i, j)
                            )
                            conditional_entropy += potentials[i, j] / sums[j] * (maxima[j] - score)
                    results[s] += marginals[t, j] * conditional_entropy
    return results


@jit_kernel
def find_top_k_paths(
    first: int,
    stop: int,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
    messages: FloatArray,
    k: int,
) -> tuple[IntArray, FloatArray]:
    """Return up to `k` best paths of one sequence, and each one's score minus the best score.

    This is a backward beam search over k suffixes, each ranked by its best prefix according to the
    Viterbi `messages`. It is exact, because fewer than k suffixes outrank the suffix of a top-k
    path.
    """
    K, n = nodes.shape[1], stop - first
    labels, parents = np.full((n + 1, k), K, np.int32), np.empty((n + 1, k), np.int32)
    losses, size = np.zeros(k), 1
    scores, candidate_losses, candidate_indices = (
        np.empty(K),
        np.empty(k * K),
        np.empty(k * K, np.int64),
    )
    for t in range(n - 1, -1, -1):
        # Every suffix has an extension with no added loss, so a full beam rejects any candidate
        # worse than its last entry.
        max_loss, n_candidates = losses[size - 1] if size == k else np.inf, 0
        for parent in range(size):
            token, max_score = first + t, -np.inf
            for i in range(K):
                transition = _get_transition_score(
                    table, edges, token + 1, i, labels[t + 1, parent]
                )
                scores[i] = messages[token, i] + nodes[token, i] + transition
                max_score = max(max_score, scores[i])
            for i in range(K):
                loss = losses[parent] + abs(max_score - scores[i])
                if loss <= max_loss and loss < np.inf:
                    candidate_losses[n_candidates], candidate_indices[n_candidates] = (
                        loss,
                        parent * K + i,
                    )
                    n_candidates += 1
        order, size = (
            np.argsort(candidate_losses[:n_candidates], kind="mergesort"),
            min(n_candidates, k),
        )
        for beam_index in range(size):
            losses[beam_index] = candidate_losses[order[beam_index]]
            parents[t, beam_index], labels[t, beam_index] = divmod(
                candidate_indices[order[beam_index]], K
            )
    paths = np.empty((size, n), np.int32)
    for rank in range(size):
        beam_index = rank
        for t in range(n):
            paths[rank, t], beam_index = labels[t, beam_index], parents[t, beam_index]
    return paths, -losses[:size]


@jit_kernel
def add_path_counts(
    starts: IntArray,
    path: IntArray,
    weights: FloatArray,
    nodes: FloatArray,
    table: FloatArray,
    edges: FloatArray,
) -> None:
    """Add each sequence's weight to the parts of its path."""
    K = nodes.shape[1]
    for s in range(len(weights)):
        previous = K
        for t in range(starts[s], starts[s + 1]):
            nodes[t, path[t]] += weights[s]
            table[previous, path[t]] += weights[s]
            if len(edges) and previous < K:
                edges[t, previous, path[t]] += weights[s]
            previous = path[t]
        if previous < K:
            table[previous, K] += weights[s]
