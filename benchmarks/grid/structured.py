"""Grid rows for choices, distributions, sequences and graphs."""

import os
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pycrfsuite
import xlogit
from nltk.probability import LidstoneProbDist
from nltk.tag.hmm import HiddenMarkovModelTrainer
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from benchmarks import chains, choices, peers, sequences
from benchmarks.grid.cells import (
    CALLS,
    HEADER,
    RecordedTime,
    create_pickle_calls,
    measure_row,
    time_calls,
)
from benchmarks.measure import measure_until_signal
from maxent import CRF, HMM, ConditionalLogit, Distribution, Graph, GraphCRF, per_label


def _measure_choice_row(name, convert, n_sets, n_alternatives, n_columns):
    table, y, groups, alternatives, _ = choices.generate_choices(n_sets, n_alternatives, n_columns)
    X, values, names = convert(table), table.to_numpy(), list(table)
    maxent_model, peer_model = ConditionalLogit().fit(X, y, groups), xlogit.MultinomialLogit()

    def fit_peer(tol, **settings):
        settings = {"skip_std_errs": True, "tol_opts": {"ftol": tol}} | settings
        peer_model.fit(X, y, names, alternatives, groups, verbose=0, **settings)
        return peer_model.coeff_

    def reaches_optimum(tol):
        log_probabilities = log_softmax((values @ fit_peer(tol)).reshape(n_sets, -1), axis=1)
        return -log_probabilities.ravel() @ y <= maxent_model.objective_ * (
            1 + peers.OBJECTIVE_TOLERANCE
        )

    def create_predict_call(rows, **settings):
        arguments = X[rows], names, alternatives[rows], groups[rows]
        return partial(peer_model.predict, *arguments, verbose=0, **settings)

    tol, first_set = (
        next(filter(reaches_optimum, [1, 0.1, *peers.TOLERANCES])),
        slice(n_alternatives),
    )
    standard_error_settings = {
        "init_coeff": peer_model.coeff_,
        "maxiter": 1,
        "skip_std_errs": False,
    }
    calls = {
        "fit": [partial(maxent_model.fit, X, y, groups), partial(fit_peer, tol)],
        "predict": [partial(maxent_model.predict, X, groups), create_predict_call(slice(None))],
        "predict_proba": [
            partial(maxent_model.predict_proba, X, groups),
            create_predict_call(slice(None), return_proba=True),
        ],
        "predict_log_proba": [partial(maxent_model.predict_log_proba, X, groups)],
        "One input": [
            partial(maxent_model.predict_proba, X[first_set], groups[first_set]),
            create_predict_call(first_set, return_proba=True),
        ],
        "summary": [
            partial(maxent_model.summary, X, y, groups=groups),
            partial(fit_peer, tol, **standard_error_settings),
        ],
        "explain": [partial(maxent_model.explain, X[first_set])],
    }
    return measure_row(name, "xlogit", maxent_model, calls, create_pickle_calls(peer_model))


def _measure_distribution_row(name, n_points, n_features):
    random = np.random.default_rng(1)
    X = random.standard_normal((n_points, n_features))
    targets = softmax(X @ random.normal(0, 1 / np.sqrt(n_features), n_features)) @ X
    maxent_model = Distribution().fit(X, targets)

    def evaluate_dual(weights):
        log_z = logsumexp(scores := X @ weights)
        return log_z - weights @ targets, np.exp(scores - log_z) @ X - targets

    def fit_peer(tol):
        return minimize(
            evaluate_dual, np.zeros(n_features), jac=True, method="L-BFGS-B", tol=tol
        ).fun

    tol = next(
        tol
        for tol in peers.TOLERANCES
        if fit_peer(tol) <= maxent_model.objective_ * (1 + peers.OBJECTIVE_TOLERANCE)
    )
    return measure_row(
        name,
        "SciPy",
        maxent_model,
        {"fit": [partial(maxent_model.fit, X, targets), partial(fit_peer, tol)]},
    )


def benchmark_choice_models(directory, is_selected):
    yield HEADER
    input_types = {
        "array": lambda table: table.to_numpy().copy(),
        "pandas": pd.DataFrame,
        "Polars": pl.from_pandas,
    }
    for shape in (300, 3, 5), (30_000, 5, 10), (1_000, 200, 10):
        for input_type, convert in list(input_types.items())[: 1 if shape[1] > 100 else 3]:
            if is_selected(
                name := "`ConditionalLogit`, {}: {:,} sets of {}".format(input_type, *shape)
            ):
                yield _measure_choice_row(name, convert, *shape)
    for shape in (100, 3), (200_000, 20):
        if is_selected(name := "`Distribution`: {:,} points, {} means".format(*shape)):
            yield _measure_distribution_row(name, *shape)


def _create_maxent_calls(model, X, y):
    calls = {name: [partial(getattr(model, name), X)] for name in CALLS[1:4]}
    calls["fit"], calls["explain"] = [partial(model.fit, X, y)], [partial(model.explain, X[0])]
    return calls | {"One input": [partial(model.predict, X[:1])]}


def _measure_chain_row(name, features, X, y, extract_tokens, as_graphs=False):
    """``extract_tokens(X)`` builds CRFsuite's input, and is timed only for feature functions."""
    maxent_model, tagger = CRF(features, **chains.CRFSUITE_EQUIVALENT_SETTINGS), pycrfsuite.Tagger()
    inputs = X
    if as_graphs:  # A path graph is equivalent to a chain.
        maxent_model, inputs = GraphCRF(), [Graph(x, list(pairwise(range(len(x))))) for x in X]
    calls = _create_maxent_calls(maxent_model.fit(inputs, y), inputs, y)
    timeout = 5 * time_calls(calls["fit"][0])[0] + 1
    precomputed_tokens = None if hasattr(features, "function") else extract_tokens(X)

    def get_tokens(n=None):
        return extract_tokens(X[:n]) if precomputed_tokens is None else precomputed_tokens[:n]

    def train_to_target(signal_done):
        chains.train_peer(
            get_tokens(), y, on_loss=lambda loss: loss <= maxent_model.objective_ and signal_done()
        )

    def generate_marginals():
        for x in get_tokens():
            tagger.set(x)
            yield [[tagger.marginal(label, t) for label in labels] for t in range(len(x))]

    run = measure_until_signal(train_to_target, timeout)
    with tempfile.TemporaryDirectory() as temp_directory:
        chains.train_peer(
            get_tokens(), y, path := os.path.join(temp_directory, "model"), max_iterations=3
        )
        tagger.open(path)
        labels, content = tagger.labels(), Path(path).read_bytes()
    calls["fit"].append(RecordedTime(run.seconds) if run else RecordedTime(timeout, stopped=True))
    calls["predict"].append(lambda: list(map(tagger.tag, get_tokens())))
    calls["predict_proba"].append(lambda: list(generate_marginals()))
    calls["One input"].append(lambda: tagger.tag(get_tokens(1)[0]))
    functions = {} if precomputed_tokens else {"features": features}
    # CRFsuite writes its file during training, so it has no save call to compare.
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        file_calls = None, lambda _: pycrfsuite.Tagger().open(file.name)
        return measure_row(name, "CRFsuite", maxent_model, calls, file_calls, **functions)


def _extract_context_features(x, t):
    return {"word": x[t][0], "before": x[t - 1][0] if t else "", "end": x[t][0][-2:]}


def _extract_feature_dicts(X):
    return [[_extract_context_features(x, t) for t in range(len(x))] for x in X]


def _smooth_counts(counts, n_bins):
    return LidstoneProbDist(counts, 0.1, n_bins)


def _measure_hmm_row(name, X, y):
    pairs = [list(zip(*pair, strict=True)) for pair in zip(X, y, strict=True)]
    fit_peer = partial(HiddenMarkovModelTrainer().train_supervised, pairs, _smooth_counts)
    maxent_model, peer_model = HMM().fit(X, y), fit_peer()
    calls = _create_maxent_calls(maxent_model, X, y)
    calls["fit"].append(fit_peer)
    calls["predict"].append(lambda: list(map(peer_model.best_path, X)))
    calls["One input"].append(partial(peer_model.best_path, X[0]))
    return measure_row(name, "NLTK", maxent_model, calls, create_pickle_calls(peer_model))


def benchmark_sequence_models(directory, is_selected):
    yield HEADER
    template = sequences.load_template(directory, "words")
    for n_tokens, length in (1_000, 20), (100_000, 20), (100_000, 2), (100_000, 50_000):
        X, y = sequences.generate_sequences(n_tokens, 8, length)
        y, size = [list(map(str, labels)) for labels in y], f"{len(X):,} of {length:,} tokens"
        vectors, keys = sequences.generate_embeddings(X, y), [f"x{i}" for i in range(20)]

        def convert_to_dicts(X, keys=keys):
            return [[dict(zip(keys, vector, strict=True)) for vector in x.tolist()] for x in X]

        input_types = {
            "dicts": (None, _extract_feature_dicts(X), list),
            "template": (template, X, partial(sequences.expand_template, template)),
            "function": (per_label(_extract_context_features), X, _extract_feature_dicts),
            "arrays": (None, [x[:, :20].copy() for x in vectors], convert_to_dicts),
        }
        for input_type, (features, inputs, extract_tokens) in list(input_types.items())[
            : 4 if length == 20 else 2
        ]:
            if is_selected(name := f"`CRF`, {input_type}: {size}"):
                yield _measure_chain_row(name, features, inputs, y, extract_tokens)
        if length == 20 and is_selected(name := f"`HMM`: {size}"):
            yield _measure_hmm_row(name, [[word for (word,) in x] for x in X], y)
        if length == 20 and is_selected(name := f"`GraphCRF`, paths: {size}"):
            yield _measure_chain_row(name, None, _extract_feature_dicts(X), y, list, as_graphs=True)
        if length == 20 and is_selected(name := f"`GraphCRF`, trees: {size}"):
            trees = [
                Graph(x, [(t // 2, t) for t in range(1, length)]) for x in _extract_feature_dicts(X)
            ]
            yield measure_row(
                name,
                "",
                maxent_model := GraphCRF().fit(trees, y),
                _create_maxent_calls(maxent_model, trees, y),
            )
