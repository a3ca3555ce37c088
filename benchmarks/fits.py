"""Compare end-to-end fits with default settings against the fastest peer."""

from functools import partial
from types import SimpleNamespace

import nltk
import numpy as np
from sklearn.feature_extraction import DictVectorizer

from benchmarks import data, peers
from benchmarks.measure import format_speedup, measure_call
from maxent import LogisticRegression, MaxEnt, per_label

NLTK_TIMEOUT_FACTOR = 100  # NLTK's timeout, as a multiple of maxent's time.

HEADER = "Work", "Ours", "Fastest peer", "Its time", "Ratio", "Target", "Our memory", "Its memory"
TABLE_TASKS = {
    "Dense, two classes, generated": (lambda directory: data.generate_dense(500_000, 100), 8),
    "letter": (data.load_letter, 8),
    "banking77, words and pairs": (data.load_banking, 5),
    "20newsgroups, tf-idf": (partial(data.load_newsgroups, values="tf-idf"), 5),
    "20newsgroups, presence": (partial(data.load_newsgroups, values="presence"), 5),
    "a9a": (data.load_a9a, 3),
    "20newsgroups in two, tf-idf": (
        partial(data.load_newsgroups, values="tf-idf", two_classes=True),
        3,
    ),
    "20newsgroups in two, presence": (
        partial(data.load_newsgroups, values="presence", two_classes=True),
        3,
    ),
    "20newsgroups in two, counts": (
        partial(data.load_newsgroups, values="counts", two_classes=True),
        3,
    ),
}
FUNCTION_TASKS = {
    "ppattach": (data.load_ppattach, data.extract_attachment_features),
    "names": (data.load_names, data.extract_name_features),
    "banking77": (data.load_banking_texts, data.extract_query_features),
}


def benchmark_tables(directory, is_selected):
    yield HEADER
    for name, (load, target) in TABLE_TASKS.items():
        if is_selected(name):
            X, y = load(directory)
            yield _measure_table_row(f"{name}: {X.shape[0]:,} x {X.shape[1]:,}", X, y, target)


def _measure_table_row(name, X, y, target):
    def fit_model(**settings):
        return LogisticRegression(**settings).fit(X, y)

    compute_objective = partial(peers.compute_objective, X=X, y=y)
    return _compare_with_peer(
        name,
        *_measure_maxent(fit_model, compute_objective),
        target,
        partial(peers.find_fastest_l2_solver, X, y),
    )


def benchmark_functions(directory, is_selected):
    yield *HEADER, "Ratio to NLTK (target 50x)"
    for name, (load, features) in FUNCTION_TASKS.items():
        if is_selected(name):
            yield _measure_function_row(name, features, *load(directory))


def _measure_function_row(name, features, inputs, y):
    def encode(vectorizer=None):
        X = (vectorizer or DictVectorizer(sort=False)).fit_transform(map(features, inputs))
        X.indices, X.indptr = X.indices.astype("i4"), X.indptr.astype("i4")  # For liblinear.
        return X

    def fit_model(**settings):
        return MaxEnt(per_label(features), **settings).fit(inputs, y)

    def compute_objective(model):
        names = vectorizer.feature_names_
        coefficients = [[model.weights_[name, label] for name in names] for label in np.unique(y)]
        return peers.compute_objective(
            SimpleNamespace(coef_=np.array(coefficients), intercept_=0), X, y
        )

    def fit_nltk():
        return nltk.MaxentClassifier.train(
            list(zip(map(features, inputs), y, strict=True)), trace=0
        )

    X = encode(vectorizer := DictVectorizer(sort=False))
    maxent_run, optimum = _measure_maxent(fit_model, compute_objective)
    C = 2.0 if len(set(y)) == 2 else 1.0  # One weight vector at half the penalty equals two.
    row = _compare_with_peer(
        name,
        maxent_run,
        optimum,
        3,
        partial(peers.find_fastest_l2_solver, X, y, C=C, intercept=False, encode=encode),
    )
    nltk_run = measure_call(
        fit_nltk, list, lambda _: None, repeats=0, timeout=NLTK_TIMEOUT_FACTOR * maxent_run.seconds
    )
    return (
        *row,
        f"{nltk_run.seconds / maxent_run.seconds:.0f}x"
        if nltk_run
        else f"over {NLTK_TIMEOUT_FACTOR}x",
    )


def _measure_maxent(fit_model, compute_objective):
    optimum = measure_call(
        partial(fit_model, tol=1e-10), list, compute_objective, repeats=0
    ).summary
    maxent_run = measure_call(fit_model, fit_model, compute_objective)
    if maxent_run.summary - optimum > peers.OBJECTIVE_TOLERANCE * max(optimum, 1):
        raise AssertionError(
            f"The default fit has objective {maxent_run.summary}; expected at most {optimum} "
            f"within relative tolerance {peers.OBJECTIVE_TOLERANCE}."
        )
    return maxent_run, optimum


def _compare_with_peer(name, maxent_run, optimum, target, find_peer):
    peer_name, peer_run = find_peer(optimum)
    return (
        name,
        f"{maxent_run.seconds:.3f} s",
        peer_name,
        f"{peer_run.seconds:.3f} s",
        *format_speedup(peer_run.seconds / maxent_run.seconds, target),
        f"{maxent_run.megabytes:.0f} MB",
        f"{peer_run.megabytes:.0f} MB",
    )
