"""Adapters for peer libraries, and the search for the fastest solver that reaches the optimum."""

import sys
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from benchmarks.measure import measure_call

OBJECTIVE_TOLERANCE = 1e-6
TOLERANCES = [10 ** (-power / 2) for power in range(4, 21)]


@cache
def import_peer(module_name):
    """Return a peer's module. If the import fails, print a message and return None."""
    try:
        return import_module(module_name)
    except ImportError as error:
        print(f"Skipping the peer {module_name}: {error}", file=sys.stderr)
        return None


def compute_objective(model, X, y, C=1.0, l1=0.0):
    """Compute the objective J from a model's coefficients, independently of every library."""
    scores = X @ np.atleast_2d(model.coef_).T + model.intercept_
    if scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    observed = scores[np.arange(len(scores)), np.unique(y, return_inverse=True)[1]]
    penalty = np.sum(np.square(model.coef_)) / (2 * C) + l1 * np.sum(np.abs(model.coef_))
    return np.sum(logsumexp(scores, axis=1) - observed) + penalty


def create_scikit_learn_model(solver, tol, C, intercept, max_iter=100_000):
    # liblinear penalizes the intercept; a large intercept_scaling makes that negligible. It is
    # deprecated but fastest on some rows, so it is included until scikit-learn 1.12 removes it.
    scaling = {"intercept_scaling": 100} if solver == "liblinear" else {}
    return LogisticRegression(
        alpha=1 / C, fit_intercept=intercept, solver=solver, tol=tol, max_iter=max_iter, **scaling
    )


def fit_scikit_learn(solver, X, y, tol, C, intercept):
    return create_scikit_learn_model(solver, tol, C, intercept).fit(X, y)


def fit_glum(solver, X, y, tol, C, intercept):
    model = import_peer("glum").GeneralizedLinearRegressor(
        family="binomial", alpha=1 / C / len(y), l1_ratio=0, fit_intercept=intercept, solver=solver
    )
    return model.set_params(gradient_tol=tol, max_iter=10_000).fit(X, np.asarray(y) == max(y))


def fit_liblinear(solver_type, X, y, tol, C, intercept):
    signs = np.where(np.asarray(y) == np.unique(y)[1], 1.0, -1.0)
    options = f"-q -s {solver_type} -c {C} -e {tol}" + " -B 1 -R" * intercept
    coefficients, bias = (
        import_peer("liblinear.liblinearutil").train(signs, X, options).get_decfun()
    )
    return SimpleNamespace(coef_=np.array(coefficients), intercept_=bias)


def list_peer_solvers(X, y, intercept):
    """Map the name of each solver that supports the data to its fit, likely fastest first."""
    n_labels = len(np.unique(y))
    is_small = X.shape[1] * (1 if n_labels == 2 else n_labels) <= 3000
    solvers = ["newton-cholesky", "newton-cd-gram"] * is_small
    solvers += ["newton-cg", "lbfgs", "newton-cd", "sag", "saga"]
    peers = {f"scikit-learn {name}": partial(fit_scikit_learn, name) for name in solvers}
    if n_labels == 2:
        peers["scikit-learn liblinear"] = partial(fit_scikit_learn, "liblinear")
        if intercept and import_peer("glum"):
            peers |= {
                f"glum {name}": partial(fit_glum, name)
                for name in ["irls-ls"] * is_small + ["lbfgs"]
            }
        if intercept and sparse.issparse(X) and import_peer("liblinear.liblinearutil"):
            peers["LIBLINEAR"] = partial(fit_liblinear, 0)
    return peers


def find_fastest_l2_solver(X, y, optimum, C=1.0, intercept=True, encode=None):
    """Run `find_fastest_solver` with an L2 penalty. If given, `encode` builds X and is timed."""
    peers = list_peer_solvers(X, y, intercept).items()
    fits = {name: partial(fit, C=C, intercept=intercept) for name, fit in peers}
    return find_fastest_solver(
        fits, X, y, lambda model: compute_objective(model, X, y, C) / optimum - 1, encode
    )


def find_fastest_solver(
    fits, X, y, compute_gap, encode=None, timeout=None, repeats=3, tolerances=TOLERANCES
):
    """Return the name and measurement of the fastest ``fit(X, y, tol)`` that reaches the optimum.

    Each solver's `tol` is decreased until ``compute_gap(model) <= OBJECTIVE_TOLERANCE``, or until
    it is clearly slower than the fastest so far. Until one succeeds, `timeout` seconds apply.
    """
    best_name, best_run = None, None
    warm_up_indices = np.concatenate(
        [np.flatnonzero(np.asarray(y) == label)[:5] for label in np.unique(y)]
    )
    for name, fit in fits.items():
        for tol in tolerances:
            measure_fit = partial(
                measure_call,
                lambda fit=fit, tol=tol: fit(encode() if encode else X, y, tol),
                lambda fit=fit: fit(X[warm_up_indices], np.asarray(y)[warm_up_indices], 1e-2),
                compute_gap,
            )
            if not (
                trial_run := measure_fit(
                    repeats=0, timeout=1.5 * best_run.seconds + 0.05 if best_run else timeout
                )
            ):
                break
            if trial_run.summary <= OBJECTIVE_TOLERANCE:
                timed_run = measure_fit(repeats=repeats) if repeats else trial_run
                print(f"    {name}, tol={tol:.0e}: {timed_run.seconds:.3f} s", file=sys.stderr)
                if not best_run or timed_run.seconds < best_run.seconds:
                    best_name, best_run = f"{name}, tol={tol:.0e}", timed_run
                break
    return best_name, best_run
