"""Compare L1 fits, cross-validated paths and iterative scaling with the fastest peer."""

import gzip
import time
import warnings
from functools import partial
from types import SimpleNamespace

import nltk
import numpy as np
import skglm
from liblinear import liblinearutil
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

from benchmarks import data, peers
from benchmarks.measure import format_speedup, measure_call
from maxent import CrossValidated, LogisticRegression, MaxEnt, Words

HEADER = "Work", "Ours", "Fastest peer", "Its time", "Ratio", "Target"
TIMEOUT_FACTOR = 3  # A peer's timeout, as a multiple of its time at the target speedup.
L2_VALUES = np.geomspace(1e3, 1e-2, 10)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def _fit_liblinear(X, y, tol):
    signs = np.where(np.asarray(y) == np.unique(y)[1], 1.0, -1.0)
    coefficients, bias = liblinearutil.train(
        signs, X, f"-q -s 6 -c 1 -e {tol} -B 1 -R"
    ).get_decfun()
    return SimpleNamespace(coef_=np.array(coefficients), intercept_=bias)


def _fit_glum(X, y, tol):
    glum = peers.import_peer("glum")
    model = glum.GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), l1_ratio=1)
    return model.set_params(gradient_tol=tol).fit(X, np.asarray(y) == max(y))


def _fit_skglm(X, y, tol):
    return skglm.SparseLogisticRegression(1 / len(y), tol=tol).fit(X, y)


def _fit_scikit_learn(solver, l1_ratio, X, y, tol):
    model = linear_model.LogisticRegression(l1_ratio=l1_ratio, solver=solver, max_iter=10**6)
    return model.set_params(tol=tol).fit(X, y)


def _name_solvers(l1_ratio, *solvers):
    return {f"scikit-learn {name}": partial(_fit_scikit_learn, name, l1_ratio) for name in solvers}


LASSO_SOLVERS = {"LIBLINEAR": _fit_liblinear, "skglm": _fit_skglm, **_name_solvers(1, "newton-cd")}
LOW_DIMENSION_LASSO_SOLVERS = _name_solvers(1, "newton-cd-gram") | LASSO_SOLVERS
LOW_DIMENSION_LASSO_SOLVERS |= {"glum": _fit_glum} if peers.import_peer("glum") else {}
ELASTIC_NET_SOLVERS = _name_solvers(0.5, "newton-cd", "saga")
load_binary_newsgroups = partial(data.load_newsgroups, two_classes=True)
L1_TASKS = {
    "L1, a9a": (data.load_a9a, 1, LOW_DIMENSION_LASSO_SOLVERS, 2),
    "L1, 20newsgroups in two, tf-idf": (
        partial(load_binary_newsgroups, values="tf-idf"),
        1,
        LASSO_SOLVERS,
        2,
    ),
    "L1, 20newsgroups in two, presence": (
        partial(load_binary_newsgroups, values="presence"),
        1,
        LASSO_SOLVERS,
        2,
    ),
    "Elastic net, letter": (
        data.load_letter,
        0.5,
        _name_solvers(0.5, "newton-cd-gram") | ELASTIC_NET_SOLVERS,
        10,
    ),
    "Elastic net, banking77": (data.load_banking, 0.5, ELASTIC_NET_SOLVERS, 10),
}
LASSO_COST_TASKS = {
    "5,000 x 20, 180 classes": (LogisticRegression, data.generate_many_classes, 5),
    "banking77, `Words(2)`": (partial(MaxEnt, Words(2)), data.load_banking_texts, 20),
    "banking77, counts of bigrams": (LogisticRegression, data.load_banking, 20),
    "20newsgroups, presence": (
        LogisticRegression,
        partial(data.load_newsgroups, values="presence"),
        20,
    ),
}


def compare_lasso_with_ridge(directory, is_selected):
    yield "Work", "`l2=1`", "`l1=1, l2=0`", "Times as long", "At most"
    for name, (create_model, load, max_ratio) in LASSO_COST_TASKS.items():
        if is_selected(name):
            inputs = load(directory)
            fits = (
                partial(create_model(**penalties).fit, *inputs)
                for penalties in ({}, {"l1": 1, "l2": 0})
            )
            ridge, lasso = (
                measure_call(fit_model, fit_model, _require_convergence, 2).seconds
                for fit_model in fits
            )
            target = f"{max_ratio}" + ", missed" * (lasso > max_ratio * ridge)
            yield name, f"{ridge:.2f} s", f"{lasso:.2f} s", f"**{lasso / ridge:.1f}**", target


def _require_convergence(model):
    if not model.report_.converged:
        raise AssertionError(f"The fit of {model} did not converge.")


def benchmark_l1_fits(directory, is_selected):
    yield HEADER
    for name, (load, l1, fits, target) in L1_TASKS.items():
        if is_selected(name):
            yield name, *_measure_l1_row(*load(directory), l1, fits, target)


def _measure_l1_row(X, y, l1, fits, target):
    def fit_model(**settings):
        return LogisticRegression(l1=l1, l2=1 - l1, **settings).fit(X, y)

    compute_objective = partial(
        peers.compute_objective, X=X, y=y, C=1 / (1 - l1) if l1 < 1 else np.inf, l1=l1
    )
    optimum = measure_call(partial(fit_model, tol=1e-9), list, compute_objective, repeats=0).summary
    if "skglm" in fits:
        _fit_skglm(X, y, 1e-2)  # skglm does not cache its kernels, so compile them before forking.
    return _compare_with_peers(
        fit_model, fits, X, y, lambda model: compute_objective(model) / optimum - 1, target
    )


def _compare_with_peers(fit_model, fits, X, y, compute_gap, target, repeats=3):
    maxent_run = measure_call(fit_model, fit_model, compute_gap, repeats)
    if maxent_run.summary > peers.OBJECTIVE_TOLERANCE:
        raise AssertionError(
            f"The default fit has relative objective gap {maxent_run.summary}; "
            f"expected at most {peers.OBJECTIVE_TOLERANCE}."
        )
    timeout = TIMEOUT_FACTOR * target * maxent_run.seconds + 0.5
    name, peer_run = peers.find_fastest_solver(
        fits, X, y, compute_gap, timeout=timeout, repeats=repeats * (timeout < 10)
    )
    if not peer_run:
        bound = f"over {TIMEOUT_FACTOR * target}x"
        return (
            f"{maxent_run.seconds:.3f} s",
            ", ".join(fits),
            "stopped",
            f"**{bound}**",
            f"{target}x",
        )
    return (
        f"{maxent_run.seconds:.3f} s",
        name,
        f"{peer_run.seconds:.3f} s",
        *format_speedup(peer_run.seconds / maxent_run.seconds, target),
    )


def benchmark_paths(directory, is_selected):
    yield HEADER
    for name, load in {
        "a9a": data.load_a9a,
        "letter": data.load_letter,
        "banking77": data.load_banking,
    }.items():
        if is_selected(name):
            yield name, *_measure_path_row(*load(directory))


def _measure_path_row(X, y):
    def fit_model():
        return CrossValidated(LogisticRegression(), values=L2_VALUES, cv=FOLDS).fit(X, y).model_

    def fit_peer(solver, X, y, tol):
        settings = {"solver": solver, "tol": tol, "max_iter": 10**5, "n_jobs": -1, "cv": FOLDS}
        return linear_model.LogisticRegressionCV(
            alphas=L2_VALUES, scoring="neg_log_loss", **settings
        ).fit(X, y)

    best = measure_call(
        fit_model, list, lambda model: (1 / model.l2, model.objective_), repeats=0
    ).summary
    solvers = ["newton-cholesky", "lbfgs"] if X.shape[1] < 1000 else ["newton-cg"]
    fits = {f"LogisticRegressionCV {solver}": partial(fit_peer, solver) for solver in solvers}
    return _compare_with_peers(
        fit_model,
        fits,
        X,
        y,
        lambda model: peers.compute_objective(model, X, y, best[0]) / best[1] - 1,
        5,
        1,
    )


def benchmark_iterative_scaling(directory, is_selected):
    yield "Solver", "An iteration", "NLTK's", "Ratio", "Target", "Accuracy after 100"
    (X, y), held_out = (_load_attachments(directory, split) for split in ("training", "devset"))
    warnings.simplefilter("ignore")
    # NLTK and OpenNLP have no penalty, and no weight for an unobserved feature-label pair.
    l2 = np.where(np.asarray(MaxEnt().empirical_expectation(X, y)) > 0, 0, 1e12)
    for solver in filter(is_selected, ("gis", "iis")):

        def fit_maxent(n_iterations, solver=solver):
            return MaxEnt(l2=l2, solver=solver, max_iter=n_iterations).fit(X, y)

        def fit_nltk(n_iterations, solver=solver):
            return nltk.MaxentClassifier.train(
                list(zip(X, y, strict=True)), solver, 0, max_iter=n_iterations
            )

        accuracy = fit_maxent(100).score(*held_out)
        seconds, nltk_seconds = (
            _time_iteration(fit_maxent, 100, 600),
            _time_iteration(fit_nltk, 2, 7),
        )
        yield (
            solver.upper(),
            f"{1e3 * seconds:.2f} ms",
            f"{1e3 * nltk_seconds:.0f} ms",
            *format_speedup(nltk_seconds / seconds, 100),
            f"{accuracy:.4f}",
        )


def _load_attachments(directory, split):
    (path,) = (directory / "ppattach").glob(f"{split}*")
    text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()
    rows = [line.split() for line in text.splitlines()]
    return [dict(zip("vnpm", row[1:5], strict=True)) for row in rows], [row[5] for row in rows]


def _time_iteration(fit_model, min_iterations, max_iterations):
    times = []
    for n_iterations in min_iterations, max_iterations:
        started = time.perf_counter()
        fit_model(n_iterations)
        times.append(time.perf_counter() - started)
    return (times[1] - times[0]) / (max_iterations - min_iterations)
