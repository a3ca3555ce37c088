"""Compare naive Bayes with scikit-learn, the HMM with NLTK, and graphs with chains and NumPy."""

import time
from functools import partial
from itertools import chain

import numpy as np
from nltk.probability import LidstoneProbDist
from nltk.tag.hmm import HiddenMarkovModelTrainer
from sklearn.naive_bayes import MultinomialNB

from benchmarks import data, sequences
from benchmarks.measure import format_speedup, measure_call
from maxent import CRF, HMM, Graph, GraphCRF, NaiveBayes
from tests.reference_propagation import beliefs, grid


def _measure_with_warm_up(call, summarize=np.asarray, repeats=3):
    return measure_call(call, call if repeats else list, summarize, repeats)


def _time_naive_bayes(directory):
    X, y = data.load_newsgroups(directory, "counts")
    maxent_run, baseline_run = (
        _measure_with_warm_up(
            lambda estimator_class=estimator_class: estimator_class().fit(X, y).predict(X)
        )
        for estimator_class in (NaiveBayes, MultinomialNB)
    )
    assert (maxent_run.summary == baseline_run.summary).all()
    return maxent_run.seconds, baseline_run.seconds


def _time_hmm(directory):
    (X, y), (X_test, y_test) = (
        sequences.load_treebank(directory, part) for part in ("train", "test")
    )
    X, X_test = ([[word for (word,) in x] for x in sentences] for sentences in (X, X_test))
    pairs = [list(zip(*pair, strict=True)) for pair in zip(X, y, strict=True)]

    def compute_accuracy(tags):
        return np.mean(np.array(list(chain(*tags))) == list(chain(*y_test)))

    def run_nltk():
        tagger = HiddenMarkovModelTrainer().train_supervised(
            pairs, lambda counts, bins: LidstoneProbDist(counts, 0.1, bins)
        )
        return [tagger.best_path(x) for x in X_test]

    maxent_run, baseline_run = (
        _measure_with_warm_up(lambda: HMM().fit(X, y).predict(X_test), compute_accuracy),
        _measure_with_warm_up(run_nltk, compute_accuracy, 0),
    )
    assert maxent_run.summary > baseline_run.summary - 0.005
    return maxent_run.seconds, baseline_run.seconds


def _time_trees(directory):
    words, y = sequences.load_treebank(directory, "train")
    X, heads = (
        sequences.extract_feature_dicts(words),
        sequences.load_treebank(directory, "train", column=6)[1],
    )
    trees = [
        Graph(x, [(int(head) - 1, t) for t, head in enumerate(head_indices) if head != "0"])
        for x, head_indices in zip(X, heads, strict=True)
    ]

    def measure_seconds_per_pass(estimator_class, inputs):
        times = []
        estimator_class(callback=lambda _: times.append(time.perf_counter())).fit(inputs, y)
        return np.mean(np.diff(times))

    return tuple(
        _measure_with_warm_up(partial(measure_seconds_per_pass, *arguments), float, 1).summary
        for arguments in ((GraphCRF, trees), (CRF, X))
    )


def _time_propagation(n_labels, directory):
    random, edges = np.random.default_rng(0), grid(256, 256)
    nodes, table = random.normal(size=(256**2, n_labels)), random.normal(0, 0.4, (n_labels,) * 2)
    weights = {("transition", *label_pair): value for label_pair, value in np.ndenumerate(table)}
    model, graph = GraphCRF.from_weights(weights), Graph(np.empty((len(nodes), 0)), edges)
    maxent_run = _measure_with_warm_up(lambda: model.predict_proba([graph], [nodes])[0])
    baseline_run = _measure_with_warm_up(partial(beliefs, nodes, edges, table))
    assert np.allclose(maxent_run.summary, baseline_run.summary, atol=1e-6)
    return maxent_run.seconds, baseline_run.seconds


def benchmark_against_baselines(directory, is_selected):
    yield "Work", "Ours", "Baseline", "Its time", "Ratio", "Target"
    for label, measure_times, baseline, target in [
        ("`NaiveBayes`, fit and predict: 20newsgroups", _time_naive_bayes, "scikit-learn", 1),
        ("`HMM`, fit and tag", _time_hmm, "NLTK", 50),
        ("`GraphCRF`, a pass over dependency trees", _time_trees, "Our `CRF`", 0.34),
        ("Loopy propagation, 256 x 256, 2 labels", partial(_time_propagation, 2), "NumPy", 5),
        ("Loopy propagation, 256 x 256, 8 labels", partial(_time_propagation, 8), "NumPy", 5),
    ]:
        if is_selected(label):
            maxent_seconds, baseline_seconds = measure_times(directory)
            yield (
                label,
                f"{maxent_seconds:.3f} s",
                baseline,
                f"{baseline_seconds:.3f} s",
                *format_speedup(baseline_seconds / maxent_seconds, target),
            )


def benchmark_graph_scaling(directory, is_selected):
    yield "Graph", "Edges", "Fit", "Its memory", "`predict_proba`"
    random = np.random.default_rng(0)
    for name, edges in [
        *(("One tree", np.c_[random.integers(np.r_[1:n]), 1:n]) for n in (10**5, 10**6)),
        *(("One grid", grid(n, n)) for n in (224, 708)),
    ]:
        if is_selected(name):
            nodes = random.normal(size=(edges.max() + 1, 5))
            X, y = (
                [Graph(nodes, edges)],
                [(nodes[:, :3] + random.gumbel(size=(len(nodes), 3))).argmax(axis=1)],
            )
            fit_run = _measure_with_warm_up(partial(GraphCRF().fit, X, y), lambda model: model, 1)
            seconds = _measure_with_warm_up(
                partial(fit_run.summary.predict_proba, X), len, 1
            ).seconds
            yield (
                name,
                f"{len(edges):,}",
                f"{fit_run.seconds:.2f} s",
                f"{fit_run.megabytes:.0f} MB",
                f"{seconds:.2f} s",
            )
