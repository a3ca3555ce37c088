"""Forward-backward on probabilities that are rescaled at each token (Rabiner, 1989).

It needs K exponentials per token instead of K * K, but all tokens must share one transition table.
Let E[t] and M be the exponentials of token t's scores and of the table, each shifted by its
maximum. Then

    a[t] = (a[t-1] @ M) * E[t] / sum(a[t-1])
    b[t] = (M @ r[t+1]) / sum(r[t+1]),    r[t] = E[t] * b[t]

and token t's marginals are ``a[t] * b[t] / z[t]``, where z[t] makes them sum to one.

E and M are clipped from below to prevent underflow. The clipped parts then have a probability of
at most ``K * floor / z[t]``. If that could be significant, the sequence falls back to `log_space`.
"""

import math

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.runtime import simd
from maxent.runtime.jit import compute_exp_nonpositive, jit_inline, jit_kernel

_MIN_POTENTIAL = 1e-70  # A product of four is still a normal number.
_LOG_MIN_POTENTIAL = math.log(_MIN_POTENTIAL)
_MIN_NORMALIZER = 1e-25
_MIN_MARGINAL = 1e-42  # A smaller marginal can be an artifact of clipping, and is set to zero.


def run_forward_backward(
    starts: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    path: IntArray,
    weights: FloatArray,
    marginals: FloatArray,
    draws: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return each sequence's ``log Z - score(path)``, and the weighted marginals of `table`.

    The weighted marginals of `nodes` (n_tokens, K) are written to `marginals`. An empty `path` has
    the score zero. The result is NaN for a sequence that needs the log-space fallback.

    `draws` (n_draws, n_tokens) holds uniform numbers in (0, 1), which are overwritten with sampled
    labels. If it is not empty, the marginals of `table` are not computed.
    """
    n_labels = nodes.shape[1]
    pitch, max_length = simd.compute_pitch(n_labels), int((starts[1:] - starts[:-1]).max(initial=0))
    workspace = simd.allocate_aligned((3 * pitch + 4 * max_length) * pitch)
    table_buffers = workspace[: 3 * pitch**2].reshape(3, pitch, pitch)
    row_buffers = workspace[3 * pitch**2 :].reshape(4, max_length, pitch)
    results, counts = np.empty(len(weights)), np.zeros_like(table)
    outputs = results, marginals, counts, draws
    _run_forward_backward(
        starts,
        nodes,
        table,
        path,
        weights,
        table_buffers,
        row_buffers,
        *outputs,
        simd.choose_shape(n_labels),
    )
    return results, counts


@jit_kernel
def _run_forward_backward(
    starts: IntArray,
    nodes: FloatArray,
    table: FloatArray,
    path: IntArray,
    weights: FloatArray,
    table_buffers: FloatArray,
    row_buffers: FloatArray,
    results: FloatArray,
    marginals: FloatArray,
    counts: FloatArray,
    draws: FloatArray,
    shape: simd.VectorShape,
) -> None:
    """`table_buffers` holds M, M.T and the marginals divided by M; `row_buffers` E, a, b, r."""
    K = nodes.shape[1]
    M, transposed, sums = table_buffers[0], table_buffers[1], table_buffers[2]
    E, a, b, r = row_buffers[0], row_buffers[1], row_buffers[2], row_buffers[3]
    scales, end_scores = np.empty((len(E), 2)), np.empty(K + 1)
    max_transition = -1e300
    for i in range(K):
        end_scores[i] = table[i, K]
        for j in range(K):
            max_transition = max(max_transition, table[i, j])
    max_transition = max_transition if max_transition > -1e300 else 0.0
    for i in range(K):
        for j in range(K):
            M[i, j] = transposed[j, i] = max(math.exp(table[i, j] - max_transition), _MIN_POTENTIAL)
    for s in range(len(weights)):
        first, n = starts[s], starts[s + 1] - starts[s]
        results[s] = 0
        if n == 0:
            continue
        shift = _exponentiate_scores(
            nodes, first, n, table, end_scores, path, max_transition, E, shape
        )
        results[s] = shift + _compute_alpha_beta(n, K, M, transposed, E, a, b, r, scales, shape)
        if not _write_marginals(first, n, weights[s], a, b, scales, marginals, shape):
            results[s] = np.nan
            continue
        if len(draws):
            _sample_paths(first, n, K, a, transposed, scales, draws)
            continue
        _add_transition_marginals(n, K, weights[s], a, r, scales, sums, shape)
        for j in range(K):
            counts[K, j] += marginals[first, j]
            counts[j, K] += marginals[first + n - 1, j]
    for i in range(K):
        for j in range(K):
            counts[i, j] = sums[i, j] * M[i, j] if table[i, j] > -np.inf else 0.0


@jit_inline
def _exponentiate_scores(
    nodes: FloatArray,
    first: int,
    n: int,
    table: FloatArray,
    end_scores: FloatArray,
    path: IntArray,
    max_transition: float,
    E: FloatArray,
    shape: simd.VectorShape,
) -> float:
    """Fill E, including start and end scores. Return the total shift minus the score of `path`."""
    K, pitch = nodes.shape[1], E.shape[1]
    zeros, negative_infinity = (
        simd.broadcast_scalar(0.0, shape),
        simd.broadcast_scalar(-np.inf, shape),
    )
    shift, previous = 0.0, K
    for t in range(n):
        maxima = negative_infinity
        for k in range(0, pitch, len(shape)):
            scores = simd.load_masked_or(nodes, (first + t) * K + k, K - k, negative_infinity)
            if t == 0:
                scores = scores + simd.load_masked_or(table, K * (K + 1) + k, K - k, zeros)
            if t == n - 1:
                scores = scores + simd.load_masked_or(end_scores, k, K - k, zeros)
            simd.store_vector(E, t * pitch + k, scores)
            maxima = simd.maximum(maxima, scores)
        max_score = simd.reduce_max(maxima)
        for k in range(t * pitch, (t + 1) * pitch, len(shape)):
            simd.store_vector(
                E, k, simd.maximum(simd.load_vector(E, k, shape) - max_score, _LOG_MIN_POTENTIAL)
            )
        token_shift = max_score + (max_transition if t else 0.0)
        if len(path):  # Subtracting per token avoids cancellation.
            label = path[first + t]
            token_shift -= nodes[first + t, label] + table[previous, label]
            token_shift -= end_scores[label] if t == n - 1 else 0.0
            previous = label
        shift += token_shift
    flat = E.reshape(-1)
    for k in range(np.uint64(n * pitch)):
        flat[k] = compute_exp_nonpositive(flat[k])
    return shift


@jit_inline
def _compute_alpha_beta(
    n: int,
    K: int,
    M: FloatArray,
    transposed: FloatArray,
    E: FloatArray,
    a: FloatArray,
    b: FloatArray,
    r: FloatArray,
    scales: FloatArray,
    shape: simd.VectorShape,
) -> float:
    """Fill a, b and r, and return the log of the product of the sums of a.

    The forward and backward recursions share one loop, so that each hides the latency of the other.
    """
    pitch, zeros = E.shape[1], simd.broadcast_scalar(0.0, shape)
    log_product, product, forward_scale, backward_scale = 0.0, 1.0, 1.0, 1.0
    for t in range(n):
        u, forward_total, backward_total = n - 1 - t, zeros, zeros
        for k in range(0, pitch, len(shape)):
            forward = backward = simd.broadcast_scalar(0.0 if t else 1.0, shape)
            for i in range(np.uint64(K if t else 0)):
                index = np.int64(i) * pitch + k
                forward = forward + a[np.uint64(t - 1), i] * simd.load_vector(M, index, shape)
                backward = backward + r[np.uint64(u + 1), i] * simd.load_vector(
                    transposed, index, shape
                )
            forward = forward * simd.load_vector(E, t * pitch + k, shape) * forward_scale
            backward = backward * backward_scale
            simd.store_vector(a, t * pitch + k, forward)
            simd.store_vector(b, u * pitch + k, backward)
            backward = backward * simd.load_vector(E, u * pitch + k, shape)
            simd.store_vector(r, u * pitch + k, backward)
            forward_total, backward_total = forward_total + forward, backward_total + backward
        total = simd.reduce_sum(forward_total)
        forward_scale, backward_scale = 1 / total, 1 / simd.reduce_sum(backward_total)
        scales[t, 0] = forward_scale
        product *= total
        if product < 1e-200 or product > 1e200:
            log_product, product = log_product + math.log(product), 1.0
    return log_product + math.log(product)


@jit_inline
def _write_marginals(
    first: int,
    n: int,
    weight: float,
    a: FloatArray,
    b: FloatArray,
    scales: FloatArray,
    marginals: FloatArray,
    shape: simd.VectorShape,
) -> bool:
    """Write the weighted token marginals, and return whether the clipping error is negligible."""
    K, pitch, is_accurate = marginals.shape[1], a.shape[1], True
    for t in range(n):
        totals = simd.broadcast_scalar(0.0, shape)
        for index in range(t * pitch, (t + 1) * pitch, len(shape)):
            totals = totals + simd.load_vector(a, index, shape) * simd.load_vector(b, index, shape)
        z = simd.reduce_sum(totals)
        is_accurate &= z >= _MIN_NORMALIZER
        scales[t, 1] = 1 / z
        for k in range(0, pitch, len(shape)):
            products = simd.load_vector(a, t * pitch + k, shape) * simd.load_vector(
                b, t * pitch + k, shape
            )
            probabilities = simd.zero_below(products * (1 / z), _MIN_MARGINAL)
            simd.store_masked(marginals, (first + t) * K + k, K - k, probabilities * weight)
    return is_accurate


@jit_inline
def _add_transition_marginals(
    n: int,
    K: int,
    weight: float,
    a: FloatArray,
    r: FloatArray,
    scales: FloatArray,
    sums: FloatArray,
    shape: simd.VectorShape,
) -> None:
    """Add the weighted transition marginals, divided by M, to `sums`. This overwrites r."""
    pitch = a.shape[1]
    for t in range(1, n):
        factor = weight * scales[t - 1, 0] * scales[t, 1]
        for index in range(t * pitch, (t + 1) * pitch, len(shape)):
            simd.store_vector(r, index, simd.load_vector(r, index, shape) * factor)
    for k in range(0, pitch, len(shape)):
        for i in range(0, K, 2):  # Two rows share each load. The pitch is even.
            upper = simd.load_vector(sums, i * pitch + k, shape)
            lower = simd.load_vector(sums, (i + 1) * pitch + k, shape)
            for t in range(np.uint64(n - 1)):
                next_row = simd.load_vector(r, np.int64(t + 1) * pitch + k, shape)
                upper = upper + a[t, np.uint64(i)] * next_row
                lower = lower + a[t, np.uint64(i + 1)] * next_row
            simd.store_vector(sums, i * pitch + k, upper)
            simd.store_vector(sums, (i + 1) * pitch + k, lower)


@jit_inline
def _sample_paths(
    first: int,
    n: int,
    K: int,
    a: FloatArray,
    transposed: FloatArray,
    scales: FloatArray,
    draws: FloatArray,
) -> None:
    """Sample each label given the next, in reverse order. Rows of a are unnormalized."""
    for t in range(n - 1, -1, -1):
        next_label, total = -1, 1 / scales[t, 0]
        for draw in range(len(draws)):
            if t < n - 1 and draws[draw, first + t + 1] != next_label:
                next_label, total = int(draws[draw, first + t + 1]), 0.0
                for i in range(np.uint64(K)):
                    total += a[t, i] * transposed[next_label, i]
            remaining_mass, label = draws[draw, first + t] * total, 0
            for i in range(np.uint64(K - 1)):
                remaining_mass -= a[t, i] * (transposed[next_label, i] if t < n - 1 else 1.0)
                label += remaining_mass > 0
            draws[draw, first + t] = label
