"""Simple reference implementations that share no code with the package."""

import numpy as np
from scipy.special import softmax

STEPS = np.arange(8.0)[:, None]
Y8 = [0, 0, 1, 0, 1, 0, 1, 1]
P8 = [
    *(0.1111255594, 0.1846416334, 0.2908774038, 0.4262807056),
    *(0.5737192944, 0.7091225962, 0.8153583666, 0.8888744406),
]


def problem(seed, n=60, d=3, n_labels=2, strength=0.7):
    """Sample X and softmax labels y such that every label occurs and none is separable."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X @ rng.normal(size=(d, n_labels)) * strength
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    shared_row_count = min(d + 1, n // (2 * n_labels))
    X[: shared_row_count * n_labels] = np.repeat(X[:shared_row_count], n_labels, axis=0)
    y[: shared_row_count * n_labels] = np.tile(np.arange(n_labels), shared_row_count)
    return X, y


def newton_errors(model, X, y, l2=1.0, weights=None):
    """Estimate a logistic fit's optimality gap and largest weight error from one Newton step.

    Each error is relative to max(abs(weight), standard error).
    """
    X = np.asarray(X, dtype=float)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=float)
    center = np.median(X, axis=0)
    A = np.column_stack([X - center, np.ones(len(X))])
    coefficients = np.vstack([model.coef_.T, model.intercept_ + model.coef_ @ center])
    is_binary = coefficients.shape[1] == 1
    scores = A @ (np.column_stack([0 * coefficients, coefficients]) if is_binary else coefficients)
    P = softmax(scores, axis=1)
    residuals = (P - (np.asarray(y)[:, None] == model.classes_)) * weights[:, None]
    covariances = weights[:, None, None] * (P[:, :, None] * (np.eye(P.shape[1]) - P[:, None]))
    free_columns = slice(1, None) if is_binary or l2 == 0 else slice(None)
    coefficients = coefficients if is_binary else coefficients[:, free_columns]
    penalty = np.append(np.full(X.shape[1], l2), 0)[:, None] + 0 * coefficients
    gradient = (A.T @ residuals[:, free_columns] + penalty * coefficients).ravel()
    blocks = np.einsum(
        "ia,ib,ikl->akbl", A, A, covariances[:, free_columns, free_columns], optimize=True
    )
    if free_columns == slice(None):
        # Steps preserve each row's sum, which affects only the penalty.
        for a in range(A.shape[1]):
            blocks[a, :, a, :] += np.trace(blocks[a, :, a, :]) / P.shape[1] ** 2
    hessian = blocks.reshape(coefficients.size, -1) + np.diag(penalty.ravel())
    scale = np.sqrt(np.diag(hessian))
    inverse = np.linalg.inv(hessian / np.outer(scale, scale)) / np.outer(scale, scale)
    step = inverse @ gradient
    magnitude = np.maximum(np.abs(coefficients.ravel()), np.sqrt(np.diag(inverse)))
    return gradient @ step / 2, np.max(np.abs(step) / magnitude)


def differences(function, point, direction, step=1e-5):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)
