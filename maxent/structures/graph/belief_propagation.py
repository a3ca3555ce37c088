"""Damped loopy belief propagation (Murphy, Weiss and Jordan, 1999), in probability space.

Slot ``2 * e + side`` stores the message from edge e to its endpoint on that side. Sweeps visit the
nodes in alternately ascending and descending order, and update only the nodes whose messages have
changed.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.errors import warn
from maxent.runtime import simd
from maxent.runtime.jit import jit_inline, jit_kernel
from maxent.structures.graph.forest import exponentiate_rows

_MAX_SWEEPS = 500
_MIN_SIMD_LABELS = 8  # With fewer labels, scalar loops are faster.
_MESSAGE_TOLERANCE = 1e-8  # The relative change below which a message has converged.
_MIN_POTENTIAL = 1e-100  # A floor on edge potentials, so that a belief can be divided by a message.
_MAX_LOG_ODDS = 400.0  # The maximum total log-odds of a node's messages that cannot underflow.


class Beliefs(NamedTuple):
    """The marginals of `nodes` (n_nodes, K) and `edges` (n_edges, K, K), or the best `labels`."""

    nodes: FloatArray
    edges: FloatArray
    labels: IntArray


def compute_beliefs(
    endpoints: IntArray, nodes: FloatArray, tables: FloatArray, maximize: bool, with_edges: bool
) -> Beliefs:
    """Return one graph's marginals, or its best labels if `maximize` is true.

    `tables` has shape (1 or n_edges, K, K). Edge marginals are computed only if `with_edges` is
    true.
    """
    n, K = nodes.shape
    potentials = np.exp(tables - tables.max(axis=(1, 2), keepdims=True)).clip(_MIN_POTENTIAL)
    strong_damping = maximize or _needs_strong_damping(potentials, endpoints.size / max(n, 1))
    underflow_mask, unroll_shape = (
        _find_underflow_nodes(endpoints, potentials, n),
        (0, 0) if K == 2 else (),
    )
    edge_beliefs = np.empty((with_edges * len(endpoints), K, K))
    beliefs = Beliefs(np.empty_like(nodes), edge_beliefs, np.empty(n, np.int32))
    use_simd = len(potentials) == 1 and K >= _MIN_SIMD_LABELS
    oriented_potentials = (
        np.array([potentials[0], potentials[0].T], order="C") if use_simd else None
    )
    if not _run_belief_propagation(
        endpoints,
        nodes,
        potentials,
        oriented_potentials,
        underflow_mask,
        maximize,
        strong_damping,
        unroll_shape,
        *beliefs,
    ):
        warn(
            f"Loopy belief propagation did not converge in {_MAX_SWEEPS} sweeps, so the result "
            "for at least one graph may be inaccurate. Increase l2 to weaken the transitions.",
            ConvergenceWarning,
        )
    return beliefs


def _needs_strong_damping(potentials: FloatArray, mean_degree: float) -> bool:
    """Return whether the first nodes' labels could dominate the graph without strong damping.

    This can happen if an edge's correlation times the branching factor, ``mean_degree - 1``,
    exceeds 1.
    """
    if len(potentials) != 1 or len(table := potentials[0]) < 2:
        return True
    scaled = table / np.sqrt(np.outer(table.sum(axis=1), table.sum(axis=0)))
    return bool(np.linalg.svdvals(scaled)[1] * (mean_degree - 1) > 1)


def _find_underflow_nodes(
    endpoints: IntArray, potentials: FloatArray, n_nodes: int
) -> BoolArray | None:
    """Return a mask of the nodes where early messages could underflow a label that others favor.

    If there are none, return None, so that `_run_belief_propagation` compiles without that branch.
    """
    log_range = -math.log(potentials.min(initial=1))
    if len(endpoints) * log_range < _MAX_LOG_ODDS:
        return None
    degrees = np.bincount(endpoints.ravel(), minlength=n_nodes)
    return (
        degrees * log_range >= _MAX_LOG_ODDS if degrees.max() * log_range >= _MAX_LOG_ODDS else None
    )


@jit_kernel
def _run_belief_propagation(
    endpoints: IntArray,
    nodes: FloatArray,
    potentials: FloatArray,
    oriented_potentials: FloatArray | None,
    underflow_mask: BoolArray | None,
    maximize: bool,
    strong_damping: bool,
    unroll_shape: tuple[int, ...],
    beliefs: FloatArray,
    edge_beliefs: FloatArray,
    labels: IntArray,
) -> bool:
    """Return whether one graph's messages converge. `potentials` is (1 or n_edges, K, K).

    It writes the node `beliefs`, the `edge_beliefs` unless that array is empty, and the best
    `labels` if `maximize` is true. A non-empty `unroll_shape` has one item per label, so that loops
    over labels are unrolled. If `oriented_potentials` holds a shared table and its transpose,
    messages are computed with SIMD instructions.
    """
    n, K = len(nodes), len(unroll_shape) if len(unroll_shape) else nodes.shape[1]
    slot_offsets, slots = _group_slots_by_node(endpoints, n)
    node_potentials, messages = np.empty_like(nodes), np.full((2 * len(endpoints), K), 1 / K)
    exponentiate_rows(nodes, node_potentials)
    stale, new_message, cavity, converged = np.ones(n, np.bool_), np.empty(K), np.empty(K), False
    for sweep in range(_MAX_SWEEPS):
        converged = True
        if strong_damping:
            damping = 0.9 if sweep < 20 else 0.5
        else:
            damping = 0.0 if sweep < 15 else 0.1 if sweep < 30 else 0.5
        for position in range(n):
            node = np.uint64(n - 1 - position if sweep % 2 else position)
            if not stale[node]:
                continue
            stale[node] = False
            if underflow_mask is not None and underflow_mask[node]:
                _update_belief_in_log_space(
                    slots[slot_offsets[node] : slot_offsets[node + np.uint64(1)]],
                    nodes[node],
                    messages,
                    beliefs[node],
                )
            else:
                _update_belief(node, K, slot_offsets, slots, node_potentials, messages, beliefs)
            for index in range(slot_offsets[node], slot_offsets[node + np.uint64(1)]):
                slot = slots[index]
                for k in range(K):
                    cavity[k] = beliefs[node, k] / messages[slot, k]
                if oriented_potentials is None:
                    changed = _send_message(
                        slot, K, cavity, potentials, maximize, damping, new_message, messages
                    )
                else:
                    changed = _send_message_simd(
                        slot, cavity, oriented_potentials, maximize, damping, new_message, messages
                    )
                if changed:
                    stale[node] = stale[endpoints[slot >> 1, 1 - (slot & 1)]] = True
                    converged = False
        if converged:
            break
    for position in range(n):
        if underflow_mask is not None and underflow_mask[position]:
            _update_belief_in_log_space(
                slots[slot_offsets[position] : slot_offsets[position + 1]],
                nodes[position],
                messages,
                beliefs[position],
            )
        else:
            _update_belief(
                np.uint64(position), K, slot_offsets, slots, node_potentials, messages, beliefs
            )
    if maximize:
        _decode_labels(endpoints, slot_offsets, slots, potentials, messages, beliefs, labels)
    for e in range(len(edge_beliefs)):
        total = 0.0
        for i in range(K):
            source_cavity = beliefs[endpoints[e, 0], i] / messages[2 * e, i]
            for j in range(K):
                edge_beliefs[e, i, j] = (
                    source_cavity
                    * _get_potential(potentials, 2 * e, i, j)
                    * beliefs[endpoints[e, 1], j]
                    / messages[2 * e + 1, j]
                )
                total += edge_beliefs[e, i, j]
        for i in range(K):
            for j in range(K):
                edge_beliefs[e, i, j] /= total
    return converged


@jit_kernel
def _group_slots_by_node(endpoints: IntArray, n: int) -> tuple[IntArray, IntArray]:
    flat, slot_offsets = endpoints.reshape(-1), np.zeros(n + 2, np.int64)
    for node in flat:
        slot_offsets[node + 2] += 1
    slot_offsets, slots = np.cumsum(slot_offsets), np.empty(len(flat), np.int64)
    for slot in range(len(flat)):
        slots[slot_offsets[flat[slot] + 1]] = slot
        slot_offsets[flat[slot] + 1] += 1
    return slot_offsets, slots


@jit_inline
def _get_potential(
    potentials: FloatArray, slot: int, source_label: int, target_label: int
) -> float:
    """Return the potential of an edge, with `source_label` at the endpoint of `slot`."""
    e = np.uint64(slot >> 1 if len(potentials) > 1 else 0)
    return float(
        potentials[e, target_label, source_label]
        if slot & 1
        else potentials[e, source_label, target_label]
    )


@jit_inline
def _update_belief(
    node: Any,
    n_labels: int,
    slot_offsets: IntArray,
    slots: IntArray,
    node_potentials: FloatArray,
    messages: FloatArray,
    beliefs: FloatArray,
) -> None:
    K, total = np.uint64(n_labels), 0.0
    for k in range(K):
        beliefs[node, k] = node_potentials[node, k]
        total += node_potentials[node, k]
    for index in range(np.uint64(slot_offsets[node]), np.uint64(slot_offsets[node + np.uint64(1)])):
        scale, total = 1.0 if total > 1e-50 else 1 / total, 0.0
        for k in range(K):
            beliefs[node, k] *= scale * messages[np.uint64(slots[index]), k]
            total += beliefs[node, k]
    for k in range(K):
        beliefs[node, k] *= 1 / total


@jit_kernel
def _update_belief_in_log_space(
    slots: IntArray, scores: FloatArray, messages: FloatArray, belief: FloatArray
) -> None:
    """Write one node's `belief`, rescaling each label's product separately."""
    for k in range(len(belief)):
        belief[k], product = scores[k], 1.0
        for slot in slots:
            product *= messages[slot, k]
            if product < 1e-150:
                belief[k], product = belief[k] + math.log(product), 1.0
        belief[k] += math.log(product)
    max_score = belief.max()
    for k in range(len(belief)):
        belief[k] = math.exp(belief[k] - max_score)
    belief /= belief.sum()


@jit_inline
def _send_message(
    slot: int,
    n_labels: int,
    cavity: FloatArray,
    potentials: FloatArray,
    maximize: bool,
    damping: float,
    new_message: FloatArray,
    messages: FloatArray,
) -> bool:
    """Update the message to the opposite endpoint of `slot`, and return whether it changed."""
    K, total, changed, other = np.uint64(n_labels), 0.0, False, np.uint64(slot ^ 1)
    for target_label in range(K):
        value = 0.0
        if maximize:
            for source_label in range(K):
                value = max(
                    value,
                    cavity[source_label]
                    * _get_potential(potentials, slot, source_label, target_label),
                )
        else:
            for source_label in range(K):
                value += cavity[source_label] * _get_potential(
                    potentials, slot, source_label, target_label
                )
        new_message[target_label], total = value, total + value
    for k in range(K):
        difference = new_message[k] * (1 / total) - messages[other, k]
        messages[other, k] = damping * messages[other, k] + (1 - damping) * new_message[k] * (
            1 / total
        )
        changed |= abs(difference) > _MESSAGE_TOLERANCE * messages[other, k]
    return changed


@jit_inline
def _send_message_simd(
    slot: int,
    cavity: FloatArray,
    oriented_potentials: FloatArray,
    maximize: bool,
    damping: float,
    new_message: FloatArray,
    messages: FloatArray,
) -> bool:
    K, total, excess = len(new_message), 0.0, 0.0
    for first in range(0, K, simd.get_lane_count(new_message)):
        values = simd.make_zeros(new_message)
        for k in range(K):
            terms = cavity[k] * simd.load_masked(
                oriented_potentials, ((slot & 1) * K + k) * K + first, K - first
            )
            values = simd.maximum(values, terms) if maximize else values + terms
        simd.store_masked(new_message, first, K - first, values)
        total += simd.reduce_sum(values)
    for first in range(0, K, simd.get_lane_count(new_message)):
        old_message = simd.load_masked(messages, (slot ^ 1) * K + first, K - first)
        values = (1 / total) * simd.load_masked(new_message, first, K - first)
        damped = damping * old_message + (1 - damping) * values
        simd.store_masked(messages, (slot ^ 1) * K + first, K - first, damped)
        change = simd.maximum(values - old_message, old_message - values)
        excess = max(excess, simd.reduce_max(change - _MESSAGE_TOLERANCE * damped))
    return excess > 0


@jit_kernel
def _decode_labels(
    endpoints: IntArray,
    slot_offsets: IntArray,
    slots: IntArray,
    potentials: FloatArray,
    messages: FloatArray,
    beliefs: FloatArray,
    labels: IntArray,
) -> None:
    """Assign each node its best label given its labeled neighbors, to break ties consistently."""
    labels[:] = -2  # -2 is unvisited, and -1 is queued.
    queue, n_queued, n_done = np.empty(len(labels), np.int64), 0, 0
    for root in range(len(labels)):
        if labels[root] == -2:
            queue[n_queued], labels[root], n_queued = root, -1, n_queued + 1
        while n_done < n_queued:
            node, n_done = queue[n_done], n_done + 1
            log_belief = np.log(beliefs[node])
            for slot in slots[slot_offsets[node] : slot_offsets[node + 1]]:
                other = endpoints[slot >> 1, 1 - (slot & 1)]
                for k in range(len(log_belief) if labels[other] >= 0 else 0):
                    log_belief[k] += np.log(
                        _get_potential(potentials, slot, k, labels[other]) / messages[slot, k]
                    )
                if labels[other] == -2:
                    queue[n_queued], labels[other], n_queued = other, -1, n_queued + 1
            labels[node] = log_belief.argmax()
