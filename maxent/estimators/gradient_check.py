"""A finite-difference check that a custom structure's marginals are the gradient of log Z."""

from typing import Any

import numpy as np

from maxent.arrays import FloatArray, take_ragged
from maxent.encoding.dataset import EncodedDataset
from maxent.structures.base import Structure

_INSTANCE_COUNT = 8
# A large step limits rounding error, and a small step limits truncation error for large counts.
_STEP_SIZES = 1e-4, 1e-2, 1e-6
_FLOAT64_TOLERANCE, _FLOAT32_TOLERANCE = 1e-5, 1e-3


def require_consistent_marginals(model: Any, data: EncodedDataset) -> None:
    """Raise ValueError if a central difference of log Z contradicts the marginals.

    A solver would otherwise report convergence at weights that do not minimize J. The check uses
    a few training inputs, random scores and one random direction.
    """
    if type(data.batch.structure).__module__.startswith("maxent."):
        return
    assert data.inputs is not None
    rng, weighted_rows = np.random.default_rng(0), np.flatnonzero(data.weights)
    sample = rng.choice(weighted_rows, min(len(weighted_rows), _INSTANCE_COUNT), replace=False)
    # The rows with the smallest and largest weights detect an `infer` that ignores its weights.
    rows = np.union1d(
        sample,
        weighted_rows[[data.weights[weighted_rows].argmin(), data.weights[weighted_rows].argmax()]],
    )
    starts, score_indices = take_ragged(data.batch.structure.starts, rows)
    structure = model.structure([data.inputs[i] for i in rows.tolist()], np.diff(starts).tolist())
    weights = data.weights[rows]
    scores, direction = rng.normal(size=(2, structure.n_scores))
    if data.batch.offset is not None:
        scores += data.batch.offset[score_indices]

    with np.errstate(all="ignore"):
        log_z, marginals = _run_inference(structure, scores, weights)
        instance_indices = np.repeat(np.arange(len(rows)), np.diff(starts))
        terms = marginals * direction / weights[instance_indices]
        slopes, magnitudes = (
            np.bincount(instance_indices, values, len(rows)) for values in (terms, abs(terms))
        )
        is_float32 = np.array_equal(log_z, log_z.astype(np.float32))
        tolerances = (_FLOAT32_TOLERANCE if is_float32 else _FLOAT64_TOLERANCE) * (1 + magnitudes)
        is_mismatch = np.ones(len(rows), bool)
        for step in _STEP_SIZES:
            log_z_plus, log_z_minus = (
                _run_inference(structure, scores + signed_step * direction, weights)[0]
                for signed_step in (step, -step)
            )
            differences = (log_z_plus - log_z_minus) / (2 * step)
            # Z may diverge at random scores that a fit never reaches.
            is_mismatch &= np.isfinite(differences) & ~(abs(differences - slopes) <= tolerances)
            if not is_mismatch.any():
                return
    index = int(is_mismatch.argmax())
    raise ValueError(_describe_mismatch(structure, rows[index], slopes[index], differences[index]))


def _run_inference(
    structure: Structure, scores: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    log_z, marginals = (
        np.array(values, float) for values in structure.infer(scores.copy(), weights)
    )
    if (log_z.shape, marginals.shape) != (weights.shape, scores.shape):
        raise ValueError(
            f"{type(structure).__name__}.infer returned the shapes {log_z.shape} and "
            f"{marginals.shape}. Expected {weights.shape} for log Z and {scores.shape} for the "
            "marginals."
        )
    return log_z, marginals


def _describe_mismatch(structure: Structure, row: int, slope: float, difference: float) -> str:
    name = type(structure).__name__
    subject = (
        f"{name}.marginals is not the gradient of {name}.log_partition"
        if type(structure).infer is Structure.infer
        else f"The marginals of {name}.infer are not its weights times the gradient of its log Z"
    )
    return (
        f"{subject}. For X[{row}] at random scores, log Z has the directional derivative "
        f"{difference:.6g}, but the marginals give {slope:.6g}. Return the expected count of each "
        "part. maxent.testing.check_structure shows which method is wrong."
    )
