"""A NumPy reference for loopy belief propagation with synchronous message updates."""

import numpy as np


def beliefs(nodes, ends, table, damping=0.1, tolerance=1e-8):
    """Return node beliefs, given node log-potentials `nodes` and edge log-potentials `table`.

    Edge e is `ends[e]`. Message 2e + 1 follows its direction, and message 2e is the reverse.
    """
    receivers, potentials = ends.ravel(), np.exp(table)
    messages = np.full((len(receivers), len(table)), 1 / len(table))
    for _ in range(10_000):
        log_beliefs = nodes + np.column_stack(
            [np.bincount(receivers, log_message, len(nodes)) for log_message in np.log(messages).T]
        )
        node_beliefs = np.exp(log_beliefs - log_beliefs.max(axis=1, keepdims=True))
        cavities, updated = node_beliefs[receivers] / messages, np.empty_like(messages)
        updated[1::2], updated[::2] = cavities[::2] @ potentials, cavities[1::2] @ potentials.T
        updated /= (updated @ np.ones(len(table)))[:, None]
        if np.all(abs(updated - messages) <= tolerance * messages):
            return node_beliefs / node_beliefs.sum(axis=1, keepdims=True)
        messages = damping * messages + (1 - damping) * updated
    raise AssertionError(f"Belief propagation did not converge to tolerance={tolerance}.")


def grid(height, width):
    nodes = np.arange(height * width).reshape(height, width)
    pairs = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])]
    return np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
