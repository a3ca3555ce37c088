"""`CRF` is compared with brute-force enumeration and CRFsuite, and tested on edge cases."""

import itertools
import math
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from maxent import CRF, MaxEnt, SeparationError, per_label, per_transition


def extract_token_features(x, t):
    return {"word": x[t][0], "size": x[t][1], "vec": np.array([x[t][1] ** 2, t])}


def extract_transition_features(x, t):
    return {"same": x[t][0] == x[t - 1][0], "rise": x[t][1] - x[t - 1][1]}


def extract_joint_features(x, t, previous, label):
    return {"stay": x[t][1] * (previous == label), "open": previous is None and label == "a"}


def is_transition_allowed(previous, label):
    return (previous, label) not in {("a", "b"), (None, "c")}


class BruteForceCRF:
    """A reference CRF that enumerates all paths with the token, transition and joint features."""

    def __init__(self, has_transition_features, boundaries, constraints, labels):
        self.has_transition_features, self.boundaries, self.labels = (
            has_transition_features,
            boundaries,
            labels,
        )
        self.is_allowed = constraints or (lambda previous, label: True)

    def compute_features(self, x, y):
        feature_totals = Counter()
        for t, label in enumerate(y):
            previous, (word, size) = y[t - 1] if t else None, x[t]
            for name, value in (
                (f"word={word}", 1),
                ("size", size),
                ("vec[0]", size**2),
                ("vec[1]", t),
            ):
                feature_totals[name, label] += value
            if t:
                feature_totals["transition", previous, label] += 1
            if self.has_transition_features:
                feature_totals.update(extract_joint_features(x, t, previous, label))
                feature_totals.update(
                    {
                        (k, previous, label): v
                        for k, v in extract_transition_features(x, t).items()
                        if t
                    }
                )
        if y and self.boundaries:
            feature_totals.update([("<start>", y[0]), ("<end>", y[-1])])
        return feature_totals

    def compute_log_probabilities(self, x, weights, known=None, offset=None):
        paths = itertools.product(self.labels, repeat=len(x))
        scores = {
            y: sum(
                weights.get(name, 0) * value for name, value in self.compute_features(x, y).items()
            )
            + sum(offset[t][self.labels.index(y[t])] for t in range(len(x)) if offset is not None)
            for y in paths
            if all(map(self.is_allowed, (None, *y), y, strict=False)) and is_consistent(y, known)
        }
        log_z = logsumexp(list(scores.values()))
        return {y: score - log_z for y, score in scores.items()}

    def compute_objective(self, X, y, frequencies, weights):
        value, gradient = sum(w * w for w in weights.values()) / 2, Counter(weights)
        for x, labels, frequency in zip(X, y, frequencies, strict=True):
            all_log_ps = self.compute_log_probabilities(x, weights)
            consistent_log_ps = self.compute_log_probabilities(x, weights, labels)
            value -= frequency * logsumexp([all_log_ps[path] for path in consistent_log_ps])
            for path, log_p in all_log_ps.items():
                coefficient = frequency * (
                    math.exp(log_p) - math.exp(consistent_log_ps.get(path, -np.inf))
                )
                gradient.update(
                    {k: coefficient * v for k, v in self.compute_features(x, path).items()}
                )
        return value, np.array([gradient[name] for name in weights])


def is_consistent(path, known):
    pairs = zip(path, known, strict=True) if known else ()
    return all(allowed is None or label in allowed for label, allowed in pairs)


def draw_problem(data, partial):
    """Return a model, its brute-force reference, their training data and the random generator."""
    rng = np.random.default_rng(data.draw(st.integers(0, 10_000)))
    has_transition_features, boundaries = data.draw(st.booleans()), data.draw(st.booleans())
    constraints = data.draw(st.sampled_from([None, is_transition_allowed]))
    brute_force = BruteForceCRF(has_transition_features, boundaries, constraints, ["a", "b", "c"])
    X = [
        [(str(rng.choice(list("uvw"))), float(rng.integers(-2, 3))) for _ in range(length)]
        for length in (3, *rng.integers(0, 5, 5))
    ]
    y = [["b", "c", "a"]]
    for x in X[1:]:
        paths = list(brute_force.compute_log_probabilities(x, {}))
        y.append(
            [
                [label, None, {label, "c"}][rng.integers(3) * partial]
                for label in paths[rng.integers(len(paths))]
            ]
        )
    model = CRF(
        [
            per_label(extract_token_features),
            *[per_transition(extract_transition_features), extract_joint_features]
            * has_transition_features,
        ],
        pairs=data.draw(st.sampled_from(["seen", "all"])),
        boundaries=boundaries,
        constraints=constraints,
    )
    return model, brute_force, X, y, rng


@pytest.mark.parametrize("partial", [False, True])
@given(data=st.data())
def test_objective_and_optimum_match_enumeration(partial, data):
    model, brute_force, X, y, rng = draw_problem(data, partial)
    frequencies = np.append(1, rng.integers(0, 4, len(X) - 1)) / 2
    objective = model.objective(X, y, frequencies)
    weights, direction = rng.normal(size=(2, len(objective.names)))

    def evaluate_reference(vector):
        return brute_force.compute_objective(
            X, y, frequencies, dict(zip(objective.names, vector, strict=True))
        )

    for actual, expected in zip(objective(weights), evaluate_reference(weights), strict=True):
        assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)
    central_difference = (
        objective(weights + 1e-6 * direction)[1] - objective(weights - 1e-6 * direction)[1]
    ) / 2e-6
    assert_allclose(objective.hessp(weights, direction), central_difference, rtol=1e-5, atol=1e-5)
    model.fit(X, y, frequencies)
    value, gradient = evaluate_reference(np.asarray(model.weights_))
    assert model.objective_ == pytest.approx(value, rel=1e-10)
    assert abs(gradient).max() < 1e-5
    penalty = np.sum(np.square(model.weights_)) / 2
    assert model.log_likelihood(X, y, frequencies) == pytest.approx(penalty - value, rel=1e-10)
    expectation_difference = np.subtract(
        model.empirical_expectation(X, y, frequencies),
        model.model_expectation(X, None, frequencies),
    )
    assert_allclose(
        expectation_difference * frequencies.sum(), np.asarray(model.weights_), atol=1e-5
    )


@given(data=st.data(), evidence=st.booleans())
def test_predictions_match_enumeration(data, evidence):
    model, brute_force, X, known, rng = draw_problem(data, partial=True)
    weights = {name: rng.normal() for name in model.objective(X, known).names}
    model = CRF.from_weights(weights, **model.get_params())
    assert dict(model.weights_) == weights
    arguments = (
        {"known": known, "offset": [rng.normal(size=(len(x), 3)) for x in X]} if evidence else {}
    )
    results = [
        method(X, **arguments)
        for method in (
            model.predict,
            model.predict_proba,
            model.predict_log_proba,
            model.entropy,
            model.sample,
        )
    ]
    for i, (best, marginals, log_marginals, entropy, sample, top) in enumerate(
        zip(*results, model.predict_top(X, 4, **arguments), strict=True)
    ):
        log_ps = brute_force.compute_log_probabilities(
            X[i], weights, *(part[i] for part in arguments.values())
        )
        p = {path: math.exp(log_p) for path, log_p in log_ps.items()}
        expected = np.zeros((len(X[i]), 3))
        for path, probability in p.items():
            expected[range(len(path)), [brute_force.labels.index(label) for label in path]] += (
                probability
            )
        assert_allclose(marginals, expected, atol=1e-12)
        assert_allclose(np.exp(log_marginals), expected, rtol=1e-10)
        assert p[tuple(best)] == pytest.approx(max(p.values()))
        assert entropy == pytest.approx(-sum(p[path] * log_ps[path] for path in p), abs=1e-11)
        assert tuple(sample) in p
        assert_allclose(
            [probability for _, probability in top], sorted(p.values(), reverse=True)[:4]
        )
        assert_allclose(
            [probability for _, probability in top], [p[tuple(path)] for path, _ in top]
        )


@given(data=st.data())
def test_inspection_methods_match_enumeration(data):
    model, brute_force, X, y, _ = draw_problem(data, partial=False)
    x, labels = X[0], y[0]
    feature_totals = {
        name: value for name, value in brute_force.compute_features(x, labels).items() if value
    }
    assert dict(model.feature_values(x, labels)) == feature_totals
    table = model.fit(X, y).explain(x, labels)
    assert table["value"].to_dict() == feature_totals
    assert table["weight"].to_dict() == {name: model.weights_[name] for name in feature_totals}
    assert model.explain(x).attrs["label"] == model.predict([x])[0]
    middle_values = model.explain(x, labels, position=1)["value"].to_dict()
    assert (
        middle_values["transition", "b", "c"]
        == middle_values["transition", "c", "a"]
        == middle_values[f"word={x[1][0]}", "c"]
        == 1
    )
    assert not {("<start>", "b"), ("vec[1]", "a")} & set(middle_values)

    table = model.feature_table(X, y)
    path_features = [
        [
            brute_force.compute_features(x, path)
            for path in brute_force.compute_log_probabilities(x, {})
        ]
        for x in X
    ]
    assert table["never_varies"].tolist() == [
        all(len({feature_totals[name] for feature_totals in paths}) == 1 for paths in path_features)
        for name in model.weights_
    ]
    assert table["count"]["transition", "b", "c"] == sum(
        brute_force.compute_features(*pair)["transition", "b", "c"]
        for pair in zip(X, y, strict=True)
    )


def extract_word_features(words, t):
    before = words[t - 1].lower() if t else "<first>"
    return {
        "bias": 1,
        "word": words[t].lower(),
        "end": words[t][-2:],
        "before": before,
        "size": len(words[t]) / 4,
    }


@pytest.fixture(scope="module")
def tagged_corpus(treebank):
    words, y = (part[:600] for part in treebank)
    return [[extract_word_features(x, t) for t in range(len(x))] for x in words], y


def test_optimum_and_marginals_match_crfsuite(tagged_corpus, tmp_path, pycrfsuite):
    X, y = tagged_corpus
    settings = {"c2": 1.0, "feature.possible_transitions": True, "epsilon": 1e-8, "delta": 1e-10}
    trainer, tagger = pycrfsuite.Trainer("lbfgs", settings, verbose=False), pycrfsuite.Tagger()
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    trainer.train(str(tmp_path / "model"))
    tagger.open(str(tmp_path / "model"))
    optimum = trainer.logparser.last_iteration["loss"]
    model = CRF(l2=2, boundaries=False, constraints=None).fit(X, y)
    assert len(model.weights_) == trainer.logparser.featgen_num_features
    assert -1e-5 < model.objective_ - optimum <= model.report_.gap <= 1e-4 * optimum
    model.set_params(tol=1e-12, warm_start=True).fit(X, y)
    assert model.objective_ == pytest.approx(optimum, rel=1e-8)
    for x, best, marginals in zip(X[:40], model.predict(X), model.predict_proba(X), strict=False):
        assert best == tagger.tag(x)
        expected = [
            [tagger.marginal(label, t) for label in model.classes_.tolist()] for t in range(len(x))
        ]
        assert_allclose(marginals, expected, atol=2e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
def test_scipy_solvers_reach_the_same_optimum(tagged_corpus, solver):
    X, y = (part[:60] for part in tagged_corpus)
    optimum = CRF(tol=1e-10).fit(X, y).objective_
    assert -1e-6 < CRF(solver=solver).fit(X, y).objective_ - optimum < 1e-4 * optimum


def test_results_are_independent_of_the_thread_count(treebank):
    words, y = treebank
    serial, parallel = (
        CRF(per_label(extract_word_features), n_jobs=n).fit(words, y) for n in (1, 3)
    )
    assert np.array_equal(serial.weights_, parallel.weights_)
    assert serial.sample(words, 0) == parallel.sample(words, 0)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: parallel.predict([x])[0], words)) == serial.predict(words)


def test_single_token_chain_matches_maxent(tagged_corpus):
    tokens, labels = (list(itertools.chain(*part[:50])) for part in tagged_corpus)
    classifier = MaxEnt(tol=1e-12).fit(tokens, labels)
    chain = CRF(pairs="all", boundaries=False, tol=1e-12).fit(
        [[x] for x in tokens], [[y] for y in labels]
    )
    assert chain.objective_ == pytest.approx(classifier.objective_, rel=1e-11)
    assert_allclose(
        np.vstack(chain.predict_proba([[x] for x in tokens])),
        classifier.predict_proba(tokens),
        atol=1e-5,
    )
    assert not chain.transitions_.any()


def test_negative_feature_values():
    X = [[{"bias": 1, "v": v}] for v in (-3, -4, -1, -2)]
    model = CRF(boundaries=False).fit(X, [["a"], ["a"], ["b"], ["b"]])
    expected = [0.3175336793, 0.2117078755, 0.5827164771, 0.4463085087]
    assert_allclose(np.vstack(model.predict_proba(X))[:, 1], expected, atol=1e-6)


def test_large_scores():
    model = CRF(l2=2, boundaries=False).fit([[{"p": 1}], [{"q": 1}]], [["a"], ["b"]])
    assert_allclose([model.weights_["p", "a"], model.weights_["q", "b"]], 0.2223234713, rtol=1e-6)
    X = [[{"p": 10000}]]
    assert model.predict_proba(X)[0].tolist() == [[1, 0]]
    assert model.predict_log_proba(X)[0][0, 1] == pytest.approx(-2223.234713, rel=1e-6)
    assert model.log_likelihood(X, [["b"]]) == pytest.approx(-2223.234713, rel=1e-6)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton"])
@pytest.mark.parametrize("extra_feature_count", [0, 40])
def test_solver_escapes_a_saddle_point(solver, extra_feature_count):
    X = [[{}] * 3] * 40 + [[{f"other{i}": 1}] for i in range(extra_feature_count)]
    y = [["A", None, "A"], ["B", None, "B"]] * 20 + [[None]] * extra_feature_count
    value, gradient = (objective := CRF().objective(X, y))(np.zeros(len(objective.names)))
    assert value == pytest.approx(55.45, abs=0.005)
    assert abs(gradient).max() < 1e-12
    assert CRF(solver=solver).fit(X, y).objective_ < 40


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-3), (0, 1e6), (2000, 1), (1.7e9, 86400)])
@pytest.mark.parametrize("word_count", [1, 800])
def test_optimum_is_invariant_to_column_scale_and_shift(shift, scale, word_count):
    """With a negligible l2 on the column and the bias, an affine map preserves the optimum."""
    rng = np.random.default_rng(0)
    values, words = rng.normal(size=(300, 6)), rng.integers(word_count, size=(300, 6))
    y = (values + rng.normal(size=values.shape) > 0).astype(int)

    def compute_optimum(shift, scale):
        X = [
            [
                {"bias": 1, "x": shift + scale * value, "word": str(word)}
                for value, word in zip(*sequence, strict=True)
            ]
            for sequence in zip(values, words, strict=True)
        ]
        return CRF(l2={"bias": 1e-14, "x": 1e-14}, pairs="all").fit(X, y).objective_

    assert compute_optimum(shift, scale) == pytest.approx(compute_optimum(0, 1), rel=1e-4)


def test_sample_weights_match_repeated_sequences():
    X, y = [["a", "b"], ["b"], ["new", "a"]], [["x", "y"], ["x"], ["unseen", "x"]]
    weighted = CRF(min_count=3).fit(X, y, sample_weight=[2, 1, 0])
    repeated = CRF(min_count=3).fit([X[0], *X[:2]], [y[0], *y[:2]])
    assert dict(weighted.weights_) == pytest.approx(dict(repeated.weights_), abs=1e-6)
    assert list(weighted.weights_)[:3] == [("b", "x"), ("b", "y"), ("transition", "x", "x")]
    assert weighted.score(X, y, [1, 3, 0]) == pytest.approx(
        np.average(
            np.equal([*weighted.predict(X)[0], *weighted.predict(X)[1]], ["x", "y", "x"]),
            weights=[1, 1, 3],
        )
    )


def test_seen_pairs_include_every_allowed_label_of_a_token():
    X = [[{"p": 1, "zero": 0}, {"q": -1}, {"r": 1}], [{"s": 1}]]
    model = CRF().fit(X, [["a", {"a", "b"}, None], ["c"]])
    pairs = [name for name in model.weights_ if name[0] not in ("transition", "<start>", "<end>")]
    assert ["".join(name) for name in pairs] == ["pa", "qa", "qb", "ra", "rb", "rc", "sc"]
    assert model.transitions_[1, 2] == model.weights_["transition", "b", "c"]
    assert model.score(X, [["a", {"a", "b"}, None], ["b"]]) == pytest.approx(2 / 3)
    for name in [("p", "b"), "p", ("p", "a", "a"), ("transition", "a"), ("p", "z"), 3, ()]:
        assert name not in model.weights_


def test_penalties_by_name():
    X, y = [["p", "q"], ["q", "p"]], [["a", "b"], ["b", "a"]]
    model = CRF(l2={"transition": 1e9, ("p", "a"): 1e9}).fit(X, y)
    assert abs(model.transitions_).max() < 1e-8 > model.weights_["p", "a"]
    assert model.weights_["q", "b"] > 0.1
    with pytest.raises(ValueError, match="l2 names 'r'"):
        CRF(l2={"r": 1}).fit(X, y)


def test_empty_sequences_and_one_label():
    model = CRF().fit([[], ["a", "b"], []], [[], ["only", "only"], []])
    X = [[], ["a"], []]
    assert model.predict(X) == model.sample(X) == model.predict(iter(X)) == [[], ["only"], []]
    assert [part.tolist() for part in model.predict_proba(X)] == [[], [[1]], []]
    assert model.predict_top(X, 3) == [[([], 1)], [(["only"], 1)], [([], 1)]]
    assert model.entropy(X).tolist() == [0, 0, 0]
    assert model.objective_ == model.log_likelihood([[]], [[]]) == 0
    assert model.predict([]) == model.predict_proba([]) == model.predict_log_proba([]) == []


def test_sequence_of_100_000_tokens():
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.random(100_000) < 0.1) % 2
    x = (y + rng.normal(size=len(y)))[:, None]
    model = CRF().fit([x], [y])
    self_weight, switch_weight = (
        np.diag(model.transitions_).mean(),
        np.diag(model.transitions_[::-1]).mean(),
    )
    assert self_weight - switch_weight == pytest.approx(math.log(9), abs=0.05)
    assert model.weights_["x0", 1] - model.weights_["x0", 0] == pytest.approx(1, abs=0.05)
    (best, first), (_, second) = model.predict_top([x * 3000], 2)[0]
    assert math.log(first) == pytest.approx(model.log_likelihood([x * 3000], [best]), abs=1e-8)
    assert 0 < second < first


def test_labels_and_feature_names_are_preserved():
    labels = [("a", 1), 7, "é\0", frozenset("x"), 2.5, b"b", False, ""]
    words = ["", "a\0b", "a", "\ud800", "名", "a=b", "transition", "x" * 5000]
    model = pickle.loads(pickle.dumps(CRF(l2=0.01).fit([words], [labels])))
    assert list(model.weights_)[:8] == list(zip(words, labels, strict=True))
    for predicted in model.predict([words])[0], model.predict_top([words], 1)[0][0][0]:
        assert predicted == labels
        assert list(map(type, predicted)) == list(map(type, labels))


def test_warm_start_accepts_new_features_and_labels(tagged_corpus):
    X, y = (part[:200] for part in tagged_corpus)
    model = CRF(warm_start=True).fit(X[:8], y[:8])
    before, label_count = dict(model.weights_), len(model.classes_)
    with pytest.warns(ConvergenceWarning, match="max_iter=0"):
        model.set_params(max_iter=0).fit(X[::-1], y[::-1])
    assert len(model.classes_) > label_count
    assert {name: weight for name, weight in model.weights_.items() if weight} == before
    cold_started = CRF().fit(X, y)
    assert model.set_params(max_iter=999).fit(X, y).objective_ == pytest.approx(
        cold_started.objective_, rel=1e-4
    )
    assert model.fit(X, y).report_.n_iter == 0
    assert model.predict(X) == model.predict(iter(X))


def test_callback_receives_a_usable_model(tagged_corpus):
    X, y = (part[:50] for part in tagged_corpus)
    checks = []

    def check_state(state):
        checks.append(state.model.predict(X) == state.model.predict(iter(X)))
        assert state.model.objective(X, y)(state.model.weights_)[0] == pytest.approx(
            state.objective
        )
        if state.iteration == 3:
            raise StopIteration

    model = CRF().fit(X, y)
    model.predict(X)
    with pytest.warns(ConvergenceWarning, match="callback"):
        model.set_params(callback=check_state).fit(X, y)
    assert checks == [True] * 3


def test_scikit_learn_grid_search_and_clone(tagged_corpus):
    X, y = (part[:90] for part in tagged_corpus)
    search = GridSearchCV(CRF(), {"l2": [1000, 1]}, cv=3).fit(X, y)
    assert search.best_params_ == {"l2": 1}
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_).predict(X)


def simulate_noisy_sequences(sequence_count=80):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(sequence_count, 4))
    return y[:, :, None] + rng.normal(size=(sequence_count, 4, 2)), y


def test_unpenalized_fit_matches_empirical_expectations():
    X, y = simulate_noisy_sequences()
    with pytest.warns(UserWarning, match="collinear"):
        model = CRF(l2=0, tol=1e-10).fit(X, y)
    assert_allclose(model.model_expectation(X), model.empirical_expectation(X, y), atol=1e-5)
    assert CRF(l2={("x0", 1): 0}).fit(X, y).report_.converged


def test_rounding_does_not_misclassify_a_null_direction_as_separating(monkeypatch):
    # The fit must not need the slow linear program.
    monkeypatch.delattr("maxent.statistics.structured_separation.linprog")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 20, 12))
    y = (X @ rng.normal(0, 0.6, (12, 10)) + rng.gumbel(size=(300, 20, 10))).argmax(axis=2)
    with pytest.warns(UserWarning, match="collinear"):
        assert CRF(l2=0).fit(X, y).report_.solver == "quasi-newton"


def test_unknown_labels_with_l1_and_unequal_sample_weights_use_quasi_newton():
    rng = np.random.default_rng(0)
    X = [[{"w": f"w{k}"} for k in row] for row in rng.integers(12, size=(14, 5))]
    y = rng.choice(["a", "b", "c", None], (14, 5)).tolist()
    report = CRF(l1=0.1).fit(X, y, np.logspace(0, 6, 14)).report_
    assert (report.converged, report.solver) == (True, "quasi-newton")


def test_unconverged_fit_reports_the_solver_of_its_last_step():
    with pytest.warns(ConvergenceWarning):
        assert CRF(max_iter=2).fit(*simulate_noisy_sequences()).report_.solver == "quasi-newton"


def test_separation_error_names_the_features():
    X, y = simulate_noisy_sequences()
    tokens = [[{"u": u, "v": v} for u, v in x] for x in X]
    with pytest.raises(SeparationError, match=r"by \('transition', 1, 0\):"):
        CRF(l2={"transition": 0}).fit(tokens, np.sort(y))
    with pytest.raises(SeparationError, match=r"'u'.*'v'|'v'.*'u'"):
        CRF(l2={"u": 0, "v": 0}).fit(tokens, (X[..., 0] > X[..., 1]).astype(int))
    # Only three tokens are separated, and only by two features together.
    for token, label, size in zip(tokens[0], y[0], (1, 2, 3), strict=False):
        token.update(p=size + 2 * label - 1, q=size)
    tokens[1][0].update(p=1, q=1)
    tokens[2][0].update(p=-1, q=-1)
    y[1, 0] = y[2, 0] = 1
    with pytest.raises(SeparationError, match=r"'p'.*'q'|'q'.*'p'") as caught:
        CRF(l2={"p": 0, "q": 0, "u": 0}, pairs="all").fit(tokens, y)
    assert "'u'" not in str(caught.value)


def test_separation_when_the_objective_rounds_to_zero():
    with pytest.raises(SeparationError, match="x0"):
        CRF(l2=0).fit([np.array([[v]]) for v in (-3.0, 3, -2)], [[0], [1], [0]])


def test_separation_with_partial_labels():
    X, y = simulate_noisy_sequences()
    tokens, labels = [[{"u": u, "v": v} for u, v in x] for x in X], y.tolist()
    labels[0][0] = None
    tokens[0][0]["rare"] = tokens[1][1]["rare"] = 1
    with pytest.raises(SeparationError, match=r"by \('rare', .\):"):
        CRF(l2={("rare", y[1, 1]): 0, "u": 0}).fit(tokens, labels)
    tokens[1][1]["rare"] = 0
    tokens[2][0]["rare"] = tokens[3][0]["rare"] = 1
    labels[2][0], labels[3][0] = 0, 1
    assert CRF(l2={("rare", 0): 0}).fit(tokens, labels).report_.converged
