"""Compare `CRF` training and tagging with python-crfsuite."""

import multiprocessing
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain, count
from pathlib import Path

import numpy as np
import pycrfsuite
from scipy.special import logsumexp

from benchmarks import sequences
from benchmarks.measure import format_speedup, measure_call, measure_until_signal
from maxent import CRF
from maxent.metrics import span_scores

CRFSUITE_EQUIVALENT_SETTINGS = {"boundaries": False, "constraints": None}
# At its default minfreq, CRFsuite drops the pairs whose values sum below zero.
CRFSUITE_SETTINGS = {
    "feature.minfreq": -1e30,
    "c1": 0,
    "c2": 0.5,
    "feature.possible_transitions": True,
    "epsilon": 1e-12,
    "delta": 1e-12,
}
load_xpos = partial(sequences.load_treebank, column=4)
TASKS = {
    "CoNLL-2000 chunks, template": (sequences.load_chunks, "chunking"),
    "CoNLL-2000 chunks, dicts": (sequences.load_chunks, "dicts"),
    "CoNLL-2000 noun phrases, template": (sequences.load_noun_phrases, "basenp"),
    "CoNLL-2000 noun phrases, dicts": (sequences.load_noun_phrases, "dicts"),
    "Treebank UPOS, template": (sequences.load_treebank, "words"),
    "Treebank UPOS, dicts": (sequences.load_treebank, "dicts"),
    "Treebank XPOS, template": (load_xpos, "words"),
    "Treebank XPOS, dicts": (load_xpos, "dicts"),
    "Treebank UPOS, 100 dense values": (sequences.load_treebank, "vectors"),
}


def _load_inputs(directory, load, input_format, split="train"):
    """Return maxent's features and tokens, the peer's tokens, and the labels."""
    X, y = load(directory, split)
    if input_format == "dicts":
        return None, (X := sequences.extract_feature_dicts(X)), X, y
    if input_format == "vectors":
        X = sequences.generate_embeddings(X, y)
        keys = [f"x{i}" for i in range(100)]
        return None, X, [[dict(zip(keys, row, strict=True)) for row in x.tolist()] for x in X], y
    features = sequences.load_template(directory, input_format)
    return features, X, sequences.expand_template(features, X), y


def compute_objective(model, tokens, y):
    """Return J at the model's weights, computed in NumPy from the peer's tokens."""
    labels = {label: code for code, label in enumerate(model.classes_.tolist())}
    rows, transitions = {}, np.zeros((len(labels), len(labels)))
    for (name, *weight_labels), weight in model.weights_.items():
        if name == "transition":
            transitions[labels[weight_labels[0]], labels[weight_labels[1]]] = weight
        else:
            rows.setdefault(name, np.zeros(len(labels)))[labels[weight_labels[0]]] = weight

    def compute_scores(token):
        items = token.items() if isinstance(token, dict) else ((name, 1) for name in token)
        return sum(rows[f"{key}={v}"] if isinstance(v, str) else v * rows[key] for key, v in items)

    weights = np.asarray(model.weights_)
    total = model.l2 * (weights @ weights) / 2 + model.l1 * np.abs(weights).sum()
    for x, tags in zip(tokens, y, strict=True):
        table, path = np.array(list(map(compute_scores, x))), [labels[tag] for tag in tags]
        alpha = table[0]
        for row in table[1:]:
            alpha = np.log(np.exp(alpha - alpha.max()) @ np.exp(transitions)) + alpha.max() + row
        total += logsumexp(alpha) - table[range(len(x)), path].sum()
        total -= transitions[path[:-1], path[1:]].sum()
    return total


def train_peer(tokens, y, path="", on_loss=lambda loss: None, **settings):
    class Trainer(pycrfsuite.Trainer):
        def message(self, text):
            if text.startswith("Loss:"):
                on_loss(float(text.split()[1]))

    trainer = Trainer("lbfgs", CRFSUITE_SETTINGS | settings)
    for x, tags in zip(tokens, y, strict=True):
        trainer.append(x, tags)
    trainer.train(path)


def benchmark_training(directory, is_selected):
    yield "Work", "Labels", "Weights", "Ours", "CRFsuite", "Ratio", "Target"
    for name, (load, input_format) in TASKS.items():
        if is_selected(name):
            features, *inputs = _load_inputs(directory, load, input_format)
            stride, target = (3, 20) if input_format == "vectors" else (1, 8)
            yield (
                name,
                *_measure_training_row(features, *(part[::stride] for part in inputs), target),
            )
    if is_selected(name := "CoNLL-2000 chunks, template, l1=0.1, l2=0.2"):
        yield (
            name,
            *_measure_training_row(
                *_load_inputs(directory, sequences.load_chunks, "chunking"), 5, 0.1, 0.2
            ),
        )


def benchmark_lasso(directory, is_selected):
    yield "Work", "Labels", "Weights", "Ours", "CRFsuite", "Ratio", "Target"
    random = np.random.default_rng(0)
    codes = random.integers(0, 12, (150, 20))

    def describe_token(k):
        a, b = k + random.integers(2), 3 * k + random.integers(3)
        return {"bias": 1, "a": str(a % 10), "b": str(b % 10)}

    tokens = [list(map(describe_token, row)) for row in codes]
    generated_inputs = None, tokens, tokens, codes.astype(str).tolist()
    features, *inputs = _load_inputs(directory, sequences.load_treebank, "dicts")
    tasks = {
        "3,000 generated tokens": (generated_inputs, (1, 0.1, 0.01)),
        "A quarter of treebank UPOS, dicts": (
            (features, *(part[::4] for part in inputs)),
            (1, 0.1),
        ),
    }
    for task, (arguments, penalties) in tasks.items():
        for l1 in penalties:
            if is_selected(name := f"{task}, l1={l1}"):
                yield name, *_measure_training_row(*arguments, 1, l1, 0.0)


def _measure_training_row(features, X, tokens, y, target, l1=0.0, l2=1.0):
    def fit_model():
        return CRF(features, l1=l1, l2=l2, **CRFSUITE_EQUIVALENT_SETTINGS).fit(X, y)

    def summarize_model(model):
        return compute_objective(model, tokens, y), len(model.classes_), len(model.weights_)

    def train_to_target(signal_done):
        train_peer(
            tokens,
            y,
            on_loss=lambda loss: loss <= target_objective and signal_done(),
            c1=l1,
            c2=l2 / 2,
        )

    maxent_run = measure_call(fit_model, fit_model, summarize_model)
    target_objective, n_labels, n_weights = maxent_run.summary
    if peer_run := measure_until_signal(
        train_to_target, 3 * target * maxent_run.seconds if l1 else None
    ):
        outcome = (
            f"{peer_run.seconds:.1f} s",
            *format_speedup(peer_run.seconds / maxent_run.seconds, target),
        )
    else:
        outcome = "stopped", f"**over {3 * target}x**", f"{target}x"
    return str(n_labels), f"{n_weights:,}", f"{maxent_run.seconds:.2f} s", *outcome


def benchmark_memory(directory, is_selected):
    yield "Work", "Ours", "CRFsuite"
    for name in filter(is_selected, TASKS):
        # A new interpreter avoids the heap fragmentation caused by earlier rows.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            maxent_megabytes, peer_megabytes = pool.submit(
                _measure_peak_memory, directory, name
            ).result()
        yield (
            name,
            f"{maxent_megabytes:.0f} MB"
            + ("" if maxent_megabytes <= peer_megabytes else ", missed"),
            f"{peer_megabytes:.0f} MB",
        )


def _measure_peak_memory(directory, name):
    features, X, tokens, y = _load_inputs(directory, *TASKS[name])
    iterations = count(1)

    def fit_model():
        return CRF(features, **CRFSUITE_EQUIVALENT_SETTINGS).fit(X, y)

    def fill_history(signal_done):
        train_peer(tokens, y, on_loss=lambda loss: next(iterations) > 7 and signal_done())

    maxent_run = measure_call(fit_model, fit_model, lambda _: None, repeats=0)
    return maxent_run.megabytes, measure_until_signal(fill_history).megabytes


def benchmark_tagging(directory, is_selected):
    yield (
        "Work",
        "Accuracy",
        "Span F1",
        "CRFsuite",
        "Corpus",
        "Ratio",
        "Target",
        "One a call",
        "Ratio",
        "Target",
    )
    for name, (load, input_format) in TASKS.items():
        if is_selected(name) and input_format != "vectors":
            yield (
                name,
                *_measure_tagging_row(
                    *(
                        _load_inputs(directory, load, input_format, split)
                        for split in ("train", "test")
                    )
                ),
            )


def _measure_tagging_row(train, test):
    (features, X, tokens, y), (_, X_test, test_tokens, y_test) = train, test
    model, tagger = CRF(features).fit(X, y), pycrfsuite.Tagger()
    with tempfile.TemporaryDirectory() as temp_directory:
        # Tagging time depends on which weights exist, not on their values.
        train_peer(tokens, y, path := str(Path(temp_directory) / "model"), max_iterations=10)
        tagger.open(path)
    calls = (
        lambda: [tagger.tag(x) for x in test_tokens],
        lambda: model.predict(X_test),
        lambda: [model.predict([x]) for x in X_test],
    )
    peer_seconds, corpus_seconds, single_seconds = (
        min(timeit.repeat(call, number=1, repeat=4)[1:]) / len(X_test) for call in calls
    )
    has_spans = "B-NP" in chain.from_iterable(y_test)
    return (
        f"{100 * model.score(X_test, y_test):.2f}",
        f"{100 * span_scores(y_test, model.predict(X_test)).f1:.2f}" if has_spans else "",
        f"{1e6 * peer_seconds:.0f} µs",
        f"{1e6 * corpus_seconds:.1f} µs",
        *format_speedup(peer_seconds / corpus_seconds, 3),
        f"{1e6 * single_seconds:.1f} µs",
        *format_speedup(peer_seconds / single_seconds, 1.5),
    )


def benchmark_size_scaling(directory, is_selected):
    yield "Tokens", "Labels", "Length", "Weights", "Iterations", "Time", "Memory"
    features = sequences.load_template(directory, "words")
    for shape in (200_000, 20, 25), (2_000_000, 20, 25), (200_000, 200, 25), (200_000, 20, 2_500):
        if is_selected(str(shape)):
            fit_model = partial(CRF(features).fit, *sequences.generate_sequences(*shape))
            warm_up = partial(CRF(features).fit, *sequences.generate_sequences(20_000, *shape[1:]))
            run = measure_call(
                fit_model,
                warm_up,
                lambda model: (len(model.weights_), model.report_.n_iter),
                repeats=0,
            )
            sizes = (f"{size:,}" for size in (*shape, *run.summary))
            yield *sizes, f"{run.seconds:.1f} s", f"{run.megabytes:.0f} MB"
