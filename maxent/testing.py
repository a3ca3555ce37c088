"""Checking a `Structure` against the enumeration of its outcomes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from maxent.arrays import FloatArray
from maxent.structures.base import Structure, to_float_array

__all__ = ["check_structure"]


def check_structure(structure: Structure, outcomes: Iterable[Any], random_state: int = 0) -> None:
    """Raise AssertionError, naming the method, if `structure` disagrees with its `outcomes`.

    The check uses equal scores, and random scores of moderate and very large magnitude.

    Parameters
    ----------
    structure : Structure
        A few small instances.
    outcomes : iterable
        For each instance, all of its outcomes. Each is the count of each of the instance's parts,
        or of every part of the structure.
    """
    tables = [
        _expand_outcome_counts(structure, i, np.array(list(instance_outcomes), float))
        for i, instance_outcomes in enumerate(outcomes)
    ]
    if len(tables) != structure.n_instances:
        raise ValueError(
            f"outcomes has {len(tables)} entries, but structure has {structure.n_instances} "
            "instances. Expected one entry per instance."
        )
    rng = np.random.default_rng(random_state)
    for scale in 0, 1, 1, 30, 2000:
        _check_against_enumeration(
            structure, tables, scale * rng.normal(size=structure.n_scores), scale, rng
        )


def _expand_outcome_counts(
    structure: Structure, instance_index: int, table: FloatArray
) -> FloatArray:
    if table.shape[1:] == (structure.n_scores,):
        return table
    part_indices = np.flatnonzero(
        structure.spread(np.arange(structure.n_instances)) == instance_index
    )
    if table.shape[1:] != part_indices.shape:
        raise ValueError(
            f"outcomes[{instance_index}] has shape {table.shape}. Expected one row of "
            f"{len(part_indices)} counts per outcome."
        )
    expanded = np.zeros((len(table), structure.n_scores))
    expanded[:, part_indices] = table
    return expanded


def _check_against_enumeration(
    structure: Structure,
    tables: list[FloatArray],
    scores: FloatArray,
    scale: float,
    rng: np.random.Generator,
) -> None:
    def assert_close(method: str, actual: Any, expected: Any, tolerance: float = 1e-9) -> None:
        actual = to_float_array(structure, method, actual)
        same_shape = np.shape(actual) == np.shape(expected)
        if not (same_shape and np.allclose(actual, expected, tolerance, tolerance * max(scale, 1))):
            raise AssertionError(
                f"{type(structure).__name__}.{method} is wrong on scores of magnitude {scale}: it "
                f"returns {np.asarray(actual)}, but enumeration gives {np.asarray(expected)}."
            )

    outcome_scores = [table @ scores for table in tables]
    log_probabilities = list(map(log_softmax, outcome_scores))
    means = np.array(
        [np.exp(log_p) @ table for log_p, table in zip(log_probabilities, tables, strict=True)]
    )
    log_z = np.array(list(map(logsumexp, outcome_scores)))
    assert_close("log_partition", structure.log_partition(scores.copy()), log_z)
    assert_close("marginals", structure.marginals(scores.copy()), means.sum(axis=0))
    assert_close(
        "entropy",
        structure.entropy(scores),
        [-np.exp(log_p) @ log_p for log_p in log_probabilities],
    )

    to_float_array(structure, "argmax", best := structure.argmax(scores.copy()))
    best = np.asarray(best)
    best_counts = [structure.indicators(best, one_hot) for one_hot in np.eye(len(tables))]
    for counts, table in zip(best_counts, tables, strict=True):
        assert_close("argmax", counts, table[np.abs(table - counts).sum(axis=1).argmin()])
    assert_close(
        "argmax", [counts @ scores for counts in best_counts], list(map(np.max, outcome_scores))
    )

    weights, direction = rng.uniform(0.5, 2, len(tables)), rng.normal(size=len(scores))
    value, gradient = structure.loss(scores, best, weights)
    assert_close("loss", value, weights @ (log_z - np.dot(best_counts, scores)))
    assert_close("loss", gradient, weights @ (means - best_counts))
    products = [
        np.exp(log_p) * ((table - mean) @ direction) @ table
        for log_p, table, mean in zip(log_probabilities, tables, means, strict=True)
    ]
    actual = structure.covariance(scores, weights, np.float64).multiply(direction.copy())
    assert_close("covariance", actual, weights @ np.array(products), 1e-6)

    for i in range(len(tables)):
        part = structure.take(rows := slice(i, i + 1))[0]
        assert_close("take", part.log_partition(scores[structure.positions_of(rows)]), log_z[rows])
