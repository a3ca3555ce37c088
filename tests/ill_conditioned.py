"""Ill-conditioned random problems, and an extended-precision check of their fits.

The check shares no code with the package. To run it on 5,000 seeds, name a problem generator:
``python tests/ill_conditioned.py draw_table_problem 5000``.
"""

import sys
import warnings
from collections import Counter
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.exceptions import ConvergenceWarning

from maxent import CRF, ConditionalLogit, Graph, GraphCRF, LogisticRegression, SeparationError

SHAPES = [(12, 2), (40, 3), (40, 12), (300, 6), (300, 25), (20, 120), (30_000, 4)]


def draw_columns(rng, row_count, column_count):
    """Return well-scaled columns, and a copy with extreme scales, offsets and outliers.

    Both may contain near-duplicate and constant columns.
    """
    X = rng.normal(size=(row_count, column_count))
    X *= rng.random((row_count, column_count)) < rng.choice([1, 1, 0.3, 0.05], column_count)
    if rng.random() < 0.4:
        X[:, 1] = X[:, 0] + rng.choice([0, 1e-9, 1e-6, 1e-3]) * rng.normal(size=row_count)
    if rng.random() < 0.25:
        X[:, -1] = rng.choice([0, 1, 7.3])
    raw = X + (rng.random(column_count) < rng.choice([0, 0.3])) * 10 ** rng.uniform(
        0, 6, column_count
    )
    raw *= 10 ** (rng.uniform(-1, 1, column_count) * rng.choice([0, 2, 6]))
    if rng.random() < 0.15:
        raw[rng.integers(row_count), rng.integers(column_count)] *= 10 ** rng.uniform(2, 8)
    return X, raw


def draw_weights_and_settings(rng, row_count):
    weights = 10 ** (rng.uniform(-1, 1, row_count) * rng.choice([0, 0, 1, 6]))
    weights *= rng.choice([1, 1, 1, 1e-6, 1e6])
    settings = {"l2": rng.choice([0, 1e-8, 1e-3, 1, 1, 1e5]), "l1": 0.0, "prior_mean": 0.0}
    if rng.random() < 0.35:
        settings["l1"] = rng.choice([1e-4, 0.3, 10])
    if rng.random() < 0.15:
        settings["bounds"] = [(0, None), (-0.5, 0.5), (None, 0.01)][rng.integers(3)]
    if rng.random() < 0.1:
        settings["prior_mean"] = rng.normal()
    return weights, settings


def draw_table_problem(seed):
    """Return a model, its fit arguments, each option's features, the labels and the weights."""
    rng = np.random.default_rng(seed)
    n, d = SHAPES[rng.choice(len(SHAPES), p=[0.15, 0.2, 0.15, 0.2, 0.15, 0.1, 0.05])]
    k, is_choice_model = rng.choice([2, 2, 3, 5]), rng.random() < 0.25
    scaled, X = draw_columns(rng, n * k if is_choice_model else n, d)
    scores = (scaled @ rng.normal(size=(d, 1 if is_choice_model else k))).reshape(n, k)
    y = np.argmax(scores * rng.choice([0.3, 1, 5, 50]) + rng.gumbel(size=(n, k)), axis=1)
    y[:k] = range(k)
    weights, settings = draw_weights_and_settings(rng, n)
    convert_matrix = sparse.csr_array if rng.random() < 0.25 else np.asarray
    if is_choice_model:
        arguments = (
            convert_matrix(X),
            np.eye(k)[y].ravel(),
            np.arange(n).repeat(k),
            None,
            weights.repeat(k),
        )
        return ConditionalLogit(**settings), arguments, X.reshape(n, k, d), y, weights
    model = LogisticRegression(fit_intercept=bool(rng.random() < 0.8), **settings)
    rows = np.column_stack([X, np.ones(n)]) if model.fit_intercept else X
    has_reference = k == 2 or not (model.l1 or model.l2)
    options = np.einsum("ia,kl->ikal", rows, np.eye(k)[:, int(has_reference) :])
    return model, (convert_matrix(X), y, weights), options.reshape(n, k, -1), y, weights


def draw_structured_problem(seed):
    """Like `draw_table_problem`, for a chain or graph whose options are all its labelings."""
    rng = np.random.default_rng(seed)
    n, d = [(12, 2), (40, 3), (40, 12), (300, 6), (10, 40), (1_500, 3)][rng.integers(6)]
    k, length = [(2, 4), (3, 3), (2, 2), (4, 2)][rng.integers(4)]
    scaled, X = (matrix.reshape(n, length, d) for matrix in draw_columns(rng, n * length, d))
    paths = np.array(list(product(range(k), repeat=length)))
    one_hot, is_graph = np.eye(k)[paths], rng.random() < 0.25
    edges = [(t, t + 1) for t in range(length - 1)] + [(0, length - 1)] * (is_graph and length > 2)
    node_features = np.einsum("itj,ptk->ipjk", X, one_hot)
    edge_features = sum(one_hot[:, a, :, None] * one_hot[:, b, None] for a, b in edges)
    scores = np.einsum("itj,ptk,jk->ip", scaled, one_hot, rng.normal(size=(d, k)))
    scores += np.tensordot(edge_features, rng.normal(size=(k, k)))
    y = np.argmax(scores * rng.choice([0.3, 1, 5, 50]) + rng.gumbel(size=scores.shape), 1)
    y[:k] = np.flatnonzero(np.ptp(paths, axis=1) == 0)
    weights, settings = draw_weights_and_settings(rng, n)
    settings["pairs"], inputs = rng.choice(["seen", "all"]), list(X)
    if rng.random() < 0.5:
        inputs = [[{f"x{j}": v for j, v in enumerate(row) if v} for row in x] for x in X.tolist()]
    if is_graph:
        model, inputs = GraphCRF(**settings), [Graph(x, edges) for x in inputs]
    else:
        model = CRF(boundaries=bool(rng.random() < 0.5), **settings)

    def get_feature_values(name, *labels):
        if name.startswith("x"):
            return node_features[:, :, int(name[1:]), labels[0]]
        shared = {"transition": edge_features, "<start>": one_hot[:, 0], "<end>": one_hot[:, -1]}
        return np.tile(shared[name][:, *labels], (n, 1))

    arguments = inputs, paths[y].tolist(), weights
    options = np.stack(
        [get_feature_values(*name) for name in model.objective(*arguments).names], axis=2
    )
    return model, arguments, options, y, weights


def draw_wide_columns(rng, row_count, level_count):
    """Return well-scaled columns, a nearly collinear unscaled copy, and each row's level."""
    scaled = rng.normal(size=(row_count, 4))
    levels = rng.permutation(row_count) % level_count
    raw = scaled.copy()
    raw[:, 1] = raw[:, 0] + rng.choice([1, 1e-3, 2e-5, 1e-7]) * scaled[:, 1]
    if rng.random() < 0.3:  # Make column 2 nearly collinear with the level indicators.
        raw[:, 2] = rng.normal(size=level_count)[levels] + 1e-3 * scaled[:, 2]
    raw[:, :2] = (raw[:, :2] + rng.choice([0, 200])) * rng.choice([1, 1e3, 1e7])
    raw[:, 2:] *= 10 ** (rng.uniform(-1, 1, 2) * rng.choice([0, 4]))
    return scaled, raw, levels


def draw_wide_settings(rng):
    settings = {"l1": rng.choice([0, 0.03, 0.3, 1, 3]), "l2": rng.choice([0, 0, 1e-3, 1])}
    if not settings["l1"] or rng.random() < 0.15:
        choices = [(-5, 5), (-0.5, 0.5)] + [(0, None)] * bool(settings["l1"] or settings["l2"])
        settings["bounds"] = choices[rng.integers(len(choices))]
    return settings


def draw_wide_problem(seed):
    """Draw a table or chain with over 2,048 weights, L1 or bounds, and sparse option features."""
    rng = np.random.default_rng(seed)
    is_chain = rng.random() < 0.25
    k, length = (rng.choice([2, 3]), 2) if is_chain else (rng.choice([2, 2, 3, 5, 30]), 1)
    settings = draw_wide_settings(rng)
    has_reference = not is_chain and (k == 2 or not (settings["l1"] or settings["l2"]))
    width = k - has_reference
    level_count = 2_100 // width + rng.integers(20)
    n = max(3 * level_count, 900)
    scaled, raw, levels = draw_wide_columns(rng, n * length, level_count)
    scores = scaled @ rng.normal(size=(4, k)) + rng.normal(size=(level_count, k))[levels]
    labels = np.argmax(scores * rng.choice([0.3, 1, 3]) + rng.gumbel(size=scores.shape), 1)
    labels[:k] = range(k)
    weights = 10 ** (rng.uniform(-1, 1, n) * rng.choice([0, 0, 1]))
    X = sparse.hstack([raw, sparse.eye_array(level_count, format="csr")[levels]], format="csr")
    if not is_chain:
        model = LogisticRegression(**settings)
        rows = sparse.hstack([X, np.ones((n, 1))])
        options = sparse.kron(rows, np.eye(k)[:, k - width :], format="csr")
        return model, (X, labels, weights), options, labels, weights
    model = CRF(pairs="all", boundaries=False, **settings)
    tokens = [
        {f"x{j}": value for j, value in enumerate(row)} | {f"x{4 + level}": 1}
        for row, level in zip(raw.tolist(), levels, strict=True)
    ]
    labels = labels.reshape(n, 2)
    arguments = [tokens[i : i + 2] for i in range(0, 2 * n, 2)], labels.tolist(), weights
    first, second = np.eye(k).repeat(k, axis=0), np.tile(np.eye(k), (k, 1))
    nodes = sparse.kron(X[::2], first) + sparse.kron(X[1::2], second)
    options = sparse.hstack([nodes, np.tile(np.eye(k * k), (n, 1))], format="csr")
    order = [
        nodes.shape[1] + label_indices[0] * k + label_indices[1]
        if name[0] == "t"
        else int(name[1:]) * k + label_indices[0]
        for name, *label_indices in model.objective(*arguments).names
    ]
    return model, arguments, options[:, order], labels @ [k, 1], weights


class Reference:
    """The objective in extended precision, with Newton steps on the free weights.

    A weight is free unless the L1 penalty or a bound is active at it.
    """

    def __init__(self, model, options, y, frequencies):
        self.options = self.subtract_observed(options.astype(np.longdouble), y)
        self.frequencies = frequencies
        is_penalized = np.array(["intercept" not in str(name) for name in model.weights_])
        self.l1, self.l2, self.mean = (
            setting * is_penalized for setting in (model.l1, model.l2, model.prior_mean)
        )
        self.lower, self.upper = (
            np.where(is_penalized & (bound is not None), bound or 0, default)
            for bound, default in zip(model.bounds or (None, None), (-np.inf, np.inf), strict=True)
        )

    def subtract_observed(self, options, y):
        return options - options[range(len(y)), y][:, None]

    def compute_gradient_and_root(self, p):
        """Return the loss's gradient, and R such that R.T @ R is the Hessian with the L2 term."""
        means = np.einsum("ik,ikj->ij", p, self.options)
        root = (self.options - means[:, None]) * np.sqrt(p * self.frequencies[:, None])[..., None]
        root = np.vstack([root.reshape(-1, len(self.l2)), np.diag(np.sqrt(self.l2))])
        return self.frequencies @ means, root

    def solve_systems(self, root, gradient):
        """Yield Newton steps at two singular value cutoffs, for `root` with unit-norm columns."""
        _, singular_values, basis = np.linalg.svd(np.linalg.qr(root.astype(float), "r"))
        for cutoff in 1e-10, 1e-5:  # The package treats columns within 1e-11 as equal.
            scaled_basis = (
                basis[singular_values > cutoff] / singular_values[singular_values > cutoff, None]
            )
            yield -(scaled_basis @ gradient) @ scaled_basis

    def evaluate_objective(self, w):
        scores = (self.options @ w).reshape(len(self.frequencies), -1)
        log_z = np.logaddexp.reduce(scores, axis=1)
        penalty = self.l1 @ abs(w - self.mean) + self.l2 @ (w - self.mean) ** 2 / 2
        return self.frequencies @ log_z + penalty, np.exp(scores - log_z[:, None])

    def iter_newton_steps(self, w):
        """Yield Newton steps, with and without near-null directions, and the orthant bounds."""
        gradient, root = self.compute_gradient_and_root(self.evaluate_objective(w)[1])
        smooth_gradient = gradient + self.l2 * (w - self.mean)
        right_derivative = np.where(
            w < self.upper, smooth_gradient + np.where(w >= self.mean, self.l1, -self.l1), np.inf
        )
        left_derivative = np.where(
            w > self.lower, smooth_gradient + np.where(w > self.mean, self.l1, -self.l1), -np.inf
        )
        subgradient = np.where(
            right_derivative < 0,
            right_derivative,
            np.where(left_derivative > 0, left_derivative, 0),
        )
        is_above_mean = (w > self.mean) | (w == self.mean) & (subgradient < 0)
        lower = np.where(
            is_above_mean & (self.l1 > 0), np.maximum(self.lower, self.mean), self.lower
        )
        upper = np.where(
            ~is_above_mean & (self.l1 > 0), np.minimum(self.upper, self.mean), self.upper
        )
        scale = np.sqrt((root * root).sum(axis=0))
        if (is_free := ((subgradient != 0) | (lower < w) & (w < upper)) & (scale > 0)).any():
            scale = scale[is_free]
            for scaled in self.solve_systems(
                root[:, is_free] / scale, subgradient[is_free] / scale
            ):
                step = 0 * w
                step[is_free] = scaled / scale
                yield step, lower, upper

    def refine_objective(self, w):
        """Return the minimum objective value found by up to four Newton steps from `w`."""
        value = self.evaluate_objective(w)[0]
        for _ in range(4):
            trials = [
                np.clip(w + length * step, *box)
                for step, *box in self.iter_newton_steps(w)
                for length in (1, 0.3, 0.03, 1e-3, 1e-5)
            ]
            best = min([w, *trials], key=lambda trial: self.evaluate_objective(trial)[0])
            previous_value, (w, value) = value, (best, self.evaluate_objective(best)[0])
            if previous_value - value < 1e-10 * max(value, 1):
                break
        return value


class SparseReference(Reference):
    """A `Reference` whose options are rows of a sparse matrix with few dense columns."""

    def subtract_observed(self, options, y):
        count = options.shape[0] // len(y)
        return options - options[(np.arange(len(y)) * count + y).repeat(count)]

    def compute_gradient_and_root(self, p):
        n, k = p.shape
        means = sparse.csr_array((p.ravel(), range(n * k), range(0, n * k + 1, k))) @ self.options
        scale = np.sqrt(p * self.frequencies[:, None]).reshape(-1, 1)
        root = (self.options - means[np.arange(n).repeat(k)]) * scale
        root = sparse.vstack([root, sparse.diags_array(np.sqrt(self.l2))], format="csc")
        return self.frequencies @ means, root

    def solve_systems(self, root, gradient):
        """Eliminate the well-conditioned sparse columns, and factorize the remainder."""
        root, gradient = sparse.csc_array(root, dtype=float), gradient.astype(float)
        is_dense = np.diff(root.indptr) >= np.diff(root.indptr).max() // 4
        dense_columns, sparse_columns = root[:, is_dense].toarray(), root[:, ~is_dense]
        step = np.zeros_like(gradient)
        for ridge in 1e-10, 1e-3:
            solve = splu(
                (
                    sparse_columns.T @ sparse_columns
                    + ridge * sparse.eye_array(sparse_columns.shape[1])
                ).tocsc()
            ).solve
            coefficients = solve(sparse_columns.T @ dense_columns)
            remainder = np.vstack(
                [dense_columns - sparse_columns @ coefficients, ridge**0.5 * coefficients]
            )
            reduced = gradient[is_dense] - gradient[~is_dense] @ coefficients
            for step[is_dense] in super().solve_systems(remainder, reduced):
                step[~is_dense] = -solve(gradient[~is_dense]) - coefficients @ step[is_dense]
                yield step


def classify_fit(draw_problem, seed):
    model, arguments, *data = draw_problem(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model.fit(*arguments)
        except SeparationError:
            return "false separation" if model.l1 or model.l2 else "separated"
    if unexpected := {warning.category for warning in caught} - {ConvergenceWarning, UserWarning}:
        return f"false warning: {unexpected}"
    if not model.report_.converged:
        return "not converged, with a warning" if caught else "false absence of a warning"
    reference = (SparseReference if sparse.issparse(data[0]) else Reference)(model, *data)
    weights = np.asarray(model.weights_, np.longdouble)
    value, tolerance = (
        reference.evaluate_objective(weights)[0],
        model.tol * max(model.objective_, 1),
    )
    if abs(value - model.objective_) > tolerance:
        return "false objective_"
    return (
        "optimal"
        if value - reference.refine_objective(weights) <= tolerance
        else "false convergence"
    )


if __name__ == "__main__":
    verdicts = Counter()
    for seed in range(*map(int, sys.argv[2:])):
        verdicts[result := classify_fit(globals()[sys.argv[1]], seed)] += 1
        if result not in ("optimal", "separated"):
            print(seed, result, flush=True)
    print(dict(verdicts))
